"""The manual's reference of plan keys, flags and metrics."""

import inspect
import typing
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import typer

from stressmark.cli.main import app
from stressmark.core.registry import CORRUPTIONS, MODELS, READERS
from stressmark.core.settings import format_budget
from stressmark.evaluations.base import EvaluationSettings
from stressmark.runner.plan import Plan
from tools.blocks import CHOICES, OWN, Block, alternatives, built_in, is_block, item_of, keys_of, literals, plain_blocks
from tools.metrics import metric_groups

WORDS: dict[Any, str] = {bool: "true or false", int: "whole number", float: "number", str: "text", Path: "path"}
TITLES = {"evaluation": "Evaluations", "attack": "Attacks", "defense": "Defences", "audit": "Audits"}
OTHER_TITLES = {"ArmoryPart": "Armory", "Defense": "Filter", "Differential": "Privacy"}
HEAD = "<!-- Written from the code by `make generated`. Edit the descriptions there. -->"


def keys_page() -> str:
    parts = [
        "# Reference: plan keys",
        HEAD,
        "Every key of a [plan](../plans.md). A number may be a fraction, one item may stand for a list, and a part's "
        "name or source for its block.",
        "## The plan",
        _keys(Plan),
        "## Blocks",
    ]
    for block in plain_blocks():
        parts += [f"### {_title(block)}", _summary(block), _keys(block)]
    for base, (name, kinds) in CHOICES.items():
        shared = [*EvaluationSettings.model_fields] if base is EvaluationSettings else ["kind"]
        parts += [f"## {TITLES[name]}", "`kind` chooses among these."]
        parts += ["They all have these keys:", _keys(base, ["kind"])] if base is EvaluationSettings else []
        for kind, block in (kinds | OWN.get(base, {})).items():
            parts += [f"### {name.capitalize()} `{kind}`", _summary(block), _keys(block, shared)]
    for title, registry in (("Corruptions", CORRUPTIONS), ("Built-in models", MODELS), ("Readers", READERS)):
        rows = ((f"`{name}`", _summary(part)) for name, part in built_in(registry).items())
        parts += [f"## {title}", _table(("Name", "What it is"), rows)]
    return _page(parts)


def flags_page() -> str:
    parts = ["# Reference: commands and flags", HEAD]
    for name, command in typer.main.get_command(app).commands.items():
        rows = [_flag(one) for one in command.params if not getattr(one, "hidden", False)]
        parts += [f"## `stressmark {name}`", inspect.cleandoc(command.help or ""), _table(("Flag", "Meaning"), rows)]
    return _page(parts)


def metrics_page() -> str:
    parts = [
        "# Reference: metrics",
        HEAD,
        "The figures that a [requirement](../gates.md#requirements) may name, given the settings that produce them. A "
        "rate lies between 0 and 1. Each linked page defines them, and has the further figures that only inform.",
    ]
    for title, page, metrics in metric_groups():
        named = [[f"`{name}`" for name, is_rate in metrics.items() if is_rate == wanted] for wanted in (True, False)]
        rows = [(kind, ", ".join(names)) for kind, names in zip(("Rates", "Others"), named, strict=True) if names]
        parts += [f"## {title}", f"Defined in [{page.partition('#')[0]}](../{page}).", _table(("", "Names"), rows)]
    return _page(parts)


def _flag(parameter: Any) -> tuple[str, str]:
    is_argument = parameter.param_type_name == "argument"
    names = [] if is_argument else [*parameter.opts, *parameter.secondary_opts]
    value = "" if getattr(parameter, "is_flag", False) else parameter.metavar or parameter.name.upper()
    meaning = " ".join((parameter.help or "").split()) + " Required." * parameter.required
    return f"`{' '.join(filter(None, [', '.join(names), value]))}`", meaning.strip()


def _keys(block: Block, without: Sequence[str] = ()) -> str:
    rows = [
        (f"`{name}`", _words(field.annotation), _default(field), field.description or "")
        for name, field in keys_of(block).items()
        if name not in without
    ]
    return _table(("Key", "Value", "Default", "Meaning"), rows)


def _words(annotation: Any) -> str:
    return " or ".join(dict.fromkeys(filter(None, map(_word, alternatives(annotation)))))


def _word(annotation: Any) -> str:
    if is_block(annotation):
        if annotation in CHOICES:
            return f"[{(name := CHOICES[annotation][0])}](#{TITLES[name].lower()})"
        return f"[{_title(annotation).lower()}](#{_title(annotation).lower()})"
    if (item := item_of(annotation)) is not None:
        return f"list ({_words(item)})" if _words(item) else "list"
    if values := literals(annotation):
        return ", ".join(f"`{value}`" for value in values)
    return "mapping" if typing.get_origin(annotation) is dict else WORDS.get(annotation, "")


def _default(field: Any) -> str:
    value = field.get_default(call_default_factory=True)
    if field.is_required():
        return "required" if not (field.description or "").startswith("By default") else ""
    return "" if value in (None, (), {}) or is_block(type(value)) else f"`{_written(value)}`"


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, float):
        return format_budget(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _title(block: Block) -> str:
    name = block.__name__.removesuffix("Settings").removesuffix("Spec")
    return OTHER_TITLES.get(name, name)


def _summary(part: Any) -> str:
    return " ".join(inspect.cleandoc(part.__doc__ or "").partition("\n\n")[0].split())


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_row(row) for row in rows]
    return "\n".join([_row(head), "|---" * len(head) + "|", *lines]) if lines else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _page(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"
