"""One entry of a runner file, with its `data_conf`: its values, its files, and the lines that they are on."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stressmark.compat.pepr.functions import Functions
from stressmark.core.errors import InputError, listed
from stressmark.core.files import missing
from stressmark.core.results import Finding, note, warning
from stressmark.core.settings import absolute_path, tidy_key
from stressmark.runner.validation import Location

REQUIRED: Any = object()
LISTS = ("attack_pars", "data_conf")
NAMES = ("attack_alias", "path_to_", "target_model")
# PePR's YAML is version 1.1, in which yes, no, on and off are booleans too.
BOOLEANS = dict.fromkeys(("yes", "on", "true"), True) | dict.fromkeys(("no", "off", "false"), False)


@dataclass(frozen=True)
class Context:
    """If only `checking`, an absent file or function is a note."""

    folder: Path | None
    place: Callable[[Location], str]
    functions: Functions
    checking: bool


@dataclass(frozen=True)
class Value:
    prefix: str
    given: Any
    location: Location


@dataclass
class Entry:
    """Keys are taken one by one, so that those that nothing took can be reported."""

    position: int
    context: Context
    values: dict[str, Value] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)

    @staticmethod
    def read(position: int, blocks: tuple[Any, Any], context: Context) -> "Entry":
        entry = Entry(position, context)
        for name, block in zip(LISTS, blocks, strict=True):
            if not isinstance(block, dict):
                raise InputError(f"{context.place((name, position))}: this must be a block of keys and values.")
            for written, given in block.items():
                text = tidy_key(written)
                prefix, key = (text[1:3], text[4:].strip()) if text.startswith(("<np>", "<fn>")) else ("", text)
                repeated = key in entry.values and entry.values[key].given != given
                entry.values[key] = Value(prefix, given, (name, position, text))
                if repeated:
                    raise entry.fault(key, f"{key} is given twice. Remove one of them.")
        return entry

    def where(self, key: str = "") -> str:
        place = self.context.place(self.values[key].location if key in self.values else (LISTS[0], self.position))
        return f'{place} ("{self.values["attack_alias"].given}")' if self.has("attack_alias") else place

    def fault(self, key: str, message: str) -> InputError:
        return InputError(f"{self.where(key)}: {message if message.endswith(('.', '?')) else message + '.'}")

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Give the errors of a block the line of this key."""
        try:
            yield
        except (InputError, TypeError, ValueError) as error:
            if str(error).startswith(self.where().partition(":")[0]):
                raise
            raise self.fault(key, str(error)) from error

    def has(self, key: str) -> bool:
        return key in self.values and self.values[key].given is not None

    def take(self, key: str, default: Any = REQUIRED) -> Any:
        self.taken.add(key)
        if not self.has(key) and default is REQUIRED:
            raise self.fault(key, f"{key} is required. Give it a value.")
        given = self.values[key].given if self.has(key) else default
        is_name = key.startswith(NAMES) or (self.has(key) and self.values[key].prefix)
        return _meant(given) if isinstance(given, str) and not is_name else given

    def path(self, key: str, given: Any = None, suffixes: tuple[str, ...] = ()) -> Path:
        """Look in the working directory first, and then beside the runner file. With `suffixes`, try each of them."""
        if not isinstance(given := self.take(key) if given is None else given, str):
            raise self.fault(key, f"this must be a path, and not {str(given)[:60]}.")
        try:
            bare = [absolute_path(given, folder) for folder in (Path.cwd(), self.context.folder) if folder]
        except ValueError as error:
            raise self.fault(key, f"{error}.") from None
        paths = [Path(f"{path}{suffix}") for path in bare for suffix in ("", *suffixes)]
        found = [path for path in paths if path.is_file()] or [path for path in bare if path.exists()]
        if not found and not self.context.checking:
            raise self.fault(key, str(missing(bare[0], "the file")))
        if not found:
            self.note("absent", f"{bare[0]} does not exist here.")
        return (found or bare)[0]

    def array(self, key: str, at: int | None = None) -> dict[str, Any]:
        """Return the block of an `Array`: a file, or a list that is written out."""
        block = {"values": given} if isinstance(given := self.take(key), list) else {"file": self.path(key)}
        return block if at is None else block | {"at": at}

    def function(self, key: str) -> Any:
        name = str(self.take(key))
        if self.context.checking and self.context.functions.source is None:
            self.note("absent", f'"{name}" must come from --functions. The plan takes it from functions.py.')
        with self.at(key):
            return self.context.functions.find(name)

    def argument(self, key: str, *, is_array: bool = False, is_object: bool = False) -> Any:
        """Return a value as a bridge takes it. The flags stand in for a prefix that was left out."""
        prefix, is_text = self.values[key].prefix, isinstance(given := self.take(key), str)
        if prefix == "np" or (is_array and is_text):
            return {"array": str(self.path(key))}
        if prefix == "fn" or (is_object and is_text):
            return {"object": found} if isinstance(found := self.function(key), str) else found
        return given

    def run_args(self) -> dict[str, Any]:
        given, merged = self.take("run_args", []), dict[str, Any]()
        for block in given if isinstance(given, list) else [given]:
            if not isinstance(block, dict):
                raise self.fault("run_args", "this must be a block of keys and values, or a list of such blocks.")
            merged |= block
        return merged

    def note(self, code: str, message: str) -> None:
        if (finding := note(code, message)) not in self.findings:
            self.findings.append(finding)

    def ignore(self, keys: list[str], reason: str) -> None:
        if keys:
            self.taken.update(keys)
            self.findings.append(warning("setting_ignored", f"{listed(keys, most=12)} had no effect: {reason}."))


def _meant(text: str) -> Any:
    """Read a number or a boolean that was put in quotation marks."""
    if re.fullmatch(r"\s*[-+]?\d+\s*", text):
        return int(text)
    if re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", text):
        return float(text)
    return BOOLEANS.get(text.lower(), text)
