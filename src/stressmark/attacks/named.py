"""The published gradient attacks within a budget, under their own names.

They depart from the papers in three ways, none of which weakens them: every step is checked and not only the last,
cross-entropy is computed in a form that cannot underflow, and the L2 projection onto the ball and range is exact.
"""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.climbing import climb, explore
from stressmark.attacks.optimisers.apgd import ApgdSteps, SparseApgdSteps
from stressmark.attacks.optimisers.loop import Ending
from stressmark.attacks.optimisers.rules import FixedSteps
from stressmark.attacks.search import Search
from stressmark.core.plurals import counted
from stressmark.core.registry import ATTACKS
from stressmark.core.results import Finding, note, warning
from stressmark.core.settings import Count, Positive
from stressmark.tasks.classification.objectives import (
    Loss,
    Objective,
    classes_for_logit_ratio,
    cross_entropy,
    logit_ratio,
)


@ATTACKS.register("fgsm")
class FGSM(Attack, frozen=True):
    """One step of the whole budget along the gradient (Goodfellow et al., 2015, arXiv:1412.6572)."""

    speech_norms: ClassVar[tuple[str, ...]] = ("linf", "l2")

    def run(self, search: Search) -> None:
        climb(search, search.standing(), cross_entropy, FixedSteps(1, search.threat.eps))

    def effort(self, scene: Scene) -> str:
        return f"One gradient step on {scene.loss}."


@ATTACKS.register("bim")
class BIM(Attack, frozen=True):
    """Repeated small steps from the clean input (Kurakin et al., 2017, arXiv:1607.02533)."""

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1")
    speech_norms: ClassVar[tuple[str, ...]] = ("linf", "l2")

    steps: Count = Field(40, description="Gradient steps in each run.")
    step_size: Positive | None = Field(
        None, description="Step length in the input's units. By default eps / 4, or more if there are under 10 steps."
    )
    step_share: Positive | None = Field(None, description="In place of that, its share of eps.")
    early_exit: bool = Field(True, description="Stop on a sample once it is broken. The figures are the same without.")

    def rule(self, eps: float) -> FixedSteps:
        return FixedSteps(self.steps, self.step_size or eps * (self.step_share or max(0.25, 2.5 / self.steps)))

    def run(self, search: Search) -> None:
        climb(search, search.standing(), cross_entropy, self.rule(search.threat.eps), early_exit=self.early_exit)

    def effort(self, scene: Scene) -> str:
        return f"{counted(self.steps, 'gradient step')} on {scene.loss}, from the clean input."

    def doubts(self, scene: Scene) -> list[Finding]:
        eps = scene.eps or 0.0
        findings = self.about_reach(self.steps, self.rule(eps).length, eps, "Leave step_size out")
        if self.step_size and self.step_share:
            message = f"{self.kind}: step_share had no effect, since step_size is given. Leave one of them out."
            findings.append(warning("setting_ignored", message))
        return findings


@ATTACKS.register("pgd")
class PGD(BIM, frozen=True):
    """Projected gradient descent from random starts (Madry et al., 2018, arXiv:1706.06083)."""

    restarts: Count = Field(1, description="Runs, each from a new random start.")

    def run(self, search: Search) -> None:
        for restart in range(self.restarts):
            if len(samples := search.standing()):
                start, rule = search.random_points(samples, "pgd", restart), self.rule(search.threat.eps)
                climb(search, samples, cross_entropy, rule, start=start, early_exit=self.early_exit)

    def effort(self, scene: Scene) -> str:
        return f"{_runs(self.restarts)} of {counted(self.steps, 'gradient step')} on {scene.loss}, from a random start."


@ATTACKS.register("apgd")
@ATTACKS.register("apgd-ce")
class APGD(Attack, frozen=True):
    """Auto-PGD on cross-entropy (Croce and Hein, 2020, arXiv:2003.01690), and its form for L1."""

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1")

    steps: Count = Field(100, description="Gradient steps in each run.")
    restarts: Count = Field(1, description="Runs, each from a new random start.")

    def run(self, search: Search) -> None:
        self._restart(search, cross_entropy)

    def effort(self, scene: Scene) -> str:
        return f"{_runs(self.restarts)} of {self.steps} Auto-PGD steps on {scene.loss}."

    def _restart(self, search: Search, loss: Loss, rivals: Tensor | None = None, rank: int = 0) -> None:
        for restart in range(self.restarts):
            if not len(samples := search.standing()):
                return
            aims, names = None if rivals is None else rivals[samples], (self.kind, rank, restart)
            if search.threat.name == "l1":
                self._narrow_down(search, samples, Objective(search.goal.take(samples), loss, aims), names)
            else:
                start = search.random_points(samples, *names, on_edge=True)
                climb(search, samples, loss, ApgdSteps(self.steps), start=start, rivals=aims)

    def _narrow_down(self, search: Search, samples: Tensor, aim: Objective, names: tuple[str | int, ...]) -> None:
        """Spend 30% of the steps at three times the budget, 30% at twice the budget, and the rest within it."""
        threat, steps = search.threat, int(0.3 * self.steps)
        noise = [
            stream.standard_normal(threat.clean.shape[1], np.float32) for stream in search.streams(samples, *names)
        ]
        points = threat.clean[samples] + threat.domain.width * torch.from_numpy(np.stack(noise)).to(threat.clean)
        for factor in (3, 2) if steps else ():
            wider = search.within(threat.resized(factor * threat.eps))
            start = wider.threat.take(samples).project(points)
            points = explore(wider, samples, aim, start, SparseApgdSteps(steps), Ending()).point
        rule, start = SparseApgdSteps(self.steps - 2 * steps), threat.take(samples).project(points)
        climb(search, samples, aim.loss, rule, start=start, rivals=aim.rivals)


@ATTACKS.register("apgd-dlr")
class APGDRatio(APGD, frozen=True):
    """Auto-PGD on the difference of logits ratio, which ignores the scores' scale."""

    aimed: ClassVar[bool] = False

    def run(self, search: Search) -> None:
        self._restart(search, logit_ratio)

    def effort(self, scene: Scene) -> str:
        loss = "the logit margin" if self._too_few(scene) else "DLR"
        return f"{_runs(self.restarts)} of {self.steps} Auto-PGD steps on {loss}."

    def doubts(self, scene: Scene) -> list[Finding]:
        if not self._too_few(scene):
            return []
        message = (
            f"{self.kind}: DLR is not defined for {scene.classes} classes, so the logit margin was used in its place."
        )
        return [note("loss_replaced", message)]

    def _too_few(self, scene: Scene) -> bool:
        return scene.classes < classes_for_logit_ratio(self.aimed or scene.targeted)


@ATTACKS.register("apgd-t")
class APGDTargeted(APGDRatio, frozen=True):
    """Auto-PGD on targeted DLR, aimed at each of the likeliest wrong classes in turn."""

    aimed: ClassVar[bool] = True

    rivals: Count = Field(9, description="How many wrong classes to aim at.")

    def run(self, search: Search) -> None:
        for rank, rivals in enumerate(search.goal.rivals(search.clean_scores, self.rivals).T):
            self._restart(search, logit_ratio, rivals, rank)

    def effort(self, scene: Scene) -> str:
        return f"{super().effort(scene).removesuffix('.')}, towards {scene.aims(self.rivals)}."


def _runs(count: int) -> str:
    return "One run" if count == 1 else f"{count} runs"
