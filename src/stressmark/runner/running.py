"""Runs a plan into a run folder."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from stressmark.core.errors import InputError, StressmarkError, cause_of
from stressmark.core.memory import about_halving
from stressmark.core.progress import ProgressBar
from stressmark.core.results import Cost, Finding, Results
from stressmark.models.spec import ModelSpec
from stressmark.runner.attempts import attempt_at
from stressmark.runner.executors import Executor
from stressmark.runner.metering import instrumented, with_records
from stressmark.runner.places import Place, place_for
from stressmark.runner.plan import Plan
from stressmark.runner.plan_file import plan_yaml
from stressmark.runner.provenance import run_provenance
from stressmark.runner.publishing import Evaluated, publish
from stressmark.runner.requirements import check_all
from stressmark.runner.scheduling import Schedule, share_of_time
from stressmark.runner.staging import Staged, stage
from stressmark.store.folder import RunFolder
from stressmark.store.sealed import DiskFullError, free_bytes
from stressmark.training.job import TrainingJob

# Examples of 8-bit photos take about this much. Others take more, and then a full disk ends the run on its way.
BYTES_FOR_A_VALUE = 0.5

log = logging.getLogger(__name__)


def run_plan(plan: Plan, folder: RunFolder, progress: ProgressBar, *, trust_pickle: bool = False) -> Results:
    """A fault in one evaluation marks it as failed, and the others still run. Finished units outlive any error."""
    folder.check_free()
    with instrumented(plan, folder.path), closing(place_for(plan)) as place:
        if plan._check_after_init:
            plan._check_after_init()
        try:
            _run_at(place, plan, folder, progress, trust_pickle=trust_pickle)
        except SystemExit as stop:
            # A CI job would take that for a run that has met its requirements.
            if stop.code:
                raise
            raise StressmarkError(
                "Your code called sys.exit() before the run had ended. Finished work is kept: remove that call, and "
                "run the same command again."
            ) from stop
    return folder.read_results()


def _run_at(place: Place, plan: Plan, folder: RunFolder, progress: ProgressBar, *, trust_pickle: bool) -> None:
    hardware, started = place.hardware, time.time()
    job = None
    if plan.training and plan.model:
        job = TrainingJob(plan.training, plan.model, folder.path, seed=plan.seed, trust_pickle=trust_pickle)
        plan = plan.for_audio() if job.planned.data.rate else plan

    def staged_with(model: ModelSpec | None) -> list[Staged]:
        return stage(
            plan.model_copy(update={"model": model}),
            hardware,
            trust_pickle=trust_pickle,
            trained=job.planned.trained if job else None,
        )

    # The untrained model stands in at first, so that a fault in an evaluation shows before the first epoch.
    staged, training = staged_with(job.planned.spec if job else plan.model), None
    if job:
        job.planned.check_apart(data for one in staged if _of_plans_model(one) for data in one.evaluation.tested_on())
    _check_work(staged, folder, place.executor)
    with folder.claimed():
        if job:
            folder.keep_config(plan._file)
            job.planned.findings += plan._findings
            training, started = job.run(hardware.device, place.own_threads, progress), time.time()
            staged = staged_with(job.best_model()) if training.status == "done" else staged
        folder.note_in_use({key for one in staged for unit in one.units for key in (unit.key, unit.lineage_key)})
        deadline, untrained = started + (plan.time_budget or math.inf), training and training.status != "done"
        evaluate = partial(_evaluate, folder, place.executor, progress, resumable=plan.out is not None)
        outcomes = (
            _untrained(one)
            if untrained and _of_plans_model(one)
            else evaluate(one, share_of_time(deadline, 1 / (len(staged) - done)))
            for done, one in enumerate(staged)
        )
        entries, checks = check_all(plan.requirements(), publish(folder.pending, outcomes))
        results = Results(
            provenance=run_provenance(plan, place), evaluations=entries, requirements=checks, training=training
        )
        # So that running a copy of the folder's plan cannot write to the original, or reach for its cluster.
        folder.write_results(results, plan_yaml(plan.model_copy(update={"out": None, "ray": None})))


def _check_work(staged: Sequence[Staged], folder: RunFolder, executor: Executor) -> None:
    """Refuse work that the disk cannot hold, or that the workers cannot be sent. What is stored needs neither."""
    missing = {unit.key: unit for one in staged for unit in one.units if not folder.units.has(unit.key)}
    needed, free = BYTES_FOR_A_VALUE * sum(unit.stored_values for unit in missing.values()), free_bytes(folder.path)
    if needed > free:
        raise InputError(
            f"The examples need about {needed / 1e6:,.0f} MB, and the disk of {folder.path} has {free / 1e6:,.0f} MB "
            "free. Make room, give another --out, or store fewer with --keep-examples N."
        )
    for one in staged:
        to_run = one.settings.meters or any(unit.key in missing or not unit.reusable for unit in one.units)
        if one.assignment and to_run:
            executor.check(one.assignment, ([unit.work for unit in one.units], one.settings.meters))


def _of_plans_model(staged: Staged) -> bool:
    return staged.assignment is not None and staged.settings.model is None


def _untrained(staged: Staged) -> Evaluated:
    finding = Finding(level="error", code="failed", message="Training did not finish, so nothing was evaluated.")
    staged.evaluation.context.subject.model.findings.clear()
    return Evaluated(staged, staged.evaluation.failure(finding), Cost(), set())


def _evaluate(
    folder: RunFolder, executor: Executor, progress: ProgressBar, staged: Staged, deadline: float, *, resumable: bool
) -> Evaluated:
    started, evaluation = time.perf_counter(), staged.evaluation
    witness = evaluation.context.subject.behaviour.witness if staged.assignment else ()
    units, is_keyed = staged.units, not staged.settings.meters and all(unit.reusable for unit in staged.units)
    attempt = attempt_at(staged, folder.attempt()) if resumable and not is_keyed else None
    schedule = Schedule(folder.units, witness, staged.settings.meters, deadline, attempt, resumable, staged.watch)
    outstanding = schedule.outstanding(units)
    left, total = (sum(unit.weight for unit in some) for some in (outstanding, units))
    try:
        if staged.assignment and outstanding:
            with (
                executor.using(evaluation.context.subject, staged.assignment),
                progress(staged.title, left, total - left) as advance,
            ):
                schedule.run(outstanding, executor, advance)
        variants = evaluation.reduce(folder.units, schedule.skipped)
        variants = with_records(variants, staged.settings, units, folder.units, schedule.skipped)
        if schedule.halved_to:
            halved = about_halving(min(schedule.halved_to.values()))
            variants = [replace(one, findings=[*one.findings, halved]) for one in variants]
    except DiskFullError:
        raise
    except Exception as error:
        log.debug("%s failed", staged.title, exc_info=True)
        cause = cause_of(error)
        message = f"{cause}. Finished work is kept: mend the cause, and run the same command again."
        variants = evaluation.failure(Finding(level="error", code="failed", message=message))
    cost = schedule.cost + evaluation.spent + Cost(seconds=staged.seconds + time.perf_counter() - started)
    return Evaluated(staged, variants, cost, {unit.key for unit in outstanding} - schedule.skipped)
