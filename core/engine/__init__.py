"""The types that methods work with, and the driver that judges their output."""
