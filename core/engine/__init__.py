"""The types that every method works with: a model, its images and a budget."""
