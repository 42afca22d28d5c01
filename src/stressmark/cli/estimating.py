"""`--estimate`: what a command will take, as a table or as JSON."""

import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from stressmark.api.progress import progress_bar
from stressmark.core.plurals import counted
from stressmark.core.titles import numbered
from stressmark.runner.estimating.estimate import Estimate, Range, estimate_plan
from stressmark.runner.plan import Plan

# Each unit, and the least number of seconds that is written in it.
UNITS = (("days", 86_400, 172_800), ("h", 3600, 5400), ("min", 60, 100), ("s", 1, 0))


def show_estimate(plan: Plan, flags: dict[str, Any]) -> int:
    with redirect_stdout(sys.stderr):
        found = estimate_plan(plan, partial(progress_bar, quiet=flags["quiet"]), trust_pickle=flags["trust_pickle"])
    print(found.model_dump_json(indent=2) if flags["json"] else "\n".join(_lines(found)))
    if plan.ray:
        print("note: the cluster was not asked. Its workers share this work among them.", file=sys.stderr)
    return 0


def _lines(found: Estimate) -> list[str]:
    names = [part.name for part in found.parts if part.kind == "training"]
    names += numbered([part.name for part in found.parts[len(names) :]])
    rows = [(name, _time(part.seconds), part.caveat or "") for name, part in zip(names, found.parts, strict=True)]
    rows += [("In all", _time(found.seconds), "And some seconds to start, and for the report.")]
    sizes = (("Memory", found.memory_bytes), ("GPU memory", found.gpu_memory_bytes))
    rows += [(name, f"{size.low / 1e9:.1f} to {(size.high or 0) / 1e9:.1f} GB", "") for name, size in sizes if size]
    widths = [max(len(row[at]) for row in rows) for at in (0, 1)]
    each = counted(found.threads, "thread")
    hardware = f"{found.workers} workers of {each}" if found.workers > 1 else each
    cut = found.time_budget and found.time_budget < (found.seconds.high or float("inf"))
    return [
        f"Expected on this machine ({found.device}, {hardware}), if nothing is reused:",
        *(f"  {name:<{widths[0]}}  {value:<{widths[1]}}  {caveat}".rstrip() for name, value, caveat in rows),
        *([f"The time budget of {_duration(found.time_budget or 0)} may cut the evaluations short."] if cut else []),
    ]


def _time(seconds: Range) -> str:
    if seconds.high is None:
        return f"at least {_duration(seconds.low)}"
    return "under 2 s" if seconds.high < 2 else f"{_duration(seconds.low)} to {_duration(seconds.high)}"


def _duration(seconds: float) -> str:
    unit, length = next((unit, length) for unit, length, least in UNITS if seconds >= least)
    return f"{float(f'{seconds / length:.2g}'):g} {unit}"
