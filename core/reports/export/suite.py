"""A run's failures as files that any program can read."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from faultlens.core.base import UserError
from faultlens.core.base.formats import FORMAT
from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.pictures import png
from faultlens.core.store import files
from faultlens.core.store.cases import CaseSet, Pixels
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import PATCH_FILE, Run
from faultlens.core.store.suites import ABOUT, TABLE, VERDICT_TABLE

_FIRST = ["file", "seed_file", "label", "prediction", "method", "linf", "l2", "ssim", "review"]
# Also after a semicolon or a tab: in many countries a spreadsheet starts a new cell there.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_AT_ONCE = 64


def defused(value: object) -> object:
    """Put an apostrophe before any text that could become a spreadsheet formula."""
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def safe_csv(table: pd.DataFrame, *, header: bool = True) -> bytes:
    """Return CSV in which no text can become a spreadsheet formula."""
    texts = {str(name): table[name].map(defused) for name in table.select_dtypes(exclude=["number", "bool"])}
    safe = table.assign(**texts).rename(columns=defused)
    return safe.to_csv(index=False, header=header, lineterminator="\n").encode()


def export(run: Run, folder: Path, *, images: bool = True) -> tuple[int, list[str]]:
    """Write the run's failures into a new or empty folder. Return their number, and warnings."""
    reviews = Reviews(run)
    cases = run.cases()
    tally = reviews.tally()
    stored = tally.stored
    if not tally.failures and (images or not stored):
        cause = f"all {stored:,} cases were judged not to be failures" if stored else "it stored no failures"
        raise UserError(f"The export of run {run.id} would be empty: {cause}.")
    if images and cases.about["shape"][0] not in (1, 3):
        raise UserError(f"A PNG cannot hold {cases.about['shape'][0]} channels. Use --no-images, or `Run.cases()`.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder, and an export never overwrites or mixes. Give a new one.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        count = _write(run, reviews, cases, folder, images)
    except BaseException as error:  # the folder was empty, so that the export can be tried again
        with suppress(OSError):
            for left in folder.iterdir():
                if left.is_dir():
                    shutil.rmtree(left)
                else:
                    left.unlink()
        if isinstance(error, OSError):
            raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
        raise
    relabelled = tally.answered_rightly
    warnings = {
        f"{tally.invalid:,} cases were judged not valid, and left out.": tally.invalid,
        f"{relabelled:,} cases were relabelled as the model's prediction, and left out.": relabelled,
        f"Run {run.id} did not finish, so this export is partial.": not run.is_done,
    }
    return count, [sentence for sentence, holds in warnings.items() if holds]


def zipped(run: Run, *, images: bool = True) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        export(run, Path(scratch, run.id), images=images)
        return Path(shutil.make_archive(str(Path(scratch, "export")), "zip", scratch, run.id)).read_bytes()


def _write(run: Run, reviews: Reviews, cases: CaseSet, folder: Path, images: bool) -> int:
    count = 0
    unfinished = folder / f".{TABLE}.tmp"
    with unfinished.open("wb") as listing:
        for failing in map(reviews.failures, cases.by_shard()):
            table = _listed(failing, count, images)
            if images:
                _write_images(folder, table["file"], failing.images)
                _write_images(folder, table.loc[table["seed_file"] != "", "seed_file"].drop_duplicates(), failing.seeds)
            listing.write(safe_csv(table, header=not listing.tell()))
            count += len(table)
    if len(verdicts := reviews.by_reviewer()):
        files.write_bytes(folder / VERDICT_TABLE, safe_csv(verdicts))
    if images and (patch := run.patch()):
        files.write_bytes(folder / PATCH_FILE, patch)
    about = {key: cases.about[key] for key in ("model", "classes", "shape", "threat", "decision") if key in cases.about}
    data = run.request.data if run.request.data in NAMED_SETS else None
    files.write_json(folder / ABOUT, {"format": FORMAT, "run": run.id, "data": data, "cases": count, **about})
    unfinished.replace(folder / TABLE)  # last: it marks the export complete
    return count


def _listed(cases: CaseSet, first: int, images: bool) -> pd.DataFrame:
    """Return the rows of cases.csv for these cases, numbered from `first`."""
    table = cases.table
    names = cases.about["classes"]
    has_seed = (table["method"] != UNCHANGED) & images  # the seeds are images that were classified correctly
    table = table.assign(
        file=[f"cases/{first + row:06d}.png" if images else "" for row in range(len(table))],
        seed_file=table["seed"].map(lambda seed: f"seeds/{_short_name(seed)}.png").where(has_seed, ""),
        label_name=[names[label] for label in table["label"]],
        prediction_name=[names[label] for label in table["prediction"]],
    )
    return table[_FIRST + [name for name in table if name not in _FIRST]]


def _short_name(seed: str) -> str:
    """Return a file name that is safe whatever the seed's own was, and the same for all its cases."""
    return hashlib.blake2b(seed.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _write_images(folder: Path, names: "pd.Series[str]", read: Callable[[Any], Pixels]) -> None:
    for start in range(0, len(names), _AT_ONCE):
        some = names.iloc[start : start + _AT_ONCE]
        (folder / some.iloc[0]).parent.mkdir(exist_ok=True)
        for name, pixels in zip(some, read(some.index), strict=True):
            with open(f"{folder}/{name}", "wb") as file:  # not a Path, which interns every name
                file.write(png(pixels))
