"""Runs a graph in onnxruntime: on the GPU where it has a provider for that, and otherwise on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.inputs.models.extras import import_extra
from faultlens.core.inputs.models.onnx.graph import Graph
from faultlens.core.inputs.models.onnx.layout import Layout

CPU = torch.device("cpu")
_ONLY_FATAL = 4  # it raises its errors too, and we word those
_SEEDS = 1 << 31


def session_options() -> Any:
    onnxruntime = import_extra("onnxruntime", "onnx")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between
    return options


def open_session(content: bytes, options: Any, device: torch.device = CPU) -> Any:
    onnxruntime = import_extra("onnxruntime", "onnx")
    installed = onnxruntime.get_available_providers()
    providers = [provider for provider in backend_of(device).onnx_providers() if provider[0] in installed]
    return onnxruntime.InferenceSession(content, options, providers=providers)


class Runtime:
    """It never changes, so copies of a model share one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._sessions: dict[torch.device, Any] = {}

    def __deepcopy__(self, _: object) -> "Runtime":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, (self.graph,)

    def session(self, device: torch.device = CPU) -> Any:
        """It gives the graph's scores, and after them the file's own output for each that a last step was taken off."""
        if device not in self._sessions:
            self._sessions[device] = self._open(device)
        return self._sessions[device]

    def _open(self, device: torch.device) -> Any:
        onnx = import_extra("onnx")
        own = [onnx.ValueInfoProto(name=squash.output) for squash in self.graph.squashes if squash]
        if self.graph.is_random:
            import_extra("onnxruntime", "onnx").set_seed(torch.initial_seed() % _SEEDS)
        # Protobuf merges two messages that are written one after the other.
        more = onnx.ModelProto(graph=onnx.GraphProto(output=own)).SerializeToString() if own else b""
        return open_session(self.graph.content + more, session_options(), device)

    def outputs(self, x: Tensor, layout: Layout) -> list[Tensor]:
        """Return each output [N, ...] for images [N, C, H, W]."""
        images = layout.arranged(x.detach()).cpu().numpy()
        if self.graph.input_type == np.uint8:
            images = images.round().clip(0, LEVELS)
        images = images.astype(self.graph.input_type)
        size = layout.batch or len(images)
        session = self.session(x.device)
        chunks = [self._run(session, images[start : start + size], layout) for start in range(0, len(images), size)]
        return [
            torch.from_numpy(np.concatenate(parts)).to(x.device, torch.float32) for parts in zip(*chunks, strict=True)
        ]

    def _run(self, session: Any, images: Any, layout: Layout) -> list[Any]:
        count = len(images)
        size = layout.batch or count
        if count < size:
            images = np.resize(images, (size, *images.shape[1:]))  # which repeats them
        outputs = session.run(None, {self.graph.input_name: images if layout.has_batch_axis else images[0]})
        rows = [output if output.shape[:1] == (size,) else output[None] for output in outputs]
        return [output[:count] for output in rows]
