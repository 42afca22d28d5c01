"""The normalisation that a checkpoint was trained with, where that is certain."""

import torch

from stressmark.core.registry import MODELS
from stressmark.core.results import Finding, note
from stressmark.models.from_code import classes_in
from stressmark.models.weights import Checkpoint

Normalisation = dict[str, tuple[float, ...]]

# Those of the CIFAR-C tutorial, by the number of classes, and the entries by which its checkpoints are known.
TUTORIAL_NORMALISATION: dict[int, Normalisation] = {
    10: {"mean": (0.49139968, 0.48215841, 0.44653091), "std": (0.24703223, 0.24348513, 0.26158784)},
    100: {"mean": (0.50707516, 0.48654887, 0.44091784), "std": (0.26733429, 0.25643846, 0.27615047)},
}
TUTORIAL_ENTRIES = frozenset({"model", "optimizer", "epoch", "criterion"})
TUTORIAL_ARCHITECTURES = ("cifar_resnet18", "cifar_resnet50", "cifar_mobilenetv2")


def implied_normalisation(checkpoint: Checkpoint) -> Normalisation:
    """Our own training and the tutorial's normalise outside the model. Of other files that is not known."""
    if checkpoint.entries >= TUTORIAL_ENTRIES and (name := tutorial_architecture(checkpoint)):
        return tutorial_normalisation(checkpoint, name)
    recorded = checkpoint.record.get("model", {})
    return {key: tuple(recorded[key]) for key in ("mean", "std") if recorded.get(key)}


def tutorial_architecture(checkpoint: Checkpoint) -> str | None:
    names = {name for name in checkpoint.by_bare_name if not name.endswith("num_batches_tracked")}
    for architecture in TUTORIAL_ARCHITECTURES:
        build = MODELS.get(architecture)
        with torch.device("meta"):
            if names == {name for name in build().state_dict() if not name.endswith("num_batches_tracked")}:
                return architecture
    return None


def tutorial_normalisation(checkpoint: Checkpoint, architecture: str) -> Normalisation:
    return TUTORIAL_NORMALISATION.get(classes_in(checkpoint, MODELS.get(architecture)) or 0, {})


def about_applying(checkpoint: Checkpoint, applied: Normalisation) -> Finding:
    used = " and ".join(f"{key} {','.join(f'{value:g}' for value in values)}" for key, values in applied.items())
    message = (
        f"{checkpoint.path.name} was trained with {used}, so that is applied. If the model now does it itself, pass "
        "--mean 0 --std 1."
    )
    return note("normalisation_from_weights", message)
