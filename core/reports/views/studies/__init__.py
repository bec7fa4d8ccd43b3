"""A view for each module of `core/studies`, under the same name."""
