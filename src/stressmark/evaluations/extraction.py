"""Model extraction, by ART's attacks: how good a copy can be trained on the model's answers."""

import copy
import warnings
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator
from torch import Tensor, nn
from torch.nn import functional

from stressmark.attacks.bridges.arguments import check_arguments
from stressmark.attacks.bridges.from_art import art_classifier, import_art
from stressmark.attacks.custom import CountedModel
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.intervals import rate, undefined
from stressmark.core.plurals import agreeing, counted
from stressmark.core.references import load_reference, resolve_reference
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Cost, Finding, Metric, note, warning
from stressmark.core.seeds import seeded_globals
from stressmark.core.settings import Numbers, Whole, fold_case
from stressmark.data.audio import Hearing
from stressmark.data.opening import open_data
from stressmark.data.selection import Selection
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import Context, Evaluation, EvaluationSettings, Figures, Unit
from stressmark.evaluations.findings import about_accuracy, about_batches, status_of
from stressmark.evaluations.subject import Subject
from stressmark.models.foreign.keras_backend import keras_on_torch
from stressmark.models.foreign.keras_training import fit_keras
from stressmark.models.spec import ModelSpec
from stressmark.store.tables import Columns, as_columns
from stressmark.store.units import UnitCache, UnitOutput
from stressmark.training.learners import Learner

VERSION = 2
CLASSES = {"copycat": "CopycatCNN", "knockoff": "KnockoffNets"}
BATCH_SIZE = 64


class ExtractionSettings(EvaluationSettings, frozen=True):
    """Train a copy on the model's answers for `pool`, and compare the two on the evaluation's data."""

    kind: str = "extraction"
    attack: Annotated[Literal["copycat", "knockoff"], BeforeValidator(fold_case)] = Field(
        "copycat", description="Copycat CNN, or Knockoff Nets."
    )
    pool: DataSpec = Field(description="The labelled inputs that the attacker may ask about.")
    substitute: Any = Field(description="file.py:name of an untrained model, of its factory, or of a list of either.")
    substitute_at: Whole = Field(0, description="Which of a list.")
    substitute_std: Numbers | None = Field(None, description="Divides its inputs.")
    args: dict[str, Any] = Field({}, description="For ART's class, such as nb_stolen and nb_epochs.")

    @field_validator("substitute")
    @classmethod
    def _resolve(cls, given: Any, info: ValidationInfo) -> Any:
        return resolve_reference(given, info) if isinstance(given, str) else given

    def gated_metrics(self) -> dict[str, bool]:
        return dict.fromkeys(("copy_accuracy", "agreement_rate"), True)

    def caution(self, metric: str, comparison: str) -> str | None:
        if comparison.startswith(">"):
            return None
        return f"{metric} is a lower bound, so fewer queries or a poorer substitute would meet this more easily"

    def other_inputs(self) -> list[Any]:
        return [self.pool, self.substitute]

    def method(self) -> dict[str, Any]:
        named = self.substitute if isinstance(self.substitute, str) else None
        return {"attack": self.attack, "args": self.args, "substitute": named}

    def learner(self, seed: int) -> Learner:
        with keras_on_torch(), seeded_globals(seed, "substitute"):
            given = load_reference(self.substitute) if isinstance(self.substitute, str) else self.substitute
        if isinstance(given, list | tuple):
            if self.substitute_at >= len(given):
                raise InputError(f"There are only {len(given)} substitute models. Give one for each target model.")
            given = given[self.substitute_at]
        factory = partial(_copied, given) if isinstance(given, nn.Module) else given
        return Learner.build(ModelSpec(source=factory, std=self.substitute_std), seed)


@dataclass(frozen=True)
class Copy:
    """Its inputs are the pool, the pool's labels, and the samples to compare on."""

    settings: ExtractionSettings
    seed: int

    def run(self, subject: Subject, inputs: Sequence[NDArray[Any]], needed: Sequence[UnitOutput]) -> UnitOutput:
        (pool, labels, tested), settings, like = inputs, self.settings, subject.some_samples()
        wrap = partial(
            art_classifier, like=like, classes=subject.classes, bounds=(subject.setup.low, subject.setup.high)
        )
        metered, learner = CountedModel(subject.model.classifier, subject.classes, None), settings.learner(self.seed)
        victim = wrap(nn.Sequential(metered, *([nn.Softmax(1)] if settings.args.get("use_probability") else [])))
        classifier = learner.model.classifier.to(subject.device)
        classifier.calibrate(like)
        optimizer = None if learner.keras else torch.optim.Adam(classifier.parameters())
        thief = wrap(classifier, loss=_OnProbabilities(), optimizer=optimizer)
        if learner.keras:
            thief.fit = lambda x, y, batch_size, nb_epochs, **_: fit_keras(
                classifier, torch.tensor(x, device=subject.device), torch.tensor(y), nb_epochs, batch_size
            )
        offered = {"batch_size_fit": BATCH_SIZE, "batch_size_query": BATCH_SIZE, "nb_stolen": len(pool)}
        offered |= {"verbose": False} if settings.attack == "knockoff" else {}
        attack = _class(settings)(victim, **offered | settings.args)
        with learner.model.importable(), seeded_globals(self.seed, "extraction"), torch.enable_grad():
            # The adaptive strategy counts the pool's classes from 0.
            attack.extract(pool, np.unique(labels, return_inverse=True)[1], thieved_classifier=thief)
            queries = metered.forward_passes
            answers = {"answer": victim.predict(tested).argmax(1), "copy_answer": thief.predict(tested).argmax(1)}
        return UnitOutput(pa.table(answers), {"queries": queries}, Cost(forward=metered.forward_passes))


