"""Does training on some corruptions help the published ResNet-20 against others, and at what cost on clean images?

python benchmarks/augment.py [SEED]
"""

import json
import subprocess
import sys
import tempfile
import time

from subjects import DATA

MIN_GAIN = 0.10
MAX_CLEAN_LOSS = 0.02


def percent(rate: dict) -> str:
    return f"{rate['count'] / rate['total']:.1%}"


def row(name: str, before: dict, after: dict, gain: dict) -> str:
    points = f"{100 * gain['mean']:+.1f} ({100 * gain['low']:+.1f} to {100 * gain['high']:+.1f})"
    return f"| {name} | {percent(before)} | {percent(after)} | {points} |"


if __name__ == "__main__":
    if DATA is None:
        print("Skipped: FAULTLENS_TEST_DATA does not name a folder of public data sets.")
        sys.exit()
    command = [
        *(sys.executable, "-m", "faultlens", "harden", "--method", "augment", "--set", "max_clean_drop=0.015"),
        *("--model", "resnet20", "--weights", DATA / "resnet20-cifar10" / "resnet20-12fca82f.th"),
        *("--data", DATA / "cifar10-20k.npz", "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"),
        *("--seed", sys.argv[1] if len(sys.argv) > 1 else "0", "--json"),
    ]
    with tempfile.TemporaryDirectory() as workspace:
        start = time.perf_counter()
        result = json.loads(subprocess.check_output([*command, "--workspace", workspace]))
        seconds = time.perf_counter() - start

    before = result["before"]
    after = result["after"]
    print("| Under | Before | After | Gain in points |\n|" + " --- |" * 4)
    for group in ("unseen", "seen"):
        print(row(f"**all {group}**", before[group], after[group], result["gain"][group]))
        for one in result["corruptions"]:
            if one["seen"] == (group == "seen"):
                print(row(f"`{one['name']}`", one["before"], one["after"], one["gain"]))
    print(f"\nClean: {percent(before['clean'])} to {percent(after['clean'])} of {after['clean']['total']:,}.")
    print(f"Blend: {result['blend']}. The whole command took {seconds:.0f} s.")
    if result["gain"]["unseen"]["mean"] < MIN_GAIN or -result["defence"]["cav"] > MAX_CLEAN_LOSS:
        sys.exit(f"Missed: a gain of {MIN_GAIN:.0%} on unseen corruptions, for a loss of {MAX_CLEAN_LOSS:.0%}.")
