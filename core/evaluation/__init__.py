"""Measuring a model: the steps that studies and experiments share."""