@EVALUATIONS.register("extraction")
class Extraction(Evaluation):
    """Can the model be copied from its answers?"""

    settings_class = ExtractionSettings

    def __init__(self, settings: ExtractionSettings, context: Context) -> None:
        super().__init__(settings, context)
        subject, data, self.settings = context.subject, context.data, settings
        pool, names = context.read_alike(settings.pool), subject.model.class_names
        self.pool = open_data(pool, seed=context.seed, class_names=names, hearing=Hearing(data.rate))
        if data.labels is None or self.pool.labels is None or len({*data.shapes, *self.pool.shapes}) > 1:
            raise InputError("Extraction needs labels for the data and the pool, and samples of one size.")
        data.check_classes(subject.classes)
        check_arguments(_class(settings), settings.args)
        learner = settings.learner(context.seed)
        with subject.in_use(), learner.model.in_use(subject.device):
            if (classes := learner.model.classifier.calibrate(subject.some_samples())) != subject.classes:
                raise InputError(f"The substitute has {classes} classes, and the model {subject.classes}.")
        hashes = (subject.model.hash, learner.hash, data.hash, self.pool.hash)
        key = digest("extraction", VERSION, hashes, settings.attack, settings.args, context.seed)
        reusable = subject.model.reusable and learner.model.reusable
        self.unit = Unit(key, Copy(settings, context.seed), self._inputs, (), len(self.pool.rows), reusable)

    def units(self) -> list[Unit]:
        return [self.unit]

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        data, output = self.context.data, cache.load(self.unit.key)
        own = {"index": data.rows, "label": data.labels, "evaluated": np.ones(len(data.rows), bool)}
        table = pa.table(own | as_columns(output.table)).sort_by("index")
        metrics, details = extraction_figures(as_columns(table))
        findings = [note("lower_bound", "More queries or a better substitute may give a closer copy.")]
        findings += about_accuracy(metrics["clean_accuracy"].value or 0, self.context.subject.classes)
        findings += about_batches(self.context.subject.behaviour)
        if shared := len(set(data.digests) & set(self.pool.digests)):
            message = (
                f"{shared:,} of the samples {agreeing(shared, 'is', 'are')} in the pool too, which makes the copy "
                "look closer than it is."
            )
            findings.append(warning("pool_overlap", message))
        if (queries := output.notes["queries"]) < 10 * self.context.subject.classes:
            findings.append(
                warning("weak_attack", f"The copy rests on only {counted(queries, 'answer')}. Raise nb_stolen.")
            )
        if len(table["copy_answer"].unique()) == 1 < len(table["answer"].unique()):
            message = (
                "The copy gives every sample one answer, so its training failed, which is no sign that the model is "
                "hard to copy. Check the substitute and the pool, or raise nb_epochs."
            )
            findings.append(Finding(level="error", code="constant_copy", message=message))
        facts = (status_of(findings), len(table), 0, metrics, findings, details | {"queries": queries}, table)
        return [Figures({"attack": self.settings.attack}, *facts, costs={self.unit.key: Cost()})]

    def failure(self, finding: Finding) -> list[Figures]:
        metrics = {name: undefined("the attack failed", better="lower") for name in self.settings.gated_metrics()}
        count = len(self.context.data.rows)
        return [Figures({"attack": self.settings.attack}, "failed", count, count, metrics, [finding])]

    def _inputs(self) -> tuple[Any, ...]:
        return _values(self.pool), self.pool.labels, _values(self.context.data)


def extraction_figures(samples: Columns) -> tuple[dict[str, Metric], dict[str, Any]]:
    def metrics(chosen: Any) -> dict[str, Metric]:
        labels, own, copied = (samples[name][chosen] for name in ("label", "answer", "copy_answer"))
        return {
            "agreement_rate": rate(int((own == copied).sum()), len(own), better="lower", bound="lower"),
            "copy_accuracy": rate(int((labels == copied).sum()), len(own), better="lower", bound="lower"),
            "clean_accuracy": rate(int((labels == own).sum()), len(own), better="higher"),
        }

    per_class = [
        {"label": label} | {name: one.model_dump() for name, one in metrics(samples["label"] == label).items()}
        for label in np.unique(samples["label"]).tolist()
    ]
    return metrics(slice(None)), {"per_class": per_class}


class _OnProbabilities(nn.Module):
    """ART would round the targets of torch's own cross-entropy to classes."""

    def forward(self, scores: Tensor, probabilities: Tensor) -> Tensor:
        return functional.cross_entropy(scores, probabilities)


def _copied(model: nn.Module) -> nn.Module:
    # Keras warns that an optimiser which has not run has no state to copy.
    with warnings.catch_warnings(action="ignore"):
        return copy.deepcopy(model)


def _class(settings: ExtractionSettings) -> Any:
    return getattr(import_art("attacks.extraction", settings.attack), CLASSES[settings.attack])


def _values(data: Selection) -> NDArray[np.float32]:
    return torch.stack(data.samples.read(data.rows.tolist())).numpy()
