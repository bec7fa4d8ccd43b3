"""The rules and the baseline of a gate: their widgets, and what became of them."""

from typing import Any

import streamlit as st

from faultlens.core.reports.markup import gating
from faultlens.core.reports.views import against_baseline
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.results.per_image import has_per_image_results
from faultlens.core.results.rules import split_rules
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import history, names, owners, regressions, show, widgets
from faultlens.dashboard.server import state

_RULES_HELP = (
    "Separate them by commas. A rule sets a least share for `recall[CLASS]`, `precision[CLASS]`, `balanced`, "
    "`clean`, `worst_class`, `worst_slice`, `corrupted`, a "
    "corruption such as `fog`, `robust` or `replayed`. With a baseline, `regressed<=5` limits the images that it had "
    "right and this model gets wrong."
)
_BASELINE_HELP = "The last accepted model's run on these images. The audit says what was fixed and what regressed."


def typed_rules(
    key: str, hint: str = "such as clean>=0.9, robust>=0.3", explanation: str = _RULES_HELP
) -> dict[str, Any]:
    """Draw the field, and return the option."""
    text = widgets.typed("Rules to pass", _for_the_data(f"{key} rules"), placeholder=hint, help=explanation)
    return {"require": split_rules([text.rstrip(",")]) if text else []}


def chosen_baseline(key: str) -> dict[str, Any]:
    """Draw the choice, and return the setting."""
    data = state.visitor().subject["data"]
    found = history.offered(lambda run: run.request.data == data and not run.request.suite_is_data)
    titles = {"": "None"} | names.titles(list(filter(has_per_image_results, found)))
    chosen = widgets.choose("Baseline", _for_the_data(f"{key} baseline"), titles, help=_BASELINE_HELP)
    return {"baseline": chosen or None}


def gate(run: Run) -> None:
    if html := gating.gate(view_of(run).rule_outcomes()):
        show.html(html)


def beside_the_baseline(run: Run) -> None:
    if comparison := run.summary.get("comparison"):
        st.header(against_baseline.HEADING)
        show.text(against_baseline.headline(comparison))
        regressions.draw(run, comparison)


def _for_the_data(key: str) -> str:
    """Rules and a baseline are to outlast each model, and the Reset of its options."""
    return widgets.owned_key(key, owners.of({"data": state.visitor().subject["data"]}))
