"""Us and the fastest peer, on the same model, images and threads.

python benchmarks/speed.py [--offline] [ROW ...]

Attacks get only the images that the model has right, so skipping the others earns us nothing. Each of our times
includes making the tuned copy. Each peer runs at two batch sizes, and its better time counts. `--offline` installs no
peer: PGD then races a plain loop, and a row whose peer is absent gives our time alone.
"""

import io
import json
import logging
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import peers
import torch
from plain_attacks import plain_pgd
from race import Lap, best_of, race
from subjects import Subject, resnet, subject
from torch import Tensor

from faultlens.core.base.memory import manage_memory
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.kinds.generators import Attack
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.evaluation.ensemble import EnsembleResult
from faultlens.core.methods.attacks.apgd import APGD
from faultlens.core.methods.attacks.cw import CarliniWagner
from faultlens.core.methods.attacks.jsma import JSMA
from faultlens.core.methods.attacks.minimal import Minimal
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.profile import profile_of
from faultlens.core.methods.fuzzers.fol_fuzz import FOLFuzz
from faultlens.core.methods.metrics.clever import Clever
from faultlens.core.methods.metrics.ssim import ssim
from faultlens.core.methods.metrics.surprise import DistanceSurprise
from faultlens.core.studies.commands.coverage import EVERY_CRITERION

Peer = Callable[[Tensor, Tensor], Tensor]  # images and labels -> attacked images


@dataclass(frozen=True)
class Row:
    ours: Lap
    peer: Lap | None
    quality: str


def _without(peer: str, ours: Callable[[], Any]) -> Row:
    return Row(best_of("ours", ours), None, f"{peer} is not installed")


def _peers_batches(one: Subject) -> list[int]:
    if one.x.is_cuda:
        return [len(one.x)]
    sizes = (32, 128) if one.x.shape[1] == 3 else (128, 512)
    return sorted({min(size, len(one.x)) for size in sizes})


def _in_batches(attacks: dict[str, Peer], one: Subject, labels: Tensor | None = None) -> dict[str, Callable[[], Any]]:
    def run(attack: Peer, size: int) -> Tensor:
        y = one.y if labels is None else labels
        return torch.cat([attack(*part) for part in zip(one.x.split(size), y.split(size), strict=True)])

    sizes = _peers_batches(one)
    return {f"{name}, {size}": partial(run, attack, size) for name, attack in attacks.items() for size in sizes}


def _art(one: Subject) -> Any:
    from art.estimators.classification import PyTorchClassifier

    shape, device = tuple(one.x.shape[1:]), "gpu" if one.x.is_cuda else "cpu"
    return PyTorchClassifier(
        one.plain(), torch.nn.CrossEntropyLoss(), shape, 10, clip_values=(0, 1), device_type=device
    )


def _through_numpy(make: Callable[[int], Any]) -> Peer:
    return lambda x, y: torch.from_numpy(make(len(x)).generate(x.cpu().numpy(), np.eye(10)[y.cpu()])).to(x.device)


def _judged(one: Subject, attack: Attack, threat: LpBall) -> Outcome:
    return driver.generate(one.loaded.model, attack, one.samples, threat, one.ctx, known_right=True)


def _proposed(one: Subject, attack: Minimal) -> Tensor:
    """Return the attack's images as they are before rounding."""
    return torch.cat(
        [part.images for part in attack.propose(one.loaded.model, one.samples, attack.own_threat, one.ctx)]
    )


def _left_right(one: Subject, images: Tensor) -> Tensor:
    return one.loaded.model.logits(images).argmax(1) == one.y


def _pgd_libraries(one: Subject, steps: int) -> dict[str, Peer]:
    import foolbox
    import torchattacks
    from art.attacks.evasion import ProjectedGradientDescent

    threat, art = one.loaded.threat, _art(one)
    eps, step, wrapped = threat.eps, 2.5 * threat.eps / steps, foolbox.PyTorchModel(one.plain(), (0, 1), one.x.device)
    settings = {"eps": eps, "eps_step": step, "max_iter": steps, "num_random_init": 1, "verbose": False}
    return {
        "torchattacks": torchattacks.PGD(one.plain(), eps, step, steps),
        "Foolbox": partial(foolbox.attacks.LinfPGD(abs_stepsize=step, steps=steps).run, wrapped, epsilon=eps),
        "ART": _through_numpy(lambda size: ProjectedGradientDescent(art, batch_size=size, **settings)),
    }


