"""What a command hands back. It is apart from `output`, so that `--help` does not wait for pandas."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Result:
    record: dict[str, Any]  # for --json
    lines: list[str]
    computed: bool = False  # by this command, so that its gate sets the exit status
