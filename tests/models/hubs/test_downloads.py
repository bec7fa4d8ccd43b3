"""These download four public models."""

import pandas as pd
import pytest
import torch
from helpers import outside_data
from PIL import Image

import faultlens


def timm_pipeline(name):
    timm = pytest.importorskip("timm")
    model = timm.create_model(name, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    return lambda image: model(prepare(image)[None])


def hf_pipeline(name):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    prepare = transformers.AutoImageProcessor.from_pretrained(name)
    return lambda image: model(**prepare(image, return_tensors="pt")).logits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "pipeline", "count"),
    [
        ("timm:resnet18.a1_in1k", timm_pipeline, 20),
        ("timm:resnet50.a1_in1k", timm_pipeline, 8),
        ("hf:microsoft/resnet-50", hf_pipeline, 8),
        ("hf:google/vit-base-patch16-224", hf_pipeline, 4),
    ],
)
def test_a_hub_model_sees_what_its_own_pipeline_does(model, pipeline, count):
    table = outside_data("imagenet-100/labels.csv")
    run, own = faultlens.check(model, table, limit=count), pipeline(model.partition(":")[2])
    ours = run.table("samples")
    with torch.no_grad():
        theirs = torch.cat([own(Image.open(table.parent / name).convert("RGB")) for name in ours["image"]]).softmax(1)
    assert ours["prediction"].tolist() == theirs.argmax(1).tolist()
    assert ours["confidence"].tolist() == pytest.approx(theirs.amax(1).tolist(), abs=0.01)
    assert ours["label"].tolist() == pd.read_csv(table).set_index("file")["label"][ours["image"]].tolist()
    assert run.summary["classes"][0] == "tench" and run.summary["warnings"] == []


def test_a_hub_model_without_a_head_is_refused():
    pytest.importorskip("transformers")
    with pytest.raises(faultlens.UserError, match="trained to classify"):
        faultlens.check("hf:facebook/dinov2-small", "photos")
