"""The parts of an audit: one clean pass, and what follows from it."""
