"""The distances of the per-sample tables, for your own batches: (N, C, H, W) images or (N, D) vectors."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from stressmark.attacks.threats import distances
from stressmark.core.errors import InputError

__all__ = ["snr_db", "wasserstein"]


def snr_db(clean: ArrayLike, changed: ArrayLike) -> NDArray[np.float64]:
    """Return each sample's energy over that of its change, in decibels. No change gives infinity."""
    return distances.snr_db(*_batches(clean, changed)).numpy()


def wasserstein(clean: ArrayLike, changed: ArrayLike, *, low: float = 0.0) -> NDArray[np.float64]:
    """Return how far each sample's brightness above `low` has moved: down plus across, in pixels."""
    return distances.wasserstein(*_batches(clean, changed), low).numpy()


def _batches(clean: ArrayLike, changed: ArrayLike) -> tuple[torch.Tensor, torch.Tensor]:
    first, second = (
        part.detach().cpu().double() if isinstance(part, torch.Tensor) else torch.from_numpy(np.array(part, np.float64))
        for part in (clean, changed)
    )
    if first.shape != second.shape or first.ndim < 2:
        raise InputError(
            f"The shapes are {tuple(first.shape)} and {tuple(second.shape)}. Give two batches of one shape, "
            "with the samples along the first axis."
        )
    return first, second
