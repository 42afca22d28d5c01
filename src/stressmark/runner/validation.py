"""Checks a plan, and words each fault for the place it came from: a file, flags or a Python call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stressmark.core.errors import InputError
from stressmark.core.settings import Settings

Location = tuple[str | int, ...]
# How the caller writes a keyword: as it is in Python, and as a flag in a command.
Spell = Callable[[str], str]
Block = TypeVar("Block", bound=Settings)


def validate(kind: type[Block], given: Any, folder: Path | None, place: Callable[[Location], str]) -> Block:
    """`place` words a location. Relative paths start at `folder`, or else at the working directory."""
    try:
        return kind.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        faults: dict[str, str] = {}
        for details in error.errors():
            faults.setdefault(place(_location(details)), _message(details))
        raise InputError("\n".join(f"{where}: {what}" for where, what in faults.items())) from None


def dotted(location: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".") or "the plan"


def argument_of(location: Location) -> str:
    """Return the keyword that a location in its plan came from."""
    keys = [part for part in location if isinstance(part, str) and part not in ("source", "kind", "evaluations")]
    if keys[:1] in (["surrogate"], ["defense"]):
        return "_".join(keys[:2]) if keys[0] == "surrogate" else "defense"
    if keys[:2] == ["training", "data"]:
        return "_".join(["train", *keys[2:]])
    if keys[:1] in (["members"], ["population"], ["train"], ["trigger"], ["reference_model"]):
        return keys[0]
    return keys[-1] if keys else "source" if "source" in location else "the plan"


def _location(details: ErrorDetails) -> Location:
    # Pydantic adds the name of a union's member, which is not a key that anyone typed.
    typed = [part for part in details["loc"] if isinstance(part, int) or _is_key(part)]
    return (*typed, *(details["ctx"]["path"] if details["type"] == "at_key" else ()))


def _is_key(part: str) -> bool:
    return part.isidentifier() and part not in ("int", "str", "callable")


def _message(details: ErrorDetails) -> str:
    kind, text = details["type"], details["msg"].removeprefix("Value error, ")
    if kind == "missing" or (details["input"] is None and kind != "at_key"):
        return "this is required. Give it a value."
    if kind == "model_type":
        return "this must be a block of keys and values."
    if kind not in ("value_error", "at_key"):
        text = f"{text.replace('Input should', 'this should', 1)}, not {str(details['input'])[:60]!r}"
    return text if text.endswith((".", "?")) else f"{text}."
