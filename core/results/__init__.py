"""Deciding whether a model may ship: rules, baselines, and two runs paired image by image."""
