"""Random streams that depend on the run's seed and a name, never on order, batches or global state."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def stream(seed: int, *names: int | str) -> np.random.Generator:
    """Return the generator for one purpose, such as `stream(seed, "start", row, restart)`."""
    path = tuple(zlib.crc32(name.encode()) if isinstance(name, str) else int(name) for name in names)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


@contextmanager
def restoring_globals() -> Iterator[None]:
    """Put back the state of the global generators that users' code draws from."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=_started_gpus()):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def seeded_globals(seed: int, *names: int | str) -> Iterator[None]:
    """Seed the global generators, and put their state back afterwards."""
    value = int(stream(seed, *names).integers(2**32))
    with restoring_globals():
        random.seed(value)
        np.random.seed(value)
        # Not torch.manual_seed: it would queue a seed for GPUs that the user starts later.
        torch.default_generator.manual_seed(value)
        for gpu in _started_gpus():
            torch.cuda.default_generators[gpu].manual_seed(value)
        yield


def _started_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
