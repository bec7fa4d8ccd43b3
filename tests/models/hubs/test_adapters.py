"""PEFT adapters, against the answers of peft's own model."""

import json
import sys

import pytest
import torch
from helpers import linear_problem

import faultlens

transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
_, X, Y = linear_problem(shape=(3, 8, 8), count=12)
SIZES = {"image_size": 8, "patch_size": 4, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def adapt(network, folder, **settings):
    adapted = peft.get_peft_model(network, peft.LoraConfig(r=2, init_lora_weights=False, **settings)).eval()
    adapted.save_pretrained(folder)
    return adapted


@pytest.fixture
def tuned(tmp_path):
    """An adapter with a head of 3 classes, for a base without any. Return its confidences."""
    config = transformers.ViTConfig(**SIZES, intermediate_size=8, initializer_range=0.3)
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(tmp_path / "base")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(tmp_path / "base")
    network = transformers.ViTForImageClassification.from_pretrained(tmp_path / "base", num_labels=3)
    adapted = adapt(network, tmp_path / "tuned", target_modules="all-linear", modules_to_save=["classifier"])
    return pytest.approx(adapted(2 * X - 1).logits.softmax(1).amax(1).tolist(), abs=1e-5)


def confidences(model, **flags):
    return faultlens.check(model, (X, Y), **flags).table("images")["confidence"].tolist()


@pytest.mark.slow
def test_an_adapter_gives_the_adapted_models_answers_as_the_model_or_as_its_weights(tuned, tmp_path):
    assert confidences(tmp_path / "tuned") == tuned
    assert confidences(tmp_path / "base", weights=tmp_path / "tuned") == tuned
    assert confidences(tmp_path / "base", weights=tmp_path / "tuned/adapter_model.safetensors") == tuned
    run = faultlens.harden(tmp_path / "tuned", (X, Y), eps=0.01, options={"epochs": 1, "steps": 1, "rate": 1e-9})
    assert confidences(run.id) == tuned


def test_an_adapter_for_a_python_object_is_merged_into_the_copy(tmp_path):
    adapted = adapt(linear_problem(shape=(3, 8, 8))[0], tmp_path / "tuned", target_modules=["1"])
    base = linear_problem(shape=(3, 8, 8))[0]
    expected = pytest.approx(adapted(X).softmax(1).amax(1).tolist(), abs=1e-5)
    assert confidences(base, weights=tmp_path / "tuned") == expected == confidences(adapted)
    assert confidences(base) != expected
    with pytest.raises(faultlens.UserError, match="does not name its base model"):
        confidences(tmp_path / "tuned")


def test_an_adapter_that_cannot_be_used_whole_is_refused(tuned, tmp_path, monkeypatch):
    with pytest.raises(faultlens.UserError, match="has no weights for classifier"):
        confidences(tmp_path / "base")
    config = tmp_path / "tuned/adapter_config.json"
    settings = json.loads(config.read_text())
    config.write_text(json.dumps(settings | {"target_modules": ".*(value|v_proj)"}))
    with pytest.raises(faultlens.UserError, match="not those of the layers that its config names"):
        confidences(tmp_path / "tuned")
    with monkeypatch.context() as without, pytest.raises(faultlens.UserError, match=r"PEFT adapter.*faultlens\[peft\]"):
        without.setitem(sys.modules, "peft", None)
        confidences(torch.nn.Flatten(), weights=tmp_path / "tuned")
    config.unlink()
    with pytest.raises(faultlens.UserError, match=r"holds a PEFT adapter.*merge_and_unload"):
        confidences(tmp_path / "base", weights=tmp_path / "tuned/adapter_model.safetensors")
