"""Knows an image by its content, whatever its name and whatever size a model takes it at."""

import hashlib
from dataclasses import replace

from faultlens.core.data.pictures import Files
from faultlens.core.engine.samples import DIGEST_BYTES, Samples


def content_digests(samples: Samples) -> list[str]:
    """Return a hash of each image's file, or else of its pixels, in hex."""
    source = samples.source
    while original := getattr(source, "original", None):  # which this one resizes, or makes grey
        source = original
    if not isinstance(source, Files):
        return [digest.hex() for digest in replace(samples, source=source).digests()]
    found = []
    for row in samples.rows.tolist():
        with open(source.root / source.names[row], "rb") as file:
            found.append(hashlib.file_digest(file, "sha256").digest()[:DIGEST_BYTES].hex())
    return found
