"""How near a run comes to the model's own arithmetic: the time outside its passes, and a gradient step's FLOP rate."""

import contextlib
import importlib
import itertools
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import stressmark
from benchmarks import samples
from benchmarks.against_pgd import our_loop
from benchmarks.pasted_digits import write_digits
from benchmarks.plans import plans
from benchmarks.timing import header, row, timed
from stressmark.models.prepared.packed_layers import has_bfloat16
from stressmark.models.prepared.program import Program

TIMED = (
    ("passes", nn.Module, "_call_impl"),
    ("passes", Program, "__call__"),
    ("passes", torch.autograd, "_engine_run_backward"),
    ("imports", importlib._bootstrap, "_find_and_load"),
)
STEPS, ROUNDS = 20, 5


def outside_passes(*wanted: str) -> None:
    header("Processor time on one thread, without imports", "Plan", "Seconds", "In the model's passes", "Outside")
    with tempfile.TemporaryDirectory() as scratch:
        write_digits(Path(scratch), "val", 24)
        for name, plan in plans(Path(scratch)).items():
            if not wanted or name.startswith(wanted):
                started = time.process_time()
                with _clocked() as spent:
                    stressmark.run(plan, threads=1, quiet=True)
                whole = time.process_time() - started - spent["imports"]
                row(name, f"{whole:.1f}", f"{spent['passes']:.1f}", f"{1 - spent['passes'] / whole:.0%}")


@contextlib.contextmanager
def _clocked() -> Iterator[Counter[str]]:
    """Add up the time of the outermost calls in `TIMED`."""
    spent, inside = Counter[str](), threading.local()

    def clocked(kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if getattr(inside, "busy", False):
                return function(*args, **kwargs)
            inside.busy, started = True, time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                inside.busy = False
                spent[kind] += time.thread_time() - started

        return call

    with contextlib.ExitStack() as patches:
        for kind, owner, name in TIMED:
            patches.enter_context(mock.patch.object(owner, name, clocked(kind, getattr(owner, name))))
        yield spent


def flop_rate() -> None:
    precisions = [torch.float32, *[torch.bfloat16] * has_bfloat16()]
    bare = (f"A bare convolution in {str(one).removeprefix('torch.')}, and our share" for one in precisions)
    header("A whole gradient step, in GFLOP/s of direct convolution", "Model", "Ours", *bare)
    for title, model, data in (
        ("ResNet-20", samples.checkpoint("resnet20", "cifar10_resnet20"), samples.cifar10(256)),
        ("ResNet-4B", samples.checkpoint("resnet4b", "cifar10_resnet4b_adv"), samples.cifar10(512)),
        ("ResNet-18", samples.resnet18(), samples.photos(8)),
    ):
        work = _flops(model, data[0][:1]) * len(data[0]) * STEPS
        rates = [(work / our_loop(model, data, STEPS), *map(_best_bare_rate, precisions)) for _ in range(ROUNDS)]
        ours, *others = np.array(rates).T / 1e9
        row(title, f"{np.median(ours):.0f}", *(f"{np.median(one):.0f}, {np.median(ours / one):.0%}" for one in others))


def _flops(model: nn.Module, image: torch.Tensor) -> int:
    """Count a forward pass, and double it: the input's gradient takes the same products."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(image)
    return 2 * counter.get_total_flops()


@torch.no_grad()
def _best_bare_rate(precision: torch.dtype) -> float:
    rates = []
    for (channels, side), count in itertools.product(((64, 56), (128, 28), (256, 14)), (4, 16)):
        shapes = (count, channels, side, side), (channels, channels, 3, 3)
        batch, weight = (torch.randn(shape).to(precision, memory_format=torch.channels_last) for shape in shapes)
        seconds = [timed(lambda x=batch, w=weight: functional.conv2d(x, w, padding=1))[0] for _ in range(15)]
        rates.append(2 * 9 * channels * batch.numel() / statistics.median(seconds))
    return max(rates)
