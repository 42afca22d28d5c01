"""The command's peak memory as the data grows, its start-up, and the time that a report takes."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import stressmark
from benchmarks import samples
from benchmarks.timing import header, row, timed

COMMAND = Path(sys.executable).with_name("stressmark")
# Started by a small process, because a child's peak memory begins at its parent's.
MEASURE = "import resource, subprocess as s, sys; s.check_call(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"


def help_time() -> None:
    header("Start-up", "Command", "Seconds")
    seconds = [timed(lambda: subprocess.run([COMMAND, "--help"], check=True, capture_output=True))[0] for _ in range(9)]
    row("stressmark --help", f"{statistics.median(seconds):.2f}")
    weights = samples.data_folder() / "weights" / "mnist_lenet5.safetensors"
    attack = [COMMAND, "attack", "--model", f"{samples.nets_file()}:lenet5", "--weights", weights, "--eps", "0.3"]
    attack += ["--data", samples.data_folder() / "mnist", "--limit", "16", "--json", "--quiet"]
    firsts = []
    for _ in range(7):
        with tempfile.TemporaryDirectory() as folder:
            # Arrow imports pandas wherever it is installed, and the base install does not have it.
            Path(folder, "pandas.py").write_text("raise ImportError")
            firsts.append(
                [
                    _until_first_line([sys.executable, "-c", "import torch; print(flush=True)"]),
                    _until_first_line([*attack, "--out", Path(folder, "a")], first_on_path=folder),
                    _until_first_line([*attack, "--out", Path(folder, "b")]),
                ]
            )
    titles = "import torch", "An attack's first result, without pandas", "With pandas installed"
    for title, some in zip(titles, zip(*firsts, strict=True), strict=True):
        row(title, f"{statistics.median(some):.2f}")


def _until_first_line(command: list[str | Path], first_on_path: str = "") -> float:
    # As an installed package would, whatever this shell says.
    compiled = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    compiled["PYTHONPATH"] = os.pathsep.join(filter(None, (first_on_path, compiled.get("PYTHONPATH"))))
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=compiled) as process:
        seconds = timed(process.stdout.readline)[0]
        process.stdout.read()
    return seconds


def memory() -> None:
    header("Peak memory, in MiB", "Data", "A tenth", "All", "Ratio")
    resnet4b = samples.resnet4b_flags()
    # A light network and attack: a heavy one's own memory would hide any growth, and take hours.
    light = ["--model", f"{Path(__file__).resolve().with_name('light_network.py')}:build"]
    fgsm = ["attack", "--attack", "fgsm", "--eps"]
    for title, write, count, flags in (
        ("50,000 CIFAR images, ResNet-4B, FGSM", write_images, 50_000, [*fgsm, "2/255", *resnet4b]),
        ("10,000 photos, a light network, FGSM", _write_photos, 10_000, [*fgsm, "1/255", *light]),
        ("10,000 CIFAR images, ResNet-4B, 75 corruptions", write_images, 10_000, ["corrupt", *resnet4b]),
    ):
        peaks = []
        for size in (count // 10, count):
            with tempfile.TemporaryDirectory() as scratch:
                data = write(Path(scratch), size)
                peaks.append(
                    peak_megabytes([COMMAND, *flags, "--data", data, "--out", Path(scratch, "run"), "--quiet"])
                )
        row(title, *peaks, f"{peaks[1] / peaks[0]:.2f}")


def large_report(count: int = 50_000) -> None:
    header(f"The report of {count:,} images, under attack and corruptions", "Format", "Seconds", "MB")
    model = samples.resnet4b_block()
    evaluations = [
        {"kind": "evasion", "attack": "fgsm", "eps": ["2/255", "8/255"]},
        {"kind": "corruption", "corruptions": ["fog", "contrast"], "severities": [1, 5]},
    ]
    with tempfile.TemporaryDirectory() as scratch:
        plan = {"model": model, "data": str(write_images(Path(scratch), count)), "evaluations": evaluations}
        stressmark.run(plan, out=(out := Path(scratch, "run")), quiet=True)
        for ending in ("html", "pdf"):
            command = [COMMAND, "report", out, "--format", ending]
            seconds = timed(partial(subprocess.run, command, check=True, capture_output=True))[0]
            row(ending, f"{seconds:.1f}", f"{(out / f'report.{ending}').stat().st_size / 1e6:.1f}")


def write_images(folder: Path, count: int) -> Path:
    with np.load(samples.data_folder() / "cifar10" / "test.npz") as arrays:
        rows = np.arange(count) % len(arrays["y"])
        np.savez(folder / "images.npz", x=arrays["x"][rows], y=arrays["y"][rows])
    return folder / "images.npz"


def _write_photos(folder: Path, count: int) -> Path:
    files = samples.photo_files()
    (folder / "photos").mkdir()
    for number in range(count):
        file = files[number % len(files)]
        shutil.copyfile(file, folder / "photos" / f"{number}.jpg")
    return folder / "photos"


def peak_megabytes(command: list[str | Path]) -> int:
    output = subprocess.run([sys.executable, "-c", MEASURE, *command], check=True, stdout=subprocess.PIPE, text=True)
    return int(output.stdout) // (2**20 if sys.platform == "darwin" else 2**10)
