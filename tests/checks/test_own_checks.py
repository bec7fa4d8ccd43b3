"""A check from outside the package: its measures, its findings, and its errors."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from dashboards import open_page, words
from example_plugin import documented

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.engine.kinds import registry
from faultlens.core.reports.views.studies.audit import AuditView

pytestmark = pytest.mark.usefixtures("own_registry")

QUICK = {"attacked_images": 0, "corrupted_images": 0}


class BrighterSide(torch.nn.Module):
    """Says 1 if the right half is the brighter, so mirroring flips every prediction but that of a tie."""

    def forward(self, x):
        return torch.stack([x[..., :2].sum((1, 2, 3)), x[..., 2:].sum((1, 2, 3))], 1)


def sided():
    """20 images, of which the first 5 are symmetric. All are classified correctly."""
    x = torch.zeros(20, 1, 4, 4)
    x[:5] = torch.arange(5).view(-1, 1, 1, 1) / 255
    x[5:, ..., 2:] = torch.arange(100, 115).view(-1, 1, 1, 1) / 255
    return BrighterSide(), (x, torch.tensor([0] * 5 + [1] * 15))


def check_that(run, *, name="own", **attributes):
    return faultlens.register(type("Own", (faultlens.AuditCheck,), {"name": name, "run": run, **attributes}))


def audit(*rules, **options):
    return faultlens.audit(*sided(), require=rules or None, options=QUICK | options)


@pytest.mark.slow
def test_the_manuals_check_is_gated_and_leads_to_its_images_in_every_front_end(cli, tmp_path):
    exec(documented("mirror"), {"__name__": "mirror"})
    run = audit("mirror_consistency>=0.25", "mirror-consistency>=0.3")
    assert run.summary["scores"]["mirror_consistency"] == rate(5, 20)
    assert [one["passed"] for one in run.summary["requirements"]] == [True, False]
    images = run.table("images")
    assert images["mirrored_prediction"].tolist() == [0] * 20
    assert run.table("finding_images")["image"].tolist() == images["image"][5:].tolist()

    del registry._CLASSES["check", "mirror"]  # a stored run needs no plug-in
    registry.schemas.cache_clear()
    shown = {ending: faultlens.report(run, tmp_path / f"report.{ending}").read_text() for ending in ("html", "md")}
    shown["xml"] = "".join(ElementTree.parse(faultlens.report(run, tmp_path / "report.xml")).getroot().itertext())
    shown["terminal"] = cli("runs", "show", run.id).out
    shown["page"] = words(open_page("audit", run=run.id))
    for text in shown.values():
        assert "Mirroring changes the prediction for 15 of 20 images" in text and "Same when mirrored" in text
    assert images["image"][5] in shown["terminal"]
    view = AuditView(run)
    assert view.finding_html(1, view.leading[0]).count("<img") == 8


@pytest.mark.parametrize(
    ("unit", "value", "passes", "fails"),
    [
        ("number", -1.5, "own<=-1.5", "own<=-1.6"),
        ("count", 3, "own<=3", "own<=2"),
        ("share", np.float32(0.1), "own<=10%", "own<=0.09"),
    ],
)
def test_a_measure_that_is_no_rate_can_be_gated(unit, value, passes, fails):
    measure = faultlens.Measure("own", "Own", unit, higher_is_better=False)
    check_that(lambda self, audit, ctx: faultlens.CheckOutput(scores={"own": value}), measures=(measure,))
    result = audit(passes, fails).summary
    assert result["scores"]["own"] == {"value": pytest.approx(value)}
    assert [one["passed"] for one in result["requirements"]] == [True, False]
    assert not [warning for warning in result["warnings"] if "wrong way" in warning]


def raises(self, audit, ctx):
    audit.images["clean"] = False  # which must reach no other check
    raise KeyError("no such column")


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (raises, "no such column"),
        (lambda self, audit, ctx: {"own": 1}, "must return a faultlens.CheckOutput"),
        (lambda self, audit, ctx: faultlens.CheckOutput(scores={"clean": 0.0}), "not among its `measures`"),
        (lambda self, audit, ctx: faultlens.CheckOutput(scores={"own": 90}), "between 0 and 1"),
        (lambda self, audit, ctx: faultlens.CheckOutput(scores={"own": [0.5, 0.7]}), "list of booleans"),
        (lambda self, audit, ctx: faultlens.CheckOutput(scores={"own": {"count": 3}}), "list of booleans"),
        (lambda self, audit, ctx: faultlens.CheckOutput(scores={"own": float("nan")}), "no value"),
        (lambda self, audit, ctx: faultlens.CheckOutput(scores={"own": 1}, columns={"c": [1]}), "1 values for 20"),
        (lambda self, audit, ctx: faultlens.CheckOutput(findings=[faultlens.Finding("x", images=[3])]), "image 3"),
        (lambda self, audit, ctx: audit.scores, '"scores" among its needs'),
    ],
)
def test_a_check_that_fails_is_not_measured_and_the_others_stand(run, cause):
    check_that(run, measures=(faultlens.Measure("own", "Own"),), order=0)
    result = audit("own>=0", "worst_class>=1").summary
    assert cause in result["not_measured"]["own"]
    assert result["scores"]["clean"] == rate(20, 20)
    assert [one["passed"] for one in result["requirements"]] == [False, True]


def test_a_check_gets_the_logits_its_options_and_a_place_for_its_tables(cli):
    @faultlens.register
    class Margins(faultlens.AuditCheck):
        name = "margins"
        needs = ("scores",)
        above: float = faultlens.option(0.0, help="The least margin to count.")

        def run(self, audit, ctx):
            wide = pd.Series(audit.scores[:, 1] - audit.scores[:, 0] > self.above, name="wide")
            return faultlens.CheckOutput(tables={"<b>Wide</b> margins": wide.value_counts().to_frame()})

    run = audit(above=8 * 109.5 / 255)
    assert run.table("check_margins_1").to_dict("list") == {"wide": [False, True], "count": [15, 5]}
    assert "<b>Wide</b> margins" in cli("runs", "show", run.id).out
    assert "&lt;b&gt;Wide" in "".join(AuditView(run).report_opening())


def test_a_need_that_cannot_be_met_gives_its_reason():
    check_that(raises, measures=(faultlens.Measure("own", "Own"),), needs=("training_images",))
    result = audit().summary
    assert "--reference" in result["not_measured"]["own"] and not result["warnings"]


@pytest.mark.slow
def test_checks_chooses_what_runs_and_a_rule_on_another_fails(tmp_path):
    run = audit("worst_class>=1", "worst_slice>=0", checks="classes")
    assert {name.partition("[")[0] for name in run.summary["scores"]} == {
        "clean",
        "worst_class",
        "balanced",
        "recall",
        "precision",
    }
    assert [one["passed"] for one in run.summary["requirements"]] == [True, False]
    assert "Worst class" in faultlens.report(run, tmp_path / "report.html").read_text()
    assert "Worst class" in words(open_page("audit", run=run.id))


def test_no_plug_in_takes_over_another_measures_name():
    with pytest.raises(faultlens.UserError, match="cannot be named 'clean'"):
        faultlens.register(type("Wipe", (faultlens.Corruption,), {"name": "clean"}))
    check_that(raises, measures=(faultlens.Measure("Worst-Class", "Mine"),))
    with pytest.raises(faultlens.UserError, match="both have a measure named"):
        audit()


def test_a_plug_ins_finding_is_shown_however_many_others_there_are():
    findings = [faultlens.Finding(f"Number {number}.", severity="low") for number in range(7)]
    check_that(lambda self, audit, ctx: faultlens.CheckOutput(findings=findings))
    assert "Number 6." in json.dumps(audit().summary["findings"])
