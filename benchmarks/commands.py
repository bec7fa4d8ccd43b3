"""Whole commands on photographs, each as a process: its time, and on a GPU the share of it that the device was busy.

python benchmarks/commands.py [cache] [findings] [commands] [--scale SHARE]

The photographs are crops of scikit-image's, and the networks of `cache` and `commands` have random weights. So those
two need no download. `findings` needs timm's ResNet-18 and FAULTLENS_TEST_DATA.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import torchvision
from PIL import Image
from skimage import data as photographs
from subjects import DATA

import faultlens
from faultlens.core.engine.runtime.devices import pick_device

DEVICE = os.environ.get("FAULTLENS_DEVICE", "auto")
PLAIN_LOOP = """
import os, sys, torch, torchvision
from torchvision import transforms
device = sys.argv[2]
steps = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()])
images = torchvision.datasets.ImageFolder(sys.argv[1], steps)
model = torchvision.models.resnet18().eval().to(device)
with torch.no_grad():
    workers = min(12, os.cpu_count())
    for x, _ in torch.utils.data.DataLoader(images, 125, num_workers=workers, pin_memory=device != "cpu"):
        model(x.to(device)).argmax(1).cpu()
"""


def save_photographs(folder: Path, count: int) -> Path:
    """Write different JPEGs of 500x375 pixels, all of one class."""
    rng = np.random.default_rng(0)
    sources = [Image.fromarray(photographs.astronaut()), Image.fromarray(photographs.coffee())]
    (folder / "0").mkdir(parents=True)
    for number in range(count):
        left, top = rng.uniform(0, 100, 2)
        crop = sources[number % 2].resize((500, 375), box=(left, top, left + 400, top + 300))
        crop.save(folder / "0" / f"{number}.jpg", quality=90)
    return folder


def cache(folder: Path) -> None:
    """A first and a second `check` in a process that has made one before, so that neither has any start-up."""
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 5, 4), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten()
    network = torch.nn.Sequential(*layers, torch.nn.Linear(128, 10))
    flags = {"resize": 256, "crop": 224, "device": DEVICE}
    faultlens.check(network, save_photographs(folder / "few", 8) / "0", workspace=folder / "warm", **flags)
    images = save_photographs(folder / "thousand", 1000) / "0"
    times = []
    for _ in range(2):
        start = time.perf_counter()
        faultlens.check(network, images, workspace=folder, **flags)
        times.append(time.perf_counter() - start)
    print(f"check of 1,000 photographs: {times[0]:.1f} s, and again {times[1]:.1f} s: {times[1] / times[0]:.2f}")


def findings(folder: Path) -> None:
    assert DATA is not None, "Name the folder of imagenet-100 in FAULTLENS_TEST_DATA."
    words = ["audit", "--model=timm:resnet18.a1_in1k", f"--data={DATA / 'imagenet-100'}", f"--workspace={folder}"]
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "faultlens", *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr or ():
            if line.startswith(("So far:", "Found:")):
                print(f"{time.perf_counter() - start:5.1f} s  {line}", end="", flush=True)
    print(f"{time.perf_counter() - start:5.1f} s  the audit of 100 photographs has ended")


def timed(title: str, words: list[str]) -> None:
    """The busy share is the mean of the driver's utilisation over the whole process."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    is_on_gpu = str(pick_device(DEVICE)).startswith("cuda")
    sampler = subprocess.Popen(query, stdout=subprocess.PIPE, text=True) if is_on_gpu else None
    start = time.perf_counter()
    try:
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    finally:
        if sampler:
            sampler.terminate()
    seconds = time.perf_counter() - start
    busy = f"{fmean(map(float, sampler.communicate()[0].split())):.0f}%" if sampler else "no GPU"
    print(f"| {title} | {seconds:.1f} s | {busy} |", flush=True)


def commands(folder: Path, scale: float) -> None:
    most = max(2, round(5000 * scale))
    images = save_photographs(folder / "many", most)
    torch.save(torchvision.models.resnet18().state_dict(), folder / "weights.pt")
    flags = ["--model=torchvision:resnet18", f"--weights={folder / 'weights.pt'}", "--resize=256", "--crop=224"]
    flags += [f"--data={images / '0'}", f"--device={DEVICE}"]
    print("| Command | Time | Busy |\n| --- | --- | --- |")
    timed(f"a plain loop, {most:,} photographs", ["-c", PLAIN_LOOP, str(images), str(pick_device(DEVICE))])
    for command, count in (("check", most), ("generate", max(1, most // 5)), ("audit", most), ("corrupt", most)):
        fresh = f"--workspace={folder / command}"  # so that each decodes its files
        timed(f"`{command}`, {count:,}", ["-m", "faultlens", command, *flags, f"--limit={count}", fresh])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=["cache", "findings"])
    parser.add_argument("--scale", type=float, default=1, help="the share of the 5,000 photographs of `commands`")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if "cache" in asked.rows:
            cache(Path(temporary))
        if "findings" in asked.rows:
            findings(Path(temporary))
        if "commands" in asked.rows:
            commands(Path(temporary), asked.scale)
