"""Folders, checkpoints and processors of transformers and timm, against those libraries' own results."""

import numpy as np
import pytest
import torch
from helpers import save_image, warned
from PIL import Image
from skimage import data as samples

import faultlens
from faultlens.core.inputs.data.arrays import resized
from faultlens.core.inputs.models.hubs.from_timm import timm_preprocessing
from faultlens.core.inputs.models.hubs.from_transformers import processor_steps

transformers, timm = pytest.importorskip("transformers"), pytest.importorskip("timm")
PHOTO = Image.fromarray(samples.chelsea())
LABELS = {0: "Tomato, healthy", 1: "Tomato, blight", 2: "Apple, scab"}
SMALL = {"image_size": 32, "patch_size": 8, "id2label": LABELS, "initializer_range": 0.3}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def saved(kind, folder, processor=True):
    own = {"embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2} if kind == "Swin" else LAYERS
    model = getattr(transformers, f"{kind}ForImageClassification")(
        getattr(transformers, f"{kind}Config")(**SMALL, **own)
    )
    model.eval().save_pretrained(folder)
    prepare = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    if processor:
        prepare.save_pretrained(folder)
    return lambda images: model(**prepare(images, return_tensors="pt")).logits.softmax(1).detach()


@pytest.mark.parametrize("kind", ["ViT", "DeiT", "Swin"])
def test_a_saved_folder_and_its_own_weights_file_give_the_librarys_answers(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [save_image(tmp_path / "data" / LABELS[n % 3] / f"{n}.png", torch.rand(3, 32, 32)) for n in range(6)]
    answers = {name: saved(kind, name) for name in ("first", "second")}
    for name, flags in (("first", {}), ("second", {"weights": "second/model.safetensors"})):
        run = faultlens.check("first", "data", **flags)
        ours = run.table("samples")
        theirs = answers[name]([Image.open(tmp_path / "data" / image) for image in ours["image"]])
        assert ours["confidence"].tolist() == pytest.approx(theirs.amax(1).tolist(), abs=1e-4) and len(ours) == len(
            paths
        )
        assert [LABELS[label] for label in ours["label"]] == [image.partition("/")[0] for image in ours["image"]]


def test_a_saved_folder_is_hardened_and_reloaded_and_a_missing_processor_is_named(tmp_path):
    saved("ViT", tmp_path / "model", processor=False)
    data = torch.rand(10, 3, 32, 32), torch.arange(10) % 3
    assert warned(faultlens.check(tmp_path / "model", data), "has no image processor")
    run = faultlens.harden(tmp_path / "model", data, mean=0.5, std=0.5, options={"epochs": 1, "steps": 1})
    assert not warned(run, "processor") and faultlens.check(run, data).summary["classes"] == list(LABELS.values())


def difference(steps, theirs, photo=PHOTO):
    """Return the mean distance of our input from theirs, in grey levels."""
    ours = np.asarray(steps.fitted(photo)).transpose(2, 0, 1)[:: -1 if steps.bgr else 1]
    return np.abs(
        (np.asarray(theirs) * np.reshape(steps.std, (3, 1, 1)) + np.reshape(steps.mean, (3, 1, 1))) * 255 - ours
    ).mean()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in "ViT DeiT Beit Bit CLIP ConvNext Levit MobileNetV2 MobileViT PoolFormer Pvt".split()),
        ("EfficientNet", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ViT", {"do_resize": False}),
        ("ViT", {"image_mean": 0.4, "image_std": 0.3}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
    ],
)
def test_a_processor_is_reproduced(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    steps, doubts = processor_steps(processor, kind)
    assert doubts == () and difference(steps, processor(PHOTO, return_tensors="pt")["pixel_values"][0]) < 0.5


def test_a_processor_that_cannot_be_reproduced_is_named():
    assert "cannot reproduce" in processor_steps(transformers.PerceiverImageProcessor(), "it")[1][0].text


@pytest.mark.parametrize(("crop_pct", "mode"), [(0.875, "center"), (1.15, "center"), (1.0, "squash"), (1.0, "border")])
def test_timms_transform_is_reproduced_or_named(crop_pct, mode):
    config = timm.data.resolve_data_config({"crop_pct": crop_pct, "crop_mode": mode, "input_size": (3, 96, 96)})
    steps, doubts = timm_preprocessing(config, "it")
    assert (difference(steps, timm.data.create_transform(**config)(PHOTO)) < 0.01) == (not doubts) == (mode != "border")
    as_array = resized(torch.from_numpy(np.array(PHOTO)).permute(2, 0, 1)[None], steps)[0].permute(1, 2, 0)
    assert np.abs(as_array.numpy().astype(int) - np.asarray(steps.fitted(PHOTO))).mean() < 0.5


@pytest.mark.slow
def test_a_folder_that_timm_saved_gives_timms_answers(tmp_path):
    model = timm.create_model("resnet10t", num_classes=3).eval()
    timm.models._hub.save_for_hf(
        model, tmp_path / "model", model_config={"label_names": list(LABELS.values())}, safe_serialization=True
    )
    save_image(tmp_path / "data" / LABELS[1] / "a.png", torch.rand(3, 200, 260))
    run = faultlens.check(tmp_path / "model", tmp_path / "data")
    prepare = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    theirs = model(prepare(Image.open(tmp_path / "data" / LABELS[1] / "a.png"))[None]).softmax(1).amax().item()
    assert run.table("samples")[["label", "confidence"]].to_numpy().tolist() == [[1, pytest.approx(theirs, abs=1e-5)]]
