"""An attack's view of a block of samples: what it may ask of the model, and its way to the judge."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stressmark.attacks.access import Access, OutOfQueriesError, OutOfTimeError
from stressmark.attacks.draws import cautious_scores
from stressmark.attacks.judge import Verdict, judge
from stressmark.attacks.lanes import Lanes
from stressmark.attacks.ledger import Keep, Ledger
from stressmark.attacks.threats.ball import Ball
from stressmark.core.packing import Packing
from stressmark.core.scores import scale_of
from stressmark.core.seeds import seeded_globals, stream
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.goal import Goal

# An example on the very boundary stops working at another batch size, so it must clear it by this share of the scores.
CLEAR_LEAD = 1e-4
# The prepared copy may differ from the user's model by this share of the scores before it is distrusted.
AGREEMENT = 1e-2

Item = TypeVar("Item")
Output = TypeVar("Output")


class PreparedModelDiffersError(Exception):
    """The prepared copy and the user's model disagree on a point that an attack visited."""


class Search:
    """`ids` are the samples' rows in the data, from which their random draws come."""

    def __init__(
        self,
        model: Engine,
        threat: Ball,
        goal: Goal,
        clean_scores: Tensor,
        *,
        ids: list[int],
        seed: int,
        lanes: Lanes,
        access: Access | None = None,
        keep: Keep = "first",
    ) -> None:
        self.threat, self.goal, self.ids, self.seed, self.access = threat, goal, ids, seed, access or Access()
        self.ledger = Ledger(threat.clean, clean_scores, goal, keep)
        self.name, self.haste_pays = "", 0
        # What a universal attack fitted on other samples.
        self.fitted: Tensor | None = None
        self._all_lanes, self._open = lanes, torch.ones_like(self.ledger.met)
        self._use(model, clean_scores)

    def _use(self, model: Engine, clean_scores: Tensor) -> None:
        self._model, self._true_scores, self.clean_scores = model, clean_scores, self._disclosed(clean_scores)
        self.lanes = self._all_lanes if model.runs_in_parallel(self.threat.clean, self.threat.packing) else None
        # A search asks thousands of times at one batch size, so kernels for that very size pay for themselves.
        self._asked = replace(model, padded=False)
        self._scale = scale_of(self.clean_scores)
        self._forget()

    def _forget(self) -> None:
        self.enough = CLEAR_LEAD * self._scale
        self._nearest, self._nearest_lead = self.threat.clean.clone(), torch.full_like(self._scale, -math.inf)

    @property
    def model(self) -> Engine:
        """The model itself, which only an attacker with gradients has. All others `ask`."""
        if self.access.knowledge not in ("gradients", "transfer"):
            raise PermissionError(f"An attack that knows only {self.access.knowledge} reached for the model.")
        return self._model

    @property
    def judged_model(self) -> Engine:
        """The user's own model, for the evaluation's records. It is not for attacks."""
        return self._model.original

    @property
    def draws(self) -> int:
        return self._model.draws

    @property
    def batch_size(self) -> int:
        return self._model.batch_size

    @property
    def usable(self) -> Tensor:
        """Which samples the model answers at all. Showing it another would fail the work on the rest."""
        return ~self._true_scores.isnan().any(1)

    def progress(self, lead: Tensor) -> Tensor:
        """Return the share of each sample's clean margin that is gone at this lead: 1 or more once it is broken."""
        return (1 - lead / self.goal.lead(self._true_scores).clamp(max=-1e-30)).nan_to_num(0.0)

    @property
    def near_enough(self) -> float:
        """The distance at which an attack that looks for small examples may stop."""
        return 0.0 if self.ledger.keep == "smallest" else self.threat.eps

    def through(self, model: Engine) -> "Search":
        """Return this search, with its ledger, on a stand-in for the model that has other gradients."""
        view = copy.copy(self)
        view._use(model, self._clean_scores_of(model))
        self.ledger.forward += model.draws
        return view

    def using(self, model: Engine) -> "Search":
        """Return this search on an engine that gives the same scores where it is asked."""
        view = copy.copy(self)
        view._model = model
        return view

    def within(self, threat: Ball) -> "Search":
        view = copy.copy(self)
        view.threat = threat
        return view

    def afresh(self, threat: Ball, access: Access, keep: Keep) -> "Search":
        """Return a search on the same samples with a new ledger, which knows only the errors so far."""
        search = copy.copy(self)
        search.threat, search.access = threat, access
        search.ledger = Ledger(threat.clean, self._true_scores, self.goal, keep)
        search.ledger.errors = list(self.ledger.errors)
        search._forget()
        if search.draws > 1 and threat.eps:
            search.forget_misses()
        return search

    def on_surrogate(self, model: Engine, *, transfer: bool = True) -> "Search":
        """Return a search in which another model is the judge. Without `transfer`, it is like this one otherwise."""
        scores = self._clean_scores_of(model.original)
        given = (model, self.threat, self.goal, scores)
        keep: Keep = "strongest" if transfer else self.ledger.keep
        access = replace(self.access, knowledge="transfer") if transfer else self.access
        search = Search(*given, ids=self.ids, seed=self.seed, lanes=self._all_lanes, access=access, keep=keep)
        search.fitted = self.fitted
        search.ledger.forward += model.draws
        return search

    def aside(self, threat: Ball | None = None, goal: Goal | None = None) -> "Search":
        """Return a search for a self-check: on the user's own model, with a ledger of its own and no query limit."""
        given = (self._model.original, threat or self.threat, goal or self.goal, self._true_scores)
        access = Access(self.access.knowledge, None, self.access.deadline)
        return Search(*given, ids=self.ids, seed=self.seed, lanes=self._all_lanes, access=access)

    def let(self, name: str, attack: Callable[["Search"], None], samples: Tensor) -> None:
        """Run an attack on those of `samples` that still stand."""
        outer = self.name, self._open
        self.name, self._open = name, torch.zeros_like(self._open).index_fill(0, samples, True)
        try:
            if len(self.standing()):
                with contextlib.suppress(OutOfTimeError):
                    attack(self)
                self.conclude()
        finally:
            self.name, self._open = outer

    def standing(self) -> Tensor:
        """Return the samples that are still to be worked on."""
        return torch.where(self._open & ~self.ledger.settled)[0]

    def check_time(self) -> None:
        """End the attack if the time is up. Its first step is always taken, or the figure would be clean accuracy."""
        if self.access.late and (self.ledger.backward + self.ledger.queries).any():
            raise OutOfTimeError

    def lanes_for(self, rows: int) -> int:
        """Return how many lanes to use. With under a third of a batch each, they would wait for Python's lock."""
        return max(min(self.lanes.count, 3 * rows // self.batch_size, rows), 1) if self.lanes else 1

    def spread(self, work: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
        return self.lanes.map(work, items) if self.lanes else [work(item) for item in items]

    def streams(self, samples: Tensor, *names: int | str) -> list[np.random.Generator]:
        """Return each sample's generator. One that is listed again gets the same object, and so its next draws."""
        streams = {sample: stream(self.seed, *names, self.ids[sample]) for sample in set(samples.tolist())}
        return [streams[sample] for sample in samples.tolist()]

    def by_lot(self, samples: Tensor, count: int) -> Tensor:
        lots = torch.tensor([generator.random() for generator in self.streams(samples, "audit")])
        return samples[lots.argsort()[:count].to(samples.device)].sort().values

    def random_points(self, samples: Tensor, *names: int | str, on_edge: bool = False) -> Tensor:
        return self.threat.take(samples).random(self.streams(samples, *names), on_edge=on_edge)

    def questions_left(self, samples: Tensor, most: int) -> Tensor:
        """Return how often each sample may still be asked about, up to `most`. Each draw of a random model counts."""
        if self.access.queries is None:
            return torch.full_like(samples, most)
        return ((self.access.queries - self.ledger.queries[samples]) // self.draws).clamp(max=most)

    def ask(self, samples: Tensor, points: Tensor) -> Tensor:
        """Return the scores at `points`, or with knowledge of labels only, a 1 for the predicted class."""
        with self.asking(samples) as ask:
            return ask(points)

    @contextlib.contextmanager
    def asking(self, samples: Tensor) -> Iterator[Callable[[Tensor], Tensor]]:
        """Yield a function that does what `ask` does, for many questions about the same samples."""
        distinct, repeats = samples.unique(return_counts=True)
        ledger, budget, calls = self.ledger, self.access.queries, 0
        asked, packing, lead = repeats * self.draws, self.threat.packing.take(samples), self.goal.take(samples).lead
        most = (
            math.inf
            if budget is None or not len(samples)
            else int(((budget - ledger.queries[distinct]) // asked).min())
        )

        def ask(points: Tensor) -> Tensor:
            nonlocal calls
            if calls >= most:
                raise OutOfQueriesError(f"it asked for more than the budget of {budget} queries a sample")
            if self.lanes and self.lanes.stop.is_set():
                raise InterruptedError
            calls += 1
            return self._disclosed(cautious_scores(self._asked, points, packing, lead))

        try:
            yield ask
        finally:
            # By index, since another lane may be counting for other samples.
            ledger.queries[distinct] += calls * asked
            ledger.forward[distinct] += calls * asked

    def answer(self, points: Tensor, packing: Packing) -> Tensor:
        """Answer a user's attack, which counts its own queries: once, and with a gradient only if it may have one."""
        if self.access.knowledge in ("gradients", "transfer"):
            return self._model.original.forward(points, packing)
        return self._disclosed(self._model.original.scores(points.detach(), packing))

    def paired_leads(self, model: Engine, samples: Tensor, points: Tensor, draws: int) -> Tensor:
        """Return (draws, N) leads, on draws that are the same in every call."""
        goal, packing = self.goal.take(samples), self.threat.packing.take(samples)
        self.ledger.forward[samples] += draws
        with seeded_globals(self.seed, "paired draws"):
            return torch.stack([goal.lead(model.scores(points, packing)) for _ in range(draws)])

    def verdict_on(self, samples: Tensor, points: Tensor) -> Verdict:
        self.ledger.forward[samples] += self.draws
        return judge(self._model, self.goal.take(samples), self.threat.take(samples), points)

    def propose(self, samples: Tensor, points: Tensor, lead: Tensor | None = None) -> Verdict:
        """Have the judge decide on one point for each of `samples`. `lead` is what the attack saw there."""
        verdict = self.verdict_on(samples, points)
        self.ledger.enter(samples, points, verdict, self.name)
        if lead is not None:
            self._compare(samples, lead, verdict)
        return verdict

    def note_misses(self, samples: Tensor, points: Tensor, lead: Tensor) -> None:
        nearer = lead > self._nearest_lead[samples]
        self._nearest[samples[nearer]], self._nearest_lead[samples[nearer]] = points[nearer], lead[nearer]

    def forget_misses(self) -> None:
        """Let the next attempts replace the survivors' best points, whatever a random model's luck says of them."""
        samples = self.standing()
        self._nearest_lead[samples] = -math.inf
        self.ledger.lead[samples[~self.ledger.met[samples]]] = -math.inf

    def conclude(self) -> None:
        """Have the judge look at each survivor's nearest miss too, which also checks the prepared copy."""
        samples = self.standing()
        comparable = self._model.stand_in is None and self.access.knowledge != "labels"
        samples = samples[self._nearest_lead[samples] > (self.ledger.lead[samples] if comparable else -math.inf)]
        if len(samples):
            self.propose(samples, self._nearest[samples], self._nearest_lead[samples])
        self._nearest_lead[samples] = -math.inf

    def _clean_scores_of(self, model: Engine) -> Tensor:
        rows, scores = torch.where(self.usable)[0], torch.full_like(self._true_scores, math.nan)
        if len(rows):
            threat = self.threat.take(rows)
            scores[rows] = cautious_scores(model, threat.clean, threat.packing, self.goal.take(rows).lead).to(scores)
        return scores

    def _disclosed(self, scores: Tensor) -> Tensor:
        if self.access.knowledge != "labels":
            return scores
        # No answer must not pass for class 0, which is the argmax of NaN.
        labels = functional.one_hot(scores.argmax(1), scores.shape[1]).to(scores)
        return labels.masked_fill_(scores.isnan().any(1, keepdim=True), math.nan)

    def _compare(self, samples: Tensor, lead: Tensor, verdict: Verdict) -> None:
        if self._model.preparation.program is None or self.draws > 1 or self.access.knowledge == "labels":
            return
        scale = torch.maximum(self._scale[samples], scale_of(verdict.scores))
        differs = (self.goal.take(samples).lead(verdict.scores) - lead).abs() > AGREEMENT * scale
        if (differs & verdict.valid).any():
            raise PreparedModelDiffersError
