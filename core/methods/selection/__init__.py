"""Strategies that pick cases from a pool by their scores."""
