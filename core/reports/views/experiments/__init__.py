"""A view for each module of `core/studies/experiments`, under the same name: the paper's claim, and the figures."""
