"""How each kind of evaluation is made smaller, and how much work each of its units is."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from stressmark.attacks.access import DEFAULT_QUERIES
from stressmark.core.registry import EVALUATIONS
from stressmark.data.selection import Selection
from stressmark.evaluations.base import Context, Evaluation, Unit
from stressmark.evaluations.poisoning.planting import Plant
from stressmark.evaluations.poisoning.scenario import training_spec
from stressmark.evaluations.poisoning.settings import OF_ATTACK
from stressmark.evaluations.privacy.settings import OTHER_SETS
from stressmark.models.feeding import open_for
from stressmark.runner.estimating.extrapolation import ENOUGH_SECONDS, Load, Span
from stressmark.runner.staging import Staged

FIRST_STEPS = 2
TRACKED_FRAMES = 8
LEAST_RECORDS = 32
CRAFTING_STEPS = 3
# How far an attack's effort on a trained model may be from that on the untrained one.
UNTRAINED_DOUBT = (1 / 3, 8)
# The self-checks of a classifier's block go to its first few survivors, and can cost several times their attack.
PAST_THE_CHECKS, CHECKS_FACTOR = 32, 5
# ART's defaults.
COPYING_EPOCHS, INVERSION_STEPS = 10, 10_000


class Rehearsal:
    """A `size` runs from `first` to `most`. Here it is a number of samples, which suits any evaluation by blocks."""

    first = 1

    def __init__(self, staged: Staged) -> None:
        self.real: Any = staged.evaluation
        self.settings: Any = staged.settings
        self.context, self.most = staged.evaluation.context, len(staged.evaluation.context.data.rows)

    def at(self, size: int) -> Evaluation:
        return self._built(self.settings, self._first(size))

    def loads(self, evaluation: Any, size: int) -> dict[str, Load]:
        """Return each unit's, by its key. `size` is that of the rehearsal whose time is to be extrapolated."""
        data, units, length = evaluation.context.data, evaluation.units(), _mean_length(evaluation.context.data)
        blocks = Counter(type(unit.work) for unit in units)
        return {unit.key: Load(1, (unit.weight or len(data.rows) / blocks[type(unit.work)]) * length) for unit in units}

    def enough_seconds(self, size: int) -> float:
        return ENOUGH_SECONDS

    def doubted(self, span: Span, unit: Unit, size: int) -> Span:
        """Widen the span of a type of unit whose work depends on the model."""
        return span

    def caveat(self, size: int) -> str | None:
        return None

    def _first(self, count: int) -> Context:
        data, spec = self.context.data, self.context.data_spec
        count = min(count, len(data.rows))
        return replace(self.context, data=data.take(range(count)), data_spec=spec.model_copy(update={"limit": count}))

    def _built(self, settings: Any, context: Context) -> Evaluation:
        evaluation: Evaluation = EVALUATIONS.get(self.settings.kind).for_model(settings, context)
        return evaluation


