"""An evaluation's meters measure where its units run, and their records are written here, in the units' order."""

import uuid
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from stressmark.core.errors import InputError, StressmarkError, describe, listed
from stressmark.core.meters import Meter
from stressmark.core.plain import as_array, strict, unpacked
from stressmark.core.probes import Heard, get_hub
from stressmark.core.references import load_reference
from stressmark.core.results import Finding, warning
from stressmark.core.user_init import initialised
from stressmark.core.writers import ResultsWriter
from stressmark.evaluations.base import EvaluationSettings, Figures, MeterSettings, Unit
from stressmark.models.fingerprint import fingerprint
from stressmark.runner.plan import Plan
from stressmark.store.units import UnitCache


class Connected(MeterSettings, frozen=True):
    """Stands for the hub's meter of this name, which each process connects for itself."""


@contextmanager
def instrumented(plan: Plan, folder: Path) -> Iterator[None]:
    """Run `user_init`. Within this, meters hear units, and not the checks that are made on a model as it is loaded."""
    hub = get_hub()
    if hub.closed:
        hub.reset()
    if hub.meters and ((plan.workers or 1) > 1 or plan.ray):
        raise InputError(
            f"Workers would lack the meters that this program has connected: {listed(one.name for one in hub.meters)}. "
            "Connect them in a function that user_init names, or run with one worker."
        )
    with initialised(plan.user_init, folder), hub.listening(()):
        yield


def with_connected(settings: EvaluationSettings) -> EvaluationSettings:
    """Add the hub's meters to an evaluation's own, which are checked."""
    meters_of(settings.meters)
    connected = [
        Connected.model_construct(name=name, function=_code_of(meter), probes=tuple(meter.get_arg_names()))
        for name, meter in _by_name().items()
    ]
    return settings.model_copy(update={"meters": (*settings.meters, *connected)}) if connected else settings


def listening(meters: Sequence[MeterSettings]) -> AbstractContextManager[Heard]:
    """Return the context in which a unit's work is heard."""
    return get_hub().listening(meters_of(meters))


def meters_of(settings: Sequence[MeterSettings]) -> list[Meter]:
    connected = _by_name()
    for one in (one for one in settings if isinstance(one, Connected) and one.name not in connected):
        raise StressmarkError(f'The meter "{one.name}" is not connected on a worker. Connect it in user_init')
    return [
        connected[one.name] if isinstance(one, Connected) else Meter(one.name, _on_arrays(one), *one.probes)
        for one in settings
    ]


def with_records(
    variants: Sequence[Figures],
    settings: EvaluationSettings,
    units: Sequence[Unit],
    cache: UnitCache,
    skipped: Set[str],
) -> list[Figures]:
    """Give each variant the records of its own units, and of its own budget where a unit serves several."""
    found: list[list[list[Any]]] = [[] for _ in variants]
    for unit in (unit for unit in units if settings.meters and unit.key not in skipped):
        owners = [at for at, one in enumerate(variants) if unit.key in one.costs] or [0]
        for owner, budget, *record in cache.load(unit.key).notes["meters"]:
            found[owners[min(budget or 0, len(owners) - 1)]].append([owner, *record])
    meters, heard = meters_of(settings.meters), {record[0] for records in found for record in records}
    unheard = [_unheard(meter) for place, meter in enumerate(meters) if place not in heard]
    return [
        replace(
            one, meters=one.meters | _written(records, meters), findings=[*one.findings, *(unheard if at == 0 else ())]
        )
        for at, (one, records) in enumerate(zip(variants, found, strict=True))
    ]


def _written(records: list[list[Any]], meters: Sequence[Meter]) -> dict[str, list[Any]]:
    results = ResultsWriter()
    for place, meter in enumerate(meters):
        try:
            meter.settle([(batch, unpacked(result)) for owner, batch, result in records if owner == place], results)
        except Exception as error:
            raise StressmarkError(f'The meter "{meter.name}", or its writer, failed with {describe(error)}') from error
    for name, batch, result in (record for record in records if isinstance(record[0], str)):
        for writer in (*get_hub().default_writers, results):
            writer.write((name, batch, unpacked(result)))
    return {name: strict(values) for name, values in results.collate_results().items()}


def _unheard(meter: Meter) -> Finding:
    message = (
        f'The meter "{meter.name}" measured nothing: {listed(meter.get_arg_names())} did not all get a value in one '
        "batch. Check the names of the probes and of the stages."
    )
    return warning("meter_unheard", message)


def _code_of(meter: Meter) -> str:
    """An interrupted run keeps its records only if this is the same."""
    code, is_whole = fingerprint([type(meter), meter.metric, meter.metric_kwargs])
    return code if is_whole else uuid.uuid4().hex


def _by_name() -> dict[str, Meter]:
    # A model's file is run each time that it is loaded, and may connect the same meter again.
    return {meter.name: meter for meter in get_hub().meters}


def _on_arrays(meter: MeterSettings) -> Callable[..., Any]:
    function = load_reference(meter.function) if isinstance(meter.function, str) else meter.function
    return lambda *values: function(*map(as_array, values))
