"""Where units run: in this process, or in a pool of workers."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from stressmark.core.errors import InputError, StressmarkError, describe
from stressmark.core.probes import Meter, listening
from stressmark.core.references import load_reference
from stressmark.core.seeds import seeded_globals
from stressmark.evaluations.base import MeterSettings, Work
from stressmark.evaluations.subject import Setup, Subject
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.store.units import UnitOutput


@dataclass(frozen=True)
class Job:
    """A unit with all that it needs."""

    key: str
    work: Work
    inputs: Any
    needed: Sequence[UnitOutput]
    meters: Sequence[MeterSettings]
    deadline: float

    def run(self, subject: Subject) -> UnitOutput:
        subject.deadline = self.deadline
        meters = [Meter(meter.name, meter_function(meter), meter.probes) for meter in self.meters]
        with seeded_globals(0, self.key), listening(meters):
            output = self.work.run(subject, self.inputs, self.needed)
        return replace(output, notes=output.notes | {"meters": {meter.name: meter.records for meter in meters}})


@dataclass(frozen=True)
class Assignment:
    """How a worker gets a subject of its own."""

    spec: ModelSpec
    setup: Setup
    model_hash: str | None


class Executor(Protocol):
    slots: int

    def check(self, assignment: Assignment, cargo: object) -> None:
        """Refuse, before any work, an assignment that cannot be run here. `cargo` is a sample of what jobs hold."""

    def using(self, subject: Subject, assignment: Assignment) -> AbstractContextManager[None]: ...

    def submit(self, job: Job) -> Future[UnitOutput]: ...

    def close(self) -> None: ...


def meter_function(meter: MeterSettings) -> Callable[..., Any]:
    function: Callable[..., Any] = load_reference(meter.function) if isinstance(meter.function, str) else meter.function
    return function


class InProcess:
    slots = 1

    def check(self, assignment: Assignment, cargo: object) -> None:
        pass

    @contextmanager
    def using(self, subject: Subject, assignment: Assignment) -> Iterator[None]:
        self._subject = subject
        with subject.in_use():
            yield

    def submit(self, job: Job) -> Future[UnitOutput]:
        future: Future[UnitOutput] = Future()
        future.set_result(job.run(self._subject))
        return future

    def close(self) -> None:
        pass


class Workers:
    """Everything crosses to a worker as bytes in a pipe. Torch's own sharing would move the user's tensors."""

    def __init__(self, count: int) -> None:
        self.slots = count
        self._pool: ProcessPoolExecutor | None = None

    def check(self, assignment: Assignment, cargo: object) -> None:
        try:
            parcel = pickle.dumps((assignment, cargo))
            for trial in [self._started().submit(_unpack, parcel) for _ in range(self.slots)]:
                trial.result()
        except BrokenProcessPool:
            raise InputError(
                'The workers did not start. In a script, call Stressmark under `if __name__ == "__main__":`.'
            ) from None
        except Exception as error:
            raise InputError(
                f"The model, an attack or a meter cannot be sent to workers ({describe(error)}). "
                "Name it as file.py:name, with the weights in a file, or run with one worker."
            ) from error

    @contextmanager
    def using(self, subject: Subject, assignment: Assignment) -> Iterator[None]:
        self._assignment = pickle.dumps(assignment)
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, BrokenProcessPool):
                raise StressmarkError("A worker died, perhaps for want of memory. Use fewer workers") from error
            raise

    def submit(self, job: Job) -> Future[UnitOutput]:
        return self._started().submit(_run, self._assignment, pickle.dumps(job))

    def close(self) -> None:
        if self._pool is not None:
            # Ended, not waited for: after an interrupt, a unit might still have minutes to go.
            for process in list(self._pool._processes.values()):
                process.terminate()
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def _started(self) -> ProcessPoolExecutor:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(self.slots, multiprocessing.get_context("spawn"), _become_worker)
        return self._pool


_held: dict[bytes, Subject] = {}
_loan = ExitStack()


def _become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # What a model prints must not end up in the results on standard output.
    sys.stdout = sys.stderr
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _unpack(parcel: bytes) -> None:
    pickle.loads(parcel)


def _run(assignment: bytes, job: bytes) -> UnitOutput:
    if assignment not in _held:
        _loan.close()
        _held.clear()
        given: Assignment = pickle.loads(assignment)
        model = load_model(given.spec, seed=given.setup.seed, trust_pickle=given.setup.trust_pickle)
        if given.model_hash not in (None, model.hash):
            raise StressmarkError("A worker loaded a different model. Did its files change during the run?")
        subject = Subject(model, given.setup)
        _loan.enter_context(subject.in_use())
        _held[assignment] = subject
    unpacked: Job = pickle.loads(job)
    return unpacked.run(_held[assignment])
