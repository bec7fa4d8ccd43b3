"""Charts, each drawn from a table."""
