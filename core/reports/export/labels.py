"""An audit's label file, with the corrections that its reviewers made."""

import pandas as pd


def written_labels(classes: pd.DataFrame) -> list[str]:
    """Return each class as the data writes it, or would: by its index if the others are, and else by its name."""
    written = classes["label_in_data"]
    known = classes[written != ""]
    are_indices = (known["label_in_data"] == known["index"].astype(str)).all()
    return written.where(written != "", classes["index"].astype(str) if are_indices else classes["name"]).tolist()
