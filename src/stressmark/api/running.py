"""The calls that run a plan."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from stressmark.api.keywords import plan_of_one
from stressmark.api.planning import PlanSource, load_plan
from stressmark.api.progress import progress_bar
from stressmark.api.reports import report
from stressmark.api.runs import Run
from stressmark.compat.pepr.functions import FunctionSource
from stressmark.runner.plan import Plan
from stressmark.runner.running import run_plan
from stressmark.store.folder import RunFolder


def attack(
    model: Any,
    data: Any,
    *,
    eps: float | str | Sequence[float | str] | None = None,
    norm: str = "linf",
    attack: Any = "auto",
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    trust_pickle: bool = False,
    **settings: Any,
) -> Run:
    """Measure a classifier or a speech recogniser under changes of at most `eps`, one budget or several.

    `model` is a module, or what `--model` takes. `data` is a Dataset, arrays `(x, y)`, or what `--data` takes.
    `settings` are the other keys of a plan, such as `weights`, `mean`, `std`, `limit`, `target`, `defense` and `seed`.
    Without `out`, no report is made, and the run's files last as long as the returned object.
    Bad input raises `InputError` before any work.
    """
    plan = plan_of_one("evasion", model, data, {"eps": eps, "norm": norm, "attack": attack, "out": out, **settings})
    return execute(plan, quiet=quiet, trust_pickle=trust_pickle)


def run(
    plan: PlanSource,
    *,
    functions: FunctionSource = None,
    quiet: bool = False,
    trust_pickle: bool = False,
    **overrides: Any,
) -> Run:
    """Run a plan, given as a file or a mapping.

    `overrides` replace its top-level keys, such as `out`, `seed` and `workers`. `require` adds to the plan's own
    requirements, and `limit` applies to all of its data. `functions` is for a runner file of PePR's. With one of
    Armory's configs, its flags are keywords too, as in `data_dir=..., num_eval_batches=2`.
    """
    loaded = load_plan(plan, overrides, functions=functions)
    if loaded._translation and (config := loaded._translation.config).flags.validate_config:
        raise config.sysconfig.fault("validate_config", "this gives no run. Use the command, or leave it out.")
    return execute(loaded, quiet=quiet, trust_pickle=trust_pickle)


def execute(plan: Plan, *, quiet: bool, trust_pickle: bool = False) -> Run:
    finished = evaluate(plan, quiet=quiet, trust_pickle=trust_pickle)
    if plan.out is not None:
        write_reports(finished)
    return finished


def evaluate(plan: Plan, *, quiet: bool, trust_pickle: bool) -> Run:
    scratch = tempfile.TemporaryDirectory(prefix="stressmark-") if plan.out is None else None
    folder = RunFolder(Path(scratch.name if scratch else str(plan.out)))
    with _with_armorys_results(plan, folder):
        run_plan(plan, folder, partial(progress_bar, quiet=quiet), trust_pickle=trust_pickle)
    finished = Run(folder.path)
    finished._scratch = scratch
    return finished


def _with_armorys_results(plan: Plan, folder: RunFolder) -> AbstractContextManager[object]:
    # A scenario of the user's own saves its results itself.
    if not plan._translation or plan._translation.config.own_scenario:
        return nullcontext()
    from stressmark.compat.armory.results.writing import writing_results

    return writing_results(plan._translation, folder)


def write_reports(finished: Run) -> None:
    report(finished)
    if finished.results.training:
        from stressmark.reporting.training_files import write_training_files

        write_training_files(RunFolder(finished.folder))
