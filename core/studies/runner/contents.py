"""The record by which another run knows the same images, whatever their names and order."""

import pandas as pd

from faultlens.core.engine.samples import Samples
from faultlens.core.inputs.data.identity import content_digests
from faultlens.core.results.per_image import CONTENTS, Images
from faultlens.core.store.writer import RunWriter


def images_of(samples: Samples) -> Images:
    return Images(ids=list(samples.ids), labels=samples.labels.tolist(), digests=content_digests(samples))


def store_contents(samples: Samples, out: RunWriter) -> None:
    """Store it, if the run's table `images` says which are right. That is all that `compare` asks of a study."""
    names = out.run.table_names()
    if CONTENTS in names or "images" not in names:
        return
    stored = out.run.table("images")
    if "clean" in stored:
        is_hashed = "digest" in stored and tuple(stored["image"]) == samples.ids
        digests = stored["digest"] if is_hashed else content_digests(samples)
        out.table(CONTENTS, pd.DataFrame({"image": samples.ids, "label": samples.labels.numpy(), "digest": digests}))
