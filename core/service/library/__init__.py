"""What the library's calls are made of: their arguments, their progress, and the run that they return."""
