"""Runs each distinct combination in a folder of Armory's configs under --check, on made-up data and weights.

    python -m benchmarks.armory_sweep CONFIGS [--work FOLDER] [--only TEXT] [--full-size | --small-models]

The architectures are the real ones unless --small-models is given, and untrained, so the figures mean nothing.
It exits with 1 unless all give results.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torchvision
from safetensors.torch import save_model

import stressmark
from benchmarks.armory_samples import write_sets
from benchmarks.armory_scenes import SIDES
from stressmark.api.planning import load_plan
from stressmark.api.running import execute
from stressmark.compat.armory.models import COCO_WEIGHTS, FASTER_RCNN
from stressmark.compat.armory.results.writing import results_files
from stressmark.core.hashing import digest
from stressmark.core.registry import MODELS
from stressmark.models.spec import ModelSpec

Config = dict[str, Any]
# The outputs of the weights whose configs do not state them.
CLASSES = {"xview": 63, "coco": 91, "kinetics": 400}
FEWER = {"minicoco": {"train_split": "train[:2]", "eval_split": "validation[:1]"}}
SMALL: dict[str, tuple[str, dict[str, int]]] = {
    FASTER_RCNN: ("small_rcnn", {"classes": 91}),
    **dict.fromkeys(("builtin:fusion_rcnn", "builtin:robust_fusion_rcnn"), ("small_rcnn", {"channels": 6})),
    "builtin:yolov3": ("small_yolo", {"classes": 3}),
    "builtin:goturn": ("small_goturn", {}),
    "builtin:deepspeech2": ("deepspeech2", {"hidden": 16, "layers": 1}),
    "builtin:sincnet": ("spectrogram_cnn", {}),
    "builtin:audio_resnet": ("spectrogram_cnn", {"classes": 12}),
    "builtin:resnet18": ("cifar_cnn", {}),
    "builtin:resisc_densenet121": ("resnet18", {"classes": 45}),
    "builtin:mars": ("resnet18", {"classes": 101}),
}


def combination(config: Config) -> str:
    attack, defense = config["attack"], config["defense"] or {"name": "none"}
    kwargs, target = attack["kwargs"], attack.get("targeted_labels", {})
    variety = (attack.get("type"), kwargs.get("attack_variant"), target.get("name") or target.get("scheme"))
    model = config["model"]["module"].removeprefix("armory.baseline_models.")
    is_off = defense.get("type") == "PoisonFilteringDefence" and not config["adhoc"]["use_poison_filtering_defense"]
    parts = (
        config["scenario"]["module"].rpartition(".")[2],
        "/".join(filter(None, (attack["name"], *variety))),
        ("perfect" if defense.get("kwargs", {}).get("perfect_filter") else defense["name"]) + "/off" * is_off,
        f"{model}{config['model']['name'].removeprefix('get_art_model')}{'/fit' * config['model']['fit']}",
    )
    return " ".join(parts)


def distinct(folder: Path) -> dict[str, Config]:
    configs = (json.loads(path.read_bytes()) for path in sorted(folder.rglob("*.json"), reverse=True))
    return dict(sorted({combination(config): config for config in configs}.items()))


def shrunk(config: Config) -> Config:
    """Take fewer samples, and keep a Faster R-CNN from enlarging the images to 800 pixels or more."""
    fewer = (
        {"batch_size": 1} if config["metric"] else FEWER.get(config["dataset"]["name"], {"train_split": "train[:30%]"})
    )
    config = config | {"dataset": config["dataset"] | fewer}
    if "frcnn" not in config["model"]["module"]:
        return config
    kwargs = config["model"]["model_kwargs"] | dict(zip(("min_size", "max_size"), SIDES, strict=True))
    return config | {"model": config["model"] | {"model_kwargs": kwargs}}


def prepare(config: Config, work: Path, *, with_weights: bool) -> dict[str, Any]:
    """Write the config's data and weights unless they are there, and return the flags that find them."""
    flags, name = {"data_dir": work / "data", "weights_dir": work / "weights"}, config["dataset"]["name"]
    if not (done := work / "data" / f".{name}").exists():
        write_sets(work / "data", [name])
        done.touch()
    model = load_plan(config, flags, checking=True).model
    assert model is not None
    file = model.weights or (work / "weights" / COCO_WEIGHTS if model.source == FASTER_RCNN else None)
    if with_weights and file and not file.exists():
        classes = next((count for word, count in CLASSES.items() if word in file.name), None)
        # Weights of one architecture share a file.
        if not (
            shared := work / "weights" / f"{digest(model.source, _classes(model, classes))[:12]}.untrained"
        ).exists():
            shared.parent.mkdir(parents=True, exist_ok=True)
            save_model(_untrained(model, _classes(model, classes)), str(shared))
        file.with_name(f"{file.name}.safetensors").symlink_to(shared)
    return flags


