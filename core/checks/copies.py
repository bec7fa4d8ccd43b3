"""The check for data leakage and duplicates. The runner has made the search, since any gate depends on it."""

from collections.abc import Iterator

import pandas as pd
import torch

from faultlens.core.base import Rate
from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context, Samples, register
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.results import copies
from faultlens.core.results.copies import BY_CHANCE, Likeness
from faultlens.core.results.findings import Finding
from faultlens.core.results.measures import LEAKED

_PAIRS_SHOWN = 12
_MIN_NEAR_CONFLICTS = 3


@register
class CopiesCheck(AuditCheck):
    """Test images that have a copy among the training images, copies within a split, and copies of two labels."""

    name = "copies"
    title = "Leaks and copies"
    measures = (LEAKED,)
    needs = ("labels",)
    order = 8
    comes_first = True

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        assert audit.copies is not None
        table = audit.copies.table
        audit.out.table(copies.TABLE, table)
        is_within = (table["other_split"] == "test") | (audit.setup.split == "train")
        once = table[~is_within | (table["image"] < table["other"])].sort_values("similarity", ascending=False)
        pairs = {
            copies.LEAKS: once[~is_within[once.index]].drop_duplicates("image"),
            copies.CONFLICTS: once[(once["label"] != once["other_label"]) & (once["kind"] != Likeness.GROUP)],
            copies.REPEATS: once[is_within[once.index]].drop_duplicates("other"),
        }
        _store_pictures({subset: rows for subset, rows in pairs.items() if len(rows)}, audit)

        findings = [*_of_conflicts(pairs[copies.CONFLICTS]), *_of_repeats(pairs[copies.REPEATS], len(audit.images))]
        if audit.setup.split == "train" or (audit.training is None and not audit.leaked):
            reason = "These are the training images." if audit.setup.split == "train" else _NO_TRAINING_IMAGES
            return CheckOutput(not_measured={LEAKED.name: reason}, findings=findings)
        images = audit.images.set_index("image")
        is_leaked = images.index.to_series().isin({*audit.leaked, *pairs[copies.LEAKS]["image"]})
        leaked = audit.setup.ledger.rate(is_leaked)
        if audit.leaked and not audit.leaks_may_be_chance:
            findings.insert(0, _of_leaks(leaked, audit.accuracy, audit.setup.ledger.rate(images["clean"][~is_leaked])))
        notes = []
        if audit.training is not None and audit.copies.searched < len(audit.training):
            notes.append(
                f"Near copies were looked for in a sample of {audit.copies.searched:,} of the {len(audit.training):,} "
                "training images, which held none. A rule on leaked has all of them searched."
            )
        return CheckOutput(scores={LEAKED.name: leaked}, findings=findings, notes=notes)


_NO_TRAINING_IMAGES = "The data has no training images. Give some with --reference."


def _of_leaks(leaked: Rate, clean: Rate, others: Rate) -> Finding:
    sentence = (
        f"{counts(leaked)} test images ({percent(leaked)}) have a copy, or their item, among the training images."
    )
    if others["total"]:
        sentence += f" Without them the accuracy is {percent(others)}, against {percent(clean)} with them."
    advice = "Test on the others: export the split without copies, and audit that."
    return Finding(sentence, advice, severity="high", subset=copies.LEAKS)


def _of_conflicts(pairs: pd.DataFrame) -> Iterator[Finding]:
    if len(pairs) >= _MIN_NEAR_CONFLICTS or (pairs["kind"] == Likeness.EXACT).any():
        sentence = f"In {plural(len(pairs), 'pair')} of copies the two images have different labels."
        yield Finding(
            sentence,
            "One label of each pair is probably wrong. The table duplicates names them.",
            subset=copies.CONFLICTS,
        )


def _of_repeats(pairs: pd.DataFrame, images: int) -> Iterator[Finding]:
    if len(pairs) > max(1, BY_CHANCE * images):
        sentence = f"{len(pairs):,} of the {images:,} images are copies of others among them, and so count twice."
        yield Finding(sentence, "Export the split without copies, and audit that.", subset=copies.REPEATS)


def _store_pictures(pairs: dict[str, pd.DataFrame], audit: AuditInput) -> None:
    """Pairs are taken from all along each list, so that the least alike are seen too."""
    shown = []
    for subset, rows in pairs.items():
        rows = rows.iloc[:: -(-len(rows) // _PAIRS_SHOWN)]
        pictures = []
        for row in rows.to_dict("records"):
            is_training = row["other_split"] != audit.setup.split
            others = audit.training if is_training and audit.training is not None else audit.samples
            pictures += [_picture(audit.samples, row["image"]), _picture(others, row["other"])]
        audit.out.pictures(subset, torch.cat(pictures).numpy())
        shown.append(rows.assign(subset=subset, pairs=len(pairs[subset])))
    if shown:
        audit.out.table(copies.SHOWN, pd.concat(shown, ignore_index=True))


def _picture(samples: Samples, image: str) -> torch.Tensor:
    return to_bytes(samples.load(torch.tensor([samples.ids.index(image)]), torch.device("cpu")).x)
