import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from example_plugin import documented
from helpers import save_folder

import faultlens
from faultlens.core.base.caveats import Code
from faultlens.core.cli import flags
from faultlens.core.engine.kinds import registry
from faultlens.core.inputs.models import zoo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
EXAMPLES = [code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if code != documented()]
WRITTEN = re.findall(r"(?:^|`)faultlens ([a-z-][^`#\n]*)", re.sub(r"\\\n", "", MANUAL), re.M)
# Not those that show a command's form, or sentences that begin with the project's name.
COMMANDS = sorted(
    {line.strip() for line in WRITTEN if line.split()[0] in flags.COMMANDS and not re.search(r"NAME|\[|\|", line)}
)
TINY = {
    "audit": "--limit 8 --set corrupted_images=1 --set attacked_images=0",
    "monitor": "--limit 20",
    "prioritisation": "--limit 20 --set train_images=100 --set repeats=1",
    "certify": "--limit 2 --seconds 0.3",
    "check": "--limit 8",
    "generate": "--limit 8",
    "coverage": "--limit 8",
    "corrupt": "--limit 4",
    "evaluate": "--limit 4 --set compare=0 --set clever=0 --set curve=false --seconds 2",
    "harden": "--limit 20 --seconds 0.3",
    "selection": "--limit 10 --set train_images=40 --set shares=0.1 --set repeats=1 --set epochs=1",
    "fuzzers": "--limit 4 --set times=0.2 --set epochs=1 --set features=lenet4@mnist",
    "cross-robustness": "--limit 4 --set train_images=10 --set epochs=1",
    "correlation": "--limit 10 --set train_images=40 --set seeds=2 --set clever=1 --set epochs=1 "
    "--set models=lenet1@mnist --set train=sadl2-x0.05",
    "fresh-selection": "--limit 10 --set train_images=40 --set repeats=1 --set efforts=0.1",
}


@pytest.fixture(scope="module")
def named_files(tmp_path_factory):
    """A folder with small stand-ins for the files that the manual's commands name."""
    folder, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    with np.load(ROOT / "assets" / "data" / "mnist-mini.npz") as digits:
        np.savez(folder / "mnist.npz", **{name: values[:: len(values) // 40] for name, values in digits.items()})
    x, y = rng.integers(256, size=(20, 3, 32, 32), dtype=np.uint8), np.arange(20) % 10
    np.savez(folder / "cifar10-20k.npz", x_train=x[:10], y_train=y[:10], x_test=x[10:], y_test=y[10:])
    for name in ("images", "photos"):
        save_folder(folder / name, torch.from_numpy(x) / 255, torch.from_numpy(y))
    for name in ("model.pt", "best.pt", "resnet20-cifar10/resnet20-12fca82f.th"):
        (folder / name).parent.mkdir(exist_ok=True)
        torch.save(zoo.build("resnet20", (3, 32, 32), 10).state_dict(), folder / name)
    source = "from faultlens.core.inputs.models import zoo\nNet = lambda: zoo.build('resnet20', (3, 32, 32), 10)\n"
    (folder / "net.py").write_text(source)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_commands_run(command, named_files, cli, tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(shutil.copytree(named_files, tmp_path / "project"))
    exec(documented(), {"__name__": __name__})
    command = re.sub(r"\w+_RUN", lambda _: faultlens.check(limit=8).id, command)
    if "RUN" in command:
        command = command.replace("RUN", faultlens.generate(limit=10, split="train", method="fgsm").id)
    if "--suite" in command:
        unlabelled = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
        faultlens.export(faultlens.generate("resnet20@cifar10", unlabelled, method="fgsm", eps=0.2), "suite")
    words = shlex.split(command)
    done = cli(*words, *TINY.get(words[words[0] == "study"], "").split())
    assert done.status in ((0, 1) if "--fail-under" in words else (0,)) and done.out, done.err


def test_the_commands_were_found_and_those_that_open_the_dashboard_parse():
    launches = [shlex.split(line) for line in WRITTEN if line.startswith("--") and "--help" not in line]
    assert len(COMMANDS) > 20 and launches and all(flags.parse(words).command is None for words in launches)


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_examples_run(code, tmp_path, capsys, own_registry):
    exec(code, names := {"__name__": "__main__"})
    tests = [function for name, function in names.items() if name.startswith("test_")]
    for test in tests:
        test(tmp_path)
    assert tests or "'count'" in capsys.readouterr().out


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_scripts_lead_somewhere(page):
    targets = [target.partition("#") for target in re.findall(r"\]\(([^)]+)\)", page.read_text())]
    links = [page.parent / (path or page.name) for path, _, _ in targets]
    scripts = [ROOT / name for name in re.findall(r"\b(?:scripts|benchmarks)/[\w.]*\w", page.read_text())]
    assert [path for path in links + scripts if not path.exists()] == []
    sections = [(path, anchor) for path, (_, _, anchor) in zip(links, targets, strict=True) if anchor]
    assert [(path.name, anchor) for path, anchor in sections if anchor not in anchors_of(path)] == []


def test_every_public_name_and_method_is_in_the_manual():
    names = [*faultlens.__all__, *(kind.name for kind in registry.classes() if kind.kind != "trainer")]
    assert [name for name in names if f"`{name}" not in MANUAL] == []


def test_the_table_of_caveats_has_just_the_codes_that_can_stop_a_rule():
    table = (ROOT / "docs" / "shipping.md").read_text().partition("| Code | Stops |")[2].partition("\n\n")[0]
    assert set(re.findall(r"^\| `([\w-]+)`", table, re.M)) == {code.word for code in Code if code.measures}
