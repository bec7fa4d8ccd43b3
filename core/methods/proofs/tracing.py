"""Reads a model's graph by running it on a tensor that shows no values.

Whatever the model does to the image then reaches `_Tracer.run` as one of torch's basic operations, hooks and all. The
model cannot branch on a value, since it cannot read one, so the graph holds for every image.
"""

import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import torch
from torch import Tensor, nn
from torch.overrides import enable_reentrant_dispatch
from torch.utils._pytree import tree_leaves, tree_map_only

from faultlens.core.engine import Classifier
from faultlens.core.engine.outputs import score_tables
from faultlens.core.methods.proofs.graph import Graph, GraphBuilder, Value
from faultlens.core.methods.proofs.operations import MOVES, REWRITES, Unbounded

_SQUASHES = ("_softmax", "_log_softmax", "sigmoid")  # they keep the order of the scores, so may come last
_ONLY_SHAPE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
_UNWRITTEN = ("new_empty", "empty_like")  # circular padding starts with one, and copies into it
_TESTS = "_local_scalar_dense is_nonzero equal gt ge lt le eq ne any all where nonzero isnan".split()
_PRECISE = (torch.float32, torch.float64)


@dataclass
class _Memory:
    """What a tensor and all its views hold, so that a change in place reaches each."""

    content: Value  # flat; its index is −1 where nothing has been written yet
    squash: str = ""  # the content is what went into this operation
    unknown: str = ""  # names an operation whose result this is, and the content means nothing


class _Hidden(Tensor):
    """A tensor that depends on the image. It has no data of its own."""

    tracer: "_Tracer"
    memory: _Memory
    places: Tensor  # of its entries in `memory`
    example: Tensor  # goes through the real operations, which so decide shapes, layouts and types

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, tracer: "_Tracer", memory: _Memory, places: Tensor, example: Tensor) -> "_Hidden":
        hidden = Tensor._make_wrapper_subclass(cls, example.shape, example.stride(), dtype=example.dtype)
        torch._C._set_throw_on_mutable_data_ptr(hidden)  # or compiled code would read from address 0
        vars(hidden).update(tracer=tracer, memory=memory, places=places, example=example)
        return hidden

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        tracer = next(one.tracer for one in tree_leaves((args, kwargs)) if isinstance(one, _Hidden))
        try:
            return tracer.run(func, args, kwargs or {})
        except Exception as error:
            tracer.refuse(str(error) if isinstance(error, Unbounded) else f"{_name(func)} in an unusual way")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"tensor of shape {list(self.shape)}"

    def __deepcopy__(self, _: Any) -> Tensor:
        return self.clone()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            self.tracer.refuse("an assignment to .data")
        super().__setattr__(name, value)

    def _leave_torch(self, *_: Any, **__: Any) -> NoReturn:
        self.tracer.refuse("a step outside torch, such as one in NumPy")

    numpy = tolist = data_ptr = __array__ = __dlpack__ = __reduce_ex__ = apply_ = map_ = _leave_torch


def trace(model: Classifier) -> Graph:
    """Return the graph of a model on the CPU, or raise `Unbounded`. The model may keep tensors of the trace.

    With gradients on, those of the graph's weights reach the model's. Proofs use `agreement.checked_graph`.
    """
    tracer = _Tracer(model)
    try:
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            scores = score_tables([model.raw(tracer.image)], 1).get(0)
    except Exception:
        if not tracer.refusal:
            raise
    if tracer.refusal:  # also if the model caught the error, and went on another way
        raise Unbounded(tracer.refusal)
    if not isinstance(scores, _Hidden):
        raise Unbounded("scores that do not come from the image by operations of torch")
    if (column := model.info.output_column) is not None:
        scores = cast(_Hidden, scores[:, column : column + 1])
    return tracer.finish(scores, model.info.output)


