"""Whether an evasion evaluation's settings fit the model and the data."""

import math
from collections.abc import Iterator

from stressmark.attacks.threats.balls import BALLS
from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError, listed, suggest
from stressmark.core.results import Finding
from stressmark.data.names import NameIndex
from stressmark.data.selection import Selection
from stressmark.evaluations.evasion.settings import EvasionSettings


def check_budget(settings: EvasionSettings, data: Selection) -> None:
    widest = _widest(settings, data)
    if settings.eps > widest:
        in_levels = f" If you mean grey levels, write {settings.eps:g}/255." if (data.low, data.high) == (0, 1) else ""
        raise InputError(
            f"eps {settings.eps:g} is more than {widest:g}, the greatest {settings.norm} distance between inputs in "
            f"[{data.low:g}, {data.high:g}]. Budgets are in the input's own units.{in_levels}"
        )


def review_settings(settings: EvasionSettings, data: Selection, classes: int) -> Iterator[Finding]:
    eps, width = settings.eps, data.high - data.low
    if eps >= _widest(settings, data) / 2:
        hint = f" If you mean grey levels, write {eps:g}/255." if width == 1 else ""
        message = f"eps {eps:g} can turn any input into plain grey, so no model can withstand it.{hint}"
        yield Finding(level="warning", code="huge_budget", message=message)
    if width >= 255 and 0 < eps < 0.5 and len(data.shapes[0]) > 1:
        message = (
            f"eps {eps:g} is less than half a grey level for images in [{data.low:g}, {data.high:g}]. Budgets are in "
            f"the input's own units: the usual equivalent is {eps * width:g}."
        )
        yield Finding(level="warning", code="tiny_budget", message=message)
    attacks = settings.attacks()
    for attack in attacks:
        yield from attack.review(eps, classes, settings.target is not None)
    if all(attack.kind != "auto" for attack in attacks):
        names = listed(attack.kind for attack in attacks)
        message = f"Only {names} ran, which may leave samples standing that can be broken. Quote the figure of auto."
        weak = all(attack.kind == "fgsm" for attack in attacks)
        yield Finding(level="warning" if weak else "note", code="limited_attack", message=message)
    if settings.target is not None:
        message = (
            "The attack aimed at one class, so robust accuracy counts only the errors that it met on the way. "
            "For robust accuracy against any error, run without a target."
        )
        yield Finding(level="note", code="targeted", message=message)


def find_target(target: int | str | None, names: ClassNames | None, classes: int) -> int | None:
    if target is None:
        return None
    if str(target).strip().removeprefix("-").isdecimal():
        if not 0 <= int(target) < classes:
            raise InputError(f"target {target} is not one of the model's classes, 0 to {classes - 1}.")
        return int(target)
    if names is None:
        raise InputError(f'target "{target}" is a name, but the classes have none. Give its number, or --class-names.')
    matches = sorted(NameIndex(names).candidates(str(target)))
    if len(matches) > 1:
        raise InputError(f'target "{target}" names the classes {listed(matches)}. Give the number of the one you mean.')
    if not matches:
        known = (alias for aliases in names.aliases for alias in aliases)
        raise InputError(f'target "{target}" is not one of the classes. {suggest(str(target), known)}')
    return matches[0]


def _widest(settings: EvasionSettings, data: Selection) -> float:
    return BALLS[settings.norm].widest(max(map(math.prod, set(data.shapes))), data.low, data.high)
