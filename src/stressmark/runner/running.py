"""Runs a plan into a run folder."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from typing import Any

from stressmark.core.errors import StressmarkError, describe
from stressmark.core.results import Cost, Entry, Finding, Results
from stressmark.evaluations.base import Figures
from stressmark.runner.executors import Executor, InProcess, Workers
from stressmark.runner.plan import Plan
from stressmark.runner.plan_file import plan_yaml
from stressmark.runner.provenance import data_provenance, model_provenance, run_provenance
from stressmark.runner.scheduling import Schedule
from stressmark.runner.staging import Staged, choose_hardware, stage
from stressmark.store.folder import RunFolder, slug

# Called with a title, the work that is left and the work that is done already. It yields a function to advance by.
ProgressBar = Callable[[str, int, int], AbstractContextManager[Callable[[int], None]]]

LEVELS = ("error", "warning", "note")

log = logging.getLogger(__name__)


def run_plan(plan: Plan, folder: RunFolder, progress: ProgressBar, *, trust_pickle: bool = False) -> Results:
    """A fault in one evaluation marks it as failed, and the others still run. Finished units outlive any error."""
    folder.check_free()
    hardware = choose_hardware(plan)
    staged = stage(plan, hardware, trust_pickle=trust_pickle)
    executor: Executor = Workers(plan.workers) if plan.workers > 1 else InProcess()
    with closing(executor):
        for one in staged:
            executor.check(one.assignment, ([unit.work for unit in one.evaluation.units()[:2]], one.settings.meters))
        with folder.claimed():
            outcomes = [(one, *_evaluate(one, folder, executor, progress)) for one in staged]
            entries: list[Entry] = []
            gated = []
            for one, variants, facts in outcomes:
                for figures in variants:
                    entries.append(_publish(folder, len(entries), one, figures, facts))
                    gated.append((entries[-1], one.evaluation.metrics))
            checks = [check for requirement in plan.requirements() for check in requirement.check(gated)]
            results = Results(provenance=run_provenance(plan, hardware), evaluations=entries, requirements=checks)
            # Without `out`, so that running a copy of the folder's plan cannot write to the original.
            folder.write_results(results, plan_yaml(plan.model_copy(update={"out": None})))
    return folder.read_results()


def _evaluate(
    staged: Staged, folder: RunFolder, executor: Executor, progress: ProgressBar
) -> tuple[list[Figures], dict[str, Any]]:
    started, evaluation, subject = time.perf_counter(), staged.evaluation, staged.evaluation.context.subject
    schedule = Schedule(folder.units, subject.behaviour.witness, staged.settings.meters)
    units = evaluation.units()
    outstanding = schedule.outstanding(units)
    left, total = (sum(unit.weight for unit in some) for some in (outstanding, units))
    meters: dict[str, list[Any]] = {meter.name: [] for meter in staged.settings.meters}
    try:
        with executor.using(subject, staged.assignment), progress(staged.settings.title, left, total - left) as advance:
            schedule.run(outstanding, executor, advance)
        variants = evaluation.reduce(folder.units)
        for unit in units if meters else ():
            for name, records in folder.units.load(unit.key).notes["meters"].items():
                meters[name] += records
    except Exception as error:
        log.debug("%s failed", staged.settings.title, exc_info=True)
        cause = str(error).rstrip(".") if isinstance(error, StressmarkError) else describe(error)
        message = f"{cause}. Finished work is kept: mend the cause, and run the same command again."
        variants = evaluation.failure(Finding(level="error", code="failed", message=message))
    cost = schedule.cost + Cost(seconds=round(staged.seconds + time.perf_counter() - started, 3))
    return variants, {"cost": cost, "reused": not outstanding, "meters": meters}


def _publish(folder: RunFolder, position: int, staged: Staged, figures: Figures, facts: dict[str, Any]) -> Entry:
    context, stem = staged.evaluation.context, f"{position + 1:02d}-{slug(staged.settings.title)}"
    model = context.subject.model
    findings = [*figures.findings, *model.findings, *model.classifier.findings, *context.data.findings]
    return Entry(
        name=staged.settings.title,
        kind=staged.settings.kind,
        variant=figures.variant,
        status=figures.status,
        settings=staged.settings.method(),
        model=model_provenance(staged),
        data=data_provenance(staged),
        samples=figures.samples,
        not_evaluated=figures.not_evaluated,
        metrics=figures.metrics,
        findings=sorted(findings, key=lambda finding: LEVELS.index(finding.level)),
        details=figures.details,
        table=None if figures.table is None else folder.write_table(stem, figures.table),
        examples=folder.link_examples(stem, figures.example_files),
        **facts,
    )
