"""ONNX files in 16 bits or quantised, as onnxruntime's own tools make them, and with a last softmax or sigmoid."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import linear_problem, warned
from torch import nn

import faultlens
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.service.hosting.handover import load
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner.loader import CallerInputs

onnx = pytest.importorskip("onnx")
import onnxruntime  # noqa: E402
from onnx_files import save_linear  # noqa: E402
from onnxruntime import quantization  # noqa: E402
from onnxruntime.transformers.float16 import convert_float_to_float16  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
LINEAR, X, Y = linear_problem(shape=(3, 6, 6), count=30)


class Branching(nn.Module):
    """Has each operation for which the quantiser has one of its own."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.mixing, self.head = nn.Linear(8, 8, bias=False), nn.Linear(8, 3)

    def forward(self, x):
        maps = self.first(4 * x - 2).relu()
        maps = torch.cat([maps + F.leaky_relu(self.second(maps), 0.1), maps * maps.sigmoid()], 1)
        pooled = F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(maps, 2, 1), 2), 1).flatten(1)
        return self.head(self.mixing(pooled)).softmax(1)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter([{"x": X.numpy()}])

    def get_next(self):
        return next(self.left, None)


def statically(form, **settings):
    return lambda plain, path: quantization.quantize_static(
        plain, path, Calibration(), quantization.QuantFormat[form], reduce_range=True, **settings
    )


def halved(**settings):
    return lambda plain, path: onnx.save(convert_float_to_float16(onnx.load(plain), **settings), path)


BYTES = {"activation_type": quantization.QuantType.QUInt8}
NARROWINGS = {
    "fp16": halved(),
    "fp16 within": halved(keep_io_types=True),
    "QDQ": statically("QDQ"),
    "QDQ by channel": statically("QDQ", per_channel=True, extra_options={"AddQDQPairToWeight": True}),
    "QOperator": statically("QOperator", **BYTES),
    "QOperator by channel": statically("QOperator", per_channel=True, **BYTES),
    "dynamic": lambda plain, path: quantization.quantize_dynamic(plain, path, weight_type=BYTES["activation_type"]),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = Branching().eval()
        network.head.weight *= 20
    path = tmp_path_factory.mktemp("plain") / "m.onnx"
    settings = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "opset_version": 17}
    torch.onnx.export(network, (X[:1],), path, dynamo=False, **settings)
    return network, path


def answers_alone(path, x):
    session = onnxruntime.InferenceSession(path)
    (given,) = session.get_inputs()
    images = np.asarray(x, np.float16 if "16" in given.type else np.float32)
    return [int(session.run(None, {given.name: image[None]})[0].argmax()) for image in images]


@pytest.mark.parametrize("form", NARROWINGS)
def test_onnxruntime_answers_and_the_gradient_is_the_unrounded_networks(form, exported, tmp_path):
    network, plain = exported
    path = tmp_path / "narrow.onnx"
    NARROWINGS[form](plain, path)
    model = load({"model": str(path)}, Workspace(tmp_path), CallerInputs(data=(X, Y))).model
    searched = tuned_copy(model, X)
    logits, gradient = input_gradient(searched, X, Y, Context())
    _, expected = input_gradient(lambda x: network(x).log(), X, Y, Context())
    assert model.logits(X).argmax(1).tolist() == logits.argmax(1).tolist() == answers_alone(path, X)
    assert F.cosine_similarity(gradient.flatten(1), expected.flatten(1)).median() > 0.9
    assert (model.info.output, model.info.one_at_a_time) == ("softmax", form == "dynamic")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["fp16 within", "dynamic"])
def test_each_stored_case_fails_alone_and_nothing_is_proved(form, tmp_path):
    path = tmp_path / "narrow.onnx"
    NARROWINGS[form](save_linear(tmp_path / "m.onnx", LINEAR, ["n", 3, 6, 6]), path)
    run, plain = (faultlens.generate(model, (X, Y), eps=0.02) for model in (path, LINEAR))
    cases = run.cases()
    assert answers_alone(path, cases.images(range(len(cases))) / 255) == cases.table["prediction"].tolist()
    assert abs(len(cases) - len(plain.cases())) <= 1 < len(cases)
    with pytest.raises(faultlens.UserError, match="Nothing can be proved"):
        faultlens.certify(path, (X, Y), eps=0.001)


@pytest.mark.parametrize(
    ("shift", "after"),
    [
        (20, [("Sigmoid", {})]),
        (0, [("Softmax", {"axis": 0})]),
        (20, [("Cast", {"to": 10}), ("Sigmoid", {}), ("Cast", {"to": 1})]),
    ],
)
def test_the_files_own_last_step_gives_the_answers(shift, after, tmp_path):
    shifted = copy.deepcopy(LINEAR).requires_grad_(False)
    shifted[1].bias += shift
    path = save_linear(tmp_path / "m.onnx", shifted, ["n", 3, 6, 6], after=after)
    assert faultlens.check(path, (X, Y)).table("images")["prediction"].tolist() == answers_alone(path, X) != Y.tolist()


def test_sigmoids_that_onnxruntime_cannot_tell_apart_are_named(tmp_path):
    low = copy.deepcopy(LINEAR).requires_grad_(False)
    low[1].bias -= 15
    for network in (LINEAR, low):
        path = save_linear(tmp_path / "m.onnx", network, ["n", 3, 6, 6], after=[("Sigmoid", {})])
        assert warned(faultlens.check(path, (X, Y)), "classes tie") == (network is low)


@pytest.mark.slow
def test_a_graph_that_draws_numbers_is_random_and_repeats_with_the_seed(tmp_path):
    path = save_linear(tmp_path / "m.onnx", LINEAR, ["n", 3, 6, 6], after=[("RandomNormalLike", {})])
    first, again = (faultlens.check(path, (X, Y)) for _ in range(2))
    assert warned(first, "random even in eval mode") and first.table("images").equals(again.table("images"))
