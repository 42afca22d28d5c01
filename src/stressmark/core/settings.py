"""The base of all settings classes, and the value types that people type."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from stressmark.core.errors import describe, suggest

_SECONDS = dict.fromkeys(("", "s", "sec", "second", "seconds"), 1) | dict.fromkeys(
    ("m", "min", "minute", "minutes"), 60
)
_SECONDS |= dict.fromkeys(("h", "hour", "hours"), 3600)
_LONGEST_NAME = 255


class Settings(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """Declared once, a settings class is the Python API, the plan schema and part of a result's key."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        tidy = tidy_keys(given)
        for key in tidy:
            if key not in cls.model_fields:
                raise fault_at(key, f'there is no setting "{key}". {suggest(key, cls.model_fields)}')
        return tidy


def tidy_key(key: object) -> str:
    """Let a key be typed as its flag is, and in any letter case."""
    return str(key).strip().lower().replace("-", "_")


def tidy_keys(given: dict[Any, Any]) -> dict[str, Any]:
    tidy: dict[str, Any] = {}
    for key, value in given.items():
        if tidy_key(key) in tidy:
            raise fault_at(tidy_key(key), f'"{key}" is given twice. Remove one of them.')
        tidy[tidy_key(key)] = value
    return tidy


def fault_at(key: str | tuple[str | int, ...], message: str) -> PydanticCustomError:
    """Return an error for a validator of a whole block to raise, which points at one key of that block."""
    return PydanticCustomError(
        "at_key", "{message}", {"path": (key,) if isinstance(key, str) else key, "message": message}
    )


def parse_number(value: object) -> float:
    """Read a finite number, also from text such as "8/255", "1e-3" or "0,03"."""
    if isinstance(value, str):
        value = re.sub(r"^\s*(-?0),(?=\d)", r"\1.", value.replace("\N{MINUS SIGN}", "-"))
    if isinstance(value, str) and "," in value:
        raise ValueError(f'"{value}" is not one number. Write decimals with a point, as in 0.03, or a fraction, 8/255')
    try:
        if isinstance(value, bool):
            raise TypeError
        if isinstance(value, str) and "/" in value:
            numerator, denominator = value.split("/")
            number = float(numerator) / float(denominator)
        else:
            number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, ArithmeticError):
        raise ValueError(f"{value!r} is not a number. Write a decimal such as 0.03, or a fraction, 8/255") from None
    if not math.isfinite(number):
        raise ValueError(f"{value!r} is not a finite number")
    return number


def is_whole(text: str) -> bool:
    """Say whether text is a whole number from 0, and short enough for any integer array."""
    return text.isdecimal() and len(text) <= 18


def format_budget(value: float) -> str:
    """Write a budget as people do: 8/255 or 0.25/255 where its grey levels are a short decimal, and it is none."""
    levels = value * 255
    if value != round(value, 4) and levels >= 0.005 and abs(levels - round(levels, 2)) < 1e-9:
        return f"{levels:g}/255"
    return f"{value:g}"


def as_numbers(value: Any) -> list[Any]:
    """As `as_items`, for numbers that may have decimals. In text, semicolons or spaces may separate them too."""
    if not isinstance(value, str):
        return as_items(value)
    text = re.sub(r"\s*/\s*", "/", value.strip("[]() "))
    if ";" in text:
        return [item.replace(",", ".") for item in text.split(";") if item.strip()]
    # Nobody writes the numbers 0 and 3 as 0,03.
    text = re.sub(r"(?<![\d./])0,(?=0\d)", "0.", text)
    if found := re.fullmatch(r"0,([1-9]\d*)", text):
        raise ValueError(f'"{text}" may be one number or two. Write 0.{found[1]}, or "0, {found[1]}" with a space')
    words = [word.strip(",") for word in text.split()]
    return [item for word in words for item in ([word] if re.fullmatch(r"0,[1-9]\d*", word) else as_items(word))]


def as_items(value: Any) -> list[Any]:
    """Return a list, text with commas, an array or a single value as a list."""
    if isinstance(value, str):
        return [item for item in value.strip("[]() ").split(",") if item.strip()]
    if hasattr(value, "reshape"):
        return list(value.reshape(-1).tolist())
    return [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]


def as_place(given: Any) -> Any:
    """Return a place's name, or its coordinates."""
    name = fold_case(given)
    if given is None or (isinstance(name, str) and name.isalpha()):
        return "centre" if name == "center" else name
    return as_items(given)


def parse_duration(value: object) -> float:
    """Read seconds, also from text such as "90s", "5m" or "1h30m"."""
    text = "".join(str(value).lower().split())
    parts = re.findall(r"(\d*\.?\d+)([a-z]*)", text)
    if (
        isinstance(value, bool)
        or not parts
        or "".join(map("".join, parts)) != text
        or any(unit not in _SECONDS for _, unit in parts)
    ):
        raise ValueError(f"{value!r} is not a time. Write it like 90s, 5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a whole number")
    return value


def fold_case(value: object) -> object:
    """Let a choice be typed in any letter case."""
    return value.strip().lower() if isinstance(value, str) else value


def resolve_path(path: str | Path, info: ValidationInfo) -> Path:
    """Make a path absolute, against the plan file's folder where there is one."""
    return absolute_path(path, (info.context or {}).get("folder") or Path.cwd())


def absolute_path(path: str | Path, folder: Path) -> Path:
    """Raise `ValueError` for what can be no path, such as a name that is too long. It need not exist."""
    try:
        resolved = (folder / Path(path).expanduser()).resolve()
        if any(len(part) > _LONGEST_NAME for part in resolved.parts):
            raise OSError("a name in it is too long")
        return resolved
    except (RuntimeError, OSError) as error:
        raise ValueError(f'"{path!s:.80}" leads nowhere ({describe(error)}). Check the path') from None


Number = Annotated[float, BeforeValidator(parse_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Numbers = Annotated[tuple[Number, ...], BeforeValidator(as_numbers)]
Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_refuse_booleans)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_refuse_booleans)]
PlanPath = Annotated[Path, AfterValidator(resolve_path)]
