"""Loads a plan's models and data, and makes every check that can refuse it, before any work."""

import os
import time
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from stressmark.core.errors import InputError
from stressmark.core.memory import is_out_of_memory
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import warning
from stressmark.core.titles import numbered
from stressmark.core.user_init import OnArrival
from stressmark.data.selection import Selection
from stressmark.evaluations.base import Context, Evaluation, EvaluationSettings, Unit
from stressmark.evaluations.subject import Hardware, Setup, Subject
from stressmark.models.feeding import open_for
from stressmark.models.hubs.loading import HUBS
from stressmark.models.loading import Model, load_model
from stressmark.models.spec import ModelSpec
from stressmark.runner.class_order import with_sorted_names
from stressmark.runner.executors import Assignment
from stressmark.runner.metering import with_connected
from stressmark.runner.plan import Plan
from stressmark.runner.plan_file import LIVE
from stressmark.runner.watching import Watch
from stressmark.training.planned import Trained

SETUP_SAMPLES = 3


@dataclass(frozen=True)
class Staged:
    """An evaluation that is ready to run. `seconds` is what that took, apart from reading the model.

    One that works on saved outputs has no `assignment`. `title` tells it from the plan's others, in messages.
    """

    settings: EvaluationSettings
    evaluation: Evaluation
    assignment: Assignment | None
    seconds: float
    title: str
    watch: Watch = field(default_factory=Watch)

    @cached_property
    def units(self) -> list[Unit]:
        return self.evaluation.units()


