"""A user's mistake exits 2 with its cause, and input past a limit is refused within a cap on memory and time."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import linear_problem, save_image, save_model_file
from PIL import Image

import faultlens

_GIGABYTES = 1.5  # beyond what the loaded engine takes
_SECONDS = 15  # of processor time
_CAPPED = f"""
import contextlib, io, json, resource, sys, time
import faultlens, psutil
from faultlens.core.cli.main import main
faultlens.check(limit=2)
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + int({_GIGABYTES} * 2**30), -1))
for words in json.loads(sys.argv[1]):
    said, started = io.StringIO(), time.process_time()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        status = main(words)
    print(json.dumps([status, said.getvalue(), time.process_time() - started]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_each_limit_is_named_quickly_and_in_little_memory(tmp_path):
    for name, size in {"huge": (10_000, 10_000), "thin": (20_000, 2)}.items():
        (tmp_path / name).mkdir()
        Image.new("L", size).save(tmp_path / name / "a.png")
    (tmp_path / "many.txt").write_text("\n".join(f"class{number}x" for number in range(100_001)))
    (tmp_path / "many.json").write_text(json.dumps(list(map(str, range(100_001)))))
    first = save_image(tmp_path / "bare/first.png", torch.zeros(1, 28, 28))
    for number in range(5000):
        first.with_name(f"n{number}.png").hardlink_to(first)
    for name, start in {"found": "N", "lost": "gone"}.items():
        (tmp_path / f"bare/{name}.csv").write_text("file,label\n" + "".join(f"{start}{n},1\n" for n in range(5000)))
    np.savez(tmp_path / "labels.npz", x=np.zeros((2, 28, 28), np.uint8), y=[0, 100_000])
    flags = save_model_file(tmp_path, linear_problem(shape=(1, 28, 28))[0], "return self.layers(x).repeat(1, 33_334)")

    lenet = "check --model lenet5@mnist --limit 10 --data"
    expected = {
        f"{lenet} huge": (2, "the limit is 4096x4096"),
        f"{lenet} huge --resize 28": (0, "The model runs"),
        f"{lenet} thin --resize 256": (2, "120,000,000 pixels"),
        f"{lenet} thin --resize 28": (2, "the limit is 4096x4096"),
        f"{lenet} thin --resize 28 --crop 28": (0, "The model runs"),
        f"{lenet} bare/found.csv": (0, "of 10 images"),
        f"{lenet} bare/lost.csv": (2, "no image that exists"),
        f"{lenet} labels.npz": (2, "100,000 classes"),
        "check --classes many.txt": (2, "100,000 classes"),
        "check --classes many.json": (2, "100,000 classes"),
        f"check --model {flags['model']} --trust-code": (2, "100,000 classes"),
        "generate --limit 10 --batch-size 99999999999": (2, "at most 1,000,000"),
        "generate --limit 10 --batch-size 1000000": (0, "PGD broke"),
        "generate --limit 10 --set steps=1000000000000": (2, "memory"),
    }
    commands = json.dumps([command.split() for command in expected])
    done = subprocess.run(
        [sys.executable, "-c", _CAPPED, commands], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    for (command, (status, words)), line in zip(expected.items(), done.stdout.splitlines(), strict=True):
        found, said, seconds = json.loads(line)
        assert (found, words in said, seconds < _SECONDS) == (status, True, True), (command, said, seconds)


@pytest.mark.parametrize("place", ["a file/inside", "x" * 300, "a loop/inside"], ids=lambda name: name[:6])
def test_a_path_that_cannot_be_written_is_named(place, cli, tmp_path):
    (tmp_path / "a file").touch()
    (tmp_path / "a loop").symlink_to("a loop")
    run = faultlens.generate(limit=5, method="fgsm")
    path = tmp_path / place
    for words in (
        ("check", "--limit", 5, "--workspace", path),
        ("export", run.id, "--to", path),
        ("report", run.id, "--to", f"{path}.html"),
    ):
        done = cli(*words)
        assert done.status == 2 and place[:6] in done.err and "Traceback" not in done.err
    with pytest.raises(faultlens.UserError, match=place[:6]):
        faultlens.check(classes=list("abcdefghij"), workspace=path)
