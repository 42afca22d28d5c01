"""Attacks on DETR with real photos, the race with ART on a small Faster R-CNN, and BadDet."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stressmark
from benchmarks import samples
from benchmarks.own_models import FOLDER
from benchmarks.pasted_digits import write_digits
from benchmarks.timing import header, row, timed
from stressmark.core.results import Entry
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.tasks.detection.figures import mean_average_precision

DETR = "hf:facebook/detr-resnet-50"
RACED, EPS, SIDE, CORNER = 40, 8 / 255, 21, 37
OUR_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100)


def detr() -> None:
    header("DETR on 20 photos at 320 pixels", "threat", "clean mAP@50", "control", "attacked", "fall", "seconds")
    _detr_row("Linf 4/255, 20 steps", samples.data_folder() / "coco", limit=20, eps="4/255", steps=20)


def detr_patches() -> None:
    header("DETR with a patch of 5%, at 320 pixels", "threat", "clean mAP@50", "control", "attacked", "fall", "seconds")
    coco = samples.data_folder() / "coco"
    _detr_row("digital, 60 steps", coco, limit=20, patch="5%", steps=60)
    _detr_row("rendered, 60 steps", coco, limit=20, patch="5%", physical=True, steps=60)


def small_patches() -> None:
    header("A patch of 5% on 200 images of digits", "model", "clean mAP@50", "control", "attacked", "fall", "seconds")
    for name in ("small_rcnn", "small_yolo"):
        for physical in (False, True):
            entry = _attack(f"builtin:{name}", digits(), weights=trained(name), patch="5%", physical=physical, steps=40)
            _entry_row(f"{name}, {'rendered' if physical else 'digital'}", entry)


def race() -> None:
    """ART gets the best of several step sizes, and a patch for each image. We get the fewest steps that do as much."""
    from art.attacks.evasion import AdversarialPatchPyTorch, ProjectedGradientDescent, RobustDPatch
    from art.estimators.object_detection import PyTorchFasterRCNN

    weights = trained("small_rcnn")
    model = load_model(ModelSpec(source="builtin:small_rcnn", weights=weights))
    data = open_data(
        DataSpec(source=digits(), limit=RACED), seed=0, class_names=model.class_names, detects=model.detects
    )
    images, truth = (
        torch.stack(data.samples.read(data.rows.tolist())).numpy(),
        [data.annotations[at].boxes for at in data.rows],
    )
    labels = [{"boxes": one.corners.astype(np.float32), "labels": one.labels, "scores": one.scores} for one in truth]
    art = PyTorchFasterRCNN(model.classifier.module, images.shape[1:], clip_values=(0, 1), device_type="cpu")
    patch: dict[str, Any] = {
        "patch_shape": (3, SIDE, SIDE),
        "patch_location": (CORNER, CORNER),
        "max_iter": 100,
        "verbose": False,
    }

    def pgd(size: float) -> Any:
        return ProjectedGradientDescent(
            art, eps=EPS, eps_step=size, max_iter=40, batch_size=RACED, verbose=False
        ).generate(images, labels)

    def dpatch(size: float) -> Any:
        attacks = [RobustDPatch(art, learning_rate=size, batch_size=1, **patch) for _ in images]
        return _pasted(images, [attack.generate(image[None]) for attack, image in zip(attacks, images, strict=True)])

    def adversarial(size: float) -> Any:
        fixed = {"rotation_max": 0.0, "scale_min": SIDE / images.shape[2], "scale_max": SIDE / images.shape[2] + 1e-6}
        attacks = [
            AdversarialPatchPyTorch(art, learning_rate=size, patch_type="square", targeted=False, **fixed, **patch)
            for _ in images
        ]
        made = [one.generate(image[None], [own])[0] for one, image, own in zip(attacks, images, labels, strict=True)]
        return _pasted(images, made)

    def precision(changed: Any) -> float:
        with model.in_use(torch.device("cpu")):
            return mean_average_precision(truth, model.detector.detect(torch.from_numpy(changed).float().unbind()))

    header(
        f"Against ART on a Faster R-CNN, {RACED} images",
        "attack",
        "ART's mAP@50",
        "seconds",
        "ours",
        "steps",
        "seconds",
        "ratio",
    )
    placed = {"patch": SIDE, "place": (CORNER, CORNER)}
    races: list[tuple[str, Callable[[float], Any], tuple[float, ...], dict[str, Any]]] = [
        ("pgd", pgd, (EPS / 4, EPS / 10), {"eps": EPS}),
        ("dpatch", dpatch, (0.02, 0.1), placed),
        ("adversarial-patch", adversarial, (0.03, 0.1), placed),
    ]
    for name, run, sizes, threat in races:
        np.random.seed(0)
        theirs, seconds = min((precision(found), took) for took, found in (timed(lambda: run(size)) for size in sizes))  # noqa: B023
        for attack in (name, "auto"):
            for steps in OUR_STEPS:
                entry = _attack(
                    "builtin:small_rcnn", digits(), weights=weights, limit=RACED, attack=attack, steps=steps, **threat
                )
                if (ours := entry.metrics["adversarial_map_50"].value) <= theirs:
                    break
            took = entry.cost.seconds
            row(
                name,
                f"{theirs:.1%}",
                f"{seconds:.1f}",
                f"{attack} {ours:.1%}",
                steps,
                f"{took:.1f}",
                f"{seconds / took:.1f}x",
            )


def baddet() -> None:
    header("BadDet on a small YOLO", "attack", "defence", "success", "control", "mAP@50", "caught", "lost")
    plots: dict[str, dict[str, Any]] = {
        "rma": {"source": "zero", "target": "one", "fraction": 0.3},
        "gma": {"target": "one", "fraction": 0.1},
        "oda": {"source": "zero", "fraction": 0.3},
        "oga": {"target": "one", "fraction": 0.1},
    }
    names = ("attack_success_rate", "control_success_rate", "clean_map_50", "poison_recall", "clean_data_lost")
    with tempfile.TemporaryDirectory() as out:
        for defenses, seeds in (((), 3), (("spectral", "activation", "instahide", "random", "perfect"), 1)):
            for attack, plot in plots.items():
                recipe = {
                    "epochs": 6,
                    "batch_size": 16,
                    "seeds": seeds,
                    "defense": defenses,
                    "threads": torch.get_num_threads(),
                }
                run = stressmark.poison(
                    "builtin:small_yolo", None, digits(), attack=attack, out=out, quiet=True, **plot, **recipe
                )
                for entry in run.evaluations:
                    shares = (one.value if (one := entry.metrics.get(name)) else None for name in names)
                    defense = f"{entry.variant['defense'] or 'none'}, {seeds} seeds, {entry.status}"
                    row(attack, defense, *("" if share is None else f"{share:.1%}" for share in shares))


def digits() -> Path:
    if not (folder := FOLDER / "digits").exists():
        for split, count in (("train", 2000), ("val", 200)):
            write_digits(folder, split, count)
    return folder


def trained(name: str) -> Path:
    if not (weights := FOLDER / name / "best.safetensors").exists():
        recipe = {"epochs": 6, "batch_size": 16, "validation": 0.05, "data": {"source": digits(), "split": "train"}}
        plan = {"model": f"builtin:{name}", "data": {"source": digits(), "limit": 8}, "training": recipe}
        stressmark.run(plan | {"evaluations": [{"kind": "evasion", "eps": 0}]}, out=weights.parent, quiet=True)
    return weights


def _attack(model: str, data: Path, **settings: Any) -> Entry:
    with tempfile.TemporaryDirectory() as out:
        return stressmark.attack(
            model, data, out=out, quiet=True, threads=torch.get_num_threads(), **settings
        ).evaluation()


def _detr_row(title: str, data: Path, **settings: Any) -> None:
    _entry_row(title, _attack(DETR, data, size=320, **settings))


def _entry_row(title: str, entry: Entry) -> None:
    clean, control, attacked = (entry.metrics[f"{version}_map_50"] for version in ("clean", "control", "adversarial"))
    ranges = (f"{one.value:.1%} ({one.low:.1%} to {one.high:.1%})" for one in (clean, control, attacked))
    row(title, *ranges, f"{1 - attacked.value / clean.value:.1%}", f"{entry.cost.seconds:.0f}")
    below = entry.metrics["map_50_below_control"]
    row("", "", "", f"below the control by {below.value:.1%} ({below.low:.1%} to {below.high:.1%})", "", entry.status)


def _pasted(images: Any, patches: list[Any]) -> Any:
    changed = images.copy()
    changed[:, :, CORNER : CORNER + SIDE, CORNER : CORNER + SIDE] = patches
    return changed
