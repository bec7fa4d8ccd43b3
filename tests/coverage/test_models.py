import pytest
import torch
import torch.nn.functional as F
from helpers import Around, small_problem, warned, wrap
from own_resnet import Net
from torch import nn

import faultlens
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.methods.coverage import profile
from faultlens.core.methods.coverage.nc import NC


class Written(nn.Module):
    def __init__(self, style):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.conv = nn.Conv2d(1, 5, 3)
            self.dense = nn.Linear(180, 7)
            self.out = nn.Linear(7, 3)
        self.style = style
        self.relus = nn.ModuleList([nn.ReLU(), nn.ReLU(), nn.ReLU(inplace=True)])

    def forward(self, x):
        def relu(values, place):
            ways = {"separate": self.relus[place], "reused": self.relus[0], "in place": self.relus[2]}
            return (ways | {"functional": F.relu, "created": nn.ReLU(), "method": torch.Tensor.relu_})[self.style](
                values
            )

        return self.out(relu(self.dense(relu(self.conv(x), 0).flatten(1)), 1))


def covered(network, **flags):
    _, x, y = small_problem(count=80)
    return faultlens.coverage(network, (x[:20], y[:20]), reference=(x[20:], y[20:]), **flags).summary


@pytest.mark.parametrize(("name", "neurons"), [("lenet1", 52), ("lenet4", 148), ("lenet5", 268)])
def test_lenets_have_the_published_neuron_counts(name, neurons):
    assert faultlens.coverage(name, limit=5, options={"criteria": "nc"}).summary["neurons"] == neurons


@pytest.mark.parametrize("style", ["reused", "in place", "functional", "created", "method"])
def test_how_the_activations_are_written_changes_nothing(style):
    found = covered(Written(style))
    assert found["neurons"] == 5 + 7 + 3 + 3 and found["coverage"] == covered(Written("separate"))["coverage"]


@pytest.mark.parametrize("mode", ["scaled", "scale_first", "raw"])
def test_the_batch_size_changes_nothing(mode):
    one, many = (covered(small_problem()[0], batch_size=size, options={"mode": mode}) for size in (1, 64))
    assert one["coverage"] == many["coverage"] and one["settings"]["nc"] == {"mode": mode, "threshold": 0.5}


def test_a_neuron_is_a_channels_mean_and_scale_first_scales_before_it():
    x = torch.tensor([[[[0.0, 0], [0, 1]], [[0.3, 0.3], [0.3, 0.3]]]])
    trace = Recorder(wrap(nn.Sequential(nn.ReLU(), nn.Flatten(), nn.Linear(8, 2)), (2, 2, 2), 2), x, extremes=True)(x)
    assert trace.layers[0].tolist() == [pytest.approx([0.25, 0.3])]
    assert [NC(mode=mode).hits(trace)[0, :2].tolist() for mode in ("scaled", "scale_first")] == [
        [False, True],
        [False, False],
    ]


def test_residual_networks_and_transformers():
    from torchvision.models import VisionTransformer

    assert Recorder(wrap(Net(), (3, 32, 32), 10), torch.rand(2, 3, 32, 32)).neurons == 16 + 6 * 112 + 64 + 20
    x = torch.rand(12, 3, 8, 8)
    vit = VisionTransformer(8, 4, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=24, num_classes=3)
    summary = faultlens.coverage(vit, x, reference=x).summary
    assert [layer["size"] for layer in summary["layers"]] == [24, 24, 3, 3]
    assert summary["coverage"]["nbc"] == summary["coverage"]["snac"] == 0


def test_other_layers_can_be_chosen():
    assert covered(small_problem()[0], options={"layers": "convolution,6:*"})["neurons"] == 4 + 12
    assert covered(Around(small_problem()[0], after=lambda z: z.softmax(1)))["neurons"] == 4 + 4 + 12 + 6


def test_without_training_images_the_criteria_that_need_them_are_refused():
    network, x, y = small_problem()
    with pytest.raises(faultlens.UserError, match=r"KMNC needs.*--reference"):
        faultlens.coverage(network, (x, y), options={"criteria": "kmnc"})
    run = faultlens.coverage(network, (x, y))
    assert set(run.summary["coverage"]) == {"nc", "tknc", "tknp"} and warned(run, "--reference")


@pytest.mark.slow
def test_cases_add_a_curve_the_profile_is_cached_and_coverage_is_not_called_robustness(monkeypatch, cli):
    cases = faultlens.generate(limit=40)
    alone = faultlens.coverage(limit=40).summary
    monkeypatch.setattr(profile, "profile_of", None)
    run = faultlens.coverage(cases=cases, limit=40, options={"dsc.upper": 0.5})
    ends = run.table("growth").groupby(["source", "criterion"])["value"].last()
    assert ends["clean"]["kmnc"] == pytest.approx(alone["coverage"]["kmnc"]) and ends["PGD"]["kmnc"] > 0
    assert run.summary["coverage"]["kmnc"] > alone["coverage"]["kmnc"]
    assert run.summary["surprise"]["dsa"]["out_of_range"] == (run.table("surprise")["dsa"] > 0.5).sum() > 0
    assert "not more robustness" in cli("runs", "show", run.id).out
    scored = run.table("surprise").query("source == 'PGD'").nlargest(3, "dsa")
    assert set(faultlens.select(cases, method="dsa", count=3).cases().table["case"]) == set(scored["image"])
