"""A study for each command."""
