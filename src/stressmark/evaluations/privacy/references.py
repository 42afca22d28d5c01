"""Reference models: trained like the target, in pairs on opposite halves of the records, and then asked about all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.memory import halving
from stressmark.core.results import Cost, Finding
from stressmark.core.seeds import stream
from stressmark.evaluations.base import Context, Unit
from stressmark.evaluations.privacy.head_start import about_head_start
from stressmark.evaluations.privacy.records import Records
from stressmark.evaluations.privacy.settings import DEFAULT_REFERENCES, PrivacySettings
from stressmark.evaluations.privacy.signals import Flags
from stressmark.evaluations.subject import Subject
from stressmark.evaluations.weights import weights_in, weights_output
from stressmark.models.layers import last_output, layer_at
from stressmark.models.spec import ModelSpec
from stressmark.store.tables import matrix_column
from stressmark.store.units import UnitOutput
from stressmark.training.batches import Labelled, joined
from stressmark.training.learners import Learner
from stressmark.training.recipe import Recipe
from stressmark.training.untrained import about_framework, comes_with_weights, takes_classes

VERSION = 2
SCORED_AT_ONCE = 256
# Trained whatever the time budget: one pair, so that each record is in one model and out of another.
LEAST_REFERENCES = 2
NAME_ONE = "Give --reference-model the code that builds it untrained, or a file of it untrained."

Arrays = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class Blueprint:
    spec: ModelSpec
    as_compiled: bool

    def built(self, seed: int, subject: Subject) -> Learner:
        return Learner.build(self.spec, seed, trust_pickle=subject.setup.trust_pickle, as_compiled=self.as_compiled)


@dataclass(frozen=True)
class TrainReference:
    """Its output is the weights, so that one model serves every audit that would train it alike.

    Its inputs are all records, which a worker is then sent once, and the choice among them.
    """

    blueprint: Blueprint
    recipe: Recipe
    seed: int
    until: int | None = None

    def run(self, subject: Subject, inputs: tuple[Arrays, Flags], needed: Sequence[UnitOutput]) -> UnitOutput:
        learner = self.blueprint.built(self.seed, subject)
        records = _labelled(inputs[0], subject).part(torch.from_numpy(inputs[1]))
        cost = learner.fit(records, self.recipe, self.seed, subject.device, self.until)
        return weights_output(learner.weights(), cost)


@dataclass(frozen=True)
class AskReference:
    """With a `layer`, its outputs are kept too, as `features`."""

    blueprint: Blueprint
    seed: int
    layer: int | None

    def run(self, subject: Subject, inputs: Arrays, needed: Sequence[UnitOutput]) -> UnitOutput:
        learner = self.blueprint.built(self.seed, subject)
        learner.load_weights(weights_in(needed[0]))
        records, classifier = _labelled(inputs, subject), learner.model.classifier

        def asked(size: int) -> dict[str, torch.Tensor]:
            scores, features = [], []
            with last_output(None if self.layer is None else layer_at(classifier.module, self.layer)) as latest:
                for rows in torch.arange(len(records)).split(size):
                    scores.append(classifier(records.batch(rows, subject.device)[0]).cpu())
                    features += latest
            return {name: torch.cat(parts) for name, parts in (("scores", scores), ("features", features)) if parts}

        with learner.model.in_use(subject.device), torch.no_grad():
            classifier.calibrate(subject.some_samples())
            columns = halving(asked, SCORED_AT_ONCE)
        table = {name: matrix_column(values.numpy()) for name, values in columns.items()}
        return UnitOutput(pa.table(table), cost=Cost(forward=len(records)))


class References:
    """The constructor refuses what cannot be trained. `trained` says which records each model gets."""

    def __init__(self, settings: PrivacySettings, context: Context, records: Records) -> None:
        self.context, self.records, self.offline = context, records, settings.offline
        recorded, self.size = context.subject.model.record.get("recipe"), settings.reference_size
        # Where the trainer made a Keras target, it makes the references too.
        as_compiled = not context.trained and recorded is None
        self.blueprint = Blueprint(settings.reference_model or _untrained(context), as_compiled)
        self.learner = self._checked()
        known = settings.recipe or (context.trained and context.trained.recipe) or (recorded and Recipe(**recorded))
        self.recipe, self.recipe_known = known or Recipe(), bool(known)
        # Models that train on past the epoch that the target's weights are from fit far closer, and hide its leak.
        reached = context.subject.model.record.get("epoch", self.recipe.epochs)
        is_same = recorded and Recipe(**recorded).epochs == self.recipe.epochs
        self.until: int | None = reached if is_same and reached < self.recipe.epochs else None
        if len(shapes := {shape for part in records.parts for shape in part.data.shapes}) > 1:
            fix = (
                "Cut the clips to one length, or use --attack loss" if context.data.rate else "Give --size, such as 224"
            )
            raise InputError(f"The records have {len(shapes)} sizes, and training needs one. {fix}.")
        self.learner.check_fit(self.recipe, shapes.pop(), context.data.high - context.data.low)
        count = settings.reference_models or DEFAULT_REFERENCES
        self.trained = np.concatenate([self._pair(pair) for pair in range((count + 1) // 2)])[:count]
        if self.size and (reached := int(self.trained[0].sum())) != self.size:
            fix = "Give a larger population." if reached < self.size else "Give fewer records, or --offline."
            raise InputError(f"Each reference model would have {reached:,} records, and not {self.size:,}. {fix}")

    @cached_property
    def training_units(self) -> list[Unit]:
        units, data = [], self.context.data
        method = digest(VERSION, self.learner.hash, self.recipe.course(), self.recipe.epochs, data.low, data.high)
        method, epochs = digest(method, self.until) if self.until else method, self.until or self.recipe.epochs
        contents = np.frombuffer(b"".join(one for part in self.records.parts for one in part.contents), np.uint8)
        contents = contents.reshape(len(self.records.labels), -1)
        for number, chosen in enumerate(self.trained):
            seed = self._seed(number)
            key = digest("reference", method, contents[chosen].data.hex(), self.records.labels[chosen].tolist(), seed)
            work, weight = TrainReference(self.blueprint, self.recipe, seed, self.until), 3 * epochs * int(chosen.sum())
            reusable = self.learner.model.reusable
            is_extra, load = number >= LEAST_REFERENCES, partial(self._with_choice, chosen)
            units.append(Unit(key, work, load, (), weight, reusable, optional=is_extra, witnessed=False))
        return units

    def asking_units(self, layer: int | None = None) -> list[Unit]:
        if layer is not None:
            layer_at(self.learner.model.classifier.module, layer)
        return [
            Unit(
                digest("asked", trained.key, self.records.hash, layer),
                AskReference(self.blueprint, self._seed(number), layer),
                self._inputs,
                (trained.key,),
                len(self.records.labels),
                witnessed=False,
            )
            for number, trained in enumerate(self.training_units)
        ]

    def findings(self) -> list[Finding]:
        start, subject = self.learner.model, self.context.subject
        # Weights that another seed does not change were loaded, be it by a factory's own code.
        is_given = self.blueprint.built(self.context.seed + 2, subject).model.hash == start.hash
        is_given |= comes_with_weights(self.blueprint.spec)
        return [
            *(() if self.learner.keras else about_framework(start)),
            *(about_head_start(start, self.records, subject.device) if is_given else ()),
        ]

    def described(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "count": len(self.trained),
            "records_each": int(self.trained[0].sum()),
            "offline": self.offline,
        }
        recipe = self.recipe.recorded()
        if self.learner.keras:
            recipe = {"epochs": self.recipe.epochs, "batch_size": self.recipe.batch_size, "optimizer": "as compiled"}
        facts |= {"stopped_after": self.until} if self.until else {}
        return facts | {"source": self.learner.model.description, "recipe": recipe, "recipe_known": self.recipe_known}

    def _seed(self, number: int) -> int:
        return int(stream(self.context.seed, "reference", number).integers(2**31))

    def _inputs(self) -> Arrays:
        return self._values, self.records.labels

    def _with_choice(self, chosen: Flags) -> tuple[Arrays, Flags]:
        return self._inputs(), chosen

    @cached_property
    def _values(self) -> NDArray[Any]:
        return joined([Labelled.read(part.data).inputs for part in self.records.parts]).numpy()

    def _pair(self, pair: int) -> Flags:
        """Split the audited records, and fill each half up to the training size from an end of the population."""
        records, draws = self.records, stream(self.context.seed, "halves", pair)
        audited = draws.permutation(0 if self.offline else records.audited)
        population = records.audited + draws.permutation(len(records.labels) - records.audited)
        # Unless a size is asked for, the two share no record.
        most = len(population) if self.size else len(population) // 2
        chosen = np.zeros((2, len(records.labels)), bool)
        for side, row in enumerate(chosen):
            row[audited[side::2]] = True
            wanted = max((self.size or records.training_size) - int(row.sum()), 0)
            row[population[:: -1 if side else 1][: min(wanted, most)]] = True
        return chosen

    def _checked(self) -> Learner:
        subject = self.context.subject
        try:
            learner = self.blueprint.built(self.context.seed + 1, subject)
        except InputError as error:
            cause = str(error).partition(". ")[0]
            raise InputError(f"Reference models cannot be built: {cause}. {NAME_ONE}") from error
        model = learner.model
        with subject.in_use(), model.in_use(subject.device), torch.no_grad():
            samples = subject.some_samples()
            classes = model.classifier.calibrate(samples)
            if classes != subject.classes and not subject.model.classifier.gives_labels:
                raise InputError(
                    f"The reference model has {classes} classes, and the model {subject.classes}. They must be the "
                    "same."
                )
            own, theirs = subject.model.classifier(samples), model.classifier(samples)
        # Models that began with the target's own weights would know its members, and hide the leak.
        if not self.context.trained and own.shape == theirs.shape and torch.allclose(own, theirs, rtol=1e-4, atol=1e-6):
            raise InputError(f"{model.description} comes with the weights of the model under audit. {NAME_ONE}")
        return learner


def _labelled(inputs: Arrays, subject: Subject) -> Labelled:
    return Labelled(torch.from_numpy(inputs[0]), torch.from_numpy(inputs[1]), subject.setup.low, subject.setup.high)


def _untrained(context: Context) -> ModelSpec:
    spec = context.model_spec
    if context.trained:
        return context.trained.start
    built_in = takes_classes(spec)
    return spec.model_copy(
        update={"weights": None, "args": ({"classes": context.subject.classes} if built_in else {}) | spec.args}
        | context.subject.model.implied
    )
