"""Models that come as code: a Python file, or a saved module. The caller has made sure that they are trusted."""

import hashlib
import inspect
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import torch
from torch import nn

from faultlens.core.base import UserError, brief, unknown
from faultlens.core.base.model_names import ModelSource
from faultlens.core.inputs.models.exported import load_exported

_IMAGES = re.compile(r"x|xs|batch|inputs?|pixels|arrays?|frames|photos|\w*(?:images?|imgs?)\w*", re.IGNORECASE)


def load_code(source: str, arguments: dict[str, Any]) -> Callable[..., Any]:
    """Return a module, or a plain function of images."""
    parsed = ModelSource.of(source)
    file, name = parsed.path, parsed.maker
    path = Path(file)
    try:
        with _as_if_run_from(path):
            network = _call(path, name, arguments) if name else _saved_module(path)
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"Loading {path.name} failed. {brief(error)}") from error
    if not callable(network) or isinstance(network, type):
        hint = " If it is a checkpoint, give it as --weights, and its architecture as --model." if not name else ""
        raise UserError(f"{Path(source).name} gives a {type(network).__name__}, not a torch.nn.Module.{hint}")
    return network


@contextmanager
def _as_if_run_from(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, and hide our flags from any argument parser that it runs."""
    our_arguments = sys.argv
    sys.argv = [str(path)]
    sys.path.insert(0, str(path.parent))
    try:
        yield
    finally:
        sys.path.remove(str(path.parent))
        sys.argv = our_arguments


def _call(path: Path, name: str, arguments: dict[str, Any]) -> object:
    path_hash = hashlib.sha256(bytes(path)).hexdigest()[:8]
    spec = spec_from_file_location(f"faultlens_user_{path_hash}", path)
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    sys.modules[spec.name] = module
    # Not through the loader, whose cached bytecode misses an edit of the same length within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == spec.name]
        raise unknown(f"name in {path.name}", name, own)
    maker = getattr(module, name)
    if isinstance(maker, nn.Module) and arguments:
        raise UserError(f"{name} of {path.name} is a model already, so it takes no --model-arg.")
    if isinstance(maker, nn.Module) or not callable(maker):
        return maker
    if not arguments and _takes_images(maker):
        return maker
    try:
        inspect.signature(maker).bind(**arguments)
    except TypeError as error:
        hint = "" if isinstance(maker, type) else " If it is the model itself, name its one parameter `images`."
        text = f"Cannot call {name} of {path.name}: {error}. Give each as --model-arg NAME=VALUE.{hint}"
        raise UserError(text) from error
    return maker(**arguments)


def _takes_images(function: Callable[..., object]) -> bool:
    """Tell a function that is the model from one that builds it, by the name of the one argument that it needs."""
    needed = [one.name for one in inspect.signature(function).parameters.values() if one.default is one.empty]
    return not isinstance(function, type) and len(needed) == 1 and bool(_IMAGES.fullmatch(needed[0]))


def _saved_module(path: Path) -> object:
    if path.suffix == ".pt2":
        return load_exported(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                return torch.jit.load(path, map_location="cpu")
    return torch.load(path, map_location="cpu", weights_only=False)
