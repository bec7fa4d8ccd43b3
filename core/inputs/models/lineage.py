"""What the weights files that faultlens writes say of themselves, so that it travels with a download."""

import base64
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from faultlens.core.base import UserError, brief
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import DIGEST_BYTES
from faultlens.core.inputs.models.spec import OperatingPoint

_KEY = "faultlens"


@dataclass(frozen=True)
class Lineage:
    preprocessing: Preprocessing
    trained_on: frozenset[bytes]  # the digests of those training images that could be taken for test images
    operating_point: OperatingPoint


def as_metadata(
    preprocessing: Preprocessing, trained_on: Iterable[bytes], point: OperatingPoint | None = None
) -> dict[str, str]:
    digests = base64.b64encode(b"".join(sorted(set(trained_on)))).decode()
    record = {"format": FORMAT, "preprocessing": asdict(preprocessing), "trained_on": digests}
    if point and point != OperatingPoint():
        record["operating_point"] = asdict(point)
    return {_KEY: json.dumps(record)}


def lineage_of(path: Path) -> Lineage | None:
    """Return None for a checkpoint from elsewhere."""
    try:
        with safe_open(path, framework="np") as file:
            text = (file.metadata() or {})[_KEY]
    except (SafetensorError, KeyError):
        return None
    try:
        record = json.loads(text)
        require_readable(record, path.name)
        joined = base64.b64decode(record["trained_on"])
        digests = frozenset(joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES))
        point = OperatingPoint(**record.get("operating_point", {}))
        return Lineage(preprocessing_from(record["preprocessing"]), digests, point)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"The record of preprocessing in {path.name} cannot be read. {brief(error)}") from error


def preprocessing_from(record: dict[str, Any]) -> Preprocessing:
    steps: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}
    return Preprocessing(**steps)
