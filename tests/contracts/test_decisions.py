"""Every prediction goes through the model's decision rule, so no other code takes the argmax of scores."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SCORES = re.compile(r"logit|probabilit|softmax|\bscores\b|model\(")
# The rule itself; the code that reads a network's output before the rule; and choices of a rival, an image or a neuron.
ALLOWED = {
    "core/engine/decision.py",
    "core/engine/outputs.py",
    "core/evaluation/blind_spots.py",
    "core/methods/attacks/jsma.py",
    "core/methods/fuzzers/deepxplore.py",
}


def argmaxes(source):
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    taken = [call for call in calls if getattr(call.func, "attr", "") == "argmax"]
    return [call.lineno for call in taken if SCORES.search(ast.unparse(call))]


@pytest.mark.slow
def test_only_the_rule_takes_an_argmax_of_scores():
    files = [path for folder in ("core", "dashboard", "pages") for path in (ROOT / folder).rglob("*.py")]
    found = {path.relative_to(ROOT).as_posix() for path in files if argmaxes(path.read_text(encoding="utf-8"))}
    assert found - ALLOWED == set()


@pytest.mark.parametrize("source", ["logits.argmax(1)", "torch.argmax(model(x), 1)", "found['probabilities'].argmax()"])
def test_an_argmax_of_scores_is_found(source):
    assert argmaxes(source) == [1]
