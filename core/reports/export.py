"""A run's failures as files that any program can read."""

import re
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from faultlens.core.base.errors import UserError
from faultlens.core.base.formats import FORMAT
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.reports.pictures import png
from faultlens.core.store import files
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run
from faultlens.core.store.suites import ABOUT, TABLE, VERDICT_TABLE

_FIRST = ["file", "seed_file", "label", "prediction", "method", "linf", "l2", "ssim", "review"]
# Also after a semicolon or a tab: in many countries a spreadsheet starts a new cell there.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_AT_ONCE = 64


def safe_csv(table: pd.DataFrame) -> bytes:
    """Return CSV in which no text can become a spreadsheet formula: an apostrophe goes before any that could."""

    def defused(value: object) -> object:
        return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value

    texts = {str(name): table[name].map(defused) for name in table.select_dtypes(exclude=["number", "bool"])}
    return table.assign(**texts).rename(columns=defused).to_csv(index=False, lineterminator="\n").encode()


def export(run: Run, folder: Path, *, images: bool = True) -> tuple[int, list[str]]:
    """Write the run's failures into a new or empty folder. Return their number, and warnings."""
    reviews = Reviews(run)
    usable, stored = reviews.usable(), len(run.cases())
    failing = usable.view(usable.table[usable.table["label"] != usable.table["prediction"]]) if len(usable) else usable
    if not len(failing) and (images or not stored):
        cause = f"all {stored:,} cases were judged not to be failures" if stored else "it stored no failures"
        raise UserError(f"The export of run {run.id} would be empty: {cause}.")
    if images and failing.about["shape"][0] not in (1, 3):
        raise UserError(f"A PNG cannot hold {failing.about['shape'][0]} channels. Use --no-images, or `Run.cases()`.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder, and an export never overwrites or mixes. Give a new one.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _write(run, failing, reviews.by_reviewer(), folder, images)
    except OSError as error:
        for name in ("cases", "seeds"):
            shutil.rmtree(folder / name, ignore_errors=True)
        raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
    warnings = {
        f"{stored - len(usable):,} cases were judged not valid, and left out.": stored > len(usable),
        f"{len(usable) - len(failing):,} cases were relabelled as the model's answer, and left out.": len(usable)
        > len(failing),
        f"Run {run.id} did not finish, so this export is partial.": run.status != "done",
    }
    return len(failing), [sentence for sentence, holds in warnings.items() if holds]


def zipped(run: Run, *, images: bool = True) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        export(run, Path(scratch, run.id), images=images)
        return Path(shutil.make_archive(str(Path(scratch, "export")), "zip", scratch, run.id)).read_bytes()


def _write(run: Run, cases: CaseSet, verdicts: pd.DataFrame, folder: Path, images: bool) -> None:
    table, names = cases.table, cases.about["classes"]
    seed_numbers = pd.factorize(table["seed"])[0]
    table = table.assign(
        file=[f"cases/{row:06d}.png" if images else "" for row in range(len(table))],
        seed_file=[f"seeds/{number:06d}.png" if images else "" for number in seed_numbers],
        label_name=[names[label] for label in table["label"]],
        prediction_name=[names[label] for label in table["prediction"]],
    )
    for column, read in (("file", cases.images), ("seed_file", cases.seeds)) if images else ():
        paths = table[column].drop_duplicates()
        (folder / paths.iloc[0]).parent.mkdir()
        for start in range(0, len(paths), _AT_ONCE):
            some = paths.iloc[start : start + _AT_ONCE]
            for name, pixels in zip(some, read(some.index), strict=True):
                (folder / name).write_bytes(png(pixels))
    if len(verdicts):
        files.write_bytes(folder / VERDICT_TABLE, safe_csv(verdicts))
    about = {key: cases.about[key] for key in ("model", "classes", "shape", "threat")}
    data = run.request.data if run.request.data in NAMED_SETS else None
    files.write_json(folder / ABOUT, {"format": FORMAT, "run": run.id, "data": data, "cases": len(table), **about})
    ordered = table[_FIRST + [name for name in table if name not in _FIRST]]
    files.write_bytes(folder / TABLE, safe_csv(ordered))  # last: it marks the export complete
