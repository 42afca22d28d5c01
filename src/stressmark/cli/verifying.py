"""The `verify` command's questions and answers."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

import typer

from stressmark.api.verifying import verify
from stressmark.core.errors import InputError
from stressmark.reporting.wording import printable

MOST_LINES = 20


def verify_flags(flags: dict[str, Any]) -> int:
    given = {key: value for key, value in flags.items() if key not in ("yes", "json") and value is not None}
    if reading := {key: given.pop(key) for key in ("labels", "reader") if key in given}:
        if "data" not in given:
            raise InputError(f"--{next(iter(reading))} says how to read --data. Give that too.")
        given["data"] = reading | {"source": given["data"]}
    with redirect_stdout(sys.stderr):
        found = verify(confirm=(lambda code: True) if flags["yes"] else _ask, **given)
    if flags["json"]:
        print(json.dumps(asdict(found), indent=2, ensure_ascii=False))
        return found.exit_code
    for label, lines in (("altered", found.altered), ("borderline", found.borderline)):
        for line in lines[:MOST_LINES]:
            print(f"{label}: {printable(line)}")
        if len(lines) > MOST_LINES:
            print(f"{label}: and {len(lines) - MOST_LINES} more, which --json lists")
    print(*(f"coverage: {printable(line)}" for line in found.coverage), sep="\n")
    print("Not verified: the run or the model was altered." if found.altered else "Verified: nothing was altered.")
    return found.exit_code


def _ask(code: list[str]) -> bool:
    question = "\n  ".join(["The run names this code:", *map(printable, code)])
    return sys.stdin.isatty() and typer.confirm(f"{question}\nRun it?", err=True)
