"""The Jupyter kernel that this program may be running in. IPython is used only if it is loaded already."""

import sys
from collections.abc import Mapping
from typing import Any

Bundle = Mapping[str, Any]  # one thing in several forms, by MIME type, of which a viewer shows the best that it can


def is_running() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def display(bundle: Bundle, **settings: Any) -> Any:
    return sys.modules["IPython.display"].display(dict(bundle), raw=True, **settings)


class Output:
    """A place under the cell that can be drawn again. It is made when something is first shown."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, bundle: Bundle) -> None:
        if self._handle is None:
            self._handle = display(bundle, display_id=True)
        else:
            self._handle.update(dict(bundle), raw=True)

    def clear(self) -> None:
        if self._handle is not None:
            self.show({"text/html": "", "text/plain": ""})
