"""The ways in: the library, and the processes that work for the dashboard."""
