"""How work is run: device, randomness, time, progress and checkpoints."""
