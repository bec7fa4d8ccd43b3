"""The one place that says whether a case is a failure, also once it is rounded to 8 bits."""
