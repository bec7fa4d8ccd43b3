"""Words for proofs, the same in a terminal, a report and a page."""

STATUSES = ("proved", "open", "broken", "wrong")
TOO_LARGE = (
    "This network is too large for useful bounds. Only intervals and the quick attacks are tried, and intervals prove "
    "little of a model that was not trained for them. `faultlens evaluate` gives a closer upper bound."
)
_STEP_TITLES = {"crown": "linear bounds", "slopes": "optimised slopes"}


def step_title(step: str) -> str:
    return _STEP_TITLES.get(step, step)
