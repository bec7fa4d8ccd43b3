"""Checkpoints saved with `pickle_protocol` 3 to 5, rewritten in the protocol 2 that torch's safe loader reads.

Only opcodes are translated, and nothing is run: the safe loader still decides what may be built.
"""

import io
import pickle
import pickletools
import shutil
import struct
import zipfile
from typing import IO, Any

_LEGACY_PICKLES = 5  # before the tensors, in a file that is not a zip
_NEWER_STARTS = [pickle.PROTO + bytes([protocol]) for protocol in (3, 4, 5)]
_TEXT = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
_BYTES = ("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8")
# The safe loader cannot fill a set. No weight is in one, so a list or a tuple does as well.
_REPLACED = {
    "PROTO": pickle.PROTO + b"\x02",
    "EMPTY_SET": pickle.EMPTY_LIST,
    "ADDITEMS": pickle.APPENDS,
    "FROZENSET": pickle.TUPLE,
}


def is_newer_pickle(file: IO[bytes]) -> bool:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            starts = [archive.open(name).read(2) for name in archive.namelist() if name.endswith("/data.pkl")]
    else:
        file.seek(0)
        starts = [file.read(2)]
    file.seek(0)
    return any(start in _NEWER_STARTS for start in starts)


def rewrite_as_protocol_2(source: IO[bytes], target: IO[bytes]) -> None:
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w") as copy:
            for name in archive.namelist():
                with archive.open(name) as member, copy.open(name, "w", force_zip64=True) as written:
                    if name.endswith("/data.pkl"):
                        written.write(_translated(io.BytesIO(member.read())))
                    else:
                        shutil.copyfileobj(member, written)
    else:
        source.seek(0)
        for _ in range(_LEGACY_PICKLES):
            target.write(_translated(source))
        shutil.copyfileobj(source, target)
    target.seek(0)


def _translated(file: IO[bytes]) -> bytes:
    """Translate the next pickle of `file`.

    Texts are written out at each use and never memoised, so that two of them can be taken back to name a global.
    """
    pieces: list[bytes | str] = []
    texts: dict[int, str] = {}
    memoised = 0
    for opcode, argument, start in pickletools.genops(file):
        value: Any = argument
        if opcode.name in _TEXT:
            pieces.append(value)
        elif opcode.name in ("BINGET", "LONG_BINGET") and value in texts:
            pieces.append(texts[value])
        elif opcode.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            place = memoised if value is None else value
            memoised += 1
            if isinstance(pieces[-1], str):
                texts[place] = pieces[-1]
            else:
                pieces.append(pickle.LONG_BINPUT + struct.pack("<I", place))
        elif opcode.name == "STACK_GLOBAL":
            name = pieces.pop()
            module = pieces.pop()
            pieces.append(pickle.GLOBAL + f"{module!s}\n{name!s}\n".encode())
        elif opcode.name in _BYTES:
            call = _text(bytes(value).decode("latin-1")) + _text("latin1") + pickle.TUPLE2 + pickle.REDUCE
            pieces.append(pickle.GLOBAL + b"_codecs\nencode\n" + call)
        elif opcode.name in _REPLACED:
            pieces.append(_REPLACED[opcode.name])
        elif opcode.name != "FRAME":  # protocol 2 has no frames
            pieces.append(_read_again(file, start or 0))
    return b"".join(_text(piece) if isinstance(piece, str) else piece for piece in pieces)


def _read_again(file: IO[bytes], start: int) -> bytes:
    end = file.tell()
    file.seek(start)
    return file.read(end - start)


def _text(text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded
