"""Stored results as sentences, charts and pictures. Nothing here imports torch."""
