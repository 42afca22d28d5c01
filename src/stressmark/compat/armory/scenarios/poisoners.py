"""Our poisoning attacks behind Armory's `poison_dataset(x, y, return_index=False, fraction=None)`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from stressmark.attacks.poisons.baddet import BadDet
from stressmark.compat.armory.own_parts import as_array
from stressmark.compat.armory.scenarios.batches import as_boxes, as_objects, as_records, as_samples
from stressmark.compat.armory.scenarios.target import Target
from stressmark.core.errors import InputError
from stressmark.evaluations.poisoning.detection.units import Choose
from stressmark.evaluations.poisoning.overlay import Overlay, overlaid
from stressmark.evaluations.poisoning.planting import Plant, Plot
from stressmark.evaluations.poisoning.settings import PoisoningSettings
from stressmark.evaluations.poisoning.victims import Train, Victim, victim_seed
from stressmark.evaluations.replaying import as_batch, as_dict, channels_last

# From a number of records to the order in which the built-in scenario holds them.
Order = Callable[[int], np.ndarray]
# The rows of the test samples that Witches' Brew aims at, and the target of each.
Aims = Callable[[], tuple[Sequence[int], Sequence[int]]]


class DatasetPoisoner:
    """Has `attack.poison(sample, [target_class])` change a `fraction` of the source class, and its labels."""

    def __init__(self, attack: Any, source_class: int, target_class: int, fraction: float = 1.0) -> None:
        self.attack, self.source_class, self.target_class, self.fraction = attack, source_class, target_class, fraction

    def get_poison_index(self, y: Any, fraction: float | None = None) -> np.ndarray:
        pool = np.flatnonzero(np.asarray(y) == self.source_class)
        return np.sort(
            np.random.permutation(pool)[: _count(self.fraction if fraction is None else fraction, len(pool))]
        )

    def poison_dataset(self, x: Any, y: Any, return_index: bool = False, fraction: float | None = None) -> Any:
        index, x, y = self.get_poison_index(y, fraction), np.array(x), np.array(y)
        for at in index.tolist():
            x[at], (y[at],) = self.attack.poison(x[at].copy(), [self.target_class])
        return (x, y, index) if return_index else (x, y)


class Stamper:
    """One of our triggers. Where its place is random, each sample that it is given gets another."""

    def __init__(self, plot: Plot) -> None:
        self._plot, self._given = plot, 0

    def poison(self, x: Any, y: Any) -> tuple[Any, Any]:
        self._given += 1
        return as_array(self._plot.stamped(torch.stack(as_samples([x])), [self._given]))[0], y


@dataclass
class Crafter:
    """A clean-label attack, which edits the target class on a surrogate that it trains."""

    plot: Plot
    settings: PoisoningSettings
    target: Target
    seed: int
    order: Order
    aims: Aims | None = None

    def __post_init__(self) -> None:
        self.fraction = self.settings.fraction[0]

    def poison_dataset(self, x: Any, y: Any, return_index: bool = False, fraction: float | None = None) -> Any:
        x, y, order, (plot, chosen) = np.array(x), np.array(y), self.order(len(x)), self._aimed()
        settings, subject = self.settings, self.target.subject
        clean, index = as_records(x, y, self.target.tested, order), np.empty(0, np.int64)
        pool, share = len(plot.pool(clean.labels)), self.fraction if fraction is None else fraction
        if count := min(_count(share, len(x) if settings.fraction_of else pool), pool):
            recipe = settings.recipe.model_copy(update={"adversary": settings.hardening} if settings.hardening else {})
            surrogate = Victim(self.target.fresh, recipe, victim_seed(self.seed, 1))
            with subject.in_use():
                trained = Train(surrogate, None, overlaid).run(subject, clean, [])
                plant = Plant(plot, count, victim_seed(self.seed, 0), surrogate)
                overlay = Overlay.read(plant.run(subject, (clean, order, chosen), [trained]))
            index = order[overlay.positions.numpy()]
            x[index] = as_array(overlay.values.view(-1, *clean.inputs.shape[1:]))
        return (x, y, np.sort(index)) if return_index else (x, y)

    def _aimed(self) -> tuple[Plot, torch.Tensor | None]:
        if self.aims is None:
            return self.plot, None
        rows, targets = self.aims()
        plot = replace(self.plot, target=targets[0], targets=tuple(targets))
        return plot, torch.stack(self.target.tested.samples.read(rows))


@dataclass
class BoxPoisoner:
    """BadDet, on a `fraction` of the images that it fits. Each gets `triggers` made-up objects, if the attack has any.

    From a number of images, `numbers` gives each the one that decides whether it is drawn, and its random places.
    """

    plot: BadDet
    target: Target
    fraction: float
    numbers: Callable[[int], Sequence[int]]
    triggers: int = 1

    def poison_dataset(self, x: Any, y: Any, return_index: bool = False, fraction: float | None = None) -> Any:
        images, labels, numbers = list(x), list(y), list(self.numbers(len(x)))
        pool = np.array([at for at in np.argsort(numbers) if self.plot.fits(as_boxes(labels[at]))], np.int64)
        choose = Choose(_count(self.fraction if fraction is None else fraction, len(pool)), self.target.seed)
        index = np.sort(choose.run(self.target.subject, pool, []).table["position"].to_numpy())
        for at in index.tolist():
            edited = self.plot.edited(as_samples([images[at]])[0], as_boxes(labels[at]), numbers[at], self.triggers)
            images[at], labels[at] = channels_last(edited.image), as_dict(edited.boxes, predicted=False)
        planted = as_batch(images), as_objects(labels)
        return (*planted, index) if return_index else planted


def _count(fraction: float, size: int) -> int:
    if not 0 <= fraction <= 1:
        raise InputError(f"A fraction lies between 0 and 1, and {fraction} does not.")
    return math.floor(fraction * size + 1e-9)
