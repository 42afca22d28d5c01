"""What every membership attack reads: the outputs of the target and of the reference models on the same records."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
# logsumexp makes several copies of what it is given.
VALUES_AT_ONCE = 2**16


def confidence(logits: NDArray[Any], labels: NDArray[Any]) -> Floats:
    """Return ln(p / (1 - p)) of the true class. From logits and in float64, it does not saturate where p does."""
    odds, size = np.empty(len(labels)), max(VALUES_AT_ONCE // logits.shape[1], 1)
    for part in (slice(first, first + size) for first in range(0, len(labels), size)):
        rivals, own = logits[part].astype(np.float64), (np.arange(len(labels[part])), labels[part])
        odds[part], rivals[own] = rivals[own], -np.inf
        odds[part] -= special.logsumexp(rivals, axis=1)
    return odds


@dataclass(frozen=True)
class Signals:
    """The first `audited` records are those to score. The rest are the population, which the target never saw.

    `target` is each record's `confidence`, `references` that of each reference model, (models, records), and `trained`
    says which records each of those saw. Which audited records are members is not here, so no attack can use it.

    `features` are the outputs of one of the reference models' layers. `known` is there if the rest are no population,
    but records of which the attacker knows whether they are members.
    """

    audited: int
    labels: NDArray[np.int64]
    target: Floats
    references: Floats
    trained: Flags
    target_logits: NDArray[Any] | None = None
    reference_logits: NDArray[Any] | None = None
    training_size: int = 0
    features: NDArray[Any] | None = None
    known: Flags | None = None

    @staticmethod
    def of(audited: int, labels: NDArray[Any], logits: NDArray[Any], others: NDArray[Any], trained: Flags) -> "Signals":
        references = np.empty((len(others), len(labels)))
        for row, one in zip(references, others, strict=True):
            row[:] = confidence(one, labels)
        size = round(trained.sum(1).mean()) if len(trained) else 0
        return Signals(audited, labels, confidence(logits, labels), references, trained, logits, others, size)

    @property
    def online(self) -> bool:
        """Whether each audited record was in some reference model's training."""
        return bool(self.trained[:, : self.audited].any(0).all())

    def mean(self, values: Iterable[Floats], *, inside: bool) -> Floats:
        """Average each model's values over the models that saw, or did not see, each record. With none it is NaN."""
        total, chosen = np.zeros(len(self.target)), self.trained == inside
        for row, counts in zip(values, chosen, strict=True):
            np.add(total, row, out=total, where=counts)
        with np.errstate(invalid="ignore"):
            total /= chosen.sum(0, dtype=np.int32)
        return total

    def tempered(self, temperature: float) -> "Signals":
        """Soften every model's probabilities, which sets apart those that all lie near 1."""
        assert self.target_logits is not None
        assert self.reference_logits is not None
        target, *others = (
            confidence(logits / temperature, self.labels) for logits in (self.target_logits, *self.reference_logits)
        )
        return replace(self, target=target, references=np.stack(others))

    def with_reference_as_target(self) -> "Signals":
        """Audit the first reference model, which knows nothing of the membership. Its twin is left out too."""
        return replace(
            self,
            target=self.references[0],
            references=self.references[2:],
            trained=self.trained[2:],
            target_logits=None if self.reference_logits is None else self.reference_logits[0],
            reference_logits=None if self.reference_logits is None else self.reference_logits[2:],
        )
