"""What things are called, and figures as words."""
