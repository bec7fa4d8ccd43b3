"""The workspace on disk: the only code that writes there. Nothing here imports torch."""