def pgd(one: Subject, steps: int, **options: bool) -> Row:
    threat = one.loaded.threat
    attacks: dict[str, Peer] = {"a plain loop": partial(plain_pgd, one.plain(), threat.eps, steps)}
    if all(map(find_spec, ("foolbox", "torchattacks", "art"))):
        attacks = _pgd_libraries(one, steps)
    ours, peer = race(partial(_judged, one, PGD(steps=steps, **options), threat), _in_batches(attacks, one))
    counts = ours.result.survived["count"], int(_left_right(one, peer.result).sum())
    return Row(ours, peer, f"{counts[0]:,} and {counts[1]:,} of {len(one.x):,} left right")


def _printed(*words: object) -> Any:
    return json.loads(subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True).stdout)


def command(one: Subject, steps: int) -> Row:
    """Each side is a process, timed from its start to its end. The loop gets every image, and stores nothing."""
    eps = one.loaded.threat.eps
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = one.settings
        if "data" not in settings:
            np.savez(folder / "images.npz", x=to_bytes(one.x).cpu().numpy(), y=one.y.cpu().numpy())
            settings = settings | {"data": folder / "images.npz"}
        words = ["-m", "faultlens", "generate", "--method", "pgd", "--set", f"steps={steps}"]
        words += ["--set", "early_stop=true", "--json", "--workspace", name]
        for flag, value in settings.items():
            words += [f"--{flag}", ",".join(map(str, value)) if isinstance(value, list) else value]
        problem = folder / "problem.pt"
        torch.save((one.plain(), eps, steps, one.x, one.y), problem)
        script = Path(__file__).with_name("plain_attacks.py")
        loops = {f"a plain loop, {size}": partial(_printed, script, problem, size) for size in _peers_batches(one)}
        ours, peer = race(partial(_printed, *words), loops)
    left = ours.result["broken"]["total"] - ours.result["broken"]["count"]
    return Row(
        ours, peer, f"{left} and {peer.result} of {len(one.x):,} left right; {ours.result['cases']} cases stored"
    )


def apgd(one: Subject) -> Row:
    def theirs(size: int) -> Tensor:
        from pyautoattack import AutoAttack

        attack = AutoAttack(one.plain(), norm="Linf", eps=one.loaded.threat.eps, seed=0, device=one.x.device)
        attack.attacks_to_run = ["apgd-ce", "apgd-t"]
        return attack.run_standard_evaluation(one.x, one.y, batch_size=size)[0]

    def both() -> int:
        result, stages = (
            EnsembleResult.of(torch.ones(len(one.x), dtype=torch.bool)),
            {"ce": APGD(), "t": APGD(loss="dlr")},
        )
        result.attack(one.loaded.model, stages, one.samples, one.loaded.threat, one.ctx)
        return result.robust["count"]

    if not find_spec("pyautoattack"):
        return _without("pyautoattack", both)
    ours, peer = race(both, {f"pyautoattack, {size}": partial(theirs, size) for size in (128, 512)})
    return Row(ours, peer, f"{ours.result} and {int(_left_right(one, peer.result).sum())} of {len(one.x)} left right")


def cw(one: Subject) -> Row:
    if not find_spec("foolbox"):
        return _without("Foolbox", partial(_proposed, one, CarliniWagner()))
    import foolbox

    attack = foolbox.attacks.L2CarliniWagnerAttack(binary_search_steps=5, steps=100, stepsize=0.05, initial_const=1)
    theirs = partial(attack.run, foolbox.PyTorchModel(one.plain(), (0, 1), one.x.device))
    laps = race(partial(_proposed, one, CarliniWagner()), _in_batches({"Foolbox": theirs}, one))
    sizes = [
        (lap.result - one.x).flatten(1).norm(dim=1).where(~_left_right(one, lap.result), torch.inf) for lap in laps
    ]
    return Row(*laps, f"median L2 {sizes[0].median():.3f} and {sizes[1].median():.3f}, on {len(one.x)} images")


