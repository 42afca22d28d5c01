"""The plan's JSON Schema. Pydantic's own would refuse what the validators accept, such as 8/255 or a bare source."""

import json
import typing
from pathlib import Path
from typing import Any

from stressmark.core.corruption_names import ALL, GROUPS
from stressmark.data.spec import NAMED_SETS
from stressmark.evaluations.base import EvaluationSettings
from stressmark.evaluations.poisoning.settings import POISON_DEFENSES
from stressmark.runner.plan import Plan
from tools.blocks import CHOICES, Block, alternatives, is_block, item_of, keys_of, literals, plain_blocks

Schema = dict[str, Any]

# A number may be text, as 8/255, 5m and 5% are, and a name may be a number.
SCALARS: dict[Any, Any] = {
    bool: "boolean",
    int: "integer",
    float: ["number", "string"],
    str: ["string", "number"],
    Path: "string",
}
# Values to offer, where others are allowed too.
OFFERED = {
    ("CorruptionSettings", "corruptions"): [*ALL, *GROUPS, "all"],
    ("DataSpec", "source"): [*NAMED_SETS],
    ("Plan", "device"): ["auto", "cpu", "cuda"],
    ("PoisoningSettings", "defense"): [*POISON_DEFENSES],
}
# Keys that a validator renames.
OTHER_KEYS = {"PrivacySettings": {"non_members": "data"}}


def plan_schema() -> str:
    chosen = [block for _, kinds in CHOICES.values() for block in kinds.values()]
    blocks = {block.__name__: _block(block) for block in (Plan, *plain_blocks(), *chosen)}
    choices = {name: _choice(base, kinds) for base, (name, kinds) in CHOICES.items()}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Stressmark plan", **_named("Plan")}
    # A line for each block keeps the file small, and shows in a diff which block changed.
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(one)}" for name, one in (blocks | choices).items())
    return f'{json.dumps(head)[:-1]}, "$defs": {{\n{lines}\n}}}}\n'


def _named(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _block(block: Block) -> Schema:
    keys = {}
    for name, field in keys_of(block).items():
        offered = OFFERED.get((block.__name__, name))
        keys[name] = _value(field.annotation, optional=not field.is_required())
        keys[name] |= {"description": field.description} if field.description else {}
        keys[name] |= {"examples": offered} if offered else {}
    keys |= {other: keys[name] for other, name in OTHER_KEYS.get(block.__name__, {}).items()}
    # A block with a validator of this name may be given as its main value alone.
    is_bare = any(name.startswith("_accept") for name in block.__pydantic_decorators__.model_validators)
    kinds = ["object", "string", "array"] if is_bare else "object"
    return {"type": kinds, "properties": keys, "additionalProperties": False}


def _choice(base: Block, kinds: dict[str, Block]) -> Schema:
    """Any other kind is a plug-in or the user's own code, whose keys are not known here."""
    names = {"type": "string", "examples": [*kinds]}
    cases = [
        {"if": {"type": "object", "properties": {"kind": {"const": name}}, "required": ["kind"]}}
        | {"then": _named(block.__name__)}
        for name, block in kinds.items()
    ]
    block = {"type": "object", "properties": {"kind": names}, "required": ["kind"], "allOf": cases}
    return block if base is EvaluationSettings else {"anyOf": [names, block]}


def _value(annotation: Any, *, optional: bool = False) -> Schema:
    forms = [form for one in alternatives(annotation) for form in _forms(one)]
    forms = [form for at, form in enumerate(forms) if form not in forms[:at]] + [{"type": "null"}] * optional
    return {} if {} in forms else forms[0] if len(forms) == 1 else {"anyOf": forms}


def _forms(annotation: Any) -> list[Schema]:
    if is_block(annotation):
        return [_named(CHOICES[annotation][0] if annotation in CHOICES else annotation.__name__)]
    if (item := item_of(annotation)) is not None:
        # One item may stand for the list, and so may text with commas.
        listed = [{"type": "array", "items": _value(item)}, {"type": "string", "pattern": "[,x-]"}]
        return [*listed, *(form for one in alternatives(item) for form in _forms(one))]
    if values := literals(annotation):
        return [{"enum": [*values]}]
    if typing.get_origin(annotation) is dict:
        return [{"type": "object"}]
    return [{"type": SCALARS[annotation]} if annotation in SCALARS else {}]
