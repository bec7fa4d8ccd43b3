"""Train MNIST CycleGANs as CAGFuzz's code does, and count the errors that their round trips cause as training goes on.

    python scripts/try_generators.py FOLDER OUT [STEPS]

FOLDER holds mnist.npz. OUT gets each generator's weights, and a picture of the first errors at each count.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from faultlens.core.base.request import Request
from faultlens.core.engine.pixels import to_bytes, to_levels, to_unit
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.inputs.models.cyclegan import CycleGAN
from faultlens.core.methods.fuzzers.cagfuzz import CAGFuzz
from faultlens.core.methods.fuzzers.cyclegans import load_cyclegan
from faultlens.core.methods.fuzzers.quick_cyclegan import quick_copy
from faultlens.core.methods.training.cyclegan import train_cyclegan
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner.loader import CallerInputs, Loader
from faultlens.core.studies.runner.subject import ModelSubject

SEEDS = 2000
SHOWN = 30
RATE = 2e-4
COUNTED = (1, 2, 5, 10, 20)  # twentieths of the training


class Trial:
    def __init__(self, folder: Path, out: Path) -> None:
        self.out = out
        self.data = {key: torch.from_numpy(array) for key, array in np.load(folder / "mnist.npz").items()}
        request = Request(study="evaluate", model="lenet5@mnist", data="mnist-mini", device="cpu")
        self.model = ModelSubject.load(Loader.of(request, Workspace(), CallerInputs())).model
        x = to_unit(self.data["x_test"].view(-1, 1, 28, 28))
        y = self.data["y_test"].long()
        right = self.model.logits(x).argmax(1) == y
        self.x = x[right][:SEEDS]
        self.y = y[right][:SEEDS]

    def half(self, rows: Tensor) -> Samples:
        """Return these training images and their mirror images, as the paper's loader does."""
        images = self.data["x_train"][rows].view(-1, 1, 28, 28)
        return Samples.of(InMemory(torch.cat([images, images.flip(3)])), self.data["y_train"][rows].repeat(2), "train")

    def count(self, name: str, gan: CycleGAN) -> None:
        quick = quick_copy(gan, self.x.device)
        rng = torch.Generator().manual_seed(0)
        mutants = to_levels(torch.cat([quick.round_trips(x, 1, CAGFuzz().noise, rng)[:, 0] for x in self.x.split(50)]))
        wrong = self.model.logits(mutants).argmax(1) != self.y
        length = (mutants - self.x).flatten(1).norm(dim=1).mean()
        print(f"| {name} | {int(wrong.sum()):,} | {length:.2f} |", flush=True)
        if wrong.any():
            rows = [torch.cat(list(images[wrong][:SHOWN, 0]), 1) for images in (self.x, mutants)]
            Image.fromarray(to_bytes(torch.cat(rows)).numpy()).save(self.out / f"{name}.png")

    def train(self, name: str, first: Tensor, second: Tensor, steps: int) -> None:
        shown = 0

        def show(gan: CycleGAN) -> None:
            nonlocal shown
            shown += 1
            if shown in COUNTED:
                self.count(f"{name}, {steps * shown // COUNTED[-1]} steps", gan)

        torch.manual_seed(0)
        gan = train_cyclegan((self.half(first), self.half(second)), steps, 1, RATE, Context(), show)
        weights = {key: value.contiguous() for key, value in gan.state_dict().items()}
        save_file(weights, self.out / f"{name}.safetensors")


if __name__ == "__main__":
    trial = Trial(Path(sys.argv[1]), Path(sys.argv[2]))
    trial.out.mkdir(parents=True, exist_ok=True)
    steps = int(sys.argv[3]) if len(sys.argv) > 3 else 2000
    print(f"| Generator | Errors in {SEEDS:,} | Mean L2 |\n| --- | --- | --- |")
    trial.count("shipped", load_cyclegan("mnist", 1, Context()))
    labels = trial.data["y_train"]
    trial.train("3 and 8", labels == 3, labels == 8, steps)
    even = torch.arange(len(labels)) % 2 == 0
    trial.train("random halves", even, ~even, steps)
