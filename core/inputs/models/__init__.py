"""Built-in networks, and the loading of any model as a Classifier."""
