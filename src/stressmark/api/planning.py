"""From a file or a mapping, ours or another tool's, and what overrides it, to a plan."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stressmark.api.translating import Document, from_armory, from_pepr, from_tutorial
from stressmark.compat import cifar_c
from stressmark.compat.armory import config as armory
from stressmark.compat.armory.flags import Flags
from stressmark.compat.pepr.functions import FunctionSource
from stressmark.compat.pepr.translation import is_runner_file
from stressmark.core.errors import InputError
from stressmark.core.results import Finding, note
from stressmark.core.settings import tidy_key
from stressmark.core.user_init import UserInit, UserInitError
from stressmark.runner.plan import Plan
from stressmark.runner.plan_file import read_document
from stressmark.runner.validation import Location, Spell, argument_of, dotted, validate

PlanSource = str | os.PathLike[str] | Mapping[str, Any]


def load_plan(
    source: PlanSource,
    overrides: Mapping[str, Any],
    within: Mapping[Location, Any] | None = None,
    spell: Spell = str,
    *,
    functions: FunctionSource = None,
    checking: bool = False,
) -> Plan:
    """Read a plan from a file or a mapping. Those of `overrides` that are not None replace its top-level keys.

    `within` has values for places in its blocks. `functions` is for a runner file of PePR's, and Armory's flags may be
    among the `overrides`. With `checking`, files and code that are absent are only notes. The source `-` is the input.
    """
    given = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(given.get("out"), str | os.PathLike):
        given["out"] = Path(given["out"]).expanduser().absolute()
    added, limit, changes = given.pop("require", ()), given.pop("limit", None), dict(within or {})
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError(f"A plan is a path or a dict, and not a {type(source).__name__}. Pass a model as model=...")
    file = None if isinstance(source, Mapping) or source == "-" else Path(source).absolute()
    document = Document(*_read(source), file and file.parent)
    flags = {key: given.pop(key) for key in Flags.model_fields if key in given}
    if armory.is_config(document.plain):
        for at in changes:
            raise InputError(f"{spell(argument_of(at))} is not for Armory's configs. Give --data-dir or --weights-dir.")
        chosen = validate(Flags, flags, None, lambda location: spell(argument_of(location)))
        document = from_armory(document, chosen, {"limit": limit, "require": added} | given, spell, checking=checking)
    else:
        if "data_dir" in flags:
            changes["data", "data_dir"] = Path(flags.pop("data_dir")).expanduser().absolute()
        for key in flags:
            raise InputError(f"{spell(key)} is for Armory's configs, and this is none. Leave it out.")
    if cifar_c.is_config(document.plain):
        clean = {str(at[1]): changes.pop(at) for at in list(changes) if at[0] == "data"}
        document = from_tutorial(document, clean, "" if isinstance(source, Mapping) else f"{source}: ")
    if is_runner_file(document.plain):
        document = from_pepr(document, functions, checking=checking)
    elif functions:
        raise InputError("--functions is for a runner file of PePR's. In a plan, write file.py:name.")
    changes |= {(key,): value for key, value in given.items()}

    def where(location: Location) -> str:
        changed = next((at for at in changes if location[: len(at)] == at), None)
        if changed is None:
            return document.place(location)
        return dotted(location) if len(changed) == 1 else spell(argument_of(changed))

    def load() -> Plan:
        changed = document.plain
        for at, value in changes.items():
            changed = _with(changed, at, value)
        return validate(Plan, changed, document.folder, where)

    findings = [*document.findings, *_import_first(document.plain, changes, document.folder, where, checking=checking)]
    plan = load()
    if added:
        # Added to the plan's own, so that a flag can never lift a gate.
        changes["require",] = [*plan.require, *([added] if isinstance(added, str) else added)]
        plan = load()
    plan = plan if limit is None else _limited(plan, limit)
    plan._file, plan._findings = file, findings
    document.finish(plan)
    return plan


def _read(source: PlanSource) -> tuple[dict[str, Any], Callable[[Location], str]]:
    if isinstance(source, Mapping):
        return dict(source), dotted
    if source != "-":
        return read_document(Path(source))
    with tempfile.TemporaryDirectory(prefix="stressmark-") as scratch:
        (copy := Path(scratch, "input")).write_bytes(sys.stdin.buffer.read())
        try:
            plain, place = read_document(copy)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), "<stdin>")) from None
    return plain, lambda location: place(location).replace(str(copy), "<stdin>")


def _import_first(
    plain: dict[str, Any],
    changes: Mapping[Location, Any],
    folder: Path | None,
    place: Callable[[Location], str],
    *,
    checking: bool,
) -> list[Finding]:
    """Import the module of `user_init`, since the rest of the plan may name what it registers."""
    own = next((value for key, value in plain.items() if tidy_key(key) == "user_init"), None)
    if (block := changes.get(("user_init",), own)) is None:
        return []
    try:
        validate(UserInit, block, folder, lambda location: place(("user_init", *location))).find()
    except UserInitError as error:
        message = f"{place(('user_init', error.key))}: {error}"
        if not (checking and error.is_absent):
            raise InputError(message) from error
        return [note("absent_code", message)]
    return []


def _with(node: Any, location: Location, value: Any) -> Any:
    """Return a copy of a block that has `value` at `location`. A bare source counts as a block with that key."""
    if not location:
        return value
    key, rest = location[0], location[1:]
    if isinstance(key, int):
        items = list(node) if isinstance(node, list | tuple) else [node or {"kind": "corruption"}]
        return [_with(item, rest, value) if at == key else item for at, item in enumerate(items)]
    block = node if isinstance(node, dict) else {} if node is None else {"source": node}
    old = next((item for name, item in block.items() if tidy_key(name) == key), None)
    return {name: item for name, item in block.items() if tidy_key(name) != key} | {key: _with(old, rest, value)}


def _limited(plan: Plan, limit: Any) -> Plan:
    def cut(block: Any) -> Any:
        return block.model_copy(update={"data": block.data and block.data.model_copy(update={"limit": limit})})

    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
        raise InputError(f"limit: this should be a whole number of at least 1, not {limit!r}.")
    training = plan.training and (plan.training if plan.training.data.limit else cut(plan.training))
    limited: Plan = cut(plan).model_copy(
        update={"evaluations": tuple(map(cut, plan.evaluations)), "training": training}
    )
    return limited
