"""Running out of memory is the batch's fault and not a sample's, for as long as the batch can be halved."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import torch

from stressmark.core.plurals import counted
from stressmark.core.results import Finding, note

# Torch's allocator for the CPU, cuDNN, cuBLAS and ONNX Runtime raise errors of no class of their own.
_SIGNS = ("out of memory", "can't allocate memory", "not enough memory", "failed to allocate memory", "_alloc_failed")

Result = TypeVar("Result")


@dataclass
class Room:
    """If a unit `can_halve`, it starts again with half the batch. `halved_to` is what a part of it went down to."""

    can_halve: bool = False
    halved_to: int | None = None


_room: ContextVar[Room] = ContextVar("room")


def is_out_of_memory(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or any(sign in str(error).lower() for sign in _SIGNS) or is_out_of_memory(error.__cause__)


@contextmanager
def within(room: Room) -> Iterator[None]:
    token = _room.set(room)
    try:
        yield
    finally:
        _room.reset(token)


def raise_if_halving_helps(error: Exception) -> None:
    """For code that would otherwise blame `error` on a sample."""
    if _room.get(Room()).can_halve and is_out_of_memory(error):
        raise error


def raise_if_out_of_memory(error: Exception) -> None:
    """For code that would otherwise take `error` for something that the model cannot do, and fall back."""
    if is_out_of_memory(error):
        raise error


@contextmanager
def probing() -> Iterator[None]:
    """Let a trial of what a model can do fail in silence, but not for want of memory."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_memory(error)


def halving(work: Callable[[int], Result], batch_size: int) -> Result:
    """Return `work(batch_size)`, with the batch halved for as long as memory runs out."""
    while True:
        try:
            return work(batch_size)
        except Exception as error:
            if batch_size == 1 or not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback holds on to the memory.
        batch_size, room = (batch_size + 1) // 2, _room.get(Room())
        room.halved_to = min(room.halved_to or batch_size, batch_size)


def about_halving(batch_size: int) -> Finding:
    message = (
        f"Memory ran out, so batches were halved down to {counted(batch_size, 'sample')}. Round-off depends on the "
        "batch size, and so does batch norm in a training. To repeat the figures on another machine, set a batch "
        "size that fits."
    )
    return note("out_of_memory", message)
