"""From the inner form, (N, C, H, W) or (N, D), to the shape that a model declares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from stressmark.core.errors import InputError
from stressmark.core.results import Finding, note, warning


def size_advice(sample: tuple[int, ...]) -> str:
    if len(sample) > 1:
        return "Check that the data has the channels and size that the model was built for."
    return (
        "Check that the data has the size that the model was built for. If that is a clip of one length, pad or cut "
        "the clips to it, in their files or in a module around the model."
    )


@dataclass(frozen=True)
class Layout:
    """`declared` is the shape of one sample, with None for a free size, or None if the model does not say.

    `channels_last` decides where the shape alone cannot.
    """

    declared: tuple[int | None, ...] | None
    channels_last: bool

    def arrange(self, batch: Tensor) -> Tensor:
        moved, shape = self._choose(tuple(batch.shape[1:]))
        return (batch.movedim(1, -1) if moved else batch).reshape(-1, *shape)

    def findings(self, batch: Tensor) -> list[Finding]:
        sample = tuple(batch.shape[1:])
        moved, shape = self._choose(sample)
        order = "channels last" if moved else "channels first"
        is_guess = len(sample) > 1 and sample[0] > 1 and len({one for one, _ in self._fitting(sample)}) > 1
        if is_guess and (len(shape) == 1 or self.declared is not None):
            message = (
                f"The model's input shape does not show where the channels go. Samples of {sample} are given to it as "
                f"{shape}, {order}. If that is wrong, put the reordering inside the model."
            )
            return [warning("input_layout", message)]
        if shape == sample and not moved:
            return []
        return [note("input_layout", f"Samples of {sample} are given to the model as {shape}.")]

    def _choose(self, sample: tuple[int, ...]) -> tuple[bool, tuple[int, ...]]:
        for choice in self._fitting(sample):
            return choice
        shown = ", ".join("any" if size is None else str(size) for size in self.declared or ())
        raise InputError(
            f"The model takes samples of the shape ({shown}), but the data's have the shape {sample}"
            f"{', channels first' if len(sample) == 3 else ''}. No order of the axes makes them fit. "
            f"{size_advice(sample)}"
        )

    def _fitting(self, sample: tuple[int, ...]) -> Iterator[tuple[bool, tuple[int, ...]]]:
        """Yield, likeliest first, whether to move the channels to the end, and the shape to take after that."""
        if len(sample) == 1:
            options = [(False, sample), (False, (*sample, 1)), (False, (1, *sample))]
            sizes = tuple(size or 0 for size in self.declared or ())
            options += [(False, sizes)] if math.prod(sizes) == sample[0] else []
        else:
            channels, *sides = sample
            orders = (self.channels_last, not self.channels_last)
            options = [(moved, (*sides, channels) if moved else sample) for moved in orders]
            options += [(False, tuple(sides))] if channels == 1 else []
            options += [(moved, (math.prod(sample),)) for moved in orders]
        return (option for option in options if self._fits(option[1]))

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return self.declared is None or (
            len(shape) == len(self.declared)
            and all(wanted in (None, size) for wanted, size in zip(self.declared, shape, strict=True))
        )
