"""Common corruptions of an image, after Hendrycks and Dietterich. Each is one registered class."""