def choose_hardware(
    wanted: str, threads: int | None = None, batch_size: int | None = None, workers: int | None = None
) -> Hardware:
    device = torch.device(wanted if wanted != "auto" else "cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {wanted}: this machine has {torch.cuda.device_count()} usable GPUs. Use cpu.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Hardware(device, threads or max(1, min(cores, torch.get_num_threads()) // (workers or 1)), batch_size)


def stage(plan: Plan, hardware: Hardware, *, trust_pickle: bool, trained: Trained | None = None) -> list[Staged]:
    # By identity: specs may hold arrays, which cannot be compared, and evaluations share the plan's own objects.
    models: dict[int, Model] = {}
    contexts: dict[tuple[int, int, bool], Context] = {}
    named: dict[int, ModelSpec] = {}
    resized: dict[tuple[int, int], ModelSpec] = {}

    def loaded(spec: ModelSpec) -> Model:
        if id(spec) not in models:
            models[id(spec)] = load_model(spec, seed=plan.seed, trust_pickle=trust_pickle)
        return models[id(spec)]

    staged, titles = [], numbered([settings.title for settings in plan.evaluations])
    for group, (settings, title) in enumerate(zip(plan.evaluations, titles, strict=True), 1):
        if not settings.needs_model:
            started = time.perf_counter()
            saved = EVALUATIONS.get(settings.kind).from_saved(settings, plan.seed)
            saved.trust_pickle = trust_pickle
            for requirement in (one for one in plan.requirements() if group in one.cautions):
                saved.check_gate(requirement.metric)
            staged.append(Staged(settings, saved, None, time.perf_counter() - started, title))
            continue
        model_spec, data_spec = plan.model_for(settings), plan.data_for(settings)
        for source in (model_spec.source, data_spec.source):
            if isinstance(source, str) and (live := LIVE.search(source)):
                raise InputError(f"The plan's source {live[0]} was an object in a Python program. Name a file for it.")
        if id(model_spec) not in named:
            named[id(model_spec)] = with_sorted_names(model_spec, data_spec, plan.seed)
        model_spec = named[id(model_spec)]
        if data_spec.size and _resizes(model_spec, loaded(model_spec)):
            changed = model_spec.model_copy(update={"input_size": data_spec.size})
            model_spec = resized.setdefault((id(model_spec), data_spec.size), changed)
        model, kind, started = loaded(model_spec), EVALUATIONS.get(settings.kind), time.perf_counter()
        if model.task and not kind.takes_own_task:
            raise InputError(f"An evaluation of the kind {settings.kind} is not for a task of your own. Use evasion.")
        pair = id(model_spec), id(data_spec), kind.trains_model
        if pair not in contexts:
            data = open_for(model, data_spec, plan.seed, name_classes=kind.trains_model)
            if not kind.trains_model and model.record.get("course", {}).get("data") == data.hash:
                message = (
                    "The weights record that the model was trained on these very samples, which flatters the figures."
                )
                data = replace(data, findings=[*data.findings, warning("train_test_overlap", message)])
            subject, given = subject_for(model, data, hardware, plan.seed, trust_pickle), (model_spec, data_spec)
            contexts[pair] = Context(
                subject, data, plan.seed, plan.keep_examples, *given, None if settings.model else trained
            )
        settings = with_connected(settings)
        try:
            if not kind.takes_corrupted_data:
                contexts[pair].data.refuse_corrupted(f"an evaluation of the kind {settings.kind}")
            if contexts[pair].data.footage and not kind.takes_footage:
                raise InputError(f"An evaluation of the kind {settings.kind} is not for tracking. Use attack or score.")
            evaluation = kind.for_model(settings, contexts[pair])
            for requirement in (one for one in plan.requirements() if group in one.cautions):
                evaluation.check_gate(requirement.metric)
        except InputError as error:
            raise InputError(f'"{title}": {error}' if len(plan.evaluations) > 1 else str(error)) from error
        subject = contexts[pair].subject
        model_hash = model.hash if model.reusable and isinstance(model_spec.source, str) else None
        assignment = Assignment(
            OnArrival(plan.user_init) if plan.user_init else None,
            model_spec,
            subject.given_setup,
            model_hash,
            subject.behaviour.witness,
        )
        # An audit's reference models start without the weights of the model under test.
        rebuilt = model_spec if kind.trains_model else model_spec.model_copy(update={"weights": None})
        watch = Watch([rebuilt, *settings.other_inputs()])
        staged.append(Staged(settings, evaluation, assignment, time.perf_counter() - started, title, watch))
    return staged


def _resizes(spec: ModelSpec, model: Model) -> bool:
    """Say whether it is a hub's detector that would undo the data's resizing."""
    is_hub = isinstance(spec.source, str) and spec.source.partition(":")[0] in HUBS
    return is_hub and not spec.input_size and model.detector is not None and model.detector.side is not None


def subject_for(model: Model, data: Selection, hardware: Hardware, seed: int, trust_pickle: bool) -> Subject:
    """Try the model on the first few samples. One that it fails on is a fault of that sample, if others work."""
    rows = [row for row in data.rows.tolist() if row not in data.faults]
    if rate := data.rate:
        # The shortest clips cost least, but a model may fail on a very short one.
        lengths = {row: size for row, (size,) in zip(data.rows.tolist(), data.shapes, strict=True)}
        rows = sorted(lengths.keys() - data.faults.keys(), key=lambda row: (lengths[row] < rate / 4, lengths[row], row))
    classes = data.label_span.highest + 1 if data.label_span else 0
    first, others = rows[:SETUP_SAMPLES], rows[SETUP_SAMPLES : 2 * SETUP_SAMPLES]
    spared = ([row for row in first if row != left_out] + others[:1] for left_out in first)

    def tried_on(some: list[int]) -> Subject:
        samples = [sample.numpy() for sample in data.samples.read(some)]
        setup = Setup(samples, data.low, data.high, hardware, classes, seed, trust_pickle, data.rate, data.ranges)
        return Subject(model, replace(setup, truth=tuple(data.truth[row] for row in some if data.truth)))

    errors = []
    for some in (first, *filter(None, (*spared, others))):
        try:
            return tried_on(some)
        except InputError as error:
            if is_out_of_memory(error):
                break
            errors.append(error)
    else:
        raise errors[0]
    # Outside the handler, whose traceback holds on to the memory.
    return tried_on(some[:1])
