"""Text that is safe to print."""

import re
import sys

from faultlens.core.base.file_names import storable

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Return text that cannot steer the terminal, in characters that it can show."""
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("∞", "inf").replace("–", "-")
    return _CONTROL.sub("?", storable(text)).encode(encoding, "replace").decode(encoding)