def _classes(model: ModelSpec, known: int | None) -> int | None:
    return known or model.args.get("classes") or model.args.get("num_classes")


def _untrained(model: ModelSpec, classes: int | None) -> torch.nn.Module:
    torch.manual_seed(0)
    if model.source == FASTER_RCNN:
        built = torchvision.models.detection.fasterrcnn_resnet50_fpn(num_classes=classes, weights_backbone=None)
    else:
        built = MODELS.get(model.source.removeprefix("builtin:"))(**{"classes": classes} if classes else {})
    # Untrained residual blocks multiply their input's size, until the scores saturate and give no gradient.
    for name, layer in built.named_modules():
        if name.endswith("bn3") and hasattr(layer, "weight"):
            torch.nn.init.constant_(layer.weight, 0.1)
    return built


def run_one(config: Config, work: Path, out: Path, *, small_models: bool = False) -> dict[str, Any]:
    """Return the results file in Armory's layout."""
    flags = prepare(config, work, with_weights=not small_models) | {"check": True, "out": out}
    plan = load_plan(config, flags, checking=small_models)
    if small_models and plan.model:
        name, args = SMALL.get(plan.model.source, (plan.model.source.removeprefix("builtin:"), plan.model.args))
        is_resisc10 = config["dataset"]["name"] == "resisc10"
        frames = "frames" if plan.model.source == "builtin:mars" else None
        small = ModelSpec(source=plan.model.source if is_resisc10 else f"builtin:{name}", args=args, video_input=frames)
        plan = plan.model_copy(update={"model": small})
    execute(plan, quiet=True)
    ((_, stored),) = results_files(out)
    return stored


def sweep(configs: Iterable[tuple[str, Config]], work: Path, *, small_models: bool = False) -> bool:
    outcomes = []
    for name, config in configs:
        started = time.perf_counter()
        try:
            with tempfile.TemporaryDirectory() as out:
                stored = run_one(config, work, Path(out), small_models=small_models)
            outcome = f"{stored['stressmark']['status']}, {len(stored['results']) - 1} results"
            outcomes.append(stored["stressmark"]["status"] != "failed")
            errors = [one["code"] for one in stored["stressmark"]["findings"] if one["level"] == "error"]
            messages = [one["message"] for one in stored["stressmark"]["findings"] if one["level"] == "error"]
            outcome += "".join(f" ({one})" for one in (errors if outcomes[-1] else messages))
        except stressmark.StressmarkError as error:
            outcome, outcomes = f"refused: {error}", [*outcomes, False]
        print(f"{name}: {outcome}, {time.perf_counter() - started:.0f} s", flush=True)
    print(f"{sum(outcomes)} of {len(outcomes)} combinations gave results.")
    return all(outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", type=Path)
    parser.add_argument("--work", type=Path, default=Path("build/armory"), help="for the data and the weights")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="combinations that have any of these")
    parser.add_argument("--full-size", action="store_true", help="keep the configs' batches, splits and image sizes")
    parser.add_argument("--small-models", action="store_true", help="put small networks in the large ones' place")
    given = parser.parse_args()
    chosen = (one for one in distinct(given.configs).items() if any(text in one[0] for text in given.only))
    sized = ((name, config if given.full_size else shrunk(config)) for name, config in chosen)
    sys.exit(not sweep(sized, given.work.resolve(), small_models=given.small_models))
