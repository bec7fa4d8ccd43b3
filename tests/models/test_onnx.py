import copy
import sys

import numpy as np
import pytest
import torch
from helpers import TinyTransformer, clean_count, exactly_robust, linear_problem, outside_data, small_problem, warned

import faultlens
from faultlens.core.inputs.models.onnx import conversion

onnx = pytest.importorskip("onnx")
from onnx_files import save_linear  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
NETWORK, X, Y = linear_problem(shape=(3, 4, 5))
EXACT = int(exactly_robust(NETWORK, X, Y, 0.03).sum())
TO_CHANNELS_FIRST = [("Transpose", {"perm": [0, 3, 1, 2]})]
APART = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 64}


def evaluate(model, data=(X, Y), **flags):
    options = {"curve": False, "compare": 0}
    return faultlens.evaluate(model, data, preset="quick", options=options, **{"eps": 0.03, **flags})


@pytest.mark.parametrize(
    "form",
    [
        {"dimensions": ["n", 3, 4, 5]},
        {"dimensions": [1, 3, 4, 5], "rows": 1},
        {"dimensions": [7, 3, 4, 5], "rows": 7},
        {"dimensions": ["n", 3, "h", "w"], "rows": 1},
        {"dimensions": ["n", 4, 5, 3], "before": TO_CHANNELS_FIRST},
        {"dimensions": [1, 60, 1], "rows": 1},
        {"dimensions": [3, 4, 5], "rows": 1},
        {"dimensions": ["n", 60], "after": [("Softmax", {}), ("Identity", {})]},
        {"dimensions": ["n", 3, 4, 5], **APART},
    ],
    ids=str,
)
def test_every_form_of_export_gives_the_exact_figure(form, tmp_path):
    run = evaluate(save_linear(tmp_path / "m.onnx", NETWORK, **form))
    assert (clean_count(run), run.summary["robust"]["count"]) == ((60, 60), EXACT)
    assert not run.summary["masked_gradients"] and 0 < EXACT < 60


def test_a_saturated_softmax_hides_no_failure(tmp_path):
    sure = copy.deepcopy(NETWORK).requires_grad_(False)
    sure[1].weight *= 1000
    sure[1].bias *= 1000
    run = evaluate(save_linear(tmp_path / "m.onnx", sure, ["n", 3, 4, 5], after=[("Softmax", {})]))
    assert run.summary["robust"]["count"] == EXACT and not run.summary["masked_gradients"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["disagrees", "fails", "is missing"])
def test_without_a_conversion_that_agrees_only_queries_are_used_and_the_result_says_so(fault, tmp_path, monkeypatch):
    outputs = conversion.Conversion.outputs
    if fault == "is missing":
        monkeypatch.setitem(sys.modules, "onnx2pytorch", None)
    else:
        factor = 1.01 if fault == "disagrees" else None
        monkeypatch.setattr(conversion.Conversion, "outputs", lambda self, x: [outputs(self, x)[0] * factor])
    path = save_linear(tmp_path / "m.onnx", NETWORK, ["n", 3, 4, 5])
    run = evaluate(path, fail_under=0.01)
    assert run.summary["robust"]["count"] == EXACT and warned(run, "Only the attacks that need none")
    assert (
        set(run.table("stages")["attack"]) == {"square-short", "secant", "square"} and not run.summary["gate"]["passed"]
    )
    assert warned(faultlens.coverage(path, (X, Y), options={"criteria": "nc"}), "only neurons are its outputs")


def test_the_answers_are_onnxruntimes_even_where_the_conversion_differs(tmp_path, monkeypatch):
    """This conversion passes the trial, and is then wrong about every image."""
    outputs, trial = conversion.Conversion.outputs, faultlens.core.inputs.models.onnx.network._require_agreement

    def agreed_then_negated(*given):
        trial(*given)
        monkeypatch.setattr(conversion.Conversion, "outputs", lambda self, x: [-outputs(self, x)[0]])

    monkeypatch.setattr("faultlens.core.inputs.models.onnx.network._require_agreement", agreed_then_negated)
    run = faultlens.generate(save_linear(tmp_path / "m.onnx", NETWORK, ["n", 3, 4, 5]), (X, Y), method="fgsm", eps=0.01)
    assert clean_count(run) == (60, 60) and run.summary["broken"]["count"] < 10


