"""`timm:NAME`."""

import math
from typing import Any

from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError, import_extra, suggest
from stressmark.models.hubs.heads import head_size
from stressmark.models.hubs.labels import from_labels, imagenet_names
from stressmark.models.preprocessing import Geometry
from stressmark.models.source import Source
from stressmark.models.weights import Checkpoint, apply_checkpoint


def from_timm(name: str, args: dict[str, Any], checkpoint: Checkpoint | None) -> Source:
    timm = import_extra("timm", extra="timm", needed_for=f"timm:{name}")
    if ":" not in name and not timm.is_model(name):
        raise InputError(f'timm has no model "{name}". {suggest(name, timm.list_models())}')
    module = timm.create_model(name, pretrained=checkpoint is None, **args)
    config = module.pretrained_cfg
    if checkpoint is not None:
        layers = config.get("classifier") or ()
        classes = head_size(checkpoint, [layers] if isinstance(layers, str) else layers)
        if "num_classes" not in args and classes not in (None, module.num_classes):
            module = timm.create_model(name, pretrained=False, num_classes=classes, **args)
        apply_checkpoint(module, checkpoint)
    elif not module.num_classes or module.num_classes != config.get("num_classes"):
        raise InputError(
            f"timm:{name} has no trained head for {module.num_classes or 'any'} classes. "
            "Choose a model that was trained to classify, or give your own --weights."
        )
    data = timm.data.resolve_model_data_config(module)
    channels, height, width = data["input_size"]
    size = args.get("img_size", (height, width))
    data["input_size"] = (args.get("in_chans", channels), *((size, size) if isinstance(size, int) else size))
    return Source(
        module,
        f"timm:{name}",
        geometry=timm_geometry(data, f"timm:{name}"),
        mean=tuple(data["mean"]),
        std=tuple(data["std"]),
        class_names=_class_names(config) if module.num_classes == config.get("num_classes") else None,
    )


def timm_geometry(data: dict[str, Any], description: str) -> Geometry:
    channels, height, width = data["input_size"]
    scaled = (math.floor(height / data["crop_pct"]), math.floor(width / data["crop_pct"]))
    squashed = data["crop_mode"] == "squash"
    if not squashed and (data["crop_mode"] != "center" or height != width):
        raise InputError(
            f"{description}: its way of sizing images ({data['crop_mode']}, to {height} by {width}) is not supported. "
            "Write a factory whose module resizes its input, and give --model file.py:factory."
        )
    return Geometry(scaled if squashed else scaled[0], (height, width), data["interpolation"], channels=channels)


def _class_names(config: dict[str, Any]) -> ClassNames | None:
    from timm.data import infer_imagenet_subset

    if labels := config.get("label_names"):
        return from_labels([str(label) for label in labels])
    subset = infer_imagenet_subset(config)
    return imagenet_names(subset) if subset else None
