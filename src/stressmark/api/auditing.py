"""The call that audits a model's privacy."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stressmark.api.keywords import plan_of_one, with_model
from stressmark.api.recipes import OF_RECIPE, read_recipe
from stressmark.api.running import execute
from stressmark.api.runs import Run
from stressmark.core.errors import InputError
from stressmark.data.spec import DataSpec
from stressmark.models.foreign.onnx_graph import read_proto
from stressmark.models.foreign.onnx_weights import own_notes
from stressmark.models.spec import ModelSpec
from stressmark.runner.plan import Plan
from stressmark.runner.validation import Spell
from stressmark.training.checkpoints import read_record
from stressmark.training.recipe import cleared_by

_OF_MODELS = {"model", "non_members", *ModelSpec.model_fields, *DataSpec.model_fields}


def audit(
    model: Any = None,
    members: Any = None,
    non_members: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    trust_pickle: bool = False,
    **settings: Any,
) -> Run:
    """Measure how well a model's outputs tell the records that it was trained on from others like them.

    Give saved `scores` or `predictions`, or a model with `members` and `non_members`. With a `population` and the
    model's `recipe` too, reference models are trained for the stronger attacks. The rest is as for `attack`.
    """
    plan = audit_plan(model, non_members, {"members": members, "out": out, **settings}, trust_pickle=trust_pickle)
    return execute(plan, quiet=quiet, trust_pickle=trust_pickle)


def _record_in(file: Any) -> dict[str, Any]:
    """Return what our own training noted in a file of weights or in a graph."""
    if not isinstance(file, str | os.PathLike) or not (path := Path(file).expanduser()).is_file():
        return {}
    if path.suffix.lower() == ".onnx":
        return notes.record if (notes := own_notes(path, read_proto(path))) else {}
    return read_record(path) or {}


def audit_plan(
    model: Any, non_members: Any, keywords: Mapping[str, Any], spell: Spell = str, *, trust_pickle: bool
) -> Plan:
    settings = {key: value for key, value in keywords.items() if value is not None}
    record = _record_in(settings.get("weights", model))
    if changes := {key: settings.pop(key) for key in OF_RECIPE if key in settings}:
        settings["recipe"] = (
            read_recipe(settings.get("recipe", record.get("recipe", {}))) | cleared_by(changes) | changes
        )
    elif "recipe" in settings:
        settings["recipe"] = read_recipe(settings["recipe"])
    if saved := settings.keys() & {"scores", "predictions"}:
        if needless := [
            key
            for key, value in {"model": model, "non_members": non_members, **settings}.items()
            if key in _OF_MODELS and value is not None
        ]:
            raise InputError(f"{spell(min(saved))} needs no {spell(needless[0])}. Leave one of them out.")
    elif settings.get("members") is None or non_members is None or (model is None and "weights" not in settings):
        raise InputError(
            f"Give {spell('scores')}, {spell('predictions')}, or a {spell('model')} with {spell('members')} and "
            f"{spell('non_members')}."
        )
    else:
        model, settings = with_model(model, settings, trust_pickle=trust_pickle)
    if isinstance(source := settings.get("reference_model"), str) or callable(source):
        known = record.get("model", {}) | settings
        settings["reference_model"] = {"source": source} | {key: known[key] for key in ("mean", "std") if key in known}
    return plan_of_one(
        "privacy", model, non_members, settings, lambda key: spell("non_members" if key == "data" else key)
    )
