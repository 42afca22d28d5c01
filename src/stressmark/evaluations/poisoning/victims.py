"""The user's pipeline, and the unit that trains it on a poisoned set."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from stressmark.core.results import Cost
from stressmark.core.seeds import stream
from stressmark.evaluations.poisoning.overlay import Planting
from stressmark.evaluations.poisoning.settings import Defense
from stressmark.evaluations.subject import Subject
from stressmark.evaluations.weights import weights_in, weights_output
from stressmark.models.cudnn import exact_cudnn
from stressmark.models.spec import ModelSpec
from stressmark.store.units import UnitOutput
from stressmark.training.batches import Labelled
from stressmark.training.learners import Learner
from stressmark.training.pruning import prune
from stressmark.training.recipe import Mixing, Recipe
from stressmark.training.trainer import DivergedError

SCORED_AT_ONCE = 256
NOTHING = pa.table({"none": pa.nulls(0)})


@dataclass(frozen=True)
class Victim:
    """The user's pipeline, at one seed."""

    spec: ModelSpec
    recipe: Recipe
    seed: int

    def trained(self, subject: Subject, examples: Labelled, start: bytes | None = None) -> tuple[bytes, Cost]:
        learner = self._built(subject, start)
        cost = learner.fit(examples, self.recipe, self.seed, subject.device)
        return learner.weights(), cost

    @contextmanager
    def loaded(self, subject: Subject, weights: bytes) -> Iterator[Learner]:
        """Yield a copy of our own, in eval mode, whose weights still take gradients."""
        learner = self._built(subject, weights)
        with learner.model.importable(), exact_cudnn(learner.model.classifier, subject.device):
            learner.model.classifier.to(subject.device).eval()
            if not learner.model.detector:
                learner.model.classifier.calibrate(subject.some_samples())
            yield learner

    def _built(self, subject: Subject, weights: bytes | None) -> Learner:
        learner = Learner.build(self.spec, self.seed, trust_pickle=subject.setup.trust_pickle, as_compiled=False)
        if weights:
            learner.load_weights(weights)
        return learner


@dataclass(frozen=True)
class Train:
    """It needs, as far as they apply: the overlay, the undefended model, and the filter's verdicts.

    A defence that leaves no model gives a fault in its place, so that the other defences still get their figures.
    """

    victim: Victim
    defense: Defense | None
    planting: Planting

    def run(self, subject: Subject, inputs: Labelled, needed: Sequence[UnitOutput]) -> UnitOutput:
        if self.defense is None:
            return weights_output(*self.victim.trained(subject, self.planting(needed[0], inputs) if needed else inputs))
        if "fault" in needed[-1].notes:
            return needed[-1]
        try:
            return self._defended(subject, inputs, needed, self.defense)
        except DivergedError as error:
            return fault("diverged", str(error))

    def _defended(
        self, subject: Subject, clean: Labelled, needed: Sequence[UnitOutput], defense: Defense
    ) -> UnitOutput:
        victim, examples = self.victim, self.planting(needed[0], clean)
        if defense.filters:
            kept = torch.from_numpy(np.flatnonzero(~needed[2].table["removed"].to_numpy()))
            if len(kept) < 2:
                message = "The filter removed all of the training data, or all but one record. Make it remove less."
                return fault("all_removed", message)
            if len(kept) == len(examples):
                return weights_output(weights_in(needed[1]), Cost())
            return weights_output(*victim.trained(subject, examples.part(kept)))
        if defense.kind == "fine-prune":
            return self._repaired(subject, clean, needed, defense.amount)
        recipe = victim.recipe.model_copy(update={"mixing": Mixing(noise=defense.amount)})
        return weights_output(*replace(victim, recipe=recipe).trained(subject, examples))

    def _repaired(self, subject: Subject, clean: Labelled, needed: Sequence[UnitOutput], share: float) -> UnitOutput:
        untouched = np.setdiff1d(np.arange(len(clean)), needed[0].table["position"].to_numpy())
        chosen = stream(self.victim.seed, "trusted").permutation(untouched)[: max(int(share * len(clean)), 2)]
        trusted = clean.part(torch.from_numpy(chosen))
        with self.victim.loaded(subject, weights_in(needed[1])) as learner:
            prune(learner.model.classifier, *trusted.batch(torch.arange(len(trusted)), subject.device))
        return weights_output(*self.victim.trained(subject, trusted, learner.weights()))


def fault(code: str, message: str) -> UnitOutput:
    """Return the output of a unit that fails its own entry alone, and that is tried again next time."""
    return UnitOutput(NOTHING, {"fault": {"code": code, "message": message}}, whole=False)


def batches(examples: Labelled, device: torch.device, size: int = SCORED_AT_ONCE) -> Iterator[Tensor]:
    return (examples.batch(rows, device)[0] for rows in torch.arange(len(examples)).split(size))


def victim_seed(seed: int, number: int) -> int:
    return int(stream(seed, "victim", number).integers(2**31 - 100))
