"""From flat keywords, as flags and Python calls give them, to the plan of one evaluation."""

from collections.abc import Mapping
from typing import Any

from stressmark.compat import cifar_c
from stressmark.core.errors import InputError, suggest
from stressmark.core.registry import EVALUATIONS
from stressmark.data.spec import DataSpec
from stressmark.models.spec import ModelSpec
from stressmark.runner.plan import Plan
from stressmark.runner.validation import Spell, argument_of, validate

_OF_SURROGATE = ("surrogate_weights", "surrogate_mean", "surrogate_std")


def plan_of_one(kind: str, model: Any, data: Any, keywords: Mapping[str, Any], spell: Spell = str) -> Plan:
    """Return the plan of one evaluation. Each keyword goes to the block that has a key of its name."""
    evaluation: dict[str, Any] = {"kind": kind}
    plan: dict[str, Any] = {"model": {"source": model}, "data": {"source": data}, "evaluations": [evaluation]}
    blocks = ((ModelSpec, plan["model"]), (DataSpec, plan["data"]), (EVALUATIONS.get(kind).settings_class, evaluation))
    homes = {key: block for settings, block in (*blocks, (Plan, plan)) for key in settings.model_fields}
    # The data's factory takes args too, but the keyword is the model's.
    homes["args"] = plan["model"] if homes["args"] is plan["data"] else homes["args"]
    for key in ("source", "kind", "model", "data", "evaluations", "format", "training"):
        if not (key == "source" and homes[key] is evaluation):
            del homes[key]
    for key, value in _nested(keywords, spell).items():
        if key not in homes:
            raise InputError(f'There is no setting "{key}". {suggest(key, homes)}')
        if value is not None:
            homes[key][key] = value
    plan = (
        {key: block for key, block in plan.items() if block != {"source": None}}
        if model is None and data is None
        else plan
    )
    return validate(Plan, plan, None, lambda location: spell(argument_of(location)))


def with_model(model: Any, settings: Mapping[str, Any], *, trust_pickle: bool) -> tuple[Any, dict[str, Any]]:
    """Where only weights are given, add the built-in architecture and the normalisation that they are for."""
    found = {} if model is not None else cifar_c.model_of(settings["weights"], trust_pickle=trust_pickle)
    return found.pop("source", model), found | {key: value for key, value in settings.items() if value is not None}


def _nested(keywords: Mapping[str, Any], spell: Spell) -> dict[str, Any]:
    """Make blocks of the keywords that describe a second model or a second set of data."""
    nested = {key: value for key, value in keywords.items() if key not in _OF_SURROGATE}
    given = [key for key in _OF_SURROGATE if keywords.get(key) is not None]
    if given and keywords.get("surrogate") is None:
        raise InputError(f"{spell(given[0])} needs {spell('surrogate')}. Name the model.")
    if given:
        nested["surrogate"] = {"source": keywords["surrogate"]} | {
            key.partition("_")[2]: keywords[key] for key in given
        }
    if not isinstance(clean := keywords.get("clean_data"), dict | None):
        nested["clean_data"] = {"source": clean} | {key: keywords.get(key) for key in ("data_dir", "range")}
    return nested
