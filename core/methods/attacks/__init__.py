"""Attacks: one candidate per image, within a threat."""
