"""What every attack is: settings, and a way to use a `Search`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from stressmark.attacks.access import OFFERS, Access
from stressmark.attacks.search import Search
from stressmark.core.plurals import agreeing, counted
from stressmark.core.registry import is_built_in
from stressmark.core.results import Finding, warning
from stressmark.core.settings import Settings


@dataclass(frozen=True)
class Scene:
    """What an attack's description depends on, beside its settings."""

    norm: str
    eps: float | None
    classes: int
    targeted: bool
    access: Access
    differentiable: bool = True
    audio: bool = False
    own_task: bool = False

    @property
    def loss(self) -> str:
        return "the task's margins" if self.own_task else "cross-entropy"

    def offers(self, need: str) -> bool:
        return need in OFFERS[self.access.knowledge] and (need != "gradients" or self.differentiable)

    def aims(self, rivals: int) -> str:
        if self.own_task:
            return "its margin" if self.classes == 2 else f"each of the {min(rivals, self.classes - 1)} least margins"
        if self.targeted:
            return "the target"
        count = min(rivals, self.classes - 1)
        return agreeing(count, "the likeliest wrong class", f"each of the {count} likeliest wrong classes")


class Attack(Settings, frozen=True):
    version: ClassVar[int] = 1
    needs: ClassVar[frozenset[str]] = frozenset({"gradients"})
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1", "l0")
    # The norms in which it works on a speech recogniser.
    speech_norms: ClassVar[tuple[str, ...]] = ()
    # True if it looks for the smallest example. It then runs once, and answers every budget.
    minimal: ClassVar[bool] = False
    # True if a minimal attack only draws the curve, and leaves the other attacks their whole query budget.
    own_queries: ClassVar[bool] = False
    # True if it checks itself and escalates, so that a survivor of one budget need not be attacked at a smaller one.
    thorough: ClassVar[bool] = False
    # False where the attack runs others' code, which gets the model itself and no prepared copy.
    built_in: ClassVar[bool] = True
    # True if a short search without gradients should not beat it, so that its survivors can be checked with one.
    checked: ClassVar[bool] = True
    # True if it makes one kind of change only, so that finding nothing at any distance is no failure.
    confined: ClassVar[bool] = False

    kind: str

    def code(self) -> tuple[str, bool]:
        """Return a digest of the others' code that it runs, and whether that covers all. If not, nothing is reused."""
        return "", self.built_in and is_built_in(self)

    def check(self, scene: Scene) -> None:
        """Refuse, before any work, what reading the plan could not."""

    @abstractmethod
    def run(self, search: Search) -> None:
        """Work on `search.standing()`. Whatever is found reaches the results only through the judge."""

    @abstractmethod
    def effort(self, scene: Scene) -> str:
        """Say in a sentence what each surviving sample has withstood."""

    def doubts(self, scene: Scene) -> list[Finding]:
        """Return what is weak or changed about these settings for this threat and model."""
        return []

    def about_reach(self, steps: int, length: float, eps: float, remedy: str) -> list[Finding]:
        """Warn if so many steps of this length end short of the budget."""
        if (reach := steps * length) >= eps * (1 - 1e-9):
            return []
        message = (
            f"{self.kind}: {counted(steps, 'step')} of {length:g} {agreeing(steps, 'covers', 'cover')} {reach:g}, "
            f"short of the budget of {eps:g}, so the figure is too high. {remedy}, or take more steps."
        )
        return [warning("budget_out_of_reach", message)]
