"""What a page, the command line and the report say of a run."""
