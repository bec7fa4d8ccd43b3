"""Ways to train a model, on one shared loop."""
