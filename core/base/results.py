"""The records that several studies' results share. A study's own result is typed in its view."""

from typing import NotRequired, TypedDict

from faultlens.core.base.rates import Rate

UNCHANGED = "clean"  # the `method` of a case that is a mistake on an untouched image

Accuracies = dict[str, Rate]  # clean, replayed and fresh
Metrics = dict[str, float | Rate | None]


class Gate(TypedDict):
    measure: str
    target: float
    passed: bool
    doubts: NotRequired[list[str]]  # the first release stored none
