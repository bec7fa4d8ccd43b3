"""The map, its lasso, and the slices that are named on it."""

import numpy as np
import pytest
import torch
from cued import CLASSES, Reader, planted
from hypothesis import given, settings
from hypothesis import strategies as st

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.evaluation.feature_map import FeatureMap
from faultlens.core.results.feature_map import within
from faultlens.core.store import named_slices
from faultlens.core.store.workspace import Workspace

MODEL = Reader("tint")
X, Y = planted("tint", 90)
LEFT_HALF = "lasso_000000500000500999000999"


@settings(max_examples=6)
@given(st.integers(1, 40), st.integers(0, 9))
def test_any_few_images_get_places_on_the_map(count, seed):
    features = np.eye(6, dtype=np.float32)[np.random.default_rng(seed).integers(6, size=count)]
    places = FeatureMap.of(features, seed).place(features)
    assert places.shape == (count, 2) and ((places >= 0) & (places <= 1.0001)).all()


def test_new_images_land_in_their_own_cluster():
    rng = np.random.default_rng(0)
    kinds = np.arange(300) % 3
    features = (np.eye(8)[kinds] + 0.1 * rng.normal(size=(300, 8))).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    places = FeatureMap.from_table(FeatureMap.of(features[:150], 0).table()).place(features)
    centres = np.stack([places[:150][kinds[:150] == kind].mean(0) for kind in range(3)])
    assert (np.linalg.norm(places[:, None] - centres, axis=2).argmin(1) == kinds).all()


def test_a_lasso_names_the_images_inside_it_and_fol_has_its_closed_form():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 3))
    run = faultlens.study("explore", model, (X, Y), eps=0.1)
    places = run.table("map")
    assert within(LEFT_HALF, places).tolist() == (places["x"] < 0.5).tolist() and within("lasso_12", places) is None
    gradients = (model(X).softmax(1) - torch.eye(3)[Y]) @ model[1].weight
    assert run.table("fol")["fol"].tolist() == pytest.approx((0.1 * gradients.abs().sum(1)).tolist(), rel=1e-3)
    assert run.summary["cases"] == 90 - run.summary["clean"]["count"]


def test_a_named_slice_is_scored_by_later_audits_in_any_order_of_the_images_and_a_rule_can_name_it():
    labels = Y.clone()
    labels[:3] = (labels[:3] + 1) % 3
    digests = faultlens.check(MODEL, (X, labels)).table("images")["digest"]
    correct = int((MODEL(X).argmax(1) == labels)[:12].sum())
    named_slices.keep(Workspace(), "Dark, [wet]", digests[:12])
    flags = {"classes": CLASSES, "options": {"checks": "named-slices"}}
    run = faultlens.audit(MODEL, (X.flip(0), labels.flip(0)), require="slice[dark, [WET]]>=0.9", **flags)
    assert run.summary["scores"]["slice[Dark, [wet]]"] == rate(correct, 12) and not run.summary["gate"]["passed"]
    elsewhere = faultlens.audit(MODEL, (X[12:], Y[12:]), require="slice[Dark, [wet]]>=0", **flags).summary
    assert "No image" in elsewhere["requirements"][0]["not_measured"]
    with pytest.raises(faultlens.UserError, match="Unknown named slice"):
        faultlens.audit(MODEL, (X, Y), require="slice[dry]>=0.9", **flags)
    with pytest.raises(faultlens.UserError, match="already"):
        named_slices.keep(Workspace(), "dark, [wet]", digests)
