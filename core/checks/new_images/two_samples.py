"""Tests whether two sets of images differ in any signal (after Rabanser et al., Failing Loudly)."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from faultlens.core.results.monitoring import Signal
from faultlens.core.results.significance import LEVEL, holm

# What images are called that have less of a property, and more.
LOOKS = {
    "size": ("smaller", "larger"),
    "brightness": ("darker", "brighter"),
    "sharpness": ("blurrier", "sharper or grainier"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "saturation": ("less colourful", "more colourful"),
    "warmth": ("bluer", "redder"),
}
_Side = Literal["two-sided", "less", "greater"]
_SLIGHT = 0.15  # as an effect's size
_MIN_EXPECTED = 5  # images in a cell of the chi-square test
_DIGITS = 3  # so that equal images stay equal where another machine rounds otherwise


def compare(known: pd.DataFrame, new: pd.DataFrame, classes: Sequence[str], guarded: Sequence[int]) -> list[Signal]:
    """Return each test with its own p-value. One image stands for its group, since the tests need independent ones."""
    known, new = known.drop_duplicates("group"), new.drop_duplicates("group")
    signals = [*_of_predictions(known["prediction"], new["prediction"], classes, guarded)]
    if known["confidence"].notna().any():
        sureness = _of_numbers("confidence", known["margin"], new["margin"])
        side = {-1: "less", 0: "both more and less", 1: "more"}[_side(known["margin"], new["margin"], sureness)]
        before, now = (float(table["confidence"].fillna(0).mean()) for table in (known, new))
        signals.append(sureness | {"reference": before, "new": now, "words": f"the model is {side} sure of them"})
    strangeness = _of_numbers("outlier_score", known["outlier_score"], new["outlier_score"], "greater")
    signals.append(strangeness | {"words": "they are less like the images that the model knows"})
    strangers = _of_shares("outliers", known["outlier"], new["outlier"], "less")
    signals.append(strangers | {"words": f"{strangers['new']:.1%} of them are unlike any known image"})
    for name, (less, more) in LOOKS.items():
        if pd.concat([known[name], new[name]]).round(_DIGITS).nunique() > 1:
            signal = _of_numbers(name, known[name], new[name])
            words = {-1: less, 0: f"differently spread in {name}", 1: more}[_side(known[name], new[name], signal)]
            signals.append(signal | {"words": f"slightly {words}" if signal["effect"] < _SLIGHT else words})
    return signals


def corrected(signals: Sequence[Signal]) -> list[Signal]:
    """Return them with Holm's correction, so that all together raise a false alarm at most one time in twenty."""
    adjusted = holm(np.array([signal["p_value"] for signal in signals])).tolist()
    return [
        signal | {"p_value": p_value, "drifted": p_value < LEVEL, "words": signal["words"] if p_value < LEVEL else ""}
        for signal, p_value in zip(signals, adjusted, strict=True)
    ]


def _of_numbers(name: str, known: "pd.Series[float]", new: "pd.Series[float]", side: _Side = "two-sided") -> Signal:
    from scipy.stats import ks_2samp

    test = ks_2samp(known.round(_DIGITS).tolist(), new.round(_DIGITS).tolist(), alternative=side, method="asymp")
    return _signal(name, test.pvalue, test.statistic, known.mean(), new.mean())


def _of_shares(name: str, known: "pd.Series[bool]", new: "pd.Series[bool]", side: _Side = "two-sided") -> Signal:
    from scipy.stats import fisher_exact

    test = fisher_exact(np.array([[one.sum(), (~one).sum()] for one in (known, new)]), alternative=side)
    return _signal(name, test.pvalue, abs(new.mean() - known.mean()), known.mean(), new.mean())


def _of_predictions(
    known: "pd.Series[int]", new: "pd.Series[int]", classes: Sequence[str], guarded: Sequence[int]
) -> Iterator[Signal]:
    from scipy.stats import chi2_contingency, fisher_exact

    names = [*classes, "NaN"]
    counts = pd.concat([known.value_counts(), new.value_counts()], axis=1, keys=["known", "new"]).fillna(0).astype(int)
    shares = counts / counts.sum()
    both = counts.sum(axis=1).sort_values(kind="stable")
    # The rarest classes share a cell, which must itself be large enough.
    expected = both * min(len(known), len(new)) / both.sum()
    is_pooled = (expected < _MIN_EXPECTED) | (expected.cumsum().shift(fill_value=0) < _MIN_EXPECTED)
    is_pooled.iloc[-1] = False
    cells = counts.loc[both.index].groupby(np.where(is_pooled, len(names), both.index)).sum().to_numpy()
    if len(cells) > 1:
        test = fisher_exact(cells) if len(cells) == 2 else chi2_contingency(cells)
        change = shares["new"] - shares["known"]
        standard = change.abs() / np.sqrt(both * (both.sum() - both))
        # Of two classes, the rarer says it better.
        moved = int(both.index[0] if len(both) == 2 else standard.idxmax())
        signal = _signal("predictions", test.pvalue, np.abs(np.diff(cells / cells.sum(0))).sum() / 2)
        yield signal | {"words": _share_words(names[moved], shares["known"][moved], shares["new"][moved])}
    for label in guarded if len(counts) > 2 else ():
        signal = _of_shares(f"predicted[{names[label]}]", known == label, new == label)
        yield signal | {"words": _share_words(names[label], (known == label).mean(), (new == label).mean())}


def _share_words(name: str, before: float, now: float) -> str:
    if now == 0:
        return f"nothing is called {name} any more (it was {before:.1%})"
    return f"{now:.1%} are called {name} (it was {before:.1%})"


def _side(known: "pd.Series[float]", new: "pd.Series[float]", signal: Signal) -> int:
    """Return -1 or 1 if the new values lie lower or higher, and 0 if they are only spread otherwise."""
    ranks = pd.concat([new, known]).round(_DIGITS).rank()
    lead = (ranks.iloc[: len(new)].mean() - (len(ranks) + 1) / 2) / len(known)  # the AUROC less a half
    return 0 if abs(lead) < signal["effect"] / 4 else 1 if lead > 0 else -1


def _signal(name: str, p_value: float, effect: float, known: float | None = None, new: float | None = None) -> Signal:
    means = [None if mean is None else float(mean) for mean in (known, new)]
    return Signal(
        name=name,
        p_value=float(p_value),
        drifted=False,
        effect=float(effect),
        reference=means[0],
        new=means[1],
        words="",
    )
