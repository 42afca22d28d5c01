"""A task of the user's own: a function from a model's outputs and the truth to each sample's margins."""

import inspect
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe
from stressmark.core.hashing import digest
from stressmark.core.references import load_reference, reference_file
from stressmark.core.seeds import seeded_globals
from stressmark.models.classifier import Classifier, on_trial
from stressmark.models.fingerprint import fingerprint
from stressmark.models.foreign.adapter import Adapter
from stressmark.models.lending import lend
from stressmark.models.local_imports import Neighbours, digest_sources
from stressmark.models.preprocessing import Preprocessing

Margin = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class OwnTask:
    """`hash` is of the function and of what it reaches, all of which it covers if `complete`. `files` are digests."""

    margin: Margin
    source: str
    summary: str
    hash: str
    complete: bool
    files: list[str]


def load_task(given: str | Margin) -> OwnTask:
    file = reference_file(given) if isinstance(given, str) else None
    with Neighbours(file.parent).importable() if file else nullcontext():
        margin = load_reference(given) if isinstance(given, str) else given
        contents, complete = fingerprint(margin)
    source = given if isinstance(given, str) else f"live {getattr(given, '__name__', type(given).__name__)}"
    if not callable(margin):
        raise InputError(f"The task {source} is a {type(margin).__name__}. Name a function of (outputs, truth).")
    summary = (inspect.getdoc(margin) or "").partition("\n")[0] if inspect.isroutine(margin) else ""
    return OwnTask(margin, source, summary, digest(contents), complete, digest_sources(file) if file else [])


class Tasked(Classifier):
    """Makes any model a classifier of the ways in which a sample can break, so that every attack serves it.

    Called, it gives the model's outputs. `scored` turns those into a 0 for class 0, in which the sample holds, and
    each margin with its sign turned for a class of its own. So class 0 wins for as long as no margin is negative.
    """

    def __init__(self, module: nn.Module, preprocessing: Preprocessing, output_key: str | None, task: OwnTask) -> None:
        super().__init__(module, preprocessing, output_key=output_key)
        self.task, self.margins_have_gradient = task, False

    def score_pieces(self, x: Tensor) -> Tensor:
        outputs = self._run(x, watched=False)[0]
        return _as_column(outputs if outputs.dtype == torch.float64 else outputs.float())

    def scored(self, outputs: Tensor, truth: Tensor | None) -> Tensor:
        if truth is None:
            raise RuntimeError("A model with a task cannot be scored without the truth.")
        margins = self._margins(outputs, truth)
        if margins.shape[1] != self.classes - 1:
            raise ValueError(f"the task gave {margins.shape[1]} margins for a sample, and at first {self.classes - 1}")
        # A comparison or an argmax in the task would hide that the model gave no answer.
        margins = margins.masked_fill(outputs.isnan().flatten(1).any(1, keepdim=True), math.nan)
        return nn.functional.pad(-margins, (1, 0))

    def try_on(self, batch: Tensor, truth: Tensor) -> int:
        """Refuse a task that does not fit the model or the data, and return the number of classes."""
        self.preprocessing.check(batch)
        with seeded_globals(0, "calibrate"), lend(self.module, batch.device):
            outputs = self._first_outputs(self.preprocessing(batch))
        try:
            with torch.enable_grad():
                margins = self._margins(outputs.clone().requires_grad_().clone(), truth)
            alone = [self._margins(outputs[at, None].clone(), truth[at, None])[0] for at in range(len(batch))]
        except Exception as error:
            raise InputError(
                f"The task {self.task.source} failed on outputs of the shape {tuple(outputs.shape)} and truth of the "
                f"shape {tuple(_as_column(truth).shape)} with {describe(error)}."
            ) from error
        if not all(
            one.shape == row.shape and torch.allclose(one, row, rtol=1e-3, atol=1e-5, equal_nan=True)
            for one, row in zip(alone, margins, strict=True)
        ):
            raise InputError(
                f"The task {self.task.source} gives a sample other margins alone than in a batch. Make each row "
                f"depend only on its own outputs, {tuple(outputs.shape[1:])}, and truth, "
                f"{tuple(_as_column(truth).shape[1:])}."
            )
        self.classes, self.margins_have_gradient = 1 + margins.shape[1], margins.requires_grad
        return self.classes

    @torch.no_grad()
    def _first_outputs(self, x: Tensor) -> Tensor:
        with on_trial(x):
            self.findings = self.module.settle(x) if isinstance(self.module, Adapter) else []
            shape = tuple(self._first_run(x).shape)
        if shape[:1] != (len(x),):
            raise InputError(
                f"For {len(x)} samples the model returns the shape {shape}. Make it return a row for each."
            )
        return self.score_pieces(x)

    def _margins(self, outputs: Tensor, truth: Tensor) -> Tensor:
        # The prepared copy may have another memory layout, and the function may write to the truth.
        margins = self.task.margin(outputs.contiguous(), _as_column(truth).clone())
        # True and False are never negative, so every sample would hold.
        if not isinstance(margins, Tensor) or not margins.is_floating_point():
            raise TypeError(f"it returned {getattr(margins, 'dtype', type(margins).__name__)}, not a tensor of floats")
        if margins.shape[:1] != outputs.shape[:1] or not margins.numel():
            raise ValueError(f"it returned the shape {tuple(margins.shape)}, not a row of margins for each sample")
        return margins.reshape(len(margins), -1).float()


def _as_column(values: Tensor) -> Tensor:
    """The difference of (N, 1) and (N,) would pair every sample with every other, so neither side is ever (N,)."""
    return values[:, None] if values.ndim == 1 else values
