"""Probes publish values by name, and meters that listen to them keep records. An unheard probe costs one look-up."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Meter:
    """Calls `function` each time that all of `probes` have a new value, and keeps what it returns."""

    name: str
    function: Callable[..., Any]
    probes: Sequence[str]
    records: list[Any] = field(default_factory=list)
    _waiting: dict[str, Any] = field(default_factory=dict)

    def hear(self, probe: str, value: Any) -> None:
        self._waiting[probe] = value
        if all(name in self._waiting for name in self.probes):
            values, self._waiting = self._waiting, {}
            self.records.append(_storable(self.function(*(values[name] for name in self.probes))))


_meters: ContextVar[Sequence[Meter]] = ContextVar("meters", default=())


@dataclass(frozen=True)
class Probe:
    name: str

    def update(self, **values: Any) -> None:
        """Publish each value as `<probe name>.<keyword>`. Meters get tensors as NumPy copies."""
        for meter in _meters.get():
            for key, value in values.items():
                if f"{self.name}.{key}" in meter.probes:
                    meter.hear(f"{self.name}.{key}", _detached(value))


def get_probe(name: str) -> Probe:
    """Return the probe of this name, for use inside a model's `forward` or anywhere else in a run."""
    return Probe(name)


@contextmanager
def listening(meters: Sequence[Meter]) -> Iterator[None]:
    token = _meters.set(meters)
    try:
        yield
    finally:
        _meters.reset(token)


def _detached(value: Any) -> Any:
    return value.detach().cpu().numpy().copy() if hasattr(value, "detach") else value


def _storable(record: Any) -> Any:
    """Return a record as strict JSON can hold it."""
    if hasattr(record, "tolist"):
        record = record.tolist()
    if isinstance(record, dict):
        return {str(key): _storable(value) for key, value in record.items()}
    if isinstance(record, list | tuple):
        return [_storable(value) for value in record]
    if isinstance(record, float) and not math.isfinite(record):
        return None
    return record if record is None or isinstance(record, int | float | str) else str(record)
