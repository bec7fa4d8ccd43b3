"""How often do `evaluate` and `audit` call the model, on a simulated device with room for 4,096 images in a call?"""

import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from torch import Tensor

import faultlens
from faultlens.core.engine.classifier import Classifier

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from far_device import far_device

LEFT_BY_THE_FIXED_ENSEMBLE = 140
sizes: list[int] = []
uncounted = Classifier.raw


def counted(model: Classifier, x: Tensor) -> Any:
    sizes.append(len(x))
    return uncounted(model, x)


if __name__ == "__main__":
    with np.load(Path(__file__).parents[1] / "assets" / "data" / "fashion-mini.npz") as data:
        images = data["x_test"][::10], data["y_test"][::10]
    for command in (faultlens.evaluate, faultlens.audit):
        sizes.clear()
        with tempfile.TemporaryDirectory() as workspace, far_device(), mock.patch.object(Classifier, "raw", counted):
            run = command("lenet5-pgd@fashion-mnist", images, eps=0.1, batch_size=4096, workspace=workspace)
            robust = run.table("images")["robust"].sum()
        print(f"{command.__name__}: {len(sizes):,} calls; {robust} of 200 stay correct", flush=True)
        assert robust <= LEFT_BY_THE_FIXED_ENSEMBLE
