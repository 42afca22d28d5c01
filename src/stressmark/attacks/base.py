"""What every attack is: settings, and a way to use a `Search`."""

from abc import abstractmethod
from typing import ClassVar

from stressmark.attacks.search import Search
from stressmark.core.results import Finding
from stressmark.core.settings import Settings


class Attack(Settings, frozen=True):
    version: ClassVar[int] = 1
    needs: ClassVar[frozenset[str]] = frozenset({"gradients"})
    # False where the attack runs code that no key covers, so that its results are never reused.
    fingerprinted: ClassVar[bool] = True

    kind: str

    def check(self) -> None:
        """Refuse, before any work, what reading the plan could not."""

    @abstractmethod
    def run(self, search: Search) -> None:
        """Work on `search.standing()`. Whatever is found reaches the results only through the judge."""

    @abstractmethod
    def effort(self, classes: int, targeted: bool) -> str:
        """Say in a sentence what each surviving sample has withstood."""

    def review(self, eps: float, classes: int, targeted: bool) -> list[Finding]:
        """Return what is weak or changed about these settings for this threat and model."""
        return []
