"""Runs rehearsals against the clock, and keeps none of their results."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stressmark.core.errors import InputError
from stressmark.core.threads import using_threads
from stressmark.evaluations.base import Evaluation, Unit
from stressmark.evaluations.subject import Hardware, Subject
from stressmark.runner.estimating.extrapolation import ENOUGH_SECONDS, NOISE, Load, Span, extrapolated, growing
from stressmark.runner.estimating.rehearsals import Rehearsal
from stressmark.runner.executors import Job
from stressmark.store.units import UnitOutput
from stressmark.training.batches import Labelled
from stressmark.training.detectors import Annotated
from stressmark.training.learners import Learner
from stressmark.training.planned import PlannedTraining

# An attack that cannot be made smaller is stopped after this long.
MOST_SECONDS = 30
# Units that train or ask a model of their own are alike, so only this many of a type are timed.
TIMED_OF_A_TYPE = 2
# What a forward pass costs, as a share of a training step.
FORWARD_SHARE = 1 / 3


@dataclass(frozen=True)
class Timed:
    """One rehearsal. `seconds` has each unit that ran, by its key."""

    size: int
    evaluation: Evaluation
    seconds: dict[str, float]
    preparing: float
    cut_short: bool


@dataclass(frozen=True)
class Measured:
    """`samples` is the number that was rehearsed on."""

    span: Span
    samples: int
    caveat: str | None = None


def measure_evaluation(rehearsal: Rehearsal, workers: int) -> Measured:
    runs: list[Timed] = []
    latest: float | None = None
    for size in growing(rehearsal.first, rehearsal.most, lambda: latest):  # noqa: B023
        try:
            evaluation = rehearsal.at(size)
        except InputError:
            # So few samples may lack a class that the settings name.
            if size >= rehearsal.most:
                raise
            latest = None
            continue
        runs.append(_timed(size, evaluation))
        latest = sum(runs[-1].seconds.values()) / rehearsal.enough_seconds(size)
        if runs[-1].cut_short:
            break
    # The first rehearsal pays for what a run pays once too, such as imports and the choice of kernels.
    last, span = runs[-1], Span(runs[-1].preparing, runs[0].preparing + sum(runs[0].seconds.values()))
    *earlier, latest_loads = (_by_type(rehearsal, run.evaluation, last.size, run.seconds) for run in runs[-2:])
    examples = {type(unit.work): unit for unit in rehearsal.real.units()}
    for kind, real in _by_type(rehearsal, rehearsal.real, last.size).items():
        if kind in latest_loads:
            part = extrapolated(earlier[0].get(kind) if earlier else None, latest_loads[kind], real)
            side_by_side = min(workers, sum(type(unit.work) is kind for unit in rehearsal.real.units()))
            part = part.scaled(1 / side_by_side, 1 / side_by_side * (NOISE if side_by_side > 1 else 1))
            span += rehearsal.doubted(part, examples[kind], last.size)
    samples = len(last.evaluation.context.data.rows)
    if last.cut_short:
        return Measured(Span(span.low, math.inf), samples, f"The rehearsal was stopped after {MOST_SECONDS} s.")
    return Measured(span, samples, rehearsal.caveat(last.size))


def measure_training(planned: PlannedTraining, hardware: Hardware, threads: int) -> Measured:
    settings, learner, loads = planned.settings, Learner(planned.model), list[Load]()
    trained = len(planned.data.rows) - planned.held_out
    with using_threads(threads):
        for size in growing(2 * settings.batch_size, trained, lambda: loads[-1].seconds / ENOUGH_SECONDS):
            data = planned.data.take(range(size))
            examples, started = (
                Annotated.of(data) if planned.model.detector else Labelled.read(data),
                time.perf_counter(),
            )
            learner.fit(examples, settings.model_copy(update={"epochs": 1}), planned.seed, hardware.device)
            loads.append(Load(1, size, time.perf_counter() - started))
    validated = planned.held_out * (1 if settings.adversary else FORWARD_SHARE) / settings.validate_every
    real = Load(1, settings.epochs * (trained + validated))
    return Measured(
        extrapolated(loads[-2] if loads[1:] else None, loads[-1], real) + Span(0, loads[0].seconds),
        int(loads[-1].amount),
    )


def _timed(size: int, evaluation: Evaluation) -> Timed:
    subject, units = evaluation.context.subject, _representatives(evaluation.units())
    outputs: dict[str, UnitOutput] = {}
    seconds, cut_short = {}, False
    with subject.in_use():
        preparing = _preparing(subject) if any(unit.witnessed and unit.weight for unit in units) else 0
        for unit in units:
            started, deadline = time.perf_counter(), time.time() + MOST_SECONDS
            needed = [outputs[key] for key in unit.needs]
            job = Job(unit.lineage_key, unit.work, unit.load_inputs(), needed, (), deadline, halves=unit.witnessed)
            outputs[unit.key] = job.run(subject)
            if "fault" not in outputs[unit.key].notes:
                seconds[unit.key] = time.perf_counter() - started
            cut_short |= hasattr(unit.work, "arm") and time.time() > deadline
    return Timed(size, evaluation, seconds, preparing, cut_short)


def _preparing(subject: Subject) -> float:
    """It happens once in a run, so it must not count as part of the first unit."""
    started, model = time.perf_counter(), subject.model
    if model.recogniser or model.detector or model.tracker:
        subject.packed_layers()
    else:
        subject.prepared()
    return time.perf_counter() - started


def _representatives(units: Sequence[Unit]) -> list[Unit]:
    seen, wanted = Counter[type](), set[str]()
    for unit in units:
        seen[type(unit.work)] += 1
        if unit.witnessed or seen[type(unit.work)] <= TIMED_OF_A_TYPE:
            wanted.add(unit.key)
    for unit in reversed(units):
        wanted.update(unit.needs if unit.key in wanted else ())
    return [unit for unit in units if unit.key in wanted]


def _by_type(
    rehearsal: Rehearsal, evaluation: Evaluation, size: int, seconds: dict[str, float] | None = None
) -> dict[type, Load]:
    loads, totals = rehearsal.loads(evaluation, size), defaultdict[type, Load](Load)
    for unit in evaluation.units():
        if seconds is None or unit.key in seconds:
            totals[type(unit.work)] += loads[unit.key] + Load(seconds=seconds[unit.key] if seconds else 0)
    return totals
