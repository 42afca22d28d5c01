"""What shows that a figure measures the model's leak, and not the audit or the two sets themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from stressmark.core.seeds import stream
from stressmark.evaluations.privacy.attacks import Audit, Loss
from stressmark.evaluations.privacy.roc import Roc
from stressmark.evaluations.privacy.signals import Flags, Floats, Signals
from stressmark.evaluations.subject import Subject
from stressmark.store.units import UnitOutput

# A control is off chance beyond so many standard deviations, which a sound audit is once in a thousand runs.
OFF_CHANCE = 3.3
MOST_RECORDS = 5000
LEAST_RECORDS = 10
MOST_FEATURES = 128

Guess = Callable[[NDArray[Any], Flags, NDArray[Any], np.random.Generator], Floats]


def blind_features(batch: Tensor) -> Tensor:
    """Return features in which another source, brightness, sharpness or encoding would show."""
    if batch.ndim == 2:
        kept = batch if batch.shape[1] <= MOST_FEATURES else functional.adaptive_avg_pool1d(batch, MOST_FEATURES)
        return torch.cat([kept, batch.mean(1, keepdim=True), batch.square().mean(1, keepdim=True)], 1)
    planes, steps = batch.flatten(2), (batch.diff(dim=axis).abs().flatten(2).mean(2).nan_to_num() for axis in (2, 3))
    tones = (planes.mean(2), planes.std(2, correction=0), planes.amin(2), planes.amax(2), *steps)
    form = torch.tensor(batch.shape[2:]).expand(len(batch), 2), (255 * planes).frac().mean(2)
    return torch.cat([*tones, *form, functional.adaptive_avg_pool2d(batch.mean(1), 4).flatten(1)], 1)


def blind_baseline(features: NDArray[Any], member: Flags, seed: int) -> dict[str, Any] | None:
    """Try to tell members from the records alone."""
    from sklearn.ensemble import RandomForestClassifier

    def guess(known: NDArray[Any], truth: Flags, asked: NDArray[Any], draws: np.random.Generator) -> Any:
        leaf, state = max(len(known) // 100, 2), int(draws.integers(2**31))
        forest = RandomForestClassifier(40, min_samples_leaf=leaf, random_state=state)
        return forest.fit(known, truth).predict_proba(asked)[:, 1]

    method = "a forest that sees the records and their labels, and never the model"
    return _blind(guess, features, member, seed, method)


def label_baseline(labels: NDArray[Any], member: Flags, seed: int) -> dict[str, Any] | None:
    """Try to tell members from the labels alone, which hold no more than each class's share of members."""

    def guess(known: NDArray[Any], truth: Flags, asked: NDArray[Any], _: np.random.Generator) -> Any:
        classes = np.unique(np.concatenate([known, asked]), return_inverse=True)[1]
        seen, members = (np.bincount(classes[: len(known)], weights, len(classes)) for weights in (None, truth))
        # Laplace's rule, so that a rare class counts for little.
        return ((members + 1) / (seen + 2))[classes[len(known) :]]

    return _blind(guess, labels, member, seed, "each class's share of members, from the labels alone")


def _blind(guess: Guess, features: NDArray[Any], member: Flags, seed: int, method: str) -> dict[str, Any] | None:
    """Score each half of a balanced sample by what the other half teaches."""
    draws, count = stream(seed, "blind"), min(int(member.sum()), int((~member).sum()), MOST_RECORDS // 2)
    if count < LEAST_RECORDS:
        return None
    chosen = np.concatenate([draws.permutation(np.flatnonzero(side))[:count] for side in (member, ~member)])
    features, member = features[chosen], member[chosen]
    first, scores = np.arange(2 * count) % 2 == 0, np.zeros(2 * count)
    for half in (first, ~first):
        scores[half] = guess(features[~half], member[~half], features[half], draws)
    # The halves have each other's luck in common, which can double the variance.
    return _control(Roc.of(scores, member), method, 2**0.5)


def null_test(
    attack: Audit | None, signals: Signals | None, scores: Floats, member: Flags, seed: int
) -> dict[str, Any] | None:
    """Audit where there is nothing to find: a reference model, or else a random split of the non-members."""
    if attack and signals and len(signals.references):
        pretended = signals.with_reference_as_target()
        usable = (
            attack.cheap and (~pretended.trained).any(0).all() and ("online" not in attack.needs or pretended.online)
        )
        attack = attack if usable else Loss(kind="loss")
        method = f"{attack.kind} on a reference model, whose training had nothing to do with the membership"
        return _control(Roc.of(attack.score(pretended, seed), member), method)
    if (count := int((~member).sum())) < 2 * LEAST_RECORDS:
        return None
    halves = stream(seed, "null").permutation(count) % 2 == 0
    return _control(Roc.of(scores[~member], halves), "one random half of the non-members against the other")


def _control(roc: Roc, method: str, widening: float = 1.0) -> dict[str, Any]:
    auc = roc.auc().model_copy(update={"better": "neither", "bound": "neither"})
    assert auc.value is not None
    return {
        "auc": auc.model_dump(),
        "method": method,
        "passed": abs(auc.value - 0.5) <= OFF_CHANCE * widening * roc.chance_spread,
    }


@dataclass(frozen=True)
class BlindBaseline:
    seed: int

    def run(self, subject: Subject, inputs: tuple[NDArray[Any], Flags], needed: Sequence[UnitOutput]) -> UnitOutput:
        return UnitOutput(pa.table({"unused": [0]}), {"control": blind_baseline(*inputs, self.seed)})
