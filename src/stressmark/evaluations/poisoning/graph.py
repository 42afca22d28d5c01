"""The units of a poisoning evaluation. What two variants share has one key, so nothing is trained twice."""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, replace
from typing import Any, ClassVar

from stressmark.attacks.poisons.baddet import BadDet
from stressmark.attacks.poisons.triggers import Trigger
from stressmark.core.hashing import digest
from stressmark.evaluations.base import Context, Unit, Work
from stressmark.evaluations.poisoning.filtering import Sift
from stressmark.evaluations.poisoning.overlay import Planting, overlaid
from stressmark.evaluations.poisoning.planting import Plot
from stressmark.evaluations.poisoning.scenario import Pipeline
from stressmark.evaluations.poisoning.settings import Defense, PoisoningSettings
from stressmark.evaluations.poisoning.victims import Train, Victim, victim_seed

VERSION = 3
SHOWN_RECORDS = 8


@dataclass(frozen=True)
class Trial:
    """One variant at one seed. `units` has all that it rests on, in an order in which they can run."""

    control: Unit
    planted: Unit
    sifted: Unit | None
    asked: Unit
    shown: Unit | None
    units: list[Unit]


class Graph(ABC):
    """A task says how records are planted and read, how a filter sees them, and how a model is asked."""

    sift: ClassVar[type[Sift]] = Sift

    def __init__(self, settings: PoisoningSettings, scenario: Pipeline, context: Context, plot: Plot | BadDet) -> None:
        self.settings, self.scenario, self.context, self.plot = settings, scenario, context, plot
        recipe, train, trigger = settings.recipe, scenario.train, plot.trigger and plot.trigger.digest()
        self.planting: Planting = overlaid
        self._pipeline = digest(
            VERSION, scenario.learner.hash, recipe.course(), recipe.epochs, train.hash, train.low, train.high
        )
        self._plot = digest([trigger if isinstance(part, Trigger) else part for part in astuple(plot)])
        self._aimed = digest(context.data.hash, scenario.aimed.tolist(), trigger)
        self._epoch = len(scenario.examples) * recipe.epochs

    def trial(self, fraction: float, defense: Defense | None, number: int) -> Trial:
        victim, (*crafted_on, planted) = self._victim(number), self._planted(self.scenario.counts[fraction], number)
        control, sifted, planted = self._trained(victim), None, self._triggered(planted)
        steps = [planted, self._trained(victim, None, planted) if self.scenario.counts[fraction] else control]
        if defense and defense.filters:
            sifted = self._unit(
                self.sift(victim, defense, self.planting), self._of(defense), steps, len(self.scenario.examples)
            )
            steps.append(sifted := replace(sifted, reusable=sifted.reusable and defense.built_in))
        steps += [self._trained(victim, defense, *steps)] if defense else []
        asked = [self._triggered(self._asked(victim, one)) for one in (control, steps[-1])]
        shown = None if number else self._shown(planted, self._kept(self.scenario.counts[fraction]))
        units = [control, asked[0], *crafted_on, *steps, asked[1], *filter(None, [shown])]
        return Trial(asked[0], planted, sifted, asked[1], shown, units)

    @abstractmethod
    def _planted(self, count: int, number: int) -> list[Unit]:
        """Return the unit that plants records at the seed of this `number`, after those that it needs."""

    @abstractmethod
    def _asked(self, victim: Victim, trained: Unit) -> Unit: ...

    @abstractmethod
    def _showing(self, keep: int) -> Work: ...

    def _triggered(self, unit: Unit) -> Unit:
        """No key covers the code of a user's own trigger."""
        return replace(unit, reusable=False) if self.plot.trigger and self.plot.trigger.function else unit

    def _shown(self, planted: Unit, keep: int) -> Unit:
        """A unit of its own, so that no training depends on how many examples are kept."""
        unit = self._unit(self._showing(keep), keep, [planted], 0)
        return replace(unit, load_inputs=lambda: (self.scenario.examples, self.scenario.train.rows))

    def _victim(self, number: int) -> Victim:
        return Victim(self.scenario.spec, self.settings.recipe, victim_seed(self.context.seed, number))

    def _trained(self, victim: Victim, defense: Defense | None = None, *needs: Unit) -> Unit:
        work = Train(victim, defense, self.planting)
        hardened = victim.recipe.adversary and victim.recipe.adversary.model_dump()
        return self._unit(work, [victim.seed, self._of(defense), hardened], list(needs), self._epoch)

    def _kept(self, count: int) -> int:
        wish = self.context.keep_examples
        return wish if isinstance(wish, int) else {"all": count, "none": 0, "auto": SHOWN_RECORDS}[wish]

    def _unit(self, work: Work, method: Any, needs: list[Unit], weight: int) -> Unit:
        keys, reusable = tuple(unit.key for unit in needs), self.scenario.learner.model.reusable
        key = digest(type(work).__name__, self._pipeline, method, keys)
        return Unit(key, work, lambda: self.scenario.examples, keys, weight, reusable, witnessed=False)

    def _of(self, defense: Defense | None) -> Any:
        return defense and [defense.kind, defense.amount, defense.built_in, repr(defense.args)]
