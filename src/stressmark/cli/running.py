"""From a command's flags to a finished run and its exit code."""

import json
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from stressmark.api.auditing import audit_plan
from stressmark.api.keywords import plan_of_one
from stressmark.api.planning import load_plan
from stressmark.api.poisoning import poisoning_plan
from stressmark.api.running import evaluate, write_reports
from stressmark.api.training import absolute, training_plan
from stressmark.cli.summary import show, show_files
from stressmark.compat.armory.config import Config
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.runner.plan import OF_THE_PLACE, Plan
from stressmark.runner.plan_file import plan_yaml
from stressmark.runner.validation import Location
from stressmark.store.folder import slug

INTERRUPTED = 130
# A config may set these, so the command line can also turn them off.
SWITCHES = ("check", "skip_benign", "skip_attack", "skip_misclassified")
NOT_IN_THE_PLAN = (
    "model",
    "data",
    "non_members",
    "plan",
    "functions",
    "config",
    "save",
    "gpu",
    "estimate",
    "json",
    "quiet",
    "trust_pickle",
)


def run_flags(kind: str, flags: dict[str, Any]) -> int:
    plan = plan_of_one(kind, flags["model"], flags["data"], _settings(flags), _spelled)
    return _run(plan, kind, flags)


def run_corruptions(flags: dict[str, Any]) -> int:
    from stressmark.api.corrupting import corruption_plan, saving_plan, write_set

    settings, evaluated = _settings(flags), flags["model"] or flags["weights"] or not flags["save"]
    given = (flags["data"], settings, _spelled)
    plan = corruption_plan(flags["model"], *given, trust_pickle=flags["trust_pickle"]) if evaluated else None
    if flags["save"]:
        if flags["estimate"]:
            raise InputError("--estimate writes nothing, and does not cover --save. Leave one of them out.")
        if plan is None and (needless := settings.keys() & {"require", "baseline", "clean_data"}):
            raise InputError(f"{_spelled(min(needless))} needs a --model to evaluate. Name one, or leave it out.")
        try:
            saved = write_set(
                saving_plan(*given),
                flags["save"],
                quiet=flags["quiet"],
                evaluated=plan,
                trust_pickle=flags["trust_pickle"],
            )
        except KeyboardInterrupt:
            print(f"Interrupted. {flags['save']} is not complete: run the same command again.", file=sys.stderr)
            return INTERRUPTED
        if plan is None and flags["json"]:
            print(json.dumps({"saved": str(saved)}))
        elif not flags["quiet"]:
            print(f"Saved: {saved}", file=sys.stderr if plan else sys.stdout)
    return _run(plan, "corruption", flags) if plan else 0


def run_poisoning(flags: dict[str, Any]) -> int:
    return _run(poisoning_plan(flags["model"], flags["data"], _settings(flags), _spelled), "poisoning", flags)


def run_audit(flags: dict[str, Any]) -> int:
    plan = audit_plan(
        flags["model"], flags["non_members"], _settings(flags), _spelled, trust_pickle=flags["trust_pickle"]
    )
    return _run(plan, "privacy", flags)


def run_training(flags: dict[str, Any]) -> int:
    settings = _settings(flags) | {"model": flags["model"], "data": flags["data"]}
    if flags["gpu"] is not None and torch.cuda.is_available():
        settings.setdefault("device", f"cuda:{flags['gpu']}")
    return _run(training_plan(flags["config"], settings, _spelled), Path(flags["config"] or "train").stem, flags)


def run_file(flags: dict[str, Any]) -> int:
    settings, sources = _settings(flags), (key for key in ("model", "data") if flags[key])
    within: dict[Location, Any] = {(key, "source"): absolute(key, flags[key], _spelled) for key in sources}
    within |= {("data", "max_seconds"): settings.pop("max_seconds")} if flags["max_seconds"] else {}
    settings |= {key: flags[key] for key in SWITCHES}
    plan = load_plan(flags["plan"], settings, within, _spelled, functions=flags["functions"])
    stem = "input" if flags["plan"] == "-" else Path(flags["plan"]).stem
    return _run_config(plan, plan._translation.config, stem, flags) if plan._translation else _run(plan, stem, flags)


def _run_config(plan: Plan, config: Config, stem: str, flags: dict[str, Any]) -> int:
    from stressmark.compat.armory.results.writing import copy_to_outputs, results_files
    from stressmark.compat.armory.validating import try_model

    if config.flags.validate_config:
        with redirect_stdout(sys.stderr):
            found = try_model(plan, trust_pickle=flags["trust_pickle"])
        print(*found, sep="\n")
        return 0
    prefix = config.flags.output_dir
    out = plan.out or Path("runs", f"{f'{prefix}_' if prefix else ''}{_folder_name(plan, stem)}").absolute()
    code = _run(plan.model_copy(update={"out": out}), stem, flags)
    if code != INTERRUPTED and not flags["estimate"]:
        if plan.out is None and config.folders.outputs.is_dir():
            out = copy_to_outputs(out, config.folders.outputs)
        for path, _ in results_files(out) if not flags["quiet"] else ():
            print(f"In Armory's layout: {path}", file=sys.stderr)
    return code


def _folder_name(plan: Plan, stem: str) -> str:
    """Named after the plan, so that the same command resumes and another one overwrites nothing."""
    anywhere = plan.model_copy(update=dict.fromkeys(("time_budget", *OF_THE_PLACE)))
    name = digest(str(plan._file) if plan._named_by_file else plan_yaml(anywhere))
    return f"{slug(stem)}-{name[:8]}"


def _spelled(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _settings(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in flags.items()
        if key not in NOT_IN_THE_PLAN and value not in ((), [], None) and (value is not False or key == "physical")
    }


def _run(plan: Plan, stem: str, flags: dict[str, Any]) -> int:
    if plan.out is None:
        plan = plan.model_copy(update={"out": Path("runs", _folder_name(plan, stem)).absolute()})
    # Here and not in Python, where each worker would run the user's script again.
    if plan.workers is None and plan.ray is None and plan.device in ("auto", "cuda") and torch.cuda.device_count() > 1:
        plan = plan.model_copy(update={"workers": torch.cuda.device_count()})
    if flags.get("estimate"):
        from stressmark.cli.estimating import show_estimate

        return show_estimate(plan, flags)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # What a model prints must not end up in the results on standard output.
        with redirect_stdout(sys.stderr):
            finished = evaluate(plan, quiet=flags["quiet"], trust_pickle=flags["trust_pickle"])
        try:
            # First, since drawing the report takes longer than a small run.
            show(finished, as_json=flags["json"], quiet=flags["quiet"])
        finally:
            write_reports(finished)
    except KeyboardInterrupt:
        stale = " Its results.json is still the earlier run's." if Path(str(plan.out), "results.json").exists() else ""
        print(
            f"Interrupted. Finished work is kept in {plan.out}: run the same command to go on.{stale}", file=sys.stderr
        )
        return INTERRUPTED
    return show_files(finished, as_json=flags["json"], quiet=flags["quiet"])
