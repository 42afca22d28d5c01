"""The contents of `results.json`, format 1."""

import itertools
from typing import Any, Literal

from pydantic import BaseModel

FORMAT = 1

LEVELS = ("error", "warning", "note")

Level = Literal["note", "warning", "error"]
Status = Literal["done", "inconclusive", "failed"]
Better = Literal["higher", "lower", "neither"]
Bound = Literal["upper", "lower", "neither"]


class Record(BaseModel, frozen=True, allow_inf_nan=False):
    """Strict JSON: a figure that is not finite is a fault, not a value."""


class Metric(Record, frozen=True):
    """A figure with its 95% interval. An undefined one has no value, and a reason."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int
    interval: str | None = None
    better: Better
    bound: Bound = "neither"
    reason: str | None = None


class Finding(Record, frozen=True):
    """Something that the reader of a figure should know, with what to do about it."""

    level: Level
    code: str
    message: str


def note(code: str, message: str) -> Finding:
    return Finding(level="note", code=code, message=message)


def warning(code: str, message: str) -> Finding:
    return Finding(level="warning", code=code, message=message)


class Cost(Record, frozen=True):
    """Work done by this invocation. Passes are counted for each sample, and a gradient is one of each."""

    seconds: float = 0.0
    forward: int = 0
    backward: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            seconds=self.seconds + other.seconds,
            forward=self.forward + other.forward,
            backward=self.backward + other.backward,
        )


class Entry(Record, frozen=True):
    """One variant of one evaluation. `group` is that evaluation's place in the plan, from 1.

    A `baseline` was added for comparison. `table`, `examples` and `patches` are paths in the run folder, with
    digests in `files`. `gates` has the metrics that a requirement may name, and of each whether it is a rate.
    """

    name: str
    kind: str
    variant: dict[str, Any]
    tags: dict[str, str] = {}
    group: int = 1
    baseline: bool = False
    status: Status
    partial: bool = False
    reused: bool = False
    settings: dict[str, Any]
    model: dict[str, Any]
    data: dict[str, Any]
    samples: int
    not_evaluated: int
    metrics: dict[str, Metric]
    gates: dict[str, bool] = {}
    cost: Cost
    findings: list[Finding]
    details: dict[str, Any] = {}
    meters: dict[str, list[Any]] = {}
    table: str | None = None
    examples: list[str] = []
    patches: list[str] = []
    files: dict[str, str] = {}


class Epoch(Record, frozen=True):
    """The rate is that of its first step. Loss and accuracy are means over its batches, as they were trained on."""

    epoch: int
    learning_rate: float
    loss: float
    accuracy: float | None
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    seconds: float


class Training(Record, frozen=True):
    """How the run's model was trained. The evaluations are of `best_epoch`. A detector's accuracy is its `measure`."""

    status: Status
    reused: bool
    settings: dict[str, Any]
    data: dict[str, Any]
    samples: int
    validation_samples: int
    precision: str
    measure: str = "accuracy"
    epochs: list[Epoch]
    best_epoch: int | None
    privacy: dict[str, float] | None = None
    cost: Cost
    findings: list[Finding]


class Check(Record, frozen=True):
    """One requirement, applied to an entry of the evaluation `group`. `caution` says why meeting it may mean little."""

    requirement: str
    evaluation: str
    variant: dict[str, Any]
    value: float | None
    met: bool
    reason: str | None = None
    caution: str | None = None
    group: int | None = None


class Results(Record, frozen=True):
    """All that a run found. `seal` is a checksum of the rest. It shows an edit, and is no signature."""

    format: int = FORMAT
    provenance: dict[str, Any]
    evaluations: list[Entry]
    requirements: list[Check] = []
    training: Training | None = None
    seal: str | None = None

    def groups(self) -> list[list[Entry]]:
        """Return the entries of each evaluation."""
        return [list(entries) for _, entries in itertools.groupby(self.evaluations, lambda entry: entry.group)]

    @property
    def exit_code(self) -> int:
        """3 if an evaluation failed or is inconclusive, else 1 if a requirement is not met, else 0."""
        if any(part.status != "done" for part in (*self.evaluations, self.training) if part):
            return 3
        return 0 if all(check.met for check in self.requirements) else 1
