"""The unit that decides which training records a filter removes."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from stressmark.core.errors import StressmarkError, describe
from stressmark.core.memory import halving
from stressmark.core.references import load_reference
from stressmark.core.results import Cost
from stressmark.core.seeds import stream
from stressmark.evaluations.poisoning.overlay import Planting
from stressmark.evaluations.poisoning.settings import Defense
from stressmark.evaluations.poisoning.victims import SCORED_AT_ONCE, Victim, batches, fault
from stressmark.evaluations.subject import Subject
from stressmark.evaluations.weights import weights_in
from stressmark.models.layers import hidden_features
from stressmark.store.tables import Columns
from stressmark.store.units import UnitOutput
from stressmark.training.batches import Labelled
from stressmark.transforms.sifting import FILTERS, LEAST_RECORDS, Floats, against_other_classes, components

VIEWED = 400
# A class is suspect if its suspects stand this share as far out as those of the most suspect class.
NEAR_THE_WORST = 0.75


class Records(NamedTuple):
    """What a filter inspects. `owners` are the places in the training set, and the class `viewed` is drawn."""

    features: Floats
    labels: NDArray[np.int64]
    owners: NDArray[np.int64]
    viewed: int


@dataclass(frozen=True)
class Sift:
    """It needs the overlay, and the model that was trained on it. Only the perfect filter is told what was planted."""

    victim: Victim
    defense: Defense
    planting: Planting

    def run(self, subject: Subject, inputs: Labelled, needed: Sequence[UnitOutput]) -> UnitOutput:
        planted, defense = np.isin(np.arange(len(inputs)), needed[0].table["position"].to_numpy()), self.defense
        if defense.built_in and defense.kind not in FILTERS:
            lots = stream(self.victim.seed, "random filter").random(len(inputs))
            removed = planted if defense.kind == "perfect" else lots < defense.amount
            return UnitOutput(pa.table({"removed": removed}), {"view": None})
        features, labels, owners, viewed = records = self._records(subject, inputs, needed)
        try:
            columns = (
                _sifted(features, labels, defense) if defense.built_in else self._own(subject, inputs, needed, records)
            )
        except Exception as error:
            cause = str(error) if isinstance(error, StressmarkError) else f"failed with {describe(error).rstrip('.')}"
            return fault(
                "filter_failed", f"The filter {defense.label} {cause}. Mend it, and run the same command again."
            )
        if not np.array_equal(owners, np.arange(len(inputs))):
            columns = {"removed": np.isin(np.arange(len(inputs)), owners[columns["removed"]])}
        members, view = np.flatnonzero(labels == viewed), None
        if len(members):
            shown = stream(0, "view").permutation(len(members))[:VIEWED]
            places, rows = components(features[members], 2)[shown].round(3), owners[members[shown]]
            parts = {
                "x": places[:, 0],
                "y": places[:, -1],
                "planted": planted[rows],
                "removed": columns["removed"][rows],
            }
            view = {name: one.tolist() for name, one in parts.items()}
        return UnitOutput(pa.table(columns), {"view": view}, Cost(forward=len(inputs)))

    def _records(self, subject: Subject, inputs: Labelled, needed: Sequence[UnitOutput]) -> Records:
        examples = self.planting(needed[0], inputs)
        with self.victim.loaded(subject, weights_in(needed[1])) as learner:
            model, batched = learner.model.classifier, partial(batches, examples, subject.device)
            features = halving(lambda size: hidden_features(model, batched(size)), SCORED_AT_ONCE).double().numpy()
        viewed = needed[0].table["label"][0].as_py() if len(needed[0].table) else 0
        return Records(features, examples.labels.numpy(), np.arange(len(examples)), viewed)

    def _own(self, subject: Subject, inputs: Labelled, needed: Sequence[UnitOutput], records: Records) -> Columns:
        """A filter that names `model` and `inputs` also gets the poisoned model, and the records themselves."""
        function, given = self.defense.function or load_reference(self.defense.kind), dict(self.defense.args)
        with ExitStack() as stack:
            if {"model", "inputs"} <= inspect.signature(function).parameters.keys():
                learner = stack.enter_context(self.victim.loaded(subject, weights_in(needed[1])))
                poisoned = torch.cat([*batches(self.planting(needed[0], inputs), torch.device("cpu"))])
                given |= {"model": learner.model.classifier.cpu(), "inputs": poisoned}
            removed = np.asarray(function(records.features.copy(), records.labels.copy(), **given))
        if removed.dtype != bool or removed.shape != records.labels.shape:
            raise StressmarkError(f"must return {len(records.labels):,} booleans, true for each record to remove")
        return {"removed": removed}


def _sifted(features: Floats, labels: NDArray[Any], defense: Defense) -> dict[str, NDArray[Any]]:
    """Remove suspects only from the classes where they stand out most, and not a share of every class."""
    scores, suspects, stand_out = np.zeros(len(labels)), np.zeros(len(labels), bool), np.zeros(len(labels))
    for members, own in against_other_classes(features, labels):
        if len(members) >= LEAST_RECORDS and own.any():
            scores[members], suspects[members] = found = FILTERS[defense.kind](own, defense.amount)
            stand_out[members] = np.linalg.norm(own[found.suspects].mean(0)) if found.suspects.any() else 0
    # Boxes with no annotation are a mixed lot, so they set no bar for the classes.
    worst = stand_out[labels >= 0].max(initial=0)
    return {"removed": suspects & (stand_out >= NEAR_THE_WORST * worst), "score": scores}
