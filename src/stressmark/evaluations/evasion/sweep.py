"""Attacks one block of samples at every budget, sharing what one budget shows with the others."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from stressmark.attacks.base import Attack
from stressmark.attacks.checks import check_something_breaks
from stressmark.attacks.ledger import Keep, Ledger
from stressmark.attacks.search import PreparedModelDiffersError, Search
from stressmark.attacks.second_opinion import second_opinion
from stressmark.attacks.transfer import transfer
from stressmark.core.checkpoints import Section, section, section_bookmark
from stressmark.core.results import Cost
from stressmark.evaluations.evasion.arms import Arm, Threat
from stressmark.evaluations.isolation import isolating
from stressmark.models.prepared.engine import Engine

# A curve with no budgets is put to the test just below these quantiles of its distances.
TRIAL_QUANTILES, TRIAL_SHARE = (0.25, 0.5, 0.75), 0.95
# So many budgets gain little from another order, and in the given one, adding a budget changes no earlier one's work.
MOST_IN_GIVEN_ORDER = 3


@dataclass
class Sweep:
    """`blank` is a search on which nothing has run. `ledgers` has one for each budget, and under None the smallest.

    If `lasting`, the ledgers stay in the cache, for a later run with further budgets.
    """

    arm: Arm
    threat: Threat
    blank: Search
    surrogate: Engine | None
    fitted: dict[float, Tensor]
    is_prepared: bool = False
    lasting: bool = False
    ledgers: dict[float | None, Ledger] = field(default_factory=dict)
    seconds: dict[float | None, float] = field(default_factory=dict)
    sections: dict[float | None, Section] = field(default_factory=dict)
    restored: set[float | None] = field(default_factory=set)
    cut_short: bool = False

    def run(self) -> None:
        minimal = [attack for attack in self.arm.attacks if attack.minimal]
        bounded = [attack for attack in self.arm.attacks if not attack.minimal]
        with self._searching(None, "smallest", 2 if bounded else 1) as smallest:
            if minimal:
                self._once(smallest, (), partial(self._attack, smallest, minimal, ~smallest.ledger.met))
        budgets = self.threat.budgets or self._trial_budgets(smallest.ledger, TRIAL_QUANTILES if bounded else (0.5,))
        spares = self.arm.thorough and self.blank.draws == 1
        # Breaking is cheap and surviving is dear. From the top down, each sample has to survive only once.
        is_few = 0 < len(self.threat.budgets) <= MOST_IN_GIVEN_ORDER
        order = list(budgets) if is_few else sorted(budgets, reverse=spares)
        for done, eps in enumerate(order):
            larger = [other for other in order[:done] if other > eps and spares]
            above = self.ledgers[min(larger)] if larger else None
            with self._searching(eps, "first", len(budgets) - done) as search:
                self._once(search, order[: done + 1], partial(self._work_at, search, smallest, bounded, above))
            smallest.ledger.adopt(search.ledger, smallest.threat)
        self._settle(smallest, sorted(budgets))

    def own_cost(self, eps: float | None, cost: Cost) -> Cost:
        """Take from an entry's cost what checkpoints spared. The first entry bears the shared work."""
        for other, part in self.sections.items():
            if (other if other in self.threat.entries else self.threat.entries[0]) == eps:
                cost = part.without_spared(cost)
        return cost

    def _once(self, search: Search, budgets: Sequence[float], work: Callable[[], None]) -> None:
        """Work at the last of `budgets`, unless its ledger is stored. That depends on none that come after it."""
        eps, ledger = budgets[-1] if budgets else None, search.ledger
        with section(list(budgets), self.is_prepared) as self.sections[eps]:
            bookmark = section_bookmark(lasting=self.lasting)
            if bookmark and ledger.restore_from(bookmark):
                self.restored.add(eps)
                return
            work()
            if bookmark and bookmark.wants_result() and not ledger.failed.any():
                ledger.keep_at(bookmark)

    def _work_at(self, search: Search, smallest: Search, attacks: list[Attack], above: Ledger | None) -> None:
        ledger = search.ledger
        ledger.adopt(smallest.ledger, search.threat)
        ledger.inherit_doubts(above or smallest.ledger)
        ledger.errors = [
            None if broken else error
            for broken, error in zip(ledger.broken.tolist(), smallest.ledger.errors, strict=True)
        ]
        if not search.threat.eps:
            return
        # With neither a budget nor a further attack, this is only a check, which must not add to the figures.
        if self.arm.minimal and (attacks or self.threat.budgets):
            if not any(attack.own_queries for attack in self.arm.attacks):
                ledger.queries += smallest.ledger.queries
            self._guarded(search, "shortened", partial(_shorten, examples=smallest.ledger), smallest.ledger.broken)
        if above is not None:
            ledger.spared = ~(above.met | ledger.met | above.failed)
            ledger.gains_above = None if above.signals["escalated"] else above.gains
        self._attack(search, attacks, ~ledger.spared)
        if self.arm.also_transferred and (attacks or self.threat.budgets):
            self._guarded(search, "transferred", self._from_surrogate(self.arm.transferred), ~ledger.met)
        if not ((self.arm.baseline and self.surrogate) or search.access.late or self.arm.unchecked):
            self._check(search)

    def _check(self, search: Search) -> None:
        ledger, arm = search.ledger, self.arm
        doubtful = any(attack.checked for attack in arm.attacks) and not arm.thorough
        if doubtful and arm.access.knowledge in ("gradients", "scores"):
            # A search on scores is its own check, but does not make up for gradients that misled another attack.
            self._guarded(
                search, "self-check", second_opinion, ~ledger.searched | ledger.probed | ledger.searched_outside
            )
        elif doubtful and not all(attack.built_in for attack in arm.attacks):
            ledger.signals["unchecked"] += 1
        if not any(other.broken.any() for other in self.ledgers.values()):
            self._guarded(search, "self-check", check_something_breaks, ~ledger.spared)

    def _attack(self, search: Search, attacks: Sequence[Attack], wanted: Tensor) -> None:
        for attack in attacks:
            run = self._from_surrogate(attack) if search.access.knowledge == "transfer" else attack.run
            self._guarded(search, attack.kind, run, wanted)

    def _from_surrogate(self, attack: Attack) -> Callable[[Search], None]:
        assert self.surrogate is not None
        return partial(transfer, surrogate=self.surrogate, attack=attack.run)

    def _guarded(self, search: Search, name: str, run: Callable[[Search], None], wanted: Tensor) -> None:
        ledger = search.ledger
        samples = torch.where(wanted & ~ledger.failed & ~ledger.settled)[0]
        for sample, error in isolating(
            partial(search.let, name, run), samples, passing=(PreparedModelDiffersError,)
        ).items():
            ledger.errors[sample] = None if ledger.met[sample] else f"{name}: {error}"

    @contextmanager
    def _searching(self, eps: float | None, keep: Keep, turns_left: int) -> Iterator[Search]:
        started, access, ball = time.time(), self.blank.access, self.blank.threat
        if access.deadline < math.inf:
            access = replace(access, deadline=started + (access.deadline - started) * 2 / (turns_left + 1))
        search = self.blank.afresh(ball if eps is None else ball.resized(eps), access, keep)
        search.fitted, self.ledgers[eps] = self.fitted.get(eps or 0.0), search.ledger
        yield search
        self.seconds[eps] = time.time() - started
        self.cut_short |= access.late and bool(search.ledger.forward.any())

    def _trial_budgets(self, smallest: Ledger, quantiles: tuple[float, ...]) -> tuple[float, ...]:
        distances = smallest.distance[smallest.broken]
        if not len(distances):
            return (self.blank.threat.eps,)
        budgets = TRIAL_SHARE * distances.quantile(distances.new_tensor(quantiles))
        return tuple((budgets.floor() if self.threat.norm == "l0" else budgets).unique().tolist())

    def _settle(self, smallest: Search, budgets: list[float]) -> None:
        """Let an example, or a failure to evaluate, count at every larger budget too, and place the shared work."""
        if not self.threat.budgets:
            for eps in budgets:
                smallest.ledger.inherit_doubts(self.ledgers[eps])
                smallest.ledger.add_passes(self.ledgers.pop(eps))
                self.seconds[None] += self.seconds.pop(eps)
            return
        self.ledgers[self.threat.budgets[0]].add_passes(smallest.ledger)
        self.seconds[self.threat.budgets[0]] += self.seconds[None]
        for smaller, eps in itertools.pairwise(budgets):
            below, ledger = self.ledgers[smaller], self.ledgers[eps]
            ledger.adopt(smallest.ledger, smallest.threat.resized(eps))
            for sample in torch.where(below.failed & ~ledger.met)[0].tolist():
                ledger.errors[sample] = below.errors[sample]


def _shorten(search: Search, examples: Ledger) -> None:
    """Propose the examples that are too large, cut down to the budget."""
    samples = search.standing()
    threat = search.threat.take(samples)
    verdict = search.propose(samples, threat.shown(threat.project(examples.point[samples])))
    for sample in samples[verdict.success].tolist():
        search.ledger.broken_by[sample] = examples.broken_by[sample]
