"""A view for each module of `core/experiments`, under the same name: the paper's claim, and the figures."""
