"""Commands to print, which must work when they are pasted."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from faultlens.core.base.file_names import storable

HOME_VARIABLE = "FAULTLENS_HOME"

_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/=+-]+")
_EXPANDED_IN_QUOTES = re.compile(r"\$|%.*%")  # by PowerShell, and by cmd.exe
_PLAIN_START = re.compile(r"(?:\\*[\w.:/=+-])*")


def user_folder() -> Path:
    import platformdirs  # only here: the engine also runs where just its numerical packages are installed

    return Path(platformdirs.user_data_dir("faultlens", appauthor=False))


def command_line(words: Sequence[str], workspace: Path | str | None = None) -> str:
    """Return `faultlens` with these words, quoted for this system's shell. Any but the usual workspace is named."""
    if workspace and (HOME_VARIABLE in os.environ or Path(workspace) != user_folder().resolve()):
        words = [*words, "--workspace", str(workspace)]
    quoted = _quoted_for_windows if os.name == "nt" else shlex.quote
    return storable(" ".join(["faultlens", *map(quoted, words)]))


def _quoted_for_windows(word: str) -> str:
    """Write a word so that both cmd.exe and PowerShell pass it on as text."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    if not _EXPANDED_IN_QUOTES.search(word):
        return _double_quoted(word)
    # Neither $"NAME" nor %"NAME"% is a variable. PowerShell keeps such pieces together if the first is not quoted.
    rest = _PLAIN_START.sub("", word, count=1)
    pieces = re.findall(r"([$%]?)([^$%]*)", rest)
    return word.removesuffix(rest) + "".join(sign + _double_quoted(text) for sign, text in pieces if sign or text)


def _double_quoted(text: str) -> str:
    text = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text)  # the C runtime halves the backslashes before a quote
    text = text.replace('"', '""')
    # No spelling of these suits both shells. In this one, cmd.exe only passes on a backtick too many.
    text = re.sub("[`“”„]", r"`\g<0>", text)
    return f'"{text}"'