class Attacking(Rehearsal):
    """A size is samples times steps. The steps grow first, since all of them may take an hour on one sample."""

    def __init__(self, staged: Staged) -> None:
        super().__init__(staged)
        model = self.context.subject.model
        self.classifies = not (model.recogniser or model.detector or model.tracker)
        self.ends_early = self.classifies or bool(model.recogniser and self.settings.targeted)
        self.steps = self._steps(self.real)
        self.first, self.most = min(FIRST_STEPS, self.steps), self.most * self.steps

    def at(self, size: int) -> Evaluation:
        share, context, settings = min(size / self.steps, 1), self._first(self._samples(size)), self.settings
        attacks = [one.model_copy(update=_cut(self._limits(one), share)) for one in self.real.settings.attacks()]
        changes = {"attack": tuple(attacks)} | _cut({"queries": self._queries(self.real)}, share)
        if context.data.footage:
            spec, model = context.data_spec.model_copy(update={"frames": TRACKED_FRAMES}), context.subject.model
            context = replace(context, data=open_for(model, spec, context.seed))
        if context.trained and self.classifies:
            # The untrained model gets nearly all wrong, which would leave nothing to attack.
            context = replace(context, data=replace(context.data, labels=None))
        return self._built(settings.model_copy(update=changes) if share < 1 else settings, context)

    def loads(self, evaluation: Any, size: int) -> dict[str, Load]:
        loads, steps = super().loads(evaluation, size), self._steps(evaluation)
        for unit in filter(_attacks, evaluation.units()):
            # While the steps grow, what does not grow with them is a cost of each sample.
            amount = loads[unit.key].amount
            loads[unit.key] = Load(amount if size <= self.steps else 1, amount * steps)
        return loads

    def enough_seconds(self, size: int) -> float:
        return ENOUGH_SECONDS * (CHECKS_FACTOR if self._mostly_checks(size) else 1)

    def doubted(self, span: Span, unit: Unit, size: int) -> Span:
        if not _attacks(unit):
            return span
        span = span.scaled(1 / CHECKS_FACTOR, 1) if self._mostly_checks(size) else span
        spread = 1 + (2 if self.ends_early else 0.25) * math.sqrt(1 / self._samples(size) - self.steps / self.most)
        span = span.scaled(1 / spread, spread if size >= self.steps else 1)
        span = span.scaled(min(size / self.steps, 1) * spread, 1) if self.ends_early and size < self.steps else span
        return span.scaled(*UNTRAINED_DOUBT) if self.context.trained and self.classifies else span

    def caveat(self, size: int) -> str | None:
        if self.context.trained and self.classifies:
            return "The effort depends on a model that is not trained yet."
        return "A sample that breaks early takes less." if self.ends_early and size < self.most else None

    def _mostly_checks(self, size: int) -> bool:
        return self.classifies and self._samples(size) < PAST_THE_CHECKS < len(self.context.data.rows)

    def _samples(self, size: int) -> int:
        return max(size // self.steps, 1)

    def _steps(self, evaluation: Any) -> int:
        limits = [
            self._queries(evaluation),
            *(n for one in evaluation.settings.attacks() for n in self._limits(one).values()),
        ]
        return max(filter(None, limits), default=1)

    def _queries(self, evaluation: Any) -> int | None:
        queries: int | None = evaluation.graphs[0].arm.access.queries
        return queries

    def _limits(self, attack: Any) -> dict[str, int | None]:
        # The cascade spends its effort by what it finds, and not by its steps.
        if attack.thorough and self.classifies:
            return {}
        steps = sum(attack.stages) if hasattr(attack, "stages") else getattr(attack, "steps", None)
        is_open = hasattr(attack, "queries") and self.real.graphs[0].arm.access.queries is None
        queries = getattr(attack, "queries", None) or (DEFAULT_QUERIES if is_open else None)
        return {"steps": steps, "queries": queries}


class Poisoning(Rehearsal):
    """A size is a number of training records, which are trained on for one epoch."""

    def __init__(self, staged: Staged) -> None:
        super().__init__(staged)
        self.first, self.most = 2 * self.settings.recipe.batch_size, len(self.real.scenario.examples)

    def at(self, size: int) -> Evaluation:
        settings, crafting = (
            self.settings,
            {"steps": CRAFTING_STEPS, "restarts": 1, "retrainings": 0, "trigger_images": ()},
        )
        changes = {key: value for key, value in crafting.items() if key in OF_ATTACK[settings.attack]} | {
            "train": training_spec(settings, self.context).model_copy(update={"limit": size}),
            "recipe": settings.recipe.model_copy(update={"epochs": 1}),
            "fraction": (max(0.5, *settings.fraction),),
            "seeds": 1,
        }
        tested = len(self.context.data.rows) if size >= self.most else size
        return self._built(settings.model_copy(update=changes), self._first(tested))

    def loads(self, evaluation: Any, size: int) -> dict[str, Load]:
        units = evaluation.units()
        loads = {unit.key: Load(1, unit.weight or len(evaluation.context.data.rows)) for unit in units}
        for unit in (unit for unit in units if isinstance(unit.work, Plant)):
            plot = unit.work.plot
            loads[unit.key] = Load(1, max(unit.weight * plot.restarts, unit.work.count))
            # Each retraining within the crafting is one more training of the surrogate.
            for key in unit.needs * plot.retrainings:
                loads[key] += Load(1, loads[key].amount / loads[key].count)
        return loads


class Auditing(Rehearsal):
    """A size is the number of records in each set. Two reference models are trained, for one epoch."""

    first = LEAST_RECORDS

    def __init__(self, staged: Staged) -> None:
        super().__init__(staged)
        self.most = max(len(part.contents) for part in self.real.records.parts)

    def at(self, size: int) -> Evaluation:
        specs = {name: spec for name in OTHER_SETS if (spec := getattr(self.settings, name))}
        changes = {name: one.model_copy(update={"limit": min(size, one.limit or size)}) for name, one in specs.items()}
        if references := self.real.references:
            recipe = references.recipe.model_copy(update={"epochs": 1})
            changes |= {"recipe": recipe, "reference_models": 2, "reference_size": None}
        return self._built(self.settings.model_copy(update=changes), self._first(size))

    def loads(self, evaluation: Any, size: int) -> dict[str, Load]:
        return {unit.key: Load(1, unit.weight or evaluation.records.audited) for unit in evaluation.units()}


class Copying(Rehearsal):
    """A size is the number of queries, whose answers are trained on for one epoch."""

    first = 4 * LEAST_RECORDS

    def __init__(self, staged: Staged) -> None:
        super().__init__(staged)
        self.most = self.settings.args.get("nb_stolen", len(self.real.pool.rows))

    def at(self, size: int) -> Evaluation:
        args = self.settings.args | {"nb_stolen": size, "nb_epochs": 1}
        return self._built(self.settings.model_copy(update={"args": args}), self._first(size))

    def loads(self, evaluation: Any, size: int) -> dict[str, Load]:
        args = evaluation.settings.args
        amount = args.get("nb_stolen", self.most) * args.get("nb_epochs", COPYING_EPOCHS)
        return {unit.key: Load(1, amount) for unit in evaluation.units()}

    def doubted(self, span: Span, unit: Unit, size: int) -> Span:
        # The queries are made once, and were counted for each epoch.
        return span.scaled(1 / 2, 1)


class Inverting(Rehearsal):
    """A size is a number of steps."""

    def __init__(self, staged: Staged) -> None:
        super().__init__(staged)
        self.most = self.settings.args.get("max_iter", INVERSION_STEPS)

    def at(self, size: int) -> Evaluation:
        args = self.settings.args | {"max_iter": size}
        return self._built(self.settings.model_copy(update={"args": args}), self.context)

    def loads(self, evaluation: Any, size: int) -> dict[str, Load]:
        return {unit.key: Load(1, unit.work.args.get("max_iter", INVERSION_STEPS)) for unit in evaluation.units()}

    def doubted(self, span: Span, unit: Unit, size: int) -> Span:
        return span.scaled(size / self.most, 1)

    def caveat(self, size: int) -> str | None:
        return "It may end early." if size < self.most else None


def rehearsal_of(staged: Staged) -> Rehearsal:
    kinds = {
        "evasion": Attacking,
        "poisoning": Poisoning,
        "privacy": Auditing,
        "extraction": Copying,
        "inversion": Inverting,
    }
    return kinds.get(staged.settings.kind, Rehearsal)(staged)


def _attacks(unit: Unit) -> bool:
    return bool(unit.weight) and hasattr(unit.work, "arm")


def _cut(limits: dict[str, int | None], share: float) -> dict[str, int]:
    return {key: max(round(limit * share), 1) for key, limit in limits.items() if limit}


def _mean_length(data: Selection) -> float:
    """Clips and videos cost in proportion to their length. An image is most often resized."""
    if data.footage:
        lengths = [len(data.footage[row]().frames) for row in data.rows.tolist() if row not in data.faults]
    else:
        lengths = [shape[0] for shape in data.shapes] if data.rate or data.frame_rate else []
    return sum(lengths) / len(lengths) if lengths else 1
