"""What the server keeps between draws, whom it lets in, and what it asks the engine."""
