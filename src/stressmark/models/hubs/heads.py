"""The size of a classification head, as a checkpoint has it."""

from collections.abc import Iterable

from stressmark.models.weights import Checkpoint, bare_name


def head_size(checkpoint: Checkpoint, layers: Iterable[str]) -> int | None:
    """Return the number of outputs of the first of `layers` that the checkpoint has."""
    tensors = {bare_name(name): tensor for name, tensor in checkpoint.tensors.items()}
    return next((len(tensors[f"{layer}.weight"]) for layer in layers if f"{layer}.weight" in tensors), None)
