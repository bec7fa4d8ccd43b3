"""The Playground's lessons."""