def test_a_graph_that_takes_bytes_gets_them(tmp_path):
    per_level = copy.deepcopy(NETWORK).requires_grad_(False)
    per_level[1].weight /= 255
    form = {"before": [("Cast", {"to": onnx.TensorProto.FLOAT})], "kind": onnx.TensorProto.UINT8}
    run = faultlens.check(save_linear(tmp_path / "m.onnx", per_level, [1, 3, 4, 5], **form), (X, Y))
    assert clean_count(run) == (60, 60) and run.summary["gradients"] is True


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dynamo"), [("convolutional", True), ("convolutional", False), ("attention", True)])
def test_torchs_own_export_for_one_image_is_as_robust_as_its_model(kind, dynamo, tmp_path):
    network, x, y = small_problem((3, 8, 8))
    if kind == "attention":
        network = TinyTransformer().eval()
        y = network(x).argmax(1)
    torch.onnx.export(network, (x[:1],), tmp_path / "m.onnx", dynamo=dynamo, verbose=False)
    ours, theirs = (evaluate(model, (x, y), eps=0.005).summary for model in (tmp_path / "m.onnx", network))
    assert (ours["clean"], ours["robust"]) == (theirs["clean"], theirs["robust"]) and not ours["masked_gradients"]
    assert 0 < ours["robust"]["count"] < 40
    if kind == "convolutional":
        covered = [
            faultlens.coverage(model, (x, y), options={"criteria": "nc"}) for model in (tmp_path / "m.onnx", network)
        ]
        assert covered[0].summary["coverage"] == covered[1].summary["coverage"]


@pytest.mark.parametrize("way", ["up", "absolute", "link", "in a subgraph"])
def test_no_file_outside_its_own_folder_is_read(way, tmp_path):
    path = save_linear(tmp_path / "own/m.onnx", NETWORK, ["n", 3, 4, 5], **APART)
    (tmp_path / "own/weights.bin").rename(tmp_path / "private.bin")
    model = onnx.load(path, load_external_data=False)
    if way == "link":
        (tmp_path / "own/weights.bin").symlink_to(tmp_path / "private.bin")
    else:
        model.graph.initializer[0].external_data[0].value = (
            str(tmp_path / "private.bin") if way == "absolute" else "../private.bin"
        )
    if way == "in a subgraph":
        inner = onnx.helper.make_graph([], "inner", [], [], [model.graph.initializer.pop(0)])
        model.graph.node.append(onnx.helper.make_node("If", ["v0"], ["unused"], then_branch=inner))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(faultlens.UserError, match="outside its own folder"):
        faultlens.check(path, (X, Y))


def test_what_cannot_be_done_with_a_file_is_named(tmp_path):
    path = save_linear(tmp_path / "m.onnx", NETWORK, ["n", 3, 4, 5], **APART)
    with pytest.raises(faultlens.UserError, match="cannot be trained"):
        faultlens.harden(path, (X, Y))
    with pytest.raises(faultlens.UserError, match="--resize 4x5"):
        faultlens.check(path, torch.rand(2, 3, 8, 8))
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(faultlens.UserError, match=r"weights\.bin is cut short"):
        faultlens.check(path, (X, Y))
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(faultlens.UserError, match="Give both files"):
        faultlens.check(path, (X, Y))
    for content in (b"", b"not a graph", path.read_bytes()[:50]):
        path.write_bytes(content)
        with pytest.raises(faultlens.UserError, match=r"m\.onnx"):
            faultlens.check(path, (X, Y))
    assert faultlens.runs() == []


def test_no_image_that_a_competition_proved_robust_is_broken():
    problems = np.load(outside_data("known-answers/mnistfc.npz"))
    net = min(problems["net"])
    rows = (problems["net"] == net) & (problems["eps"] == problems["eps"].min())
    path = outside_data(f"known-answers/{net}".removesuffix(".onnx") + ".onnx")
    run = evaluate(
        path, (problems["x"][rows].reshape(-1, 1, 28, 28), problems["y"][rows]), eps=float(problems["eps"].min())
    )
    robust, truth = run.table("images")["robust"].to_numpy(), problems["truth"][rows]
    assert (
        robust[truth == "robust"].all() and not robust[truth == "broken"].any() and not run.summary["masked_gradients"]
    )
