"""Holds a finished run to requirements."""

import os
from dataclasses import dataclass
from typing import Any

from stressmark.api.runs import Run
from stressmark.core.errors import InputError
from stressmark.core.results import Entry
from stressmark.reporting import wording
from stressmark.reporting.naming import told_apart
from stressmark.runner.requirements import check_all, parse_requirement


@dataclass(frozen=True)
class _Finished:
    """An evaluation's entries, which answer what a requirement asks of its settings."""

    entries: list[Entry]

    @property
    def title(self) -> str:
        return self.entries[0].name

    def gated_metrics(self) -> dict[str, bool]:
        return {name: is_rate for entry in self.entries for name, is_rate in entry.gates.items()}

    def variants(self) -> list[dict[str, Any]]:
        return [entry.variant for entry in self.entries if not entry.baseline]

    def caution(self, metric: str, comparison: str) -> str | None:
        return None

    def compared_on_same_model(self) -> bool:
        return self.entries[0].kind == "privacy"


def assert_meets(run: str | os.PathLike[str], *requirements: str) -> None:
    """Raise `AssertionError` unless all of the run is done, and it meets its plan's requirements and these.

    `run` is a `Run` or its folder. A requirement is written as in a plan, such as "linf.robust_accuracy.low >= 0.4".
    """
    __tracebackhide__ = True
    results = Run(run).results
    if not requirements and not results.requirements:
        raise InputError('The run has no requirement. Give one, such as "robust_accuracy >= 0.4".')
    evaluations = [*map(_Finished, results.groups())]
    _, checks = check_all([parse_requirement(text, evaluations) for text in requirements], results.evaluations)
    results = told_apart(results.model_copy(update={"requirements": [*results.requirements, *checks]}))
    faults = [f"Not met: {wording.check(one)}" for one in results.requirements if not one.met]
    for entry in (entry for entry in results.evaluations if entry.status != "done"):
        causes = " ".join(one.message for one in entry.findings if one.level == "error")
        faults.append(f"{wording.title(entry)} is {entry.status}. {causes}")
    if results.training and results.training.status != "done":
        faults.append(wording.training(results.training))
    if faults:
        raise AssertionError("\n".join(faults))
