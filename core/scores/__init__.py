"""Scores that say how suspicious or valuable each case is."""
