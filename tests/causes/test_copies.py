"""Leaks and copies: found after the usual edits, counted, gated and exported."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from cued import CLASSES, Reader, in_8_bits, planted
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.engine import Context
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.evaluation import copies
from faultlens.core.methods.copies.cells import Cells
from faultlens.core.methods.copies.search import near_copies
from faultlens.core.methods.copies.views import thumbnails

MODEL = Reader("tint")
TRAIN, TEST = planted("tint", 120), planted("tint", 60, seed=1)
ONLY = {"checks": "copies"}


def picture(x):
    return Image.fromarray((x * 255).round().byte().permute(1, 2, 0).numpy())


def jpeg(x):
    picture(x).save(buffer := io.BytesIO(), "JPEG", quality=70)
    return torch.tensor(np.array(Image.open(buffer))).permute(2, 0, 1) / 255


def resized(x, side):
    return F.interpolate(x[None], (side, side), mode="bilinear", antialias=True)[0]


EDITS = [
    jpeg,
    lambda x: x * 1.15,
    lambda x: x.flip(2),
    lambda x: x.rot90(1, (1, 2)),
    lambda x: F.pad(x, (2, 0, 1, 0))[:, :24, :24],
    lambda x: resized(resized(x, 16), 24),
    lambda x: resized(x[:, 1:-2, 2:-1], 24),
    lambda x: x,
]


def with_leaks():
    x, y = TEST[0].clone(), TEST[1].clone()
    for place, edit in enumerate(EDITS):
        x[place], y[place] = in_8_bits(edit(TRAIN[0][3 * place + 2])), 2
    return {"x_train": TRAIN[0], "y_train": TRAIN[1], "x_test": x, "y_test": y}


def test_each_edit_is_paired_with_its_original_and_nothing_else_is():
    run = faultlens.audit(MODEL, with_leaks(), require="leaked<=0.05", options=ONLY)
    pairs = run.table("duplicates").sort_values("image")
    assert pairs[["image", "other", "other_split"]].to_numpy().tolist() == [
        [f"test/{place}", f"train/{3 * place + 2}", "train"] for place in range(8)
    ]
    assert pairs["kind"].tolist() == ["near"] * 7 + ["exact"] and pairs["similarity"].between(0.9, 1).all()
    result = run.summary
    assert result["scores"]["leaked"] == rate(8, 60) and result["without_leaks"]["clean"]["total"] == 52
    assert not result["gate"]["passed"] and "Without them the accuracy is" in result["findings"][0]["sentence"]


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("audit", {"require": "clean>=0.1", "options": ONLY}),
        ("corrupt", {"fail_under": 0.05, "options": {"corruptions": "jpeg", "severities": 1}}),
    ],
)
def test_a_rule_that_only_the_near_copies_meet_fails(command, flags):
    data = with_leaks()
    data["x_test"][7] = in_8_bits(data["x_test"][7] * 0.9)
    data["y_test"][8:] = (MODEL(data["x_test"][8:]).argmax(1) + 1) % 3
    (rule,) = getattr(faultlens, command)(MODEL, data, **flags, accept="wiring").summary["requirements"]
    assert rule["met"] and rule["stopped_by"] == ["leaked-images"]


def test_clean_data_has_no_pair_and_data_without_training_images_says_so():
    clean = faultlens.audit(MODEL, TEST, reference=TRAIN, options=ONLY)
    assert clean.summary["scores"]["leaked"] == rate(0, 60) and clean.table("duplicates").empty
    assert "no training images" in faultlens.audit(MODEL, TEST, options=ONLY).summary["not_measured"]["leaked"]
    with pytest.raises(faultlens.UserError, match="found no copies"):
        faultlens.export(clean, "split.csv", without_copies=True)


def test_frames_of_a_fixed_camera_are_no_copies():
    generator = torch.Generator().manual_seed(0)
    frames = TRAIN[0][:1] + 0.02 * torch.randn(200, 3, 24, 24, generator=generator)
    for frame, (top, left) in zip(frames, torch.randint(2, 18, (200, 2), generator=generator).tolist(), strict=True):
        frame[:, top : top + 4, left : left + 4] += 0.2 * torch.randn(4, 4, generator=generator)
    small = thumbnails(frames)
    assert len(near_copies(small[:100], small[100:], 24, Context())[0]) <= 1


def test_copies_within_a_split_and_their_labels_are_reported_and_the_export_has_none(tmp_path, cli):
    data = with_leaks()
    data["x_test"][[20, 21, 22]] = in_8_bits(
        data["x_test"][[30, 31, 32]] * torch.tensor([1, 1.1, 0.9]).view(3, 1, 1, 1)
    )
    data["y_test"][[20, 21, 22]] = data["y_test"][[31, 31, 32]]
    rows = []
    for split in ("train", "test"):
        for place, (x, y) in enumerate(zip(data[f"x_{split}"], data[f"y_{split}"], strict=True)):
            picture(x).save(tmp_path / f"{split}{place}.png")
            rows.append({"file": f"{split}{place}.png", "label": CLASSES[y], "subset": split, "line": f"L{place % 2}"})
    pd.DataFrame(rows).to_csv(tmp_path / "labels.csv", index=False)
    np.savez(tmp_path / "data.npz", **{name: values.numpy() for name, values in data.items()})

    for source, target in (("labels.csv", "clean.csv"), ("data.npz", "clean.npz")):
        run = faultlens.audit(MODEL, tmp_path / source, classes=CLASSES, options=ONLY)
        said = " ".join(one["sentence"] for one in run.summary["findings"])
        assert (
            "In 1 pair of copies the two images have different labels" in said
            and "3 of the 60 images are copies" in said
        )
        assert cli("export", run.id, "--without-copies", "--to", tmp_path / target, "--json").json["test_images"] == 48
        again = faultlens.audit(MODEL, tmp_path / target, classes=CLASSES, options=ONLY)
        assert again.table("duplicates").empty and again.summary["scores"]["leaked"] == rate(0, 48)
        assert again.summary["training_images"] == 120 and ("line" in again.table("images")) == (source == "labels.csv")
    assert faultlens.report(run, tmp_path / "report.html").read_text().count("a near copy") >= 9


def test_a_sample_of_a_large_training_set_is_searched_unless_it_holds_a_copy_or_a_rule_asks(monkeypatch):
    monkeypatch.setattr(copies, "MAX_VALUES_DECODED", 40 * 3 * 24 * 24)
    sampled = faultlens.audit(MODEL, TEST, reference=TRAIN, options=ONLY).summary
    assert "a sample of 40 of the 120" in sampled["notes"][0]
    assert faultlens.audit(MODEL, TEST, reference=TRAIN, require="leaked<=0", options=ONLY).summary["notes"] == []
    data = with_leaks()
    data["x_test"][7] = in_8_bits(data["x_test"][7] * 0.9)
    assert faultlens.audit(MODEL, data, options=ONLY).summary["scores"]["leaked"] == rate(8, 60)


def test_many_pairs_take_little_memory(monkeypatch):
    first, second = torch.triu_indices(200, 200, 1)
    monkeypatch.setattr(copies, "near_copies", lambda *_: (first, second, torch.ones(len(first))))
    images = Samples.of(InMemory(torch.rand(200, 1, 8, 8)), torch.zeros(200, dtype=torch.long), "image")
    tracemalloc.start()
    table = copies.find_copies(images, "test", None, Context(), in_full=True).table
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(table) == 200 * 199 and peak < 350 * len(table)  # a dict for each row takes more


@settings(max_examples=8)
@given(st.integers(2, 900), st.integers(0, 99))
def test_the_index_finds_what_a_full_search_finds_for_a_near_query(count, seed):
    generator = torch.Generator().manual_seed(seed)
    codes = F.normalize(torch.randn(count, 20, generator=generator))
    queries = F.normalize(codes + 0.02 * torch.randn(codes.shape, generator=generator))
    cells = Cells(codes, generator)
    found = cells.best(queries, but=torch.full((count,), -1))[1]
    assert (found == (queries @ codes.T).argmax(1)).float().mean() >= 0.99
    cosines, others = cells.best(codes, but=torch.arange(count))
    assert (others != torch.arange(count))[cosines > -1].all()
