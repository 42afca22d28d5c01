"""`torchvision:NAME`, or `torchvision:NAME.WEIGHTS` for other weights than the default."""

import warnings
from typing import Any

from torch import nn

from stressmark.core.errors import InputError, import_extra, suggest
from stressmark.core.results import warning
from stressmark.models.hubs.heads import classes_from, head_size
from stressmark.models.hubs.labels import from_labels
from stressmark.models.preprocessing import Geometry
from stressmark.models.source import Source
from stressmark.models.viewing import Viewing
from stressmark.models.weights import Checkpoint, apply_checkpoint

# The video models were scored on clips of so many frames, but for these, which take a whole video.
CLIP_FRAMES, ON_LONGER_CLIPS = 16, ("s3d", "swin3d")


def from_torchvision(name: str, args: dict[str, Any], checkpoint: Checkpoint | None) -> Source:
    description = f"torchvision:{name}"
    models = import_extra("torchvision.models", extra="torchvision", needed_for=description)
    architecture, _, tag = name.lower().partition(".")
    known = [name for part in (models, models.detection, models.video) for name in models.list_models(part)]
    if architecture not in known:
        raise InputError(f'torchvision has no classifier or detector "{architecture}". {suggest(architecture, known)}')
    args = dict(args)
    tag = str(args.pop("weights", None) or tag or "DEFAULT").upper()
    if tag not in (recipes := models.get_model_weights(architecture).__members__):
        raise InputError(f'torchvision has no weights "{tag}" for {architecture}. {suggest(tag, recipes)}')
    labels, findings = recipes[tag].meta["categories"], []
    if architecture in models.list_models(models.detection):
        module = _detector(models, architecture, args, None if checkpoint else recipes[tag], checkpoint)
        is_same = checkpoint is None or _classes_in(checkpoint, models, architecture) == len(labels)
        return Source(module, description, class_names=from_labels(labels) if is_same else None)
    if checkpoint is None:
        module = models.get_model(architecture, weights=recipes[tag], **args)
    else:
        module = _untrained(models, architecture, args)
        classes = head_size(checkpoint, [_head(module)[0]])
        if "num_classes" not in args and classes not in (None, _head(module)[1]):
            module = _untrained(models, architecture, args | {"num_classes": classes})
        apply_checkpoint(module, checkpoint)
        if hasattr(module, "transform_input") and "transform_input" not in args:
            message = (
                f"{architecture} was built with transform_input off. torchvision's own weights, and models tuned from "
                "them, need it on. Say which holds with transform_input in model.args."
            )
            findings.append(warning("transform_input", message))
    transform, viewing = recipes[tag].transforms(), None
    if architecture in models.list_models(models.video):
        resize = transform.resize_size
        geometry = Geometry(tuple(resize) if resize[1:] else resize[0], tuple(transform.crop_size), "linear")
        viewing = Viewing("ncthw", None if architecture.startswith(ON_LONGER_CLIPS) else CLIP_FRAMES, CLIP_FRAMES)
    else:
        geometry = Geometry(transform.resize_size[0], (transform.crop_size[0],) * 2, transform.interpolation.value)
    return Source(
        module,
        description,
        geometry=geometry,
        viewing=viewing,
        mean=tuple(transform.mean),
        std=tuple(transform.std),
        class_names=from_labels(labels) if _head(module)[1] == len(labels) else None,
        findings=findings,
    )


def _detector(models: Any, architecture: str, args: dict[str, Any], weights: Any, checkpoint: Checkpoint | None) -> Any:
    if checkpoint is None:
        return models.get_model(architecture, weights=weights, **args)
    given = {"num_classes": _classes_in(checkpoint, models, architecture), "weights_backbone": None}
    module = _untrained(models, architecture, given | args)
    apply_checkpoint(module, checkpoint)
    return module


def _classes_in(checkpoint: Checkpoint, models: Any, architecture: str) -> int | None:
    return classes_from(
        checkpoint, lambda count: _untrained(models, architecture, {"num_classes": count, "weights_backbone": None})
    )


def _untrained(models: Any, architecture: str, args: dict[str, Any]) -> nn.Module:
    with warnings.catch_warnings(action="ignore"):  # Of starting values, which are about to be replaced.
        module: nn.Module = models.get_model(architecture, weights=None, **args)
    return module


def _head(module: nn.Module) -> tuple[str, int]:
    layers = [
        (name, part) for name, part in module.named_modules() if isinstance(part, nn.Linear | nn.Conv2d | nn.Conv3d)
    ]
    return layers[-1][0], len(layers[-1][1].weight)
