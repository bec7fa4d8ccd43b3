"""What the text of `--model` and `--model-arg` stands for."""

import ast
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from faultlens.core.base.errors import UserError

CYCLEGAN = "cyclegan"  # no classifier: `train` makes it for CAGFuzz
TRAINED_FOR_PROOFS = "-certified"  # ends the name of a shipped model
HUB_PREFIXES = ("torchvision:", "timm:", "hf:")
ADAPTER_CONFIG = "adapter_config.json"

_PATH = re.compile(r"[/\\]|\.(py|pt|pth|pt2|th|pkl|ckpt|bin|jit|ts|safetensors|onnx)(:\w*)?$", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass(frozen=True)
class ModelSource:
    """What the text of `--model` names."""

    kind: Literal["hub", "onnx", "folder", "code", "name"]  # a name is that of a built-in model or of a run
    path: str  # the text, without the `maker`
    maker: str = ""  # the NAME of FILE.py:NAME

    @classmethod
    def of(cls, model: str) -> Self:
        if model.startswith(HUB_PREFIXES):
            return cls("hub", model)
        if not _PATH.search(model):
            return cls("name", model)
        if model.lower().endswith(".onnx"):
            return cls("onnx", model)
        if holds_pretrained(model):
            return cls("folder", model)
        file, _, maker = model.rpartition(":")
        return cls("code", file, maker) if file.endswith(".py") else cls("code", model)

    @property
    def is_path(self) -> bool:
        return self.kind in ("onnx", "folder", "code")

    @property
    def runs_code(self) -> bool:
        """Whether loading it needs --trust-code."""
        return self.kind == "code"

    @property
    def is_external(self) -> bool:
        """Whether another runtime runs it, so that it neither takes `--weights` nor can be trained."""
        return self.kind == "onnx"


def untrainable(name: str, what: str = "an ONNX file") -> UserError:
    return UserError(
        f"{name} is {what}, which cannot be trained. Harden the PyTorch model that it came from, and export that."
    )


def holds_pretrained(folder: str | Path) -> bool:
    return any(os.path.isfile(os.path.join(folder, config)) for config in ("config.json", ADAPTER_CONFIG))


def adapter_file(folder: Path) -> Path:
    """Return the weights of a PEFT adapter: the file that peft reads."""
    newer = folder / "adapter_model.safetensors"
    return newer if newer.is_file() else folder / "adapter_model.bin"


def hardened_twin(model: str) -> str:
    """Return the name that a shipped model's twin has, if there is one."""
    name, at, family = model.partition("@")
    return f"{name}-pgd{at}{family}"


def argument_texts(given: object) -> list[str]:
    """Return a mapping, or one or more `NAME=VALUE`, as the texts that a request stores."""
    if isinstance(given, Mapping):
        texts = [f"{name}={value!r}" for name, value in given.items()]
        if constructor_arguments(texts) != given:
            raise UserError("model_arg takes literals only: numbers, text, True, False, None, and lists of them.")
        return texts
    texts = [str(text) for text in given] if isinstance(given, list | tuple) else [str(given)]
    constructor_arguments(texts)
    return texts


def constructor_arguments(texts: Sequence[str]) -> dict[str, Any]:
    arguments = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (equals and name.isidentifier() and value):
            raise UserError(f"--model-arg takes NAME=VALUE, such as num_classes=10, not {text!r}.")
        if name in arguments:
            raise UserError(f"--model-arg gives {name} twice.")
        arguments[name] = _literal(value)
    return arguments


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:  # as text, "false" would count as true
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):  # a shell takes the quotation marks off text
        return text
