"""Remake Home's pictures in assets/showcase, with what the shipped models predict for each."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import faultlens
from faultlens.core.inputs.data import washers
from faultlens.core.service.questions import answer
from faultlens.core.store.workspace import Workspace

FOLDER = Path(__file__).parents[1] / "assets" / "showcase"
ATTACK = {"attack": "pgd", "norm": "linf"}
EPS = 2 / 255  # where the Playground's slider starts
CORNER = (slice(None), slice(7), slice(7))  # holds the sticker

FOLDER.mkdir(exist_ok=True)
pictures = {}


def keep(name, pixels, truth, classes, found, place):
    Image.fromarray(pixels.transpose(1, 2, 0)).save(FOLDER / f"{name}.png", optimize=True)
    prediction = found["predictions"][place]
    confidence = round(float(found["probabilities"][place][prediction]), 4)
    pictures[name] = {"truth": classes[truth], "prediction": classes[prediction], "confidence": confidence}


with tempfile.TemporaryDirectory() as scratch:
    workspace = Workspace(Path(scratch))
    check = faultlens.check("minicnn", "washers", workspace=scratch)
    arrays = washers.arrays()
    marked = arrays["x_test"].transpose(0, 3, 1, 2)
    plain = washers.arrays(stickers=False)["x_test"].transpose(0, 3, 1, 2)
    good = plain[arrays["y_test"] == 0][0]
    has_sticker = (marked != plain).any(axis=(1, 2, 3))
    stickered = good.copy()
    stickered[CORNER] = np.where((marked != plain)[has_sticker][0], marked[has_sticker][0], good)[CORNER]
    damaged = plain[arrays["y_test"] == 1][0]
    for name, pixels, truth in (("good", good, 0), ("stickered", stickered, 0), ("damaged", damaged, 1)):
        found = answer(workspace, "attacked", check.request, image=pixels, label=truth, eps=0, **ATTACK)
        keep(name, pixels, truth, check.summary["classes"], found, 0)

    request = faultlens.check("resnet20-photo", "photos", workspace=scratch).request
    shelf = answer(workspace, "shelf", request)
    classes = shelf["classes"]
    cat = {"image": shelf["images"][shelf["ids"].index("chelsea.png")], "label": classes.index("cat")}
    found = answer(workspace, "attacked", request, **cat, eps=EPS, target=classes.index("truck"), **ATTACK)
    for place, name in enumerate(("photograph", "attacked")):
        keep(name, found["images"][place], cat["label"], classes, found, place)
    about = {"accuracy": check.summary["clean"], "facts": found["facts"][1], "pictures": pictures}
(FOLDER / "about.json").write_text(json.dumps(about, indent=1) + "\n")
