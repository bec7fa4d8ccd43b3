"""The commands and the papers' experiments, and the runner that executes them."""
