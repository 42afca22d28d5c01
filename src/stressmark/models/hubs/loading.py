"""What the three hubs have in common."""

import sys
from contextlib import redirect_stdout

from stressmark.core.errors import InputError, describe
from stressmark.core.results import note
from stressmark.models.hubs.from_hf import from_hf
from stressmark.models.hubs.from_timm import from_timm
from stressmark.models.hubs.from_torchvision import from_torchvision
from stressmark.models.source import Source
from stressmark.models.spec import ModelSpec
from stressmark.models.weights import Checkpoint

HUBS = {"timm": from_timm, "torchvision": from_torchvision, "hf": from_hf}


def from_hub(spec: ModelSpec, checkpoint: Checkpoint | None) -> Source:
    hub, _, name = spec.source.partition(":")
    if not name.strip():
        raise InputError(f'"{spec.source}" names no model. Write {hub}:NAME.')
    sizing = {"min_size": spec.input_size} if spec.input_size and hub == "torchvision" else {}
    try:
        with redirect_stdout(sys.stderr):
            source = HUBS[hub](name.strip(), spec.args | sizing, checkpoint)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{spec.source} did not load: {describe(error)}. Check the name, model.args and the network connection. "
            "Weights that you already have can be given with --weights."
        ) from error
    if checkpoint is not None:
        borrowed = "preprocessing and class names" if source.class_names and not spec.class_names else "preprocessing"
        message = (
            f"{checkpoint.path.name} is used with the {borrowed} of {spec.source} ({source.geometry or 'its own'}). "
            "If it was trained otherwise, build the model in a factory of your own."
        )
        source.findings.append(note("hub_preprocessing", message))
    if spec.input_size:
        message = (
            f"The detector takes images at a shorter side of {spec.input_size}, in place of its own size. The figures "
            "hold for that: --input-size sets another."
        )
        source.findings.append(note("input_size", message))
    if replaced := [key for key in ("mean", "std") if getattr(spec, key) and getattr(source, key)]:
        own = " and ".join(f"{key} {','.join(f'{value:g}' for value in getattr(source, key))}" for key in replaced)
        message = f"The {' and '.join(replaced)} given for this run took the place of the model's own {own}."
        source.findings.append(note("normalisation_replaced", message))
    return source
