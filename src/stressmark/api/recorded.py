"""Rebuilds what a run's results say it was made with, running only the code that the caller allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest
from stressmark.core.references import is_reference
from stressmark.core.registry import DEFENSES, MODELS, READERS
from stressmark.core.results import Entry, Results
from stressmark.data.selection import Selection
from stressmark.data.spec import READING, DataSpec
from stressmark.data.tracking.layouts import FOOTAGE
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.subject import Setup, Subject
from stressmark.models.feeding import open_for
from stressmark.models.loading import Model, load_model
from stressmark.models.prepared.engine import Engine
from stressmark.models.spec import ModelSpec
from stressmark.runner.plan import Device
from stressmark.runner.staging import choose_hardware
from stressmark.store.examples import Values
from stressmark.transforms.defenses import Chain, Chains, OwnStage

Truth = tuple[NDArray[Any], ...]


@dataclass
class Recorded:
    """`source`, `weights`, `task` and `defense` are the caller's, and take the place of the recorded ones."""

    results: Results
    source: Any
    weights: Any
    task: Any
    defense: Any
    device: str
    trust_pickle: bool
    _models: dict[str, Model] = field(default_factory=dict)

    def permit(self, entries: Sequence[Entry], confirm: Callable[[list[str]], bool] | None) -> None:
        """Refuse unless all code that would run is the caller's own choice."""
        unnamed = {}
        for entry in entries:
            if has_own_task(entry) and self.task is None:
                if (task := entry.model["spec"]["task"]) is None:
                    raise InputError(f'The task of "{entry.name}" was a function in a Python program. Pass it as task.')
                unnamed[str(task)] = "--task"
            if self.source is None and (source := entry.model["spec"]["source"]) is None:
                raise InputError(f'The model of "{entry.name}" was an object in a Python program. Pass it as model.')
            if self.source is None and source not in (f"builtin:{name}" for name in MODELS.names()):
                arguments = entry.model["spec"]["args"]
                unnamed[f"{source} with {arguments}" if arguments else str(source)] = "--model"
            unnamed |= {stage.kind: "--defense" for stage, trusted in self._stages(entry) if not trusted}
        if unnamed and not (confirm and confirm(list(unnamed))):
            raise InputError(
                f"Verifying this run means running {listed(unnamed)}, which the run names. If you trust it, name your "
                f"copy with {' and '.join(dict.fromkeys(unnamed.values()))}, or confirm with --yes."
            )

    def model(self, entry: Entry) -> Model:
        recorded = entry.model["spec"]
        if (key := digest(recorded)) not in self._models:
            given = {"source": self.source, "weights": self.weights, "task": self.task if has_own_task(entry) else None}
            spec = _checked(ModelSpec, recorded | {name: value for name, value in given.items() if value is not None})
            self._models[key] = load_model(spec, seed=self.results.provenance["seed"], trust_pickle=self.trust_pickle)
        return self._models[key]

    def subject(self, entry: Entry, samples: list[Values], low: float, high: float, truth: Truth = ()) -> Subject:
        hardware = choose_hardware(_checked(Device, self.device))
        # A model that returns labels is given one class more than the data has.
        setup = Setup(samples, low, high, hardware, entry.model["classes"] - 1, rate=entry.data.get("sample_rate"))
        ranges = entry.details.get("threat", {}).get("ranges")
        return Subject(self.model(entry), replace(setup, truth=truth, ranges=ranges and tuple(map(tuple, ranges))))

    def defended(self, entry: Entry, samples: list[Values], truth: Truth = ()) -> tuple[Subject, Defended]:
        threat = entry.details["threat"]
        subject = self.subject(entry, samples, threat["low"], threat["high"], truth)
        return subject, Defended.of(subject, [stage for stage, _ in self._stages(entry)], 2)

    def engine(self, entry: Entry, samples: list[Values], truth: Truth) -> tuple[Subject, Engine]:
        subject, defended = self.defended(entry, samples, truth)
        with subject.in_use():
            return subject, defended.around(subject.original, subject)

    def data(self, entry: Entry, source: Any) -> Selection:
        reading = {key: entry.data["reading"].get(key) for key in READING}
        reader = FOOTAGE if entry.data.get("footage") else entry.data.get("reader")
        # Any other reader is code that the run names.
        reading["reader"] = reader if reader in READERS.names() else None
        reading |= source if isinstance(source, dict) else {"source": source}
        for key in ("labels", "reader"):
            if entry.data.get(key) and not reading.get(key):
                raise InputError(f"The run read its data with --{key} {entry.data[key]}. Name your copy of that too.")
        return open_for(self.model(entry), _checked(DataSpec, reading), self.results.provenance["seed"])

    def _stages(self, entry: Entry) -> Iterator[tuple[Any, bool]]:
        """Yield each stage of the entry's defence, and whether it is built in or the caller's copy."""
        named = {_name(stage.kind): stage for chain in _checked(Chains, self.defense) for stage in chain}
        for stored in (entry.details.get("defense") or entry.details).get("stages", ()):
            if "args" not in stored:
                (stage,) = _checked(Chain, [stored])
                yield stage, not isinstance(stage, OwnStage)
            elif isinstance(own := named.get(_name(stored["kind"])), OwnStage):
                yield own.model_copy(update={"args": own.args or stored["args"]}), True
            elif is_reference(stored["kind"]) or stored["kind"] in DEFENSES.names():
                yield _checked(Chain, [stored])[0], False
            else:
                raise InputError(
                    f'The defence "{stored["kind"]}" was a function in a Python program. Pass it as defense.'
                )


def has_own_task(entry: Entry) -> bool:
    return "task" in entry.model.get("spec", ())


def _name(kind: str) -> str:
    return kind.rpartition(":")[2]


def _checked(kind: Any, given: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        raise InputError(f"The model, the defence or the data cannot be used: {error.errors()[0]['msg']}") from None
