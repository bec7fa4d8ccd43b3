"""Cues by which a model may tell a class: moving one between images, and finding where the model looks."""
