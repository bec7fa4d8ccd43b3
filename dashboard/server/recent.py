"""A small cache that every visitor's thread shares."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Recent:
    """Keeps the `most` values that were last asked for."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._kept = dict[object, tuple[Any]]()

    def get(self, key: object, make: Callable[[], T]) -> T:
        self._kept[key] = found = self._kept.pop(key, None) or (make(),)  # wrapped, so that an empty value is kept too
        for old in list(self._kept)[: -self._most]:
            self._kept.pop(old, None)
        return cast(T, found[0])
