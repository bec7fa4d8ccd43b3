"""The engine behind the dashboard, the command line and the library."""
