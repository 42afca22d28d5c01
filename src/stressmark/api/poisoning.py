"""The call that poisons a copy of the training data."""

import os
from collections.abc import Mapping
from typing import Any

from stressmark.api.keywords import plan_of_one
from stressmark.api.recipes import OF_RECIPE, read_recipe
from stressmark.api.running import execute
from stressmark.api.runs import Run
from stressmark.core.errors import InputError
from stressmark.runner.plan import Plan
from stressmark.runner.validation import Spell
from stressmark.training.recipe import cleared_by


def poison(
    model: Any,
    train: Any,
    data: Any,
    *,
    target: int | str | None = None,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    trust_pickle: bool = False,
    **settings: Any,
) -> Run:
    """Plant bad records in a copy of `train`, train the model on it, and measure on `data` what they achieve.

    `model` is the function or class that builds it untrained. `settings` are the keys of a poisoning evaluation, such
    as `attack`, `source`, `fraction`, `defense` and `recipe`, and `epochs` for short. The rest is as for `attack`.
    """
    plan = poisoning_plan(model, data, {"train": train, "target": target, "out": out, **settings})
    return execute(plan, quiet=quiet, trust_pickle=trust_pickle)


def poisoning_plan(model: Any, data: Any, keywords: Mapping[str, Any], spell: Spell = str) -> Plan:
    settings = {key: value for key, value in keywords.items() if value is not None}
    changes = {key: settings.pop(key) for key in (*OF_RECIPE, "batch_size") if key in settings}
    settings["recipe"] = read_recipe(settings.get("recipe", {})) | cleared_by(changes) | changes
    if "train_limit" in settings:
        settings["train"] = _block(settings.get("train", data)) | {"limit": settings.pop("train_limit")}
    if "explanatory_weights" in settings:
        if "explanatory_model" not in settings:
            raise InputError(f"{spell('explanatory_weights')} needs {spell('explanatory_model')}. Name the model.")
        weights = {"weights": settings.pop("explanatory_weights")}
        settings["explanatory_model"] = _block(settings["explanatory_model"]) | weights
    return plan_of_one("poisoning", model, data, settings, spell)


def _block(given: Any) -> dict[str, Any]:
    return given if isinstance(given, dict) and "source" in given else {"source": given}
