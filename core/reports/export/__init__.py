"""A run's failures as files for other programs."""
