"""The widgets for judging cases."""
