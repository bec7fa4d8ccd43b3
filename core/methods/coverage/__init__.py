"""Coverage criteria: how much of a model's inner behaviour a set of images has brought out."""
