"""The imperceptible and the robust attack (Qin et al., 2019, arXiv:1903.10346)."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.optimisers.quieting import MaskingSteps, ShrinkingSteps
from stressmark.attacks.optimisers.rules import FixedSteps
from stressmark.attacks.search import Search
from stressmark.attacks.speech.attempt import LEVEL, Attempt
from stressmark.attacks.threats.ball import Ball
from stressmark.attacks.threats.masking import Masked
from stressmark.core.registry import ATTACKS
from stressmark.core.settings import Count, NonNegative, Positive, fault_at, tidy_key

Mode = Annotated[Literal["imperceptible", "robust", "imperceptible_robust"], BeforeValidator(tidy_key)]
# The steps of each stage, as published.
STAGES = {"imperceptible": (1000, 4000), "robust": (2000, 4000), "imperceptible_robust": (2000, 4000, 4000, 6000)}
USUAL_WEIGHT, USUAL_MARGIN = 0.05, 300 * LEVEL


@ATTACKS.register("imperceptible")
class Imperceptible(Attack, frozen=True):
    """Reaches a phrase, and then hides the change under the speech itself. For speech recognition."""

    version: ClassVar[int] = 2
    norms: ClassVar[tuple[str, ...]] = ()
    speech_norms: ClassVar[tuple[str, ...]] = ("linf",)
    minimal: ClassVar[bool] = True

    mode: Mode = Field("imperceptible", description="Hidden under the speech, robust to rooms, or both.")
    steps: Count | None = Field(None, description="For all stages together, which keep their published shares.")
    weight: Positive = Field(USUAL_WEIGHT, description="That of the masking loss, at first. In rooms, a fifth of it.")
    margin: NonNegative = Field(USUAL_MARGIN, description="What the bound grows by for many rooms.")

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.mode == "robust" and self.weight != USUAL_WEIGHT:
            raise fault_at("weight", "the mode robust hides nothing. Leave this out, or use imperceptible_robust.")
        if not self.needs_rooms and self.margin != USUAL_MARGIN:
            raise fault_at("margin", "the mode imperceptible has no rooms. Leave this out, or choose another mode.")
        return self

    @property
    def needs_rooms(self) -> bool:
        return self.mode != "imperceptible"

    @property
    def stages(self) -> list[int]:
        published = STAGES[self.mode]
        return [max(round(steps * (self.steps or sum(published)) / sum(published)), 2) for steps in published]

    def run(self, search: Search) -> None:
        raise TypeError("it works on a recogniser, through listen")

    def listen(self, attempt: Attempt) -> None:
        first, second, *others = self.stages
        if not self.needs_rooms:
            self._reach_and_hide(attempt, first, second)
            return
        found = attempt.climb(ShrinkingSteps(first, 50 * LEVEL, attempt.first_bound), repeats=1).point
        ball = _narrowed(attempt.threat, attempt.threat.distance(found).float() + self.margin)
        # In this stage the surest point is the best, and not the smallest.
        steady = replace(attempt, quietest=False)
        found = steady.climb(FixedSteps(second, 5 * LEVEL), found, threat=ball, early=False).point
        attempt.propose(found, preferred=True)
        if others:
            rule = MaskingSteps(others[0], LEVEL, self.weight / 5, (2, 0.5), look=10, slower=1)
            found = _hide(attempt, ball, found, rule, share=0.4)
            _hide(attempt, ball, found, MaskingSteps(others[1], 1.5 * LEVEL, 5e-5, look=10, slower=1), share=0.8)

    def _reach_and_hide(self, attempt: Attempt, first: int, second: int) -> None:
        found = attempt.climb(ShrinkingSteps(first, 100 * LEVEL, attempt.first_bound)).point
        attempt.propose(found)
        reached, missed = attempt.where(met=True), attempt.where(met=False)
        if len(reached):
            part = attempt.take(reached)
            _hide(part, part.threat, part.points(), MaskingSteps(second, LEVEL, self.weight))
        if len(missed):
            # There is nothing to hide yet, and the clip must not pass for one that withstood all the steps.
            part = attempt.take(missed)
            part.propose(part.climb(ShrinkingSteps(second, 100 * LEVEL, part.first_bound), found[missed]).point)

    def effort(self, scene: Scene) -> str:
        return f"The mode {self.mode}, in stages of {', '.join(f'{steps:,}' for steps in self.stages)} gradient steps."


@ATTACKS.register("robust")
class Robust(Imperceptible, frozen=True):
    """Reaches a phrase in simulated rooms, and is scored in others. For speech recognition."""

    mode: Mode = Field("robust", description="Hidden under the speech, robust to rooms, or both.")


def _hide(attempt: Attempt, ball: Ball, start: Tensor, rule: MaskingSteps, share: float = 1.0) -> Tensor:
    masked = Masked.within(ball, attempt.rate)
    before, found = masked.distance(attempt.points()), attempt.climb(rule, start, threat=masked, share=share).point
    attempt.propose(found, preferred=True)
    for one, first, last in zip(
        attempt.standings, before.tolist(), masked.distance(attempt.points()).tolist(), strict=True
    ):
        one.audibility = [*(one.audibility[:1] or [first]), last]
    return found


def _narrowed(ball: Ball, bounds: Tensor) -> Ball:
    narrow = ball.take(slice(None))
    narrow.lower, narrow.upper = ball.project(ball.lower, bounds), ball.project(ball.upper, bounds)
    return narrow
