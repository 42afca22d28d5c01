"""AutoAttack's standard protocol."""

from typing import ClassVar

from stressmark.attacks.access import DEFAULT_QUERIES
from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.black_box import Square
from stressmark.attacks.minimal import FAB
from stressmark.attacks.named import APGD, APGDTargeted
from stressmark.attacks.search import Search
from stressmark.attacks.threats.balls import ClippedL2
from stressmark.core.registry import ATTACKS
from stressmark.core.results import Finding


@ATTACKS.register("autoattack")
class AutoAttack(Attack, frozen=True):
    """The standard protocol, for papers: APGD-CE, APGD-T, FAB-T and Square (Croce and Hein, 2020, arXiv:2003.01690)."""

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1")

    def run(self, search: Search) -> None:
        ball = search.threat
        view = (
            search.within(ClippedL2(ball.clean, ball.packing, ball.eps, ball.domain, ball.free))
            if ball.name == "l2"
            else search
        )
        for part in _parts(ball.name):
            view.let(f"{self.kind} ({part.kind})", part.run, search.standing())

    def effort(self, scene: Scene) -> str:
        return " ".join(f"{part.kind}: {part.effort(scene)}" for part in _parts(scene.norm))

    def doubts(self, scene: Scene) -> list[Finding]:
        return [finding for part in _parts(scene.norm) for finding in part.doubts(scene)]


def _parts(norm: str) -> list[Attack]:
    restarts, rivals = (5, 5) if norm == "l1" else (1, 9)
    return [
        APGD(kind="apgd-ce", restarts=restarts),
        APGDTargeted(kind="apgd-t", restarts=restarts, rivals=rivals),
        FAB(kind="fab-t"),
        Square(kind="square", queries=DEFAULT_QUERIES, rescale=False),
    ]
