"""Embedded data, weights and styles, read through importlib.resources."""
