"""`--group`: images of one item are not independent."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parts import CLASSES, RULE, names_of, parts, saved, scratch_finder

import faultlens
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.results.significance import mcnemar

pytestmark = pytest.mark.usefixtures("short_searches")

MODEL = scratch_finder()


def photographed_thrice(folder, items=100, defects=16, unseen=2, **columns):
    x, y = parts(items, defects)
    x[:unseen] = parts(unseen, 0, seed=3)[0]
    x = x.repeat_interleave(3, 0)
    x[:, 0, 0, 0] = (torch.arange(len(x)) % 3 + 100) / 255  # so that they are no mere copies
    ids = [f"P{number // 3}" for number in range(len(x))]
    return saved(folder, x, label=names_of(y.repeat_interleave(3)), **{"Part ID": ids}, **columns)


def test_42_of_48_has_the_interval_of_14_of_16_and_without_the_flag_the_column_is_pointed_out(tmp_path):
    data = photographed_thrice(tmp_path)
    flags = {"classes": CLASSES, **RULE, "eps": 0.001}
    options = {"corrupted_images": 20, "attacked_images": 20, "corruptions": "brightness"}
    audit = faultlens.audit(MODEL, data, group="part_id", **flags, options=options)
    evaluation = faultlens.evaluate(MODEL, data, group="Part ID", **flags, options={"compare": 0, "clever": 0})
    for found in (audit.summary["scores"]["recall[defect]"], evaluation.summary["class_scores"]["robust[defect]"]):
        assert (found["count"], found["total"]) == (42, 48)
        assert (found["low"], found["high"]) == pytest.approx((0.640, 0.965), abs=0.001)
    assert evaluation.summary["clean"] == audit.summary["scores"]["clean"]
    assert audit.summary["sampled"]["robust"] == 21 and not audit.summary["warnings"]
    plain = faultlens.check(MODEL, data, **flags).summary
    assert plain["class_scores"]["recall[defect]"]["low"] > 0.75 and "give it as --group" in plain["warnings"][0]


def test_a_column_of_cameras_is_not_taken_for_an_id(tmp_path):
    x, y = parts()
    data = saved(tmp_path, x, label=names_of(y), camera=np.arange(300) % 12, minute=np.arange(300) % 59)
    assert faultlens.check(MODEL, data, classes=CLASSES, **RULE).summary["warnings"] == []


def test_a_comparison_counts_items(tmp_path):
    data = photographed_thrice(tmp_path / "data", items=40, defects=6)
    found, missed = (
        faultlens.check(MODEL, data, classes=CLASSES, positive="defect", threshold=threshold, group="part id")
        for threshold in (0.03, 0.9)
    )
    change = faultlens.compare(faultlens.report(found, tmp_path / "b.json"), missed).summary["measures"]["clean"]
    assert change["regressed"] == 12 and change["p_value"] == pytest.approx(mcnemar(0, 4))


def test_hardening_and_a_limit_keep_each_item_on_one_side(tmp_path):
    data = photographed_thrice(tmp_path, items=40)
    flags = {"classes": CLASSES, "group": "part id"}
    hardened = faultlens.harden(MODEL, data, **flags, eps=0.01, options={"epochs": 1, "steps": 1})
    for run in (hardened, faultlens.check(MODEL, data, **flags, limit=20)):
        items = run.table("images")["image"].str[:4].astype(int) // 3
        assert set(items.value_counts()) == {3}


def test_an_item_on_both_sides_of_a_given_split_is_leaked(tmp_path):
    split = ["train"] * 31 + ["test"] * 89
    data = photographed_thrice(tmp_path, items=40, split=split)
    assert (
        faultlens.check(MODEL, data, classes=CLASSES, group="part id").summary["without_leaks"]["clean"]["total"] == 87
    )


@given(st.lists(st.integers(0, 11), min_size=1, max_size=60), st.integers(1, 70))
def test_a_split_never_parts_a_group(groups, count):
    every = Samples.of(InMemory(torch.zeros(len(groups), 1, 1, 1)), torch.arange(len(groups)) % 3, "image")
    every = Samples(every.source, every.rows, every.labels, every.ids, torch.tensor(groups))
    first, rest = every.split_groups(count, torch.Generator().manual_seed(0))
    assert len(first) and sorted(first.ids + rest.ids) == sorted(every.ids)
    assert set(first.groups.tolist()).isdisjoint(rest.groups.tolist())
