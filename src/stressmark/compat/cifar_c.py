"""Configs and checkpoints of the CIFAR-C tutorial (github.com/shaktiwadekar9/Robustness_on_CIFAR100-C_CIFAR10-C)."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from stressmark.core.errors import InputError
from stressmark.core.registry import MODELS
from stressmark.core.results import Finding, warning
from stressmark.core.settings import (
    Count,
    NonNegative,
    Positive,
    Settings,
    Whole,
    as_items,
    fold_case,
    tidy_key,
)
from stressmark.data.corrupted_sets import corrupted_set_around
from stressmark.models.implied import TUTORIAL_NORMALISATION, tutorial_architecture, tutorial_normalisation
from stressmark.models.weights import read_checkpoint
from stressmark.training.recipe import Share

DATA_FOLDER = "dataset"


def _letters(given: object) -> object:
    return "".join(filter(str.isalnum, given.lower())) if isinstance(given, str) else given


class _Model(Settings, frozen=True):
    name: Annotated[Literal["resnet18", "resnet50", "mobilenetv2"], BeforeValidator(_letters)]
    n_cls: Count


class _Optimizer(Settings, frozen=True):
    name: Annotated[Literal["sgd", "adam", "rmsprop"], BeforeValidator(fold_case)]
    lr: Positive
    wd: NonNegative = 0.0
    momentum: Share = 0.0
    alpha: Share = 0.99
    nestrov: bool = False
    nesterov: bool = False


class _Scheduler(Settings, frozen=True):
    name: Annotated[Literal["steplr", "multisteplr"], BeforeValidator(_letters)]
    step_size: Count | None = None
    milestones: Annotated[tuple[Count, ...], BeforeValidator(as_items)] = ()
    gamma: Positive = 0.1


class _File(Settings, frozen=True):
    path: Path
    name: str


class _Robustness(Settings, frozen=True):
    name: str | None = None
    dataset: Path | None = None


class Config(Settings, frozen=True):
    """Keys are in lower case here. Those that may be anything have no effect, as loading needs no workers."""

    model: _Model
    train_db: Annotated[Literal["cifar10", "cifar100"], BeforeValidator(_letters)]
    epochs: Count
    trbatch: Count
    optimizer: _Optimizer
    scheduler: _Scheduler
    random_seed: Whole = 0
    tr_val_split: Share = 0.1
    val_rate: Count = 1
    loss_fun: Annotated[Literal["cross_entropy_loss"], BeforeValidator(fold_case)] = "cross_entropy_loss"
    robustness: _Robustness = _Robustness()
    ckpt: _File | None = None
    bestmodel: _File | None = None
    plotpath: Path | None = None
    setup: Any = None
    val_db: Any = None
    valbatch: Any = None
    nworkers: Any = None
    print_rate_bt: Any = None


def is_config(document: Mapping[str, Any]) -> bool:
    return not {"train_db", "trbatch", "plotpath"}.isdisjoint(map(tidy_key, document))


def translate(config: Config, folder: Path | None, data: Mapping[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    """Return the plan. `folder` holds the config, and `data` has keys that replace those of the clean set.

    A corrupted set as its source replaces the config's corrupted set instead.
    """
    root, findings = _root(config, folder), []
    data, corrupted = dict(data), config.robustness.dataset and root / config.robustness.dataset.expanduser()
    if isinstance(source := data.get("source"), str) and corrupted_set_around(Path(source)):
        corrupted = Path(data.pop("source"))
    clean = {"source": config.train_db, "data_dir": root / DATA_FOLDER, **data}
    tested, evaluation = clean, dict[str, Any](kind="corruption")
    if corrupted and corrupted.exists():
        tested, evaluation = {"source": corrupted}, evaluation | {"clean_data": clean}
    elif corrupted:
        findings.append(
            warning("corrupted_set_absent", f"{corrupted} does not exist, so the corruptions are generated.")
        )
    files = {"checkpoint": config.ckpt, "best": config.bestmodel}
    training = _recipe(config) | {key: _placed(file, config.plotpath, root) for key, file in files.items() if file}
    model = {"source": f"builtin:cifar_{config.model.name}", "args": {"classes": config.model.n_cls}}
    plan = {
        "model": model | TUTORIAL_NORMALISATION[int(config.train_db.removeprefix("cifar"))],
        "data": tested,
        "training": training | {"data": clean | {"split": "train"}},
        "evaluations": [evaluation],
        "seed": config.random_seed,
        "out": config.plotpath and root / config.plotpath.expanduser(),
    }
    return plan, findings


def model_of(weights: str | os.PathLike[str], *, trust_pickle: bool) -> dict[str, Any]:
    """Return the `model` block for weights that come without one. Only a built-in architecture is ever chosen."""
    checkpoint = read_checkpoint(Path(weights).expanduser(), trust_pickle=trust_pickle)
    recorded = checkpoint.record.get("model", {})
    if recorded.get("source") in (f"builtin:{name}" for name in MODELS.names()):
        return {key: recorded[key] for key in ("source", "args", "mean", "std") if recorded.get(key)}
    if not recorded and (name := tutorial_architecture(checkpoint)):
        return {"source": f"builtin:{name}", **tutorial_normalisation(checkpoint, name)}
    hint = f" It was trained as {recorded['source']}." if recorded.get("source") else ""
    raise InputError(f"{weights} does not fit a built-in architecture, so name the model with --model.{hint}")


def _recipe(config: Config) -> dict[str, Any]:
    optimizer, scheduler = config.optimizer, config.scheduler
    own: dict[str, dict[str, Any]] = {
        "sgd": {"momentum": optimizer.momentum, "nesterov": optimizer.nestrov or optimizer.nesterov},
        "rmsprop": {"momentum": optimizer.momentum, "alpha": optimizer.alpha},
        "steplr": {"step_size": scheduler.step_size},
        "multisteplr": {"milestones": scheduler.milestones},
    }
    return {
        "epochs": config.epochs,
        "batch_size": config.trbatch,
        "optimizer": optimizer.name,
        "learning_rate": optimizer.lr,
        "weight_decay": optimizer.wd,
        **own.get(optimizer.name, {}),
        "schedule": scheduler.name,
        "gamma": scheduler.gamma,
        **own[scheduler.name],
        "crop": 4,
        "flip": True,
        "validation": config.tr_val_split,
        "validate_every": config.val_rate,
    }


def _root(config: Config, folder: Path | None) -> Path:
    """The tutorial's paths start where it is run. Look also beside the config, and above its `configs` folder."""
    places = [Path.cwd(), *([folder, folder.parent] if folder else [])]
    wanted = filter(None, (config.robustness.dataset, Path(DATA_FOLDER)))
    return next((place for path in wanted for place in places if (place / path).exists()), places[0])


def _placed(file: _File, results: Path | None, root: Path) -> Path:
    """A file within the results folder follows it to another --out."""
    path = file.path.expanduser() / file.name
    return path.relative_to(results) if results and path.is_relative_to(results) else root / path
