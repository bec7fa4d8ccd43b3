"""Installs the peer libraries into benchmarks/.peers, apart from the product, and makes them importable."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name(".peers")
# Without their dependencies, which the product's cover: torchattacks pins a `requests` that Streamlit refuses.
PEERS = ("torchattacks", "foolbox", "eagerpy", "adversarial-robustness-toolbox", "pyautoattack", "dnn-tip")
THEIR_NEEDS = ("gitpython", "gitdb", "smmap", "psutil", "six")


def provide(*, install: bool = True) -> None:
    """Without `install`, only those that are there already become importable."""
    marker, wanted = FOLDER / "complete", " ".join(PEERS + THEIR_NEEDS)
    if install and (not marker.exists() or marker.read_text() != wanted):
        command = ["pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", str(FOLDER), *PEERS, *THEIR_NEEDS]
        subprocess.run([sys.executable, "-m", *command], check=True)
        marker.write_text(wanted)
    sys.path.append(str(FOLDER))
