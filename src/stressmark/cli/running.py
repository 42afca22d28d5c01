"""From a command's flags to a finished run and its exit code."""

import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from stressmark.api.planning import load_plan, plan_of_one
from stressmark.api.running import execute
from stressmark.cli.summary import show
from stressmark.core.hashing import digest
from stressmark.runner.plan import Plan
from stressmark.runner.plan_file import plan_yaml
from stressmark.store.folder import slug

INTERRUPTED = 130
NOT_IN_THE_PLAN = ("model", "data", "plan", "json", "quiet", "trust_pickle")


def run_flags(kind: str, flags: dict[str, Any]) -> int:
    plan = plan_of_one(kind, flags["model"], flags["data"], _settings(flags), lambda key: f"--{key.replace('_', '-')}")
    return _run(plan, kind, flags)


def run_file(flags: dict[str, Any]) -> int:
    return _run(load_plan(flags["plan"], _settings(flags)), Path(flags["plan"]).stem, flags)


def _settings(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in flags.items()
        if key not in NOT_IN_THE_PLAN and value not in ((), []) and value is not False
    }


def _run(plan: Plan, stem: str, flags: dict[str, Any]) -> int:
    if plan.out is None:
        # Named after the plan, so that the same command resumes and another one overwrites nothing.
        name = digest(plan_yaml(plan.model_copy(update={"time_budget": None})))
        plan = plan.model_copy(update={"out": Path("runs", f"{slug(stem)}-{name[:8]}").absolute()})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # What a model prints must not end up in the results on standard output.
        with redirect_stdout(sys.stderr):
            finished = execute(plan, quiet=flags["quiet"], trust_pickle=flags["trust_pickle"])
    except KeyboardInterrupt:
        stale = " Its results.json is still the earlier run's." if Path(str(plan.out), "results.json").exists() else ""
        print(
            f"Interrupted. Finished work is kept in {plan.out}: run the same command to go on.{stale}", file=sys.stderr
        )
        return INTERRUPTED
    return show(finished, as_json=flags["json"], quiet=flags["quiet"])
