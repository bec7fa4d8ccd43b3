"""Labels that may be wrong, for a person to judge."""

import pandas as pd

_OF_A_BLIND_GUESS = 0.1


def rank_suspects(images: pd.DataFrame, classes: int) -> pd.DataFrame:
    """Return every mistake, by the probability that the model gives its label, lowest first. The index is kept.

    The first are `likely`: the model gives their label under a tenth of what a blind guess would.
    """
    mistakes = images[~images["clean"] & (images["prediction"] >= 0)]
    ranked = mistakes.sort_values("label_probability", kind="stable")
    table = ranked[["image", "label", "prediction", "confidence", "label_probability"]]
    return table.assign(likely=table["label_probability"] < _OF_A_BLIND_GUESS / classes)
