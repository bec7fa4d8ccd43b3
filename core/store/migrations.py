"""Reads what earlier releases stored as today's records. The stored files stay as they are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from faultlens.core.base import Caveat, Code, Request
from faultlens.core.base.presets import EXHAUSTIVE

# How the warnings begin that release 0.2 stored without a code, and that a later run cannot find again for itself.
_CODES_OF_SENTENCES = {
    "The normalisation looks": Code.WIRING,
    "The labels look permuted": Code.WIRING,
    "Some of the model's gradients were NaN": Code.NAN_GRADIENTS,
    "Gradients look masked": Code.MASKED_GRADIENTS,
    "Gradients are masked": Code.NO_GRADIENTS,
}


def stored_caveats(record: Mapping[str, Any]) -> list[Caveat]:
    """Return the `caveats` of a stored record. One from before there were any has only sentences, as `warnings`."""
    if "caveats" in record:
        return [Caveat.of_record(one) for one in record["caveats"]]
    return [Caveat(_code_of_sentence(text), text) for text in record.get("warnings", ())]


def _code_of_sentence(text: str) -> Code:
    return next((code for start, code in _CODES_OF_SENTENCES.items() if text.startswith(start)), Code.RUN_NOTE)


def upgraded_request(request: Request) -> Request:
    """Return it with today's names for the options of release 0.2."""
    options = dict(request.options)
    if request.study == "evaluate" and options.get("preset") == "full":
        options["preset"] = EXHAUSTIVE
    # RobOT's loop had a limit of its own, which only stopped it.
    if request.study == "harden" and (limit := options.pop("method.max_clean_drop", None)) is not None:
        options["max_clean_drop"] = limit
    return replace(request, options=options)
