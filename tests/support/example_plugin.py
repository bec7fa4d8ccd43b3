"""Installs the plug-in of docs/extending.md, or any other source, into a folder that stands in for site-packages."""

import os
import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "extending.md"


def documented(module="runner_up"):
    return re.search(rf"```python\n(# {module}\.py\n.*?)```", MANUAL.read_text(), re.S)[1]


def install(folder, monkeypatch, **modules):
    """Make the processes started from now on find these plug-ins."""
    info = folder / "my_criteria-1.0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-criteria\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[faultlens.plugins]\n" + "".join(f"{name} = {name}\n" for name in modules))
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
