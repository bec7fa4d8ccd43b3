"""Readers that turn a name, a file or live arrays into Samples."""
