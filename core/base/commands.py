"""Commands to print, which must work when they are pasted."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from faultlens.core.base.file_names import storable

HOME_VARIABLE = "FAULTLENS_HOME"


def user_folder() -> Path:
    import platformdirs  # only here: the engine also runs where just its numerical packages are installed

    return Path(platformdirs.user_data_dir("faultlens", appauthor=False))


def command_line(words: Sequence[str], workspace: Path | str | None = None) -> str:
    """Return `faultlens` with these words, quoted for this system's shell. Any but the usual workspace is named."""
    words = ["faultlens", *words]
    if workspace and (HOME_VARIABLE in os.environ or Path(workspace) != user_folder().resolve()):
        words += ["--workspace", str(workspace)]
    return storable(subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words))
