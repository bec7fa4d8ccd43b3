"""What the bounds prove, with no help from attacks, of problems whose answers are known."""

import argparse
import sys
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from subjects import DATA
from torch import nn

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.request import PYTHON_OBJECT, Request
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.worst_case import worst_case
from faultlens.core.methods.proofs.agreement import checked_graph
from faultlens.core.methods.proofs.prover import STEPS, Prover
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner.loader import CallerInputs, Loader
from faultlens.core.studies.runner.subject import ModelSubject

CIFAR = {"mean": [125.3 / 255, 123.0 / 255, 113.9 / 255], "std": [63.0 / 255, 62.1 / 255, 66.7 / 255], "eps": 2 / 255}
# Each one's data, settings, and how many of the first 100 test images auto_LiRPA's CROWN proves.
CHECKPOINTS = {
    "mnist_cnn_a_adv": ("mnist.npz", {"eps": 0.1}, 88),
    "cifar_cnn_a_adv": ("cifar10-20k.npz", CIFAR, 33),
    "cifar_cnn_a_mix": ("cifar10-20k.npz", CIFAR, 19),
}
MIN_OF_MNISTFC = 38


@dataclass(frozen=True, kw_only=True)
class ProcessorClock(Context):
    """Its budget is processor time, summed over threads, so that a busy machine changes few counts."""

    until: float

    def check(self):
        if time.process_time() > self.until:
            raise BudgetSpent


def prover_for(model, x, y, **settings):
    is_module = isinstance(model, nn.Module)
    request = Request(study="certify", model=PYTHON_OBJECT if is_module else str(model), **settings)
    caller = CallerInputs(model=model if is_module else None, data=(x, y))
    subject = ModelSubject.load(Loader.of(request, Workspace(), caller)).sampled()
    graph = checked_graph(subject.model, subject.samples.first(subject.device))
    return Prover(subject.model, graph, subject.samples, subject.threat)


def work(prover, steps, among, seconds):
    """Take these steps, and return the processor time used."""
    started = time.process_time()
    for step in steps:
        prover.run(step, among, ProcessorClock(device=prover.model.device, until=started + seconds))
    return time.process_time() - started


def mnistfc(seconds, seconds_if_broken):
    problems = dict(np.load(DATA / "known-answers" / "mnistfc.npz"))
    outcomes = Counter()
    for net, eps in sorted(set(zip(problems["net"], problems["eps"], strict=True))):
        rows = np.flatnonzero((problems["net"] == net) & (problems["eps"] == eps) & (problems["truth"] != "unknown"))
        prover = prover_for(DATA / "known-answers" / net, problems["x"][rows], problems["y"][rows], eps=float(eps))
        for place, row in enumerate(rows):
            truth = str(problems["truth"][row])
            prover.branches = 0
            only = torch.arange(len(rows)) == place
            used = work(prover, STEPS, only, seconds if truth == "robust" else seconds_if_broken)
            outcome = "broken" if place in prover.counterexamples else "open"
            if prover.proved[place]:
                outcome = STEPS[prover.proved_by[place]]
            outcomes[truth, outcome] += 1
            print(f"{row:2} {net} {eps} {truth}: {outcome}, {used:.1f} s, {prover.branches:,} branches", flush=True)
    print(*(f"{truth}, {outcome}: {count}" for (truth, outcome), count in sorted(outcomes.items())), sep="\n")
    proved = {truth: sum(outcomes[truth, step] for step in STEPS) for truth in ("robust", "broken")}
    print(f"Proved {proved['robust']} of the 49 robust, and {proved['broken']} of the 22 broken.")
    return proved["robust"] >= MIN_OF_MNISTFC and not proved["broken"]


def checkpoint(name, seconds):
    data, settings, peer = CHECKPOINTS[name]
    weights = torch.load(DATA / "known-answers" / f"{name}.pth", map_location="cpu")
    network = nn.Sequential(
        nn.Conv2d(weights["0.weight"].shape[1], 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(),
        nn.Flatten(), nn.Linear(weights["5.weight"].shape[1], 100), nn.ReLU(), nn.Linear(100, 10),
    )  # fmt: skip
    network.load_state_dict(weights)
    with np.load(DATA / data) as arrays:
        prover = prover_for(network, arrays["x_test"][:100], arrays["y_test"][:100], **settings)
    ctx = Context(device=prover.model.device)
    batch = prover.samples.load(torch.arange(100), ctx.device)
    right = (prover.model.logits(batch.x).argmax(1) == batch.y).cpu()
    used = work(prover, STEPS[:2], right, float("inf"))
    by_crown = int(prover.proved.sum())
    print(f"{name}: CROWN proves {by_crown} in {used:.1f} s; auto_LiRPA's proves {peer}", flush=True)
    broken = worst_case(prover.model, prover.samples, prover.threat, ctx, None, right, preset="quick").broken
    for step in STEPS[2:]:
        seconds -= work(prover, [step], right & ~broken, seconds)
        print(f"  after {step}: {int(prover.proved.sum())} of {int((right & ~broken).sum())} unbroken", flush=True)
    return peer <= by_crown < prover.proved.sum() and not (prover.proved & broken).any()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mnistfc", *CHECKPOINTS])
    parser.add_argument("--seconds", type=float, default=60, help="of processor time, for a problem or a checkpoint")
    parser.add_argument("--seconds-if-broken", type=float, help="for a problem that is known to be broken")
    given = parser.parse_args()
    if DATA is None:
        print("Skipped: FAULTLENS_TEST_DATA does not name a folder of public data sets.")
        sys.exit()
    if_broken = given.seconds_if_broken or given.seconds
    met = [
        mnistfc(given.seconds, if_broken) if name == "mnistfc" else checkpoint(name, given.seconds)
        for name in given.names
    ]
    sys.exit(0 if all(met) else "A target was missed.")