class _Tracer:
    def __init__(self, model: Classifier) -> None:
        shape = (1, *model.info.shape)
        self.layer_names = {id(layer): name for name, layer in model.network.named_modules()}
        self.build = GraphBuilder(shape)
        self.refusal = ""
        self.keeps_gradients = torch.is_grad_enabled()
        self.image = self._fresh(self.build.image, torch.zeros(shape))

    def refuse(self, cause: str) -> NoReturn:
        self.refusal = self.refusal or cause + _whereabouts(self.layer_names)
        raise Unbounded(self.refusal)

    def finish(self, scores: _Hidden, kind: str) -> Graph:
        squash = scores.memory.squash
        is_single = scores.numel() == 1
        if kind == "probabilities" or (is_single and squash not in ("", "sigmoid")):
            raise Unbounded("probabilities whose logits cannot be recovered")
        if squash.endswith("softmax") and len(scores.places.unique()) < len(scores.memory.content.index):
            raise Unbounded(f"only a part of its {squash}, whose other classes could round all of these to a tie")
        logits = self._value(scores, is_last=True)
        if is_single:  # it stands for two classes
            logits = self.build.joined([torch.zeros(1, 1), logits], lambda parts: torch.cat(parts, 1))
            squash = "softmax" if squash else ""  # of (0, z), which is what a sigmoid of z gives
        return self.build.finished(logits, squash)

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = _name(func)
        changes_first = func._schema.is_mutable
        plain_name = name.removesuffix("_") if changes_first else name
        is_known = plain_name in REWRITES or name in MOVES or name in (*_SQUASHES, *_ONLY_SHAPE, *_UNWRITTEN)
        if not is_known and (whole := func.decompose(*args, **kwargs)) is not NotImplemented:
            return whole
        if name == "as_strided_" and torch.equal(args[0].places.as_strided(*args[1:]), args[0].places):
            return args[0]  # global pooling does this, to axes of length 1
        is_view = (func.is_view and name != "as_strided") or name == "_unsafe_view"
        if func.namespace != "aten" or not (is_known or is_view):
            raise Unbounded(_in_words(name))
        if changes_first and (name == plain_name or not isinstance(args[0], _Hidden)):
            raise Unbounded(f"{name} into a tensor that was not made from the image")

        example_args, example_kwargs = tree_map_only(_Hidden, lambda one: one.example, (args, kwargs))
        result = func(*example_args, **example_kwargs)
        if name in _ONLY_SHAPE:
            return result
        first = tree_leaves(result)[0]
        if first.dtype not in _PRECISE or not first.is_cpu or (is_view and first.dtype != args[0].dtype):
            raise Unbounded(f"values in {first.dtype}" if first.is_cpu else "a device of its own choice")
        if is_view:
            return self._views(args[0], func(args[0].places, *args[1:], **kwargs), result)
        if name in _SQUASHES:
            return self._squashed(name, args, result)
        if name in _UNWRITTEN:
            return self._fresh(Value(0, torch.full(result.shape, -1)), result.zero_())

        with enable_reentrant_dispatch() if self.keeps_gradients else nullcontext():
            value = self._rewritten(func, plain_name, args, kwargs).moved(lambda index: index.reshape(first.shape))
            if changes_first:
                self._overwrite(args[0], value)
                return args[0]
        if isinstance(result, Tensor):
            return self._fresh(value, result)
        return (
            self._fresh(value, first),
            *(self._unknown(other, f"a second result of {name}") for other in result[1:]),
        )

    def _rewritten(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Value:
        omitted = [kwargs.get(one.name, one.default_value) for one in func._schema.arguments[len(args) :]]
        only_copies = name == "copy" and isinstance(args[1], _Hidden)
        operands = tree_map_only(_Hidden, self._content if only_copies else self._value, [*args, *omitted])
        if name not in MOVES:
            return REWRITES[name](self.build, *operands)
        if any(isinstance(one, Value) for one in tree_leaves(operands[1:])):
            raise Unbounded(f"{name} at places that depend on the image")
        source: Value = operands[0]
        return source.moved(lambda index: func(index.double(), *operands[1:]).long())

    def _value(self, tensor: _Hidden, is_last: bool = False) -> Value:
        value = self._content(tensor, is_last)
        if (value.index < 0).any():
            raise Unbounded("a tensor that it has not filled")
        return value

    def _content(self, tensor: _Hidden, is_last: bool = False) -> Value:
        memory = tensor.memory
        if tensor.tracer is not self:
            raise Unbounded("a value that it kept from an earlier image")
        if memory.unknown:
            raise Unbounded(memory.unknown)
        if memory.squash and not is_last:
            raise Unbounded(f"{memory.squash} before its last step")
        return memory.content.moved(lambda index: index[tensor.places])

    def _fresh(self, value: Value, example: Tensor) -> _Hidden:
        places = torch.empty_strided(example.shape, example.stride(), dtype=torch.long)
        places.copy_(torch.arange(example.numel()).view(example.shape))
        return _Hidden(self, _Memory(value.moved(torch.flatten)), places, example)

    def _unknown(self, example: Tensor, what: str) -> _Hidden:
        hidden = self._fresh(self.build.image, example)
        hidden.memory.unknown = what
        return hidden

    def _views(self, base: _Hidden, places: Any, examples: Any) -> Any:
        if isinstance(examples, Tensor):
            return _Hidden(self, base.memory, places, examples)
        return [_Hidden(self, base.memory, *pair) for pair in zip(places, examples, strict=True)]

    def _squashed(self, name: str, args: Any, example: Tensor) -> _Hidden:
        if name != "sigmoid" and example.shape[args[1]] != example.numel():
            raise Unbounded(f"{name.strip('_')} over something other than the classes")
        hidden = self._fresh(self._value(args[0]), example)
        hidden.memory.squash = name.strip("_")
        return hidden

    def _overwrite(self, target: _Hidden, value: Value) -> None:
        old = target.memory.content
        places = (target.places.flatten(),)
        new = value.moved(torch.flatten)
        if len(places[0].unique()) < len(places[0]):
            raise Unbounded("a change in place to entries that share their memory")
        index = old.index.index_put(places, new.index)
        if old.layer == new.layer or len(new.index) == len(old.index) or (old.index < 0).all():
            target.memory.content = Value(new.layer, index)
        else:
            joined = self.build.joined([old, new], lambda parts: parts[0].index_put(places, parts[1]))
            target.memory.content = joined.moved(lambda whole: whole.where(index >= 0, -1))


def _name(func: Any) -> str:
    return str(func.overloadpacket.__name__)


def _in_words(operation: str) -> str:
    if operation in _TESTS:
        return "a test of values"
    return operation.strip("_").removeprefix("native_")


def _whereabouts(layer_names: dict[int, str]) -> str:
    """Give the kind of the innermost module that is running, and its name in the user's model."""
    for frame, _ in traceback.walk_stack(None):
        module = frame.f_locals.get("self")
        if isinstance(module, nn.Module) and not isinstance(module, Classifier):
            name = layer_names.get(id(module))
            return f" (in {type(module).__name__})" + (f", at its layer {name}" if name else "")
    return ""
