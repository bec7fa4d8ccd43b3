"""Reads what earlier releases stored as today's records. The stored files stay as they are."""

from dataclasses import replace

from faultlens.core.base.presets import EXHAUSTIVE
from faultlens.core.base.request import Request


def upgraded_request(request: Request) -> Request:
    """Return it with today's names for the options of release 0.2."""
    options = dict(request.options)
    if request.study == "evaluate" and options.get("preset") == "full":
        options["preset"] = EXHAUSTIVE
    # RobOT's loop had a limit of its own, which only stopped it.
    if request.study == "harden" and (limit := options.pop("method.max_clean_drop", None)) is not None:
        options["max_clean_drop"] = limit
    return replace(request, options=options)
