"""Model inversion, by ART's MIFace (Fredrikson et al., 2015): the input that the model takes for each class."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import nn

from stressmark.attacks.bridges.arguments import channels_first, check_arguments, contents
from stressmark.attacks.bridges.from_art import art_classifier, import_art
from stressmark.attacks.custom import CountedModel
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.intervals import rate, undefined
from stressmark.core.plurals import counted
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Cost, Finding, Metric, note, warning
from stressmark.data.rows import Array
from stressmark.evaluations.base import Context, Evaluation, EvaluationSettings, Figures, Unit
from stressmark.evaluations.findings import about_batches, status_of
from stressmark.evaluations.subject import Subject
from stressmark.store.examples import Example, encode_examples
from stressmark.store.tables import Columns, as_columns
from stressmark.store.units import UnitCache, UnitOutput

VERSION = 1
METRIC = "target_hit_rate"


class InversionSettings(EvaluationSettings, frozen=True):
    """Climb from `starts` to what the model takes for `targets`. The data gives only the inputs' shape and range."""

    kind: str = "inversion"
    starts: Array | None = Field(None, description="An input for each target. By default plain grey.")
    targets: Array | None = Field(None, description="Class numbers. By default each class once.")
    args: dict[str, Any] = Field({}, description="For ART's MIFace, such as max_iter.")

    def other_inputs(self) -> list[Any]:
        return [self.starts, self.targets]


@dataclass(frozen=True)
class Invert:
    args: dict[str, Any]

    def run(self, subject: Subject, inputs: Sequence[NDArray[Any]], needed: Sequence[UnitOutput]) -> UnitOutput:
        (starts, targets), model = inputs, CountedModel(subject.model.classifier, subject.classes, None)
        given = (subject.some_samples(), subject.classes, (subject.setup.low, subject.setup.high))
        estimator = art_classifier(nn.Sequential(model, nn.Softmax(1)), *given)
        with torch.enable_grad():
            attack = _class()(estimator, **{"batch_size": len(starts), "verbose": False} | self.args)
            found = attack.infer(starts, np.eye(subject.classes)[targets])
        columns = {"index": np.arange(len(starts)), "label": targets, "evaluated": np.ones(len(starts), bool)}
        table = pa.table(columns | {"answer": estimator.predict(found).argmax(1)})
        examples = encode_examples([Example(at, start, [found[at]]) for at, start in enumerate(starts)])
        return UnitOutput(table, {}, Cost(forward=model.forward_passes, backward=model.backward_passes), examples)


@EVALUATIONS.register("inversion")
class Inversion(Evaluation):
    """What does the model show of a class to someone who has none of its data?"""

    settings_class = InversionSettings

    def __init__(self, settings: InversionSettings, context: Context) -> None:
        super().__init__(settings, context)
        subject, data, shape = context.subject, context.data, context.data.shapes[0]
        if not subject.behaviour.differentiable:
            raise InputError("Inversion needs gradients, and the model gives none.")
        check_arguments(_class(), settings.args)
        targets = settings.targets.array() if settings.targets else np.arange(subject.classes)
        if targets.ndim != 1 or not np.isin(targets, range(subject.classes)).all():
            raise InputError(f"The targets must be a list of classes from 0 to {subject.classes - 1}.")
        grey = np.full((len(targets), *shape), (data.low + data.high) / 2)
        starts = channels_first(settings.starts.array(), shape) if settings.starts else grey
        if (len(starts), starts.size) != (len(grey), grey.size):
            raise InputError(f"The starts have the shape {starts.shape}, and the targets need {grey.shape}.")
        # A list has lost its type, so its levels show only by being whole and beyond the range.
        are_levels = starts.dtype == np.uint8 or (starts.dtype.kind == "i" and starts.max() > data.high)
        if are_levels and len(shape) > 1:
            starts = data.low + (data.high - data.low) * (starts / 255)
        inputs = starts.reshape(grey.shape).clip(data.low, data.high).astype(np.float32), targets.astype(np.int64)
        key = digest("inversion", VERSION, subject.model.hash, contents([inputs, settings.args, data.low, data.high]))
        self.unit = Unit(key, Invert(settings.args), lambda: inputs, (), len(targets), subject.model.reusable)

    def units(self) -> list[Unit]:
        return [self.unit]

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        table, data, file = cache.load(self.unit.key).table, self.context.data, cache.examples_file(self.unit.key)
        metrics, _ = inversion_figures(samples := as_columns(table))
        message = "That the model takes an input for its class is no leak. Whether it resembles real records, look."
        findings = [note("see_pictures", message), *about_batches(self.context.subject.behaviour)]
        if missed := int((samples["answer"] != samples["label"]).sum()):
            message = (
                f"The search ended short of its class for {missed:,} of {counted(len(table), 'target')}, which is no "
                "sign that the model hides them. Raise max_iter."
            )
            findings.append(warning("weak_attack", message))
        facts = (status_of(findings), len(table), 0, metrics, findings, {"low": data.low, "high": data.high}, table)
        files = [file] if file else []
        return [Figures({"attack": "miface"}, *facts, files, costs={self.unit.key: Cost()})]

    def failure(self, finding: Finding) -> list[Figures]:
        metrics, count = {METRIC: undefined("the attack failed", better="lower")}, self.unit.weight
        return [Figures({"attack": "miface"}, "failed", count, count, metrics, [finding])]


def inversion_figures(samples: Columns) -> tuple[dict[str, Metric], dict[str, Any]]:
    hits = samples["answer"] == samples["label"]
    return {METRIC: rate(int(hits.sum()), len(hits), better="lower", bound="lower")}, {}


def _class() -> Any:
    return import_art("attacks.inference.model_inversion", "Inversion").MIFace
