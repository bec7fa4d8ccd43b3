"""A dashboard that a Python program opens on its own model."""
