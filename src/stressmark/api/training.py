"""The call that trains a model and then evaluates it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stressmark.api.planning import PlanSource, load_plan
from stressmark.api.running import execute
from stressmark.api.runs import Run
from stressmark.core.errors import InputError, suggest
from stressmark.data.spec import DataSpec
from stressmark.models.spec import SORTED, ModelSpec
from stressmark.runner.plan import Plan
from stressmark.runner.validation import Location, Spell, validate
from stressmark.training.recipe import cleared_by
from stressmark.training.settings import TrainingSettings

_OF_CORRUPTION = ("corruptions", "severities", "clean_data", "frost_dir")
_PLACES: dict[str, Location] = {
    **{key: (key,) for key in (*Plan.model_fields, "limit") if key not in ("format", "training")},
    **{key: ("training", key) for key in TrainingSettings.model_fields},
    **{key: ("model", key) for key in ModelSpec.model_fields if key != "source"},
    **{key: ("data", key) for key in ("data_dir", "range", "layout", "size", "sample_rate", "max_seconds", "label_by")},
    **{key: ("data", key) for key in ("subset", "box_format", "class_offset", "modality")},
    **{key: ("evaluations", 0, key) for key in _OF_CORRUPTION},
    "model": ("model", "source"),
    "data": ("data", "source"),
    "train": ("training", "data", "source"),
    "train_limit": ("training", "data", "limit"),
}


def train(config: PlanSource | None = None, *, quiet: bool = False, trust_pickle: bool = False, **settings: Any) -> Run:
    """Train a model, choose its best epoch on a validation split, and evaluate that: by default, under corruptions.

    `config` is a plan with a `training` block, or a config of the CIFAR-C tutorial. `settings` replace what it says:
    `model` (a function that builds it), `data` (to test on), `train`, `epochs`, `optimizer`, `out` and so on.
    """
    return execute(training_plan(config, settings), quiet=quiet, trust_pickle=trust_pickle)


def training_plan(config: PlanSource | None, settings: Mapping[str, Any], spell: Spell = str) -> Plan:
    if unknown := settings.keys() - _PLACES.keys():
        raise InputError(f'There is no setting "{min(unknown)}". {suggest(min(unknown), _PLACES)}')
    given = {_PLACES[key]: absolute(key, value, spell) for key, value in settings.items() if value is not None}
    # The config's momentum, say, went with the optimiser that is replaced.
    given = {_PLACES[key]: value for key, value in cleared_by(settings).items()} | given
    if config is None and not {_PLACES["model"], _PLACES["data"]} <= given.keys():
        raise InputError(f"Name a {spell('config')}, or at least a {spell('model')} and its {spell('data')}.")
    top, within = (
        {str(at[0]): value for at, value in given.items() if len(at) == 1},
        {at: value for at, value in given.items() if len(at) > 1},
    )
    plan = load_plan({"training": {}} if config is None else config, top, within, spell)
    if plan.training is None:
        raise InputError(f"{config} has no training block. Add one, such as `training: {{epochs: 10}}`, or use `run`.")
    return plan


def absolute(key: str, value: Any, spell: Spell) -> Any:
    """A path that is given here starts at the working directory, and not at the config."""
    if key in ("model", "data", "train", "clean_data") and not isinstance(value, dict):
        kind = ModelSpec if key == "model" else DataSpec
        spec: Any = validate(kind, {"source": value}, None, lambda _: spell(key))
        return spec.source
    is_path = key in ("weights", "data_dir", "frost_dir", "class_names") and isinstance(value, str | os.PathLike)
    return Path(value).expanduser().absolute() if is_path and (key, value) != ("class_names", SORTED) else value
