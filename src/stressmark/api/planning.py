"""From flat keywords, as flags and Python calls give them, to a plan."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stressmark.core.errors import InputError, suggest
from stressmark.core.registry import EVALUATIONS
from stressmark.data.spec import DataSpec
from stressmark.models.spec import ModelSpec
from stressmark.runner.plan import Plan
from stressmark.runner.plan_file import read_plan
from stressmark.runner.validation import argument_of, dotted, validate_plan

PlanSource = str | os.PathLike[str] | Mapping[str, Any]
_OF_SURROGATE = ("surrogate_weights", "surrogate_mean", "surrogate_std")


def plan_of_one(
    kind: str, model: Any, data: Any, keywords: Mapping[str, Any], spell: Callable[[str], str] = str
) -> Plan:
    """Return the plan of one evaluation. Each keyword goes to the block that has a key of its name."""
    evaluation: dict[str, Any] = {"kind": kind}
    plan: dict[str, Any] = {"model": {"source": model}, "data": {"source": data}, "evaluations": [evaluation]}
    blocks = ((ModelSpec, plan["model"]), (DataSpec, plan["data"]), (EVALUATIONS.get(kind).settings_class, evaluation))
    homes = {key: block for settings, block in (*blocks, (Plan, plan)) for key in settings.model_fields}
    for key in ("source", "kind", "model", "data", "evaluations", "format"):
        del homes[key]
    surrogate = {
        key.removeprefix("surrogate_"): value
        for key, value in keywords.items()
        if key in _OF_SURROGATE and value is not None
    }
    keywords = {key: value for key, value in keywords.items() if key not in _OF_SURROGATE}
    if surrogate:
        if keywords.get("surrogate") is None:
            raise InputError(
                f"{spell('surrogate_' + next(iter(surrogate)))} needs {spell('surrogate')}. Name the model."
            )
        keywords["surrogate"] = {"source": keywords["surrogate"], **surrogate}
    for key, value in keywords.items():
        if key not in homes:
            raise InputError(f'There is no setting "{key}". {suggest(key, homes)}')
        if value is not None:
            homes[key][key] = value
    return validate_plan(plan, None, lambda location: spell(argument_of(location)))


def load_plan(source: PlanSource, overrides: Mapping[str, Any]) -> Plan:
    """Read a plan from a file or a mapping. Those of `overrides` that are not None replace its top-level keys."""
    given = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(given.get("out"), str | os.PathLike):
        given["out"] = Path(given["out"]).expanduser().absolute()
    added, limit = given.pop("require", ()), given.pop("limit", None)

    def load(changes: Mapping[str, Any]) -> Plan:
        if isinstance(source, Mapping):
            return validate_plan({**source, **changes}, None, dotted)
        return read_plan(Path(source), changes)

    plan = load(given)
    if added:
        # Added to the plan's own, so that a flag can never lift a gate.
        plan = load(given | {"require": [*plan.require, *([added] if isinstance(added, str) else added)]})
    return plan if limit is None else _limited(plan, limit)


def _limited(plan: Plan, limit: Any) -> Plan:
    def cut(data: DataSpec | None) -> DataSpec | None:
        return data and data.model_copy(update={"limit": limit})

    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
        raise InputError(f"limit: this should be a whole number of at least 1, not {limit!r}.")
    evaluations = tuple(one.model_copy(update={"data": cut(one.data)}) for one in plan.evaluations)
    return plan.model_copy(update={"data": cut(plan.data), "evaluations": evaluations})
