import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import small_problem, wrap
from torch.utils.flop_counter import FlopCounterMode

import faultlens
from faultlens.core.engine.backends import CpuBackend, CudaBackend
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.inspection import cost
from faultlens.core.inputs.models.onnx import runtime

NETWORK, X, Y = small_problem()


def test_only_the_backends_ask_which_kind_a_device_is():
    sources = (Path(__file__).parents[2] / "core").rglob("*.py")
    assert [path.name for path in sources if re.search(r"device\.type|\.is_cuda", path.read_text())] == ["backends.py"]


def test_tf32_serves_the_gradients_of_searches_and_training_and_never_an_answer(monkeypatch):
    """The switches can be set without a GPU, so the CPU borrows CUDA's."""
    monkeypatch.setattr(CpuBackend, "fast_arithmetic", CudaBackend.fast_arithmetic)
    forward, backward = [], []
    raw = Classifier.raw

    def is_rough():
        assert torch.backends.cudnn.allow_tf32 == (torch.backends.cuda.matmul.fp32_precision == "tf32")
        return torch.backends.cudnn.allow_tf32

    def noted(model, x):
        forward.append(is_rough())
        logits = raw(model, x)
        if logits.requires_grad:
            logits.register_hook(lambda gradient: backward.append(is_rough()))
        return logits

    monkeypatch.setattr(Classifier, "raw", noted)
    assert faultlens.generate(NETWORK, (X, Y), eps=0.2, options={"steps": 5}).summary["cases"]
    assert not any(forward) and sum(backward) >= 5
    assert not backward[-1]  # that of the cases' FOL
    faultlens.train("lenet1", "mnist-mini", options={"epochs": 1})
    assert any(forward) and not forward[-1]


@pytest.mark.parametrize("has_cuda", [True, False])
def test_onnxruntime_takes_the_gpu_in_full_precision_if_it_has_that_provider(has_cuda, monkeypatch):
    installed = ["CUDAExecutionProvider"] * has_cuda + ["CPUExecutionProvider"]
    onnxruntime = mock.Mock(get_available_providers=lambda: installed)
    monkeypatch.setattr(runtime, "import_extra", lambda *_: onnxruntime)
    runtime.open_session(b"", None, torch.device("cuda:1"))
    providers = dict(onnxruntime.InferenceSession.call_args.kwargs["providers"])
    assert list(providers) == installed
    if has_cuda:
        assert providers["CUDAExecutionProvider"].items() >= {"device_id": 1, "use_tf32": 0}.items()


def test_operations_are_counted_as_torch_counts_them():
    model = wrap(NETWORK, X.shape[1:], 3)
    with FlopCounterMode(display=False) as counter:
        model.logits(X[:1])
    assert cost.operations(model, X) == counter.get_total_flops() == 2 * (9 * 4 * 64 + 64 * 12 + 12 * 3)


@pytest.mark.slow
def test_an_evaluation_does_not_import_the_compiler():
    code = """
import sys, faultlens
faultlens.evaluate(limit=4, preset="quick")
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
