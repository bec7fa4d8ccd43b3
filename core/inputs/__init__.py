"""From a user's files to a model and images."""
