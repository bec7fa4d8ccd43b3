"""Pieces of HTML, in which users' text stays text."""
