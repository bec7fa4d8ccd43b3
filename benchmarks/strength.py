"""Is the default `evaluate` ever weaker? `python benchmarks/strength.py [IMAGES [NAME ...]]`

It runs the default on each model of the panel, beside the fixed ensemble and pyautoattack. Times are the
processor's. The references' results are kept in benchmarks/.kept: delete that to time all three side by side.
"""

import sys

import peers
from panel import NEED_OUTSIDE_DATA, PANEL, TUNED_ON, exactly_left
from references import REFERENCES, Left, ours, reference
from subjects import DATA

from faultlens.core.base.memory import manage_memory

_USUAL_IMAGES = 100
_ALLOWED_ABOVE = 1 / 500


def _cells(lefts: list[Left]) -> list[str]:
    return [
        " / ".join(f"{sum(left.right):,}" for left in lefts),
        " / ".join(f"{left.passes / 1000:,.0f}" for left in lefts),
        " / ".join(f"{left.seconds:,.1f}" for left in lefts),
    ]


def main(count: int, names: list[str]) -> None:
    print(f"Of {count} images: the default / {' / '.join(REFERENCES)}\n")
    print("| Model | Budget | Tuned on | Left right | Thousand passes | Seconds |\n|" + " --- |" * 6)
    totals = [Left([], 0, 0)] * (1 + len(REFERENCES))
    missed = []
    ours(PANEL[names[0]]().rows(0, 1), preset="quick")  # so that no time includes the imports
    for name in names:
        member = PANEL[name]().rows(0, count)
        lefts = [ours(member), *(reference(way, name, member) for way in REFERENCES)]
        totals = [total + left for total, left in zip(totals, lefts, strict=True)]
        left, *others = (sum(found.right) for found in lefts)
        if left - min(others) > _ALLOWED_ABOVE * count or (member.is_linear and left != exactly_left(member)):
            missed.append(name)
        cells = [name, f"{member.norm} {member.eps:.3g}", "yes" if name in TUNED_ON else "no", *_cells(lefts)]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| All | | | {' | '.join(_cells(totals))} |")
    if sum(totals[0].right) > min(sum(total.right) for total in totals):
        missed.append("the sum")
    sys.exit(f"Weaker on: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    manage_memory()
    peers.provide()
    usable = [name for name in PANEL if DATA or name not in NEED_OUTSIDE_DATA]
    main(int(sys.argv[1]) if len(sys.argv) > 1 else _USUAL_IMAGES, sys.argv[2:] or usable)
