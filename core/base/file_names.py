"""What a file's name says of it."""

import os
import re

_IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif png bmp gif tif tiff webp avif jp2 ppm pgm pbm pnm heic heif jxl dcm dng cr2 nef arw".split()
)
# What lies beside images in a data set. Any other file is taken for an image, so that it is read or named.
_OTHER_SUFFIXES = frozenset(
    "txt csv tsv json jsonl xml xmp aae yaml yml toml ini cfg md rst html pdf doc docx xls xlsx ods parquet log db lnk "
    "cache py pyc ipynb sh bat m pt pth ckpt safetensors onnx data pkl h5 mat zip tar gz tgz md5 sha256 dvc".split()
)
_OTHER_NAMES = frozenset(("readme", "license", "licence", "copying", "notice", "makefile", "icon\r"))
_SURROGATE = re.compile("[\ud800-\udfff]")  # how Python holds such a byte
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def is_clutter(name: str) -> bool:
    """Say whether a file or folder is one that systems and notebooks leave about."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()


def has_image_suffix(name: str) -> bool:
    return suffix_of(name) in _IMAGE_SUFFIXES


def may_be_image(name: str) -> bool:
    is_other = suffix_of(name) in _OTHER_SUFFIXES or name.lower() in _OTHER_NAMES
    return not is_other and not name.endswith(":Zone.Identifier")


def as_latin_1(name: str) -> str:
    """Return a name with any bytes that are not UTF-8 read as Latin-1, to compare it with what a person typed."""
    return name if name.isascii() else name.translate(_STRAY_BYTES)


def storable(text: str) -> str:
    """Return text with any bytes of a file's name that are not UTF-8 written out, as in caf\\xe9.png."""
    return text if text.isascii() else _SURROGATE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text)
