"""The estimate of a whole plan."""

import math
import tempfile
import time
from pathlib import Path

from stressmark.core.errors import StressmarkError, describe
from stressmark.core.progress import ProgressBar
from stressmark.core.results import Record
from stressmark.runner.estimating.extrapolation import NOISE, Span
from stressmark.runner.estimating.memory import held_for_training, peak_bytes, peak_gpu_bytes, unseen_growth
from stressmark.runner.estimating.rehearsals import rehearsal_of
from stressmark.runner.estimating.timing import Measured, measure_evaluation, measure_training
from stressmark.runner.metering import instrumented
from stressmark.runner.plan import Plan
from stressmark.runner.staging import Staged, choose_hardware, stage
from stressmark.store.units import UnitCache
from stressmark.training.job import TrainingJob


class Range(Record, frozen=True):
    """`high` is None where the rehearsal shows no upper end."""

    low: float
    high: float | None


class Part(Record, frozen=True):
    """The training, or one evaluation."""

    name: str
    kind: str
    seconds: Range
    caveat: str | None = None


class Estimate(Record, frozen=True):
    """What a run takes that reuses nothing. Seconds leave out imports, reading the model, and the report."""

    device: str
    threads: int
    workers: int
    parts: list[Part]
    seconds: Range
    memory_bytes: Range | None
    gpu_memory_bytes: Range | None
    time_budget: float | None


def estimate_plan(plan: Plan, progress: ProgressBar, *, trust_pickle: bool = False) -> Estimate:
    """It refuses what staging refuses, and leaves no file. It is for this machine, and asks no cluster."""
    with tempfile.TemporaryDirectory(prefix="stressmark-") as scratch, instrumented(plan, Path(scratch)):
        return _estimate(plan, Path(scratch), progress, trust_pickle=trust_pickle)


def _estimate(plan: Plan, scratch: Path, progress: ProgressBar, *, trust_pickle: bool) -> Estimate:
    workers = 1 if plan.ray else plan.workers or 1
    hardware, job = choose_hardware(plan.device, plan.threads, plan.batch_size, workers), None
    if plan.training and plan.model:
        job = TrainingJob(plan.training, plan.model, scratch, seed=plan.seed, trust_pickle=trust_pickle)
        plan = (plan.for_audio() if job.planned.data.rate else plan).model_copy(update={"model": job.planned.spec})
    staged = stage(plan, hardware, trust_pickle=trust_pickle, trained=job.planned.trained if job else None)
    measured, growth, gpu_growth, before = dict[tuple[int, str, str], Measured](), 0.0, 0.0, peak_bytes() or 0
    with progress("rehearsing", len(staged) + bool(job), 0) as advance:
        if job:
            measured[0, "training", "training"] = measure_training(job.planned, hardware, hardware.threads * workers)
            growth = held_for_training(job.planned.data)
            advance(1)
        for group, one in enumerate(staged, 1):
            found = measured[group, one.settings.title, one.settings.kind] = _measured(one, workers)
            if one.assignment and not one.evaluation.trains_model:
                context, on_gpu = one.evaluation.context, peak_gpu_bytes(hardware.device)
                grown = 0 if on_gpu else (peak_bytes() or 0) - before
                growth = max(growth, unseen_growth(context, found.samples, grown))
                gpu_growth = max(gpu_growth, unseen_growth(context, found.samples, on_gpu or 0))
            advance(1)
    processes = workers + (workers > 1)
    return Estimate(
        device=str(hardware.device),
        threads=hardware.threads,
        workers=workers,
        parts=[
            Part(name=name, kind=kind, seconds=_range(one.span), caveat=one.caveat)
            for (_, name, kind), one in measured.items()
        ],
        seconds=_range(sum((one.span for one in measured.values()), Span())),
        memory_bytes=_memory(peak_bytes(), growth, workers, processes),
        gpu_memory_bytes=_memory(peak_gpu_bytes(hardware.device), gpu_growth, workers, workers),
        time_budget=plan.time_budget,
    )


def _measured(staged: Staged, workers: int) -> Measured:
    try:
        found = measure_evaluation(rehearsal_of(staged), workers) if staged.assignment else _of_saved(staged)
    except StressmarkError:
        raise
    except Exception as error:
        raise StressmarkError(
            f'The rehearsal of "{staged.title}" failed with {describe(error)}. A run may fail there too: '
            "try it with a small --limit."
        ) from error
    return Measured(found.span + Span(staged.seconds, staged.seconds * NOISE), found.samples, found.caveat)


def _of_saved(staged: Staged) -> Measured:
    """Saved outputs have no smaller form, so the work itself is timed."""
    with tempfile.TemporaryDirectory(prefix="stressmark-") as scratch:
        started = time.perf_counter()
        staged.evaluation.reduce(UnitCache(Path(scratch)), set())
        seconds = time.perf_counter() - started
    return Measured(Span(seconds / NOISE, seconds * NOISE), 0)


def _range(span: Span) -> Range:
    return Range(low=round(span.low, 2), high=None if span.high == math.inf else round(span.high, 2))


def _memory(peak: int | None, growth: float, least: int, most: int) -> Range | None:
    return None if peak is None else Range(low=round(least * peak / NOISE), high=round(most * (peak * NOISE + growth)))
