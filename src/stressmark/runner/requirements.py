"""Limits on figures, such as `linf.robust_accuracy >= 0.4`."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stressmark.core.errors import InputError, listed, suggest
from stressmark.core.results import Check, Entry, warning
from stressmark.core.settings import format_budget, parse_number, tidy_key
from stressmark.runner.objections import against_meeting, unfit_warning

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(
    r"(?P<figure>.+?)(\.(?P<end>low|high))?\s*(?P<comparison>[<>]=?)\s*(?P<limit>[^<>=%]+)(?P<percent>%)?"
)
_SELECTOR = re.compile(r"\[([^\[\]]*=[^\[\]]*)\]")


class Gated(Protocol):
    """An evaluation, before it has run or after."""

    @property
    def title(self) -> str: ...

    def gated_metrics(self) -> dict[str, bool]: ...

    def variants(self) -> list[dict[str, Any]]: ...

    def caution(self, metric: str, comparison: str) -> str | None: ...

    def compared_on_same_model(self) -> bool: ...


@dataclass(frozen=True)
class Requirement:
    """It applies to those entries of the evaluations in `cautions` that were asked for and that fit `selector`.

    In the evaluations of `refutable`, an entry that was added for comparison can break it too, but never meet it.
    """

    text: str
    selector: Mapping[str, str]
    metric: str
    end: str
    comparison: str
    limit: float
    cautions: Mapping[int, str | None]
    refutable: frozenset[int]

    def check(self, entry: Entry) -> Check | None:
        if entry.group not in self.cautions or not _fits(entry.variant, self.selector):
            return None
        value: float | None = getattr(entry.metrics.get(self.metric), self.end, None)
        reason = self._objection(entry, value)
        met = reason is None and value is not None and COMPARISONS[self.comparison](value, self.limit)
        if entry.baseline and (met or reason or entry.group not in self.refutable):
            return None
        outcome = {"value": value, "met": met, "reason": reason, "caution": self.cautions[entry.group]}
        return Check(requirement=self.text, evaluation=entry.name, group=entry.group, variant=entry.variant, **outcome)

    def _objection(self, entry: Entry, value: float | None) -> str | None:
        if entry.status != "done" or entry.partial:
            return f"the evaluation is {'partial' if entry.status == 'done' else entry.status}"
        if unfit := unfit_warning(entry, self.metric):
            return f"the figure may be far too good: see {unfit}"
        if value is None:
            return getattr(entry.metrics.get(self.metric), "reason", None) or "the evaluation does not give this figure"
        if COMPARISONS[self.comparison](value, self.limit):
            doubt = against_meeting(entry, self.metric, self.limit, is_floor=self.comparison.startswith(">"))
            return doubt and f"it is {value:.6g}, but {doubt}"
        return None


def check_all(requirements: Sequence[Requirement], entries: Sequence[Entry]) -> tuple[list[Entry], list[Check]]:
    """Return the checks, and the entries with a warning for each requirement that may mean little."""
    checks, entries = list[Check](), list(entries)
    for requirement in requirements:
        found = {at: check for at, entry in enumerate(entries) if (check := requirement.check(entry))}
        checks += found.values() or [_unapplied(requirement, entries)]
        for at in (at for at, check in found.items() if check.caution):
            caution = warning("weak_requirement", f'"{requirement.text}": {found[at].caution}.')
            entries[at] = entries[at].model_copy(update={"findings": [*entries[at].findings, caution]})
    return entries, checks


def _unapplied(requirement: Requirement, entries: Sequence[Entry]) -> Check:
    """An audit may choose its own attack, so a selector can prove empty only after the run."""
    own = [entry for entry in entries if entry.group in requirement.cautions and not entry.baseline]
    reason = f"it selects nothing that was asked for, which is {listed(_written(entry.variant) for entry in own)}"
    named = {"evaluation": listed(dict.fromkeys(entry.name for entry in own)), "variant": dict(requirement.selector)}
    return Check(requirement=requirement.text, value=None, met=False, reason=reason, **named)


def parse_requirement(text: str, evaluations: Sequence[Gated]) -> Requirement:
    form = _FORM.fullmatch(text.strip().replace("≥", ">=").replace("≤", "<="))
    if form is None:
        raise InputError(f'"{text}" is not a requirement. Write it like "robust_accuracy >= 0.4".')
    # Names and metrics may both hold dots, so the figure is looked up whole rather than split.
    figures: dict[str, dict[int, tuple[str, bool]]] = {}
    for group, settings in enumerate(evaluations, 1):
        for metric, is_rate in settings.gated_metrics().items():
            for spelling in (metric, f"{settings.title}.{metric}"):
                figures.setdefault(spelling, {})[group] = metric, is_rate
    figure, selector = (form["figure"], {}) if form["figure"] in figures else _without_selector(form["figure"])
    if figure not in figures:
        raise InputError(f'"{text}": no evaluation gives "{figure}" with its settings. {suggest(figure, figures)}')
    variants = [variant for group in figures[figure] for variant in evaluations[group - 1].variants()]
    if not any(_fits(variant, selector) for variant in variants):
        raise InputError(f'"{text}" selects no variant. Choose from: {listed(map(_written, variants), most=12)}.')
    metric, is_rate = next(iter(figures[figure].values()))
    try:
        limit = parse_number(form["limit"].strip()) / (100 if form["percent"] else 1)
    except ValueError as error:
        raise InputError(f'"{text}": {error}.') from None
    if is_rate and not 0 <= limit <= 1:
        raise InputError(f'"{text}": {metric} is a fraction from 0 to 1. For {limit:g}%, write {limit / 100:g}.')
    cautions = {group: evaluations[group - 1].caution(metric, form["comparison"]) for group in figures[figure]}
    is_ceiling = form["comparison"].startswith("<")
    refutable = frozenset(group for group in cautions if is_ceiling and evaluations[group - 1].compared_on_same_model())
    end = form["end"] or "value"
    return Requirement(text.strip(), selector, metric, end, form["comparison"], limit, cautions, refutable)


def _without_selector(figure: str) -> tuple[str, dict[str, str]]:
    if not (found := list(_SELECTOR.finditer(figure))):
        return figure, {}
    pairs = (pair.partition("=") for pair in found[-1][1].split(","))
    rest = figure[: found[-1].start()] + figure[found[-1].end() :]
    return rest.removeprefix("."), {tidy_key(key): value.strip() for key, _, value in pairs}


def _fits(variant: Mapping[str, Any], selector: Mapping[str, str]) -> bool:
    return all(key in variant and _is_value(variant[key], text) for key, text in selector.items())


def _is_value(value: object, text: str) -> bool:
    if not isinstance(value, float):
        return text in (value, str(value).partition(":")[0])
    try:
        return math.isclose(value, parse_number(text), rel_tol=1e-6)
    except ValueError:
        return False


def _written(variant: Mapping[str, Any]) -> str:
    pairs = (f"{key}={format_budget(value) if isinstance(value, float) else value}" for key, value in variant.items())
    return f"[{','.join(pairs)}]"
