"""Every benchmark, one after another: `python benchmarks [NAME ...]`. Leave the machine idle meanwhile."""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "speed",
    "feel",
    "scale",
    "kills",
    "agreement",
    "strength",
    "verdict",
    "guidance",
    "augment",
    "corruptions",
    "proofs",
    "walk",
    "audit",
    "wiring",
    "shortcuts",
    "copies",
    "monitoring",
    "commands",
    "calls",
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose from: {', '.join(NAMES)}.")
failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
