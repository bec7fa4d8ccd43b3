"""Faster copies of a model, for searching. They never judge."""
