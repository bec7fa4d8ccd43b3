"""A model and labelled files with known faults: wrong labels, and one noisy camera beside harmless columns."""

import numpy as np
import torch
from helpers import linear_network, save_image

CLASSES = ("ant", "bee", "=cat")
NOISY = "<b>roof</b>"
WRONG_LABELS = (3, 50, 101, 202, 253, 304)  # none is from the noisy camera


def planted(folder, count=360):
    """Write the images and their labels.csv. Return a network that is right on all others, and the true labels."""
    rng = np.random.default_rng(0)
    patterns = np.repeat(np.eye(3), 12, axis=1).reshape(3, 1, 6, 6)
    truth = rng.integers(3, size=count)
    lines = ["File,Label,Camera,Site,Taken,confidence"]
    for number, label in enumerate(truth):
        camera = ("north", "south", "east", NOISY)[3 if number % 8 == 7 else number % 3]
        signal, noise = (0.02, 0.12) if camera == NOISY else (0.3, 0.03)
        pixels = 0.35 + signal * patterns[label] + rng.normal(0, noise, (1, 6, 6))
        save_image(folder / f"{number:03d}.png", torch.tensor(pixels).clamp(0, 1))
        written = CLASSES[(label + 1) % 3 if number in WRONG_LABELS else label]
        others = (
            f"{rng.choice(['Oslo', 'Pune'])},{np.datetime64('2025-01-01') + rng.integers(300)},-{rng.integers(2)}.5"
        )
        lines.append(f"{number:03d}.png,{written},{camera},{others}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return linear_network(2 * patterns), truth
