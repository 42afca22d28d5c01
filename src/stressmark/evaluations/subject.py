"""The model under test, on its device, in this process or in a worker."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.attacks.lanes import Lanes
from stressmark.core.heap import keeping_freed_memory
from stressmark.core.seeds import seeded_globals
from stressmark.models.behaviour import Behaviour, observe
from stressmark.models.loading import Model
from stressmark.models.prepared.engine import Engine, original_engine, prepared_engine
from stressmark.models.prepared.preparing import Preparation


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int
    batch_size: int | None = None


@dataclass(frozen=True)
class Setup:
    """What a process needs beside the model to reach the same state. `samples` are the first few that were drawn."""

    samples: list[NDArray[np.float32]]
    low: float
    high: float
    hardware: Hardware


class Subject:
    lanes: Lanes

    def __init__(self, model: Model, setup: Setup) -> None:
        self.model, self.setup, self.device = model, setup, setup.hardware.device
        self._prepared: Engine | None = None
        with self.in_use():
            samples = self._samples()
            alike = torch.stack([sample for sample in samples if sample.shape == samples[0].shape])
            self.classes = model.classifier.calibrate(alike)
            self.behaviour: Behaviour = observe(model.classifier, alike, setup.low, setup.high)
            self.original = original_engine(model.classifier, samples[0], setup.hardware.batch_size)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Borrow the model and the cores. Both, and the global random state, are as before afterwards."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self.setup.hardware.threads)
        self.lanes = Lanes(self.setup.hardware.threads)
        try:
            with (
                torch.inference_mode(False),
                torch.autocast(self.device.type, enabled=False),
                self.model.in_use(self.device),
                seeded_globals(0, "subject"),
                keeping_freed_memory(),
                closing(self.lanes),
            ):
                yield
        finally:
            self._prepared = None
            torch.set_num_threads(threads)

    def prepared(self) -> Engine:
        if self._prepared is None:
            if self.behaviour.random or self.behaviour.draws or self.behaviour.batch_dependent:
                self._prepared = self.unprepared("it is random, or its outputs depend on the batch")
            else:
                self._prepared = prepared_engine(self.original, self._samples())
        return self._prepared

    def unprepared(self, reason: str) -> Engine:
        return Engine(self.original.classifier, self.original.batch_size, Preparation(dropped={"traced": reason}))

    def _samples(self) -> list[torch.Tensor]:
        return [torch.from_numpy(sample).to(self.device) for sample in self.setup.samples]
