"""Metrics by name, as meters and Armory's configs ask for them."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Literal, TypeVar

from stressmark.core.errors import InputError, suggest
from stressmark.core.references import is_reference, load_reference

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = Literal["batch", "population", "aggregate"]

_BUILT_IN = tuple(
    f"stressmark.compat.armory.named_metrics.{name}" for name in ("answers", "boxes", "changes", "statistics", "videos")
)


@dataclass(frozen=True)
class NamedMetric:
    """`function` takes a batch, the whole set, or a list of results. `total` names what sums up its results."""

    function: Callable[..., Any]
    kind: Kind = "batch"
    total: str | None = None

    def built(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.function() if isinstance(self.function, type) else self.function
        return function


_metrics: dict[str, NamedMetric] = {}


def get(name: str) -> Callable[..., Any]:
    """Return the metric of this name, or the one at `package.module.function` or `file.py:function`.

    A metric of single samples comes in its form for batches, and a class as an instance.
    """
    return find(name).built()


def find(name: str) -> NamedMetric:
    _load_built_in()
    module, _, last = name.rpartition(".")
    if (own := last if module.startswith("armory.") else name) in _metrics:
        return _metrics[own]
    if not is_reference(reference := name if ":" in name else f"{module}:{last}") or module.startswith("armory."):
        raise InputError(f'There is no metric "{name}". {suggest(own, _metrics)}')
    if not callable(function := load_reference(reference)):
        raise InputError(f"The metric {name} is a {type(function).__name__}, and cannot be called. Name a function.")
    # Its decorator says what it takes.
    registered = _metrics.get(getattr(function, "__name__", ""))
    return registered if registered and _home(registered.function) == _home(function) else NamedMetric(function)


def elementwise(metric: Function, name: str | None = None) -> Function:
    """Register a function of one sample's values, such as `f(y, y_pred)`. `get` gives it for whole batches."""

    @wraps(metric)
    def on_batches(*batches: Sequence[Any], **keywords: Any) -> list[Any]:
        return [metric(*sample, **keywords) for sample in zip(*batches, strict=True)]

    _register(name or metric.__name__, NamedMetric(on_batches))
    return metric


def batchwise(metric: Function, name: str | None = None) -> Function:
    """Register a function of batches, which returns a list of results."""
    _register(name or metric.__name__, NamedMetric(metric))
    return metric


def populationwise(metric: Function, name: str | None = None) -> Function:
    """Register a function that is called once, on lists of all samples."""
    _register(name or metric.__name__, NamedMetric(metric, "population"))
    return metric


def aggregator(metric: Function, name: str | None = None) -> Function:
    """Register a function of the list of another metric's results."""
    _register(name or metric.__name__, NamedMetric(metric, "aggregate"))
    return metric


def map_to_aggregator(name: str, aggregator: str) -> None:
    """Have the results of the metric `name` summed up by `aggregator`, in place of their mean."""
    _metrics[name] = replace(_metrics.get(name) or find(name), total=aggregator)


def _register(name: str, metric: NamedMetric) -> None:
    if not _home(metric.function)[0].startswith("stressmark."):
        _load_built_in()
    # The same code may well run twice: in a notebook, or for a second run in one process.
    if name in _metrics and _home(_metrics[name].function) != _home(metric.function):
        owner = _home(_metrics[name].function)[0]
        raise InputError(f'{owner} has registered a metric "{name}" already. Give yours another name.')
    _metrics[name] = metric


def _home(function: object) -> tuple[str, str]:
    return getattr(function, "__module__", None) or "", getattr(function, "__qualname__", "")


def _load_built_in() -> None:
    for module in _BUILT_IN:
        importlib.import_module(module)
