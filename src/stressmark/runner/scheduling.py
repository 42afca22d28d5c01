"""Runs the units that the store does not hold yet, each once those that it needs are there."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from stressmark.core.results import Cost
from stressmark.evaluations.base import MeterSettings, Unit
from stressmark.runner.executors import Executor, Job
from stressmark.store.units import UnitCache, UnitOutput


@dataclass
class Schedule:
    """`cost` counts this invocation's work, also when it ends in an error."""

    cache: UnitCache
    witness: Sequence[float]
    meters: Sequence[MeterSettings]
    cost: Cost = field(default_factory=Cost)

    def outstanding(self, units: Sequence[Unit]) -> list[Unit]:
        """Return the units to run. A meter must hear them all, and a unit that runs again outdates its dependants."""
        stale: dict[str, Unit] = {}
        for unit in units:
            reusable = unit.reusable and not self.meters and stale.keys().isdisjoint(unit.needs)
            if not (reusable and self.cache.can_reuse(unit.key, self.witness)):
                stale[unit.key] = unit
        return list(stale.values())

    def run(self, units: Sequence[Unit], executor: Executor, advance: Callable[[int], None]) -> None:
        waiting, unfinished = list(units), {unit.key for unit in units}
        running: dict[Future[UnitOutput], Unit] = {}
        while unfinished:
            # Inputs are read only for a free slot, which keeps memory flat however many units there are.
            while len(running) < executor.slots:
                unit = next((unit for unit in waiting if unfinished.isdisjoint(unit.needs)), None)
                if unit is None:
                    break
                waiting.remove(unit)
                running[executor.submit(self._job(unit))] = unit
            if not running:
                raise RuntimeError("Some units wait for one another.")
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                unit, output = running.pop(future), future.result()
                self.cache.save(unit.key, output, self.witness)
                unfinished.remove(unit.key)
                self.cost += output.cost
                advance(unit.weight)

    def _job(self, unit: Unit) -> Job:
        return Job(unit.key, unit.work, unit.load_inputs(), [self.cache.load(key) for key in unit.needs], self.meters)
