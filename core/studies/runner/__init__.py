"""From a request to a finished run: what every study goes through."""
