"""Is faultlens safe to kill? `python benchmarks/kills.py [KILLS]` strikes each of four jobs that often.

After each SIGKILL the workspace must open, every file and verdict be whole, the run read as crashed, and `resume`
end with the same summary, tables, cases and weights as an unbroken run, bit for bit.
"""

import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from killing import JOBS, killed_and_resumed

from faultlens.core.store.workspace import Workspace

if __name__ == "__main__":
    kills = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    for job in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            moments = list(killed_and_resumed(job, Workspace(folder), kills, seed=1))
        span = f"from {min(moments):.0%} to {max(moments):.0%} of its time"
        print(f"{job}: {len(moments)} kills, {span}; each resumed to the same result", flush=True)
