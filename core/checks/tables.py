"""The tables of a clean pass, which `check` and `audit` both store."""

from collections.abc import Mapping, Sequence

import pandas as pd

from faultlens.core.checks.clean_pass import CleanPass
from faultlens.core.checks.label_file import other_columns
from faultlens.core.engine.data import Data
from faultlens.core.engine.samples import Samples
from faultlens.core.inputs.data.identity import content_digests


def image_table(seen: CleanPass, samples: Samples, data: Data) -> pd.DataFrame:
    labels = samples.labels.numpy()
    own = {
        "image": samples.ids,
        "digest": content_digests(samples),
        "label": labels,
        "prediction": seen.predictions,
        "confidence": seen.confidence,
        "label_probability": seen.label_probability,
        "clean": seen.predictions == labels,
    }
    return pd.DataFrame(own).join(other_columns(data, samples))


def confusion_table(images: pd.DataFrame) -> pd.DataFrame:
    return images[["label", "prediction"]].value_counts().sort_index().reset_index()


def class_table(images: pd.DataFrame, names: Sequence[str], written: Mapping[str, int]) -> pd.DataFrame:
    as_written = {index: label for label, index in written.items()}
    right = images.groupby("label")["clean"].agg(["sum", "size"])
    table = pd.DataFrame({"index": range(len(names)), "name": names})
    return table.assign(
        label_in_data=[as_written.get(index, "" if written else str(index)) for index in range(len(names))],
        images=right["size"].reindex(table.index, fill_value=0),
        right=right["sum"].reindex(table.index, fill_value=0),
    )