def jsma(one: Subject) -> Row:
    if not find_spec("art"):
        return _without("ART", partial(_proposed, one, JSMA()))
    from art.attacks.evasion import SaliencyMapMethod

    art, targets = _art(one), one.loaded.model.logits(one.x).topk(2).indices[:, 1]
    theirs = _through_numpy(lambda size: SaliencyMapMethod(art, theta=1, gamma=0.1, batch_size=size, verbose=False))
    laps = race(partial(_proposed, one, JSMA()), _in_batches({"ART": theirs}, one, targets))
    counts = [int((one.loaded.model.logits(lap.result).argmax(1) == targets).sum()) for lap in laps]
    return Row(*laps, f"{counts[0]} and {counts[1]} of {len(one.x)} reach the runner-up class")


def clever(one: Subject) -> Row:
    def scores() -> Any:
        return Clever(rivals=9).scores(tuned_copy(one.loaded.model, one.x), one.x, "l2", 3.0, one.ctx)[0]

    if not find_spec("art"):
        return _without("ART", scores)
    from art.metrics import clever_u

    art, images = _art(one), one.x.cpu().numpy()
    np.random.seed(0)
    laps = race(scores, {"ART": lambda: [clever_u(art, x, 20, 32, 3.0, 2, verbose=False) for x in images]})
    return Row(*laps, "L2 scores " + " and ".join(", ".join(f"{score:.2f}" for score in lap.result) for lap in laps))


def dsa(one: Subject) -> Row:
    recorder, train = Recorder(one.loaded.model, one.x), one.loaded.data.train
    x = train.load(torch.arange(len(train)), one.x.device).x
    with torch.no_grad():
        traces = recorder(torch.cat([x, x.roll(1, 2), x.roll(1, 3)])), recorder(one.x)
    known, new = ((trace.layers[trace.hidden].contiguous(), trace.predictions) for trace in traces)
    if not find_spec("dnn_tip"):
        return _without("dnn-tip", lambda: DistanceSurprise(*known)(*new))
    from dnn_tip.surprise import DSA

    arrays = [part.cpu().numpy() for part in (*known, *new)]
    ours, peer = race(lambda: DistanceSurprise(*known)(*new), {"dnn-tip": lambda: DSA(*arrays[:2])(*arrays[2:])})
    return Row(ours, peer, f"largest gap {np.abs(ours.result.cpu().numpy() - peer.result).max():.0e}")


def similarity(one: Subject) -> Row:
    x = one.x[torch.arange(5000) % len(one.x)]
    y = (x + 0.05 * torch.randn(x.shape, generator=one.ctx.rng("noise")).to(x.device)).clamp(0, 1)
    pairs, size = list(zip(x.cpu().numpy(), y.cpu().numpy(), strict=True)), one.ctx.batch_size

    def scores() -> Tensor:
        return torch.cat([ssim(a, b) for a, b in zip(x.split(size), y.split(size), strict=True)])

    if not find_spec("skimage"):
        return _without("scikit-image", scores)
    from skimage.metrics import structural_similarity

    ours, peer = race(
        scores,
        {"scikit-image": lambda: [structural_similarity(a, b, data_range=1, channel_axis=0) for a, b in pairs]},
    )
    return Row(ours, peer, f"largest gap {np.abs(ours.result.cpu().numpy() - peer.result).max():.0e}")


def fol_fuzz(one: Subject) -> Row:
    def fuzzed(size: int) -> Outcome:
        fuzzer, ctx = FOLFuzz(iterations=4), replace(one.ctx, batch_size=size)
        return driver.generate(one.loaded.model, fuzzer, one.samples, fuzzer.own_threat, ctx, known_right=True)

    laps = race(partial(fuzzed, one.ctx.batch_size), {"one seed at a time": partial(fuzzed, 1)})
    steps, broken = [lap.result.fuzzer_stats["mutants"] for lap in laps], [lap.result.success["count"] for lap in laps]
    ours, peer = (replace(lap, seconds=lap.seconds / count * 1000) for lap, count in zip(laps, steps, strict=True))
    return Row(ours, peer, f"times are per 1,000 steps; {broken[0]} and {broken[1]} of {len(one.x)} seeds broken")


