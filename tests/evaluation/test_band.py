"""The band of `certify`, against a linear model's closed form."""

import time

import pytest
import torch
from helpers import exactly_robust, linear_problem, save_folder, save_model_file

import faultlens
from faultlens.core.evaluation import band, certifying
from faultlens.core.methods.proofs import prover

NETWORK, X, Y = linear_problem(count=24)


def robust_in_l2(x, y, eps):
    """The closed form for images so far inside the pixel range that it does not cut their balls."""
    weight = NETWORK[1].weight.detach().double()
    logits = NETWORK(x).detach().double()
    leads = logits.gather(1, y[:, None]) - logits
    distances = leads / (weight[y][:, None] - weight[None]).norm(dim=2)
    return distances.scatter(1, y[:, None], torch.inf).amin(1) > eps


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.03), ("linf", 0.6), ("l2", 0.1)])
def test_both_edges_are_the_closed_form_at_every_budget(norm, eps):
    x = X if norm == "linf" else (X * 127 + 64).round() / 255
    y = NETWORK(x).argmax(1)
    labels = torch.cat([(y[:2] + 1) % 3, y[2:]])
    run = faultlens.certify(NETWORK, (x, labels), norm=norm, eps=eps)
    table = run.table("band")
    images = run.table("images")
    for row in table.itertuples():
        exact = exactly_robust(NETWORK, x, labels, row.eps) if norm == "linf" else robust_in_l2(x, labels, row.eps)
        assert row.proved == row.robust == exact.sum()
        assert (~(images["smallest_change"] <= row.eps)).tolist() == exact.tolist()
        assert not row.eps or (images["proved_up_to"] >= row.eps).tolist() == exact.tolist()
    assert table["proved"].nunique() > 3 and table["eps"].is_monotonic_increasing and table["eps"].max() <= 1
    (own,) = table[table["headline"]].itertuples()
    assert (own.eps, own.proved, own.robust) == (eps, run.summary["proved"]["count"], run.summary["robust"]["count"])
    assert not run.summary["band_cut_short"]


def test_a_failure_that_only_the_band_finds_counts_in_the_headline(monkeypatch):
    monkeypatch.setattr(certifying.Certification, "_attack", lambda self, preset, among, *_: among)
    run = faultlens.certify(NETWORK, (X, Y), eps=0.03)
    broken = ~exactly_robust(NETWORK, X, Y, 0.03)
    assert (run.table("images")["status"] == "broken").tolist() == broken.tolist()
    assert run.table("steps").set_index("step").loc["nearest failures", "broken"] == broken.sum()
    assert set(run.cases().table["method"]) == {"nearest"}


@pytest.mark.parametrize("lying_at", [0.015, 0.06])
def test_a_false_proof_at_another_budget_is_our_fault(lying_at, cli, tmp_path, monkeypatch):
    honest = prover.Prover.run

    def run(self, step, among, ctx):
        honest(self, step, among, ctx)
        if self.threat.eps == lying_at:
            self.proved_by[among] = 0

    monkeypatch.setattr(prover.Prover, "run", run)
    model = save_model_file(tmp_path, NETWORK)
    flags = ["--model", model["model"], "--weights", model["weights"], "--trust-code", "--eps", 0.03]
    done = cli("certify", *flags, "--data", save_folder(tmp_path / "images", X, Y))
    assert done.status == 3 and "both proved and broken" in done.err and not done.out


def test_a_slow_band_keeps_to_its_share_of_the_time_and_stays_true(monkeypatch):
    allowed = []

    def dawdle(self, provers, ctx):
        allowed.append(ctx.seconds_left)
        self.proved_up_to[self.proved_up_to != 0.03] = -torch.inf
        now = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: now() + allowed[0])
        ctx.check()

    monkeypatch.setattr(band.Band, "_prove_by_crown", dawdle)
    run = faultlens.certify(NETWORK, (X, Y), eps=0.03, seconds=400)
    assert 0 < allowed[0] <= 100 and run.summary["band_cut_short"] and not run.summary["out_of_time"]
    table = run.table("band")
    assert table["proved"].is_monotonic_decreasing and (table["proved"] < table["robust"]).any()
    assert all(row.proved <= exactly_robust(NETWORK, X, Y, row.eps).sum() <= row.robust for row in table.itertuples())


def test_linear_bounds_add_to_the_band_where_intervals_fail(monkeypatch):
    monkeypatch.setattr(prover, "interval_leads", lambda graph, bounds, claims: -torch.ones_like(claims.least))
    table = faultlens.certify(NETWORK, (X, Y), eps=0.03).table("band")
    assert table["proved"].tolist() == [exactly_robust(NETWORK, X, Y, eps).sum() for eps in table["eps"]]
