"""Limits on figures, such as `linf.robust_accuracy >= 0.4`."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from stressmark.core.errors import InputError, suggest
from stressmark.core.results import Check, Entry
from stressmark.core.settings import parse_number

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(
    r"(?P<figure>.+?)(\.(?P<end>low|high))?\s*(?P<comparison>[<>]=?)\s*(?P<limit>[^<>=%]+)(?P<percent>%)?"
)


@dataclass(frozen=True)
class Requirement:
    """It applies to the evaluations called `name`, or without a name to all that have the metric."""

    text: str
    name: str | None
    metric: str
    end: str
    comparison: str
    limit: float

    def check(self, entries: Sequence[tuple[Entry, Mapping[str, bool]]]) -> Iterator[Check]:
        for entry, metrics in entries:
            if self.name in (None, entry.name) and self.metric in metrics:
                figure = entry.metrics.get(self.metric)
                value: float | None = getattr(figure, self.end, None)
                if entry.status != "done" or entry.partial:
                    reason = f"the evaluation is {'partial' if entry.status == 'done' else entry.status}"
                elif value is None:
                    reason = (figure and figure.reason) or "the evaluation does not give this figure"
                else:
                    reason = None
                met = reason is None and value is not None and COMPARISONS[self.comparison](value, self.limit)
                yield Check(
                    requirement=self.text,
                    evaluation=entry.name,
                    variant=entry.variant,
                    value=value,
                    met=met,
                    reason=reason,
                )


def parse_requirement(text: str, evaluations: Sequence[tuple[str, Mapping[str, bool]]]) -> Requirement:
    """`evaluations` pairs each name with its metrics, and says of each metric whether it is a rate."""
    form = _FORM.fullmatch(text.strip().replace("≥", ">=").replace("≤", "<="))
    if form is None:
        raise InputError(f'"{text}" is not a requirement. Write it like "robust_accuracy >= 0.4".')
    # Names and metrics may both hold dots, so the figure is looked up whole rather than split.
    figures: dict[str, tuple[str | None, str, bool]] = {}
    for name, metrics in evaluations:
        for metric, is_rate in metrics.items():
            figures |= {metric: (None, metric, is_rate), f"{name}.{metric}": (name, metric, is_rate)}
    if form["figure"] not in figures:
        raise InputError(f'"{text}": no evaluation gives "{form["figure"]}". {suggest(form["figure"], figures)}')
    selected, metric, is_rate = figures[form["figure"]]
    try:
        limit = parse_number(form["limit"].strip()) / (100 if form["percent"] else 1)
    except ValueError as error:
        raise InputError(f'"{text}": {error}.') from None
    if is_rate and not 0 <= limit <= 1:
        raise InputError(f'"{text}": {metric} is a fraction from 0 to 1. For {limit:g}%, write {limit / 100:g}.')
    return Requirement(text.strip(), selected, metric, form["end"] or "value", form["comparison"], limit)