def criteria(one: Subject) -> Row:
    model, plain = one.loaded.model, one.plain()
    profile = profile_of(Recorder(model, one.x), one.samples.take(torch.arange(64)), one.ctx)

    def covered() -> dict[str, float]:
        return Meter(model, EVERY_CRITERION[:6], one.x, one.ctx, profile=profile).cover(one.samples, one.ctx)

    laps = race(covered, _in_batches({"a forward pass": torch.no_grad()(lambda x, _: plain(x))}, one))
    return Row(*laps, f"{', '.join(laps[0].result)} on {len(one.x):,} images")


# name: (the target, what measures it)
ROWS: dict[str, tuple[float, Callable[[], Row]]] = {
    "pgd-lenet": (1.7, lambda: pgd(subject(1200, eps=8 / 255).right_only(1024), 40)),
    "pgd-resnet": (1.7, lambda: pgd(resnet(160, eps=1 / 255).right_only(128), 40)),
    "verdict-lenet": (3, lambda: pgd(subject(1200, eps=8 / 255).right_only(1024), 40, early_stop=True)),
    "verdict-resnet": (3, lambda: pgd(resnet(160, eps=1 / 255).right_only(128), 40, early_stop=True)),
    "command": (3.5, lambda: command(resnet(1024, eps=1 / 255), 40)),
    "apgd": (2, lambda: apgd(subject(300, model="lenet5-pgd").right_only())),
    "cw": (2, lambda: cw(subject(300).right_only(256))),
    "jsma": (5, lambda: jsma(subject(600).right_only(512))),
    "clever": (2, lambda: clever(subject(10).right_only(5))),
    "dsa": (200, lambda: dsa(subject(2000))),
    "ssim": (8, lambda: similarity(resnet(5000))),
    "fol-fuzz": (8, lambda: fol_fuzz(subject(300).right_only(256))),
    "criteria": (1 / 1.5, lambda: criteria(resnet(1024))),
}


def _cells(row: Row, target: float) -> list[str]:
    if row.peer is None:
        return [f"{row.ours.seconds:.3g} s", "", "", "", f"{target:.3g}, not measured", row.quality]
    ratio = row.peer.seconds / row.ours.seconds
    times = [f"{row.ours.seconds:.3g} s", row.peer.name, f"{row.peer.seconds:.3g} s"]
    verdict = f"{target:.3g}{'' if ratio >= target else ', missed'}"
    return [*times, f"{ratio:,.{2 if ratio < 10 else 0}f}", verdict, row.quality]


def main(words: list[str]) -> None:
    names = [word for word in words if word != "--offline"]
    if unknown := set(names) - set(ROWS):
        sys.exit(f"There is no row {unknown.pop()!r}. Choose from: {', '.join(ROWS)}.")
    peers.provide(install="--offline" not in words)
    manage_memory()  # as the command line does; here the peers gain from it too
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    device = subject(1).loaded.device
    bits = 16 if backend_of(device).has_bfloat16() else 32
    print(f"On {device}, with {torch.get_num_threads()} threads, torch {torch.__version__} and {bits}-bit search.\n")
    print("| Row | Ours | Fastest peer, batch | Its time | Ratio | Target | Ours and theirs |\n|" + " --- |" * 7)
    failed = []
    for name in names or ROWS:
        target, measure = ROWS[name]
        try:
            with run_conditions(device, 0), redirect_stderr(io.StringIO()):  # the peers' progress bars
                row = measure()
        except Exception:  # time on a GPU is scarce, so the other rows still run
            traceback.print_exc()
            failed.append(name)
        else:
            print(f"| `{name}` | {' | '.join(_cells(row, target))} |", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
