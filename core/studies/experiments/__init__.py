"""The papers' experiments, one to a module."""
