"""A finished run, as Python callers see it."""

import os
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from stressmark.core.errors import InputError, listed, suggest
from stressmark.core.results import Check, Entry, Metric, Results
from stressmark.reporting import wording
from stressmark.reporting.frame import figures_frame
from stressmark.reporting.mlflow_export import log_run
from stressmark.reporting.naming import told_apart
from stressmark.reporting.notebook import notebook_html
from stressmark.store.folder import RunFolder


class Run:
    """A run folder's results. `Run(folder)` opens one that was written earlier."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder)
        self._store = RunFolder(path.parent if path.name == "results.json" else path)
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self.results: Results = self._store.read_results()

    @property
    def folder(self) -> Path:
        return self._store.path

    @property
    def evaluations(self) -> list[Entry]:
        """The entries of `results.json`, with the same fields."""
        return self.results.evaluations

    @property
    def metrics(self) -> dict[str, Metric]:
        """The metrics of the first evaluation."""
        return self.evaluations[0].metrics

    @property
    def requirements(self) -> list[Check]:
        return self.results.requirements

    @property
    def exit_code(self) -> int:
        """What the command would exit with: 0, 1 for a requirement that is not met, 3 for no usable result."""
        return self.results.exit_code

    def evaluation(self, name: str | int | None = None) -> Entry:
        """Return the entry of this name, or at this position from 1. By default, the first."""
        named = entries_named(self, name)
        if len(asked := [entry for entry in named if not entry.baseline]) > 1 and name is not None:
            positions = listed(
                (f"{self.evaluations.index(one) + 1} ({wording.variant(one)})" for one in asked), most=12
            )
            raise InputError(f'{len(asked)} entries are called "{name}". Give the position of one: {positions}.')
        return named[0]

    def samples(self, evaluation: str | int | None = None) -> pa.Table:
        """Return an evaluation's table, with one row for each sample."""
        return self._store.read_table(self.evaluation(evaluation))

    def to_pandas(self) -> Any:
        """Return a pandas frame with a row for each figure of each entry. Needs the `pandas` extra."""
        return figures_frame(self.results)

    def to_mlflow(self, to: str | os.PathLike[str], *, experiment: str = "stressmark") -> str:
        """Log the run to MLflow's folder or tracking address, and return its id there. Needs the `mlflow` extra."""
        return log_run(self._store, to, experiment)

    def _repr_html_(self) -> str:
        return notebook_html(self.results)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        shown = told_apart(self.results).evaluations
        return "\n".join(f"{wording.title(entry)}: {wording.verdict(entry)}" for entry in shown)


def entries_named(run: Run, name: str | int | None) -> list[Entry]:
    named = [entry for entry in run.evaluations if name is None or entry.name == str(name)]
    if not named and str(name).isdecimal() and 1 <= int(str(name)) <= len(run.evaluations):
        return [run.evaluations[int(str(name)) - 1]]
    if not named and (name is not None or run.evaluations):
        names = [entry.name for entry in run.evaluations]
        raise InputError(f'{run.folder} has no evaluation "{name}". {suggest(str(name), names)}')
    return named
