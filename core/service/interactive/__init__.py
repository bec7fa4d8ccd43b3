"""Short answers for a page. They make no run."""
