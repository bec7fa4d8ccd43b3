"""The methods, built-in models and devices on offer, cached for the server, which cannot import them."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypedDict, cast

from faultlens.core.base import UserError, plugins, titles
from faultlens.core.base.schema import MethodSchema
from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace


class Catalog(TypedDict):
    methods: list[MethodSchema]
    models: dict[str, list[str]]  # the built-in models that have weights, by family of data
    architectures: list[str]
    devices: dict[str, str]  # name: title, the one that `auto` takes first
    warnings: list[str]  # of plug-ins that could not be loaded


def read_catalog(workspace: Workspace) -> Catalog | None:
    """Return the catalog, or None until a worker has written it."""
    try:
        catalog = cast(Catalog, files.read_json(_path(workspace)))
    except UserError:
        return None
    titles.learn(catalog["methods"])
    return catalog


def write_catalog(workspace: Workspace, catalog: Catalog) -> None:
    files.write_json(_path(workspace), catalog)


def cached_methods(workspace: Workspace, describe: Callable[[], list[MethodSchema]]) -> list[MethodSchema]:
    """Return the methods alone, which unlike the devices are the same for every process. `describe` loads torch."""
    path = workspace.cache / f"methods-{_installation_hash()}.json"
    with suppress(UserError):
        methods: list[MethodSchema] = files.read_json(path)["methods"]
        titles.learn(methods)
        return methods
    methods = describe()
    with suppress(OSError):  # a workspace that is only read
        files.write_json(path, {"methods": methods})
    return methods


def _path(workspace: Workspace) -> Path:
    return workspace.cache / f"catalog-{_installation_hash()}.json"


@cache
def _installation_hash() -> str:
    digest = hashlib.sha256(sys.prefix.encode())
    digest.update(plugins.content())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
