"""Remake the shipped weights with `faultlens train` and `harden`.

    python scripts/make_weights.py FOLDER [--only PATTERN ...] [--jobs N] [--to FOLDER]

FOLDER holds the full training sets that `make_data.py` writes, and cifar10-20k.npz: 2,000 training images of
each CIFAR-10 class, with all its test images. Each model's command, device and measured accuracy
go into zoo.json, beside its weights.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from faultlens.core.base.named_sets import NAMED_SETS

SHIPPED = Path(__file__).parents[1] / "assets" / "weights"
FAMILIES = {named.family: named for named in NAMED_SETS.values()}


def recipes() -> dict[str, str]:
    """Return the command for each model, under its name in the zoo."""
    commands = {}
    for family in ("fashion-mnist", "mnist"):
        for name in ("lenet1", "lenet4", "lenet5"):
            common = f"train --model {name} --data {family}.npz"
            hardening = f"--method adversarial --eps {FAMILIES[family].linf} --set steps=10 --set batch=400"
            commands[f"{name}@{family}"] = f"{common} --set epochs=10"
            commands[f"{name}-pgd@{family}"] = f"{common} {hardening} --set epochs=20"
        certifying = f"--method certified --eps {FAMILIES[family].linf}"
        commands[f"lenet5-certified@{family}"] = f"harden --model lenet5@{family} --data {family}.npz {certifying}"
    commands["lenet5-certified@fashion-mnist"] += " --set epochs=4"
    commands["resnet20@cifar10"] = "train --model resnet20 --data cifar10-20k.npz --set epochs=60"
    commands["minicnn@washers"] = (
        "train --model minicnn --data washers --set epochs=4 --set rate=0.05 --set augment=off"
    )
    for family, data in (("fashion-mnist", "fashion-mini"), ("mnist", "mnist-mini"), ("cifar10", "cifar10-20k.npz")):
        commands[f"cyclegan@{family}"] = f"train --model cyclegan --data {data}"
    return commands


def train(entry: str, command: str, data: Path, target: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as workspace:
        words = [sys.executable, "-P", "-m", "faultlens", *command.split(), "--workspace", workspace, "--json"]
        result = json.loads(subprocess.run(words, cwd=data, stdout=subprocess.PIPE, check=True).stdout)
        env, about = (Path(result["folder"], name) for name in ("env.json", "model.json"))
        device, record = json.loads(env.read_text())["device"], json.loads(about.read_text()) if about.exists() else {}
        file = f"{entry.replace('@', '.')}.safetensors"
        shutil.copyfile(result["weights"], target / file)
    made = {"command": f"faultlens {command}", "device": device}
    measured = result.get("after", result)
    made |= {key: measured[key] for key in ("clean", "proved", "round_trip_ssim") if key in measured}
    return {**record, "classes": FAMILIES[entry.partition("@")[2]].classes, "file": file, **made}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=["*"], help="such as 'lenet5*@mnist'")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--to", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    wanted = {entry: one for entry, one in recipes().items() if any(fnmatch(entry, p) for p in arguments.only)}
    zoo = json.loads((SHIPPED / "zoo.json").read_text())
    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = {pool.submit(train, *recipe, arguments.data, arguments.to): recipe[0] for recipe in wanted.items()}
        for job in as_completed(jobs):
            zoo[jobs[job]] = job.result()
            lines = ",\n".join(f" {json.dumps(entry)}: {json.dumps(zoo[entry])}" for entry in sorted(zoo))
            (arguments.to / "zoo.json").write_text(f"{{\n{lines}\n}}\n")
            print(jobs[job], zoo[jobs[job]].get("clean") or zoo[jobs[job]]["round_trip_ssim"], flush=True)


if __name__ == "__main__":
    main()
