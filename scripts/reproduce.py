"""Remake the recorded results that the Studies page and docs/reproduction.md show.

    python scripts/reproduce.py FOLDER [NAME ...]

FOLDER holds mnist.npz, cifar10-20k.npz and resnet20-cifar10/resnet20-12fca82f.th, the published checkpoint.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

RECORDED = Path(__file__).parents[1] / "assets" / "recorded"
MNIST = "--model lenet5@mnist --data mnist.npz"
CIFAR = (
    "--model resnet20 --weights resnet20-cifar10/resnet20-12fca82f.th --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 "
    "--data cifar10-20k.npz"
)
TABLE_3 = "--preset full --limit 2000 --set figures=c3 --set arms=deephunter,pgd"
TABLE_5 = "--preset full --limit 2300 --set figures=g2 --set mutants=4"
OTHERS = "lenet1@mnist,lenet4@mnist,lenet4-pgd@mnist,lenet5-pgd@mnist"
TRAINED = "vgg11-x0.125,vgg13-x0.125,resnet20-x0.25,resnet20-x0.5,sadl1-x0.25,sadl2-x0.25,sadl3-x0.25"
RUNS = {
    "fol-distribution-mnist": (
        "MNIST",
        f"fol-distribution {MNIST} --eps 0.3 --limit 1000 --set train_images=30000 --set epochs=3",
    ),
    "selection-mnist": (
        "MNIST",
        f"selection {MNIST} --eps 0.3 --preset full --limit 2000 --set pools=fgsm+pgd --set shares=0.02,0.1 "
        "--set epochs=2",
    ),
    "equal-time-mnist": (
        "equal time on MNIST",
        f"fuzzers {MNIST} --eps 0.3 --preset full --limit 2000 --set figures=r3 --set times=60 --set epochs=2",
    ),
    "correlation-mnist": (
        "24 models on MNIST",
        f"correlation {MNIST} --eps 0.1 --limit 2000 --set train_images=30000 --set models={OTHERS} --set "
        f"train={TRAINED} --set epochs=2 --set seeds=500 --set clever=20",
    ),
    "growth-mnist": ("MNIST", f"growth {MNIST} --eps 0.3 --preset full --limit 1000"),
    "nested-sets-mnist": ("MNIST", f"nested-sets {MNIST} --eps 0.3 --preset full --limit 1000 --set epochs=1"),
    "table-3-mnist": ("LeNet-5 on MNIST", f"cross-robustness {MNIST} --eps 0.3 {TABLE_3} --set epochs=5"),
    "table-3-cifar10": ("ResNet-20 on CIFAR-10", f"cross-robustness {CIFAR} {TABLE_3} --set epochs=1"),
    "table-5-mnist": ("errors on MNIST", f"fuzzers {MNIST} --eps 0.3 {TABLE_5} --set distortions=1,2,4"),
    "table-5-cifar10": (
        "errors on CIFAR-10",
        f"fuzzers {CIFAR} {TABLE_5} --set distortions=1,2,4 --set others=resnet20@cifar10",
    ),
    "transfer-mnist": ("MNIST", f"transfer {MNIST} --eps 0.3 --preset full --limit 2000"),
    "augmentation-mnist": (
        "MNIST",
        f"augmentation {MNIST} --eps 0.3 --preset full --limit 2000 --set train_images=20000 --set seeds=4000 "
        "--set mutants=4",
    ),
    "prioritisation-cifar10": (
        "ResNet-20 on CIFAR-10",
        f"prioritisation {CIFAR} --limit 3000 --set train_images=10000",
    ),
    "prioritisation-fashion": ("LeNet-5 on Fashion-MNIST", "prioritisation --preset full"),
    "fresh-selection": ("Fashion-MNIST", "fresh-selection --preset full"),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or RUNS:
        title, flags = RUNS[name]
        with tempfile.TemporaryDirectory() as workspace:
            command = [
                sys.executable,
                "-P",
                "-m",
                "faultlens",
                "study",
                *flags.split(),
                "--workspace",
                workspace,
                "--json",
            ]
            result = json.loads(subprocess.run(command, cwd=sys.argv[1], stdout=subprocess.PIPE, check=True).stdout)
            if result["failed_parts"]:
                sys.exit(f"{name}: {result['failed_parts']}")
            env = json.loads(Path(result["folder"], "env.json").read_text())
            tables = {
                key: pd.read_parquet(path) for key, path in result["tables"].items() if key not in ("images", "pool")
            }
        (RECORDED / name).mkdir(parents=True, exist_ok=True)
        for key, table in tables.items():
            table.to_csv(RECORDED / name / f"{key}.csv", index=False, float_format="%.6g")
        device = env["device"] if env["device"] != "CPU" else f"{env['threads']} CPU thread{'s' * (env['threads'] > 1)}"
        about = {"study": result["study"], "title": title, "command": f"faultlens study {flags}", "device": device}
        (RECORDED / name / "about.json").write_text(json.dumps({**about, "tables": list(tables)}, indent=1) + "\n")
        print(name, result["warnings"], flush=True)
