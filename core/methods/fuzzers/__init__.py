"""Fuzzers: searches that keep mutating the images that look promising."""
