"""The kinds of method, and the registry that files them."""
