"""The tutorial's CI job, with its config file and its commands as they are printed."""

import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from faultlens.core.inputs.models import zoo

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text().partition("## A gate in CI")[2]
SMALLER = "--limit 200 --set corrupted_images=10 --set corruptions=contrast,jpeg --set attacked_images=0".split()


def block(language):
    return re.search(f"```{language}\n(.*?)```", TUTORIAL, re.S)[1]


def statuses(cli, language):
    commands = map(shlex.split, re.findall(r"(?:^|run:) +faultlens (.*)", block(language), re.M))
    return [cli(*words, *(SMALLER if words[0] == "audit" else ())).status for words in commands]


def save_checkpoint(sandal_bias):
    """A lower bias for one class loses its images, and little else."""
    weights = zoo.weights("lenet5@fashion-mnist")
    torch.save(weights | {"logits.bias": weights["logits.bias"] + sandal_bias * torch.eye(10)[5]}, "model.pt")


@pytest.mark.slow
def test_the_job_passes_on_one_checkpoint_and_fails_on_a_worse_one_and_says_why(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("faultlens.toml").write_text(block("toml"))
    save_checkpoint(0)
    assert statuses(cli, "sh") == [1, 0]
    shutil.rmtree("build")  # a CI machine has only what was committed

    save_checkpoint(-0.1)
    assert statuses(cli, "yaml") == [0, 0, 0]
    assert "The gate passes" in Path("build/audit.md").read_text()

    save_checkpoint(-100)
    assert statuses(cli, "yaml") == [1, 0, 0]
    comment = Path("build/audit.md").read_text()
    assert "The gate fails" in comment and "is worse on clean images" in comment
    assert re.search(r"worst_class>=0.5 \| 0% \(0 of 20\) for .*[Ss]andal.* is below 50%", comment)
    assert re.search(r"\d\d of 200 images regressed, and the rule allows 10", comment)
    cases = ElementTree.parse("build/audit.xml").iter("testcase")
    assert {"worst_class>=0.5", "regressed<=10"} <= {case.get("name") for case in cases if case.findall("failure")}
