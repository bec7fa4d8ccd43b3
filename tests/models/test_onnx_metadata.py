import pytest
import torch
from helpers import clean_count, linear_network, linear_problem, warned

import faultlens

onnx = pytest.importorskip("onnx")
from onnx import helper  # noqa: E402
from onnx_files import save_linear  # noqa: E402

NETWORK, X, Y = linear_problem(shape=(3, 4, 4), count=30)
NAMES = ["wren", "owl, barn", "kite"]
MEAN = torch.tensor([0.6, 0.4, 0.2]).view(3, 1, 1)


def saved(folder, metadata, network=NETWORK):
    path = save_linear(folder / "m.onnx", network, ["n", 3, 4, 4])
    model = onnx.load(path)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def taking(scale, shift, bgr=False):
    """Return the network that gives NETWORK's answers for `scale * x + shift`."""
    weight = NETWORK[1].weight.detach().view(3, 3, 4, 4) / scale
    return linear_network(weight.flip(1) if bgr else weight, NETWORK[1].bias.detach() - (weight * shift).sum((1, 2, 3)))


@pytest.mark.parametrize(
    ("metadata", "network"),
    [
        ({"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}, taking(255, 0, True)),
        ({"IMAGE.NOMINALPIXELRANGE": "normalized_1_1", "Image.ColorSpaceGamma": "SRGB"}, taking(2, -1)),
        ({"Image.NominalPixelRange": "NominalRange_16_235"}, taking(219, 16)),
        ({"mean": "[0.6, 0.4, 0.2]", "std": "[0.25, 0.25, 0.25]"}, taking(4, -4 * MEAN)),
        ({"image_mean": "153,102,51", "image_std": "63.75"}, taking(4, -4 * MEAN)),
    ],
)
def test_stated_preprocessing_is_applied(metadata, network, tmp_path):
    run = faultlens.check(saved(tmp_path, metadata, network), (X, Y))
    assert run.table("images")["confidence"].tolist() == pytest.approx(NETWORK(X).softmax(1).amax(1).tolist(), abs=1e-4)
    assert clean_count(run) == (30, 30) and run.summary["warnings"] == []


@pytest.mark.parametrize("metadata", [{"Image.NominalPixelRange": "0..7"}, {"mean": "0.5"}])
def test_a_statement_that_cannot_be_followed_is_named_until_flags_settle_it(metadata, tmp_path):
    path = saved(tmp_path, metadata)
    assert warned(faultlens.check(path, (X, Y)), "cannot follow")
    assert faultlens.check(path, (X, Y), mean=0, std=1).summary["warnings"] == []


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": str(dict(enumerate(NAMES)))},
        {"id2label": '{"2": "kite", "0": "wren", "1": "owl, barn"}'},
        {"classes": '{"kite": 2, "wren": 0, "owl, barn": 1}'},
        {"labels": "\n".join(NAMES)},
    ],
)
def test_stated_class_names_are_the_models(metadata, tmp_path):
    assert faultlens.check(saved(tmp_path, metadata), (X, Y)).summary["classes"] == NAMES


def test_an_export_of_ultralytics_gets_the_centre_of_each_image(tmp_path):
    stated = {"author": "Ultralytics", "task": "classify", "imgsz": "[4, 4]"}
    wide = torch.nn.functional.pad(X, (3, 3))
    assert clean_count(faultlens.check(saved(tmp_path, stated), (wide, Y))) == (30, 30)
    with pytest.raises(faultlens.UserError, match="for the task 'detect'"):
        faultlens.check(saved(tmp_path, stated | {"task": "detect"}), (X, Y))
    with pytest.raises(faultlens.UserError, match=r"names 2 classes, .* but has 3 outputs"):
        faultlens.check(saved(tmp_path, {"names": "a,b"}), (X, Y))


def test_a_zipmap_gives_the_scores_and_their_names(tmp_path):
    path = save_linear(tmp_path / "m.onnx", NETWORK, ["n", 3, 4, 4], after=[("Softmax", {})])
    model = onnx.load(path)
    scores = model.graph.output.pop().name
    model.graph.node.append(helper.make_node("ZipMap", [scores], ["p"], domain="ai.onnx.ml", classlabels_strings=NAMES))
    floats = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(onnx.TensorProto.STRING, floats))
    model.graph.output.append(helper.make_value_info("p", maps))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path)
    run = faultlens.check(path, (X, Y))
    assert (clean_count(run), run.summary["classes"], run.summary["gradients"]) == ((30, 30), NAMES, True)
