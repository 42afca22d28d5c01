"""Patches against DETR with ByteTrack and against a single-object tracker, on real footage."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch

import stressmark
from benchmarks import samples
from benchmarks.detection import DETR
from benchmarks.footprint import COMMAND, peak_megabytes
from benchmarks.timing import header, row
from benchmarks.tracking_samples import trained_tracker
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.tasks.tracking.bytetrack import ByteTrack
from stressmark.tasks.tracking.figures import tracking_metrics

# Neither board covers an object: one hangs on the wall above the walkers, and one lies beside the walker's way.
WALL, ROAD = "230,30,420,30,420,140,230,140", "150,88,240,118,240,148,150,118"
VERSIONS = ("clean", "control", "adversarial")


def detr_with_bytetrack() -> None:
    header("DETR and ByteTrack on TUD-Campus, at 320 pixels", "frames", "HOTA: clean", "control", "attacked", "seconds")
    model, campus = load_model(ModelSpec(source=DETR, input_size=320)), _campus()
    data = open_data(DataSpec(source=campus, size=320), seed=0, class_names=model.class_names, detects=model.detects)
    footage = data.footage[0]()
    with model.in_use(torch.device("cpu")):
        frames = (torch.from_numpy(footage.frames.image(at)) for at in range(len(footage.frames)))
        found = [model.detector.detect([frame])[0] for frame in frames]
    for score in (model.detector.even_score, 0.5):
        tracks = ByteTrack(track_score=score).follow(found, footage.rate)
        hota = tracking_metrics([footage.truth], [tracks])["hota"].value
        row(f"{len(tracks)}, track_score {score}", f"{hota:.3f}", "", "", "")
    _row(15, "hota", DETR, campus, size=320, frames=15, corners=WALL, steps=20)


def texture() -> None:
    header("A small GOTURN on Crossing", "attack", "mean IoU: clean", "control", "attacked", "seconds")
    for attack in ("auto", "adversarial-texture"):
        _row(
            attack,
            "mean_iou",
            "builtin:small_goturn",
            samples.data_folder() / "otb",
            weights=trained_tracker(),
            corners=ROAD,
            attack=attack,
        )


def ten_times_the_frames() -> None:
    header("Ten times the frames", "model", "frames", "peak MiB", "ratio", "seconds", "ratio")
    single = [
        "--model",
        "builtin:small_goturn",
        "--weights",
        trained_tracker(),
        "--data",
        samples.data_folder() / "otb",
    ]
    many = ["--model", DETR, "--data", _campus(), "--size", "160", "--corners", WALL, "--steps", "2"]
    for title, flags, count in (("small GOTURN", [*single, "--patch", "100%", "--steps", "10"], 12), ("DETR", many, 7)):
        peaks, seconds = [], []
        for frames in (count, 10 * count):
            with tempfile.TemporaryDirectory() as out:
                given = [
                    "--patch",
                    "screen",
                    *flags,
                    "--frames",
                    str(frames),
                    "--threads",
                    str(torch.get_num_threads()),
                ]
                # So few steps may leave the result inconclusive, which is no fault here.
                peaks.append(
                    peak_megabytes(
                        ["sh", "-c", '"$@"; test $? != 2', "sh", COMMAND, "attack", *given, "--out", out, "--quiet"]
                    )
                )
                seconds.append(json.loads(Path(out, "results.json").read_text())["evaluations"][0]["cost"]["seconds"])
        ratios = [f"{more / few:.2f}" for few, more in (peaks, seconds)]
        row(title, f"{count}, {10 * count}", peaks, ratios[0], seconds, ratios[1])


def _campus() -> Path:
    return samples.data_folder() / "mot15" / "train" / "TUD-Campus"


def _row(title: object, name: str, model: str, data: Path, **settings: Any) -> None:
    run = stressmark.attack(model, data, patch="screen", quiet=True, threads=torch.get_num_threads(), **settings)
    figures = (f"{run.metrics[f'{version}_{name}'].value:.3f}" for version in VERSIONS)
    row(title, *figures, f"{run.evaluation().cost.seconds:.0f}, {run.evaluation().status}")
