"""Measures of cases and of models."""
