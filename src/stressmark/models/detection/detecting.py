"""Tells a detector from a classifier, wraps it, and finds out how it behaves."""

import inspect
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stressmark.core.boxes import Boxes
from stressmark.core.errors import InputError, describe, import_extra
from stressmark.core.memory import probing
from stressmark.core.seeds import stream
from stressmark.models.behaviour import Behaviour, differs_on_same_draws
from stressmark.models.detection.anchored import Anchored, TwoStage
from stressmark.models.detection.detector import Detector, failure_on
from stressmark.models.detection.queried import Queried
from stressmark.models.hubs.from_hf import home_of
from stressmark.models.hubs.hf_processor import normalisation_of
from stressmark.models.hubs.quiet import quietly
from stressmark.models.prepared.preparing import input_gradient
from stressmark.models.preprocessing import Preprocessing
from stressmark.models.spec import ModelSpec

SCORE_TOLERANCE, PIXEL_TOLERANCE = 1e-4, 0.05
BATCH_TOLERANCE = 0.01
WITNESSED_SCORES, PROBED = 4, 3
# Pixels times the root of the number of weights, to which a pass's memory is about in proportion.
BATCH_WORK, LARGEST_BATCH = {"cpu": 2e8, "cuda": 2e10}, 32


def detector_of(module: Any, spec: ModelSpec, preprocessing: Preprocessing) -> Detector | None:
    if hasattr(module, "name_or_path") and type(module).__name__.endswith("ForObjectDetection"):
        return _from_hub(module, spec, preprocessing)
    found = _of_torchvision(module, preprocessing)
    if found is None and (spec.outputs == "boxes" or hasattr(module, "object_classes") or _takes_targets(module)):
        found = Detector(module, preprocessing)
    if spec.input_size and not (found and found.side == spec.input_size):
        raise InputError("input_size is for a detector of hf: or torchvision: that resizes its input. Leave it out.")
    return found


def observe(detector: Detector, images: Sequence[Tensor]) -> Behaviour:
    """Refuse a detector that does not run, and find out whether it is repeatable and has a gradient."""
    detector.preprocessing.check((image := images[0])[None])
    try:
        first, second = (detector.detect([image])[0] for _ in range(2))
    except InputError:
        raise
    except Exception as error:
        raise failure_on(image, error) from error
    # Every check below passes on no boxes.
    seen = image
    for other in images[1:PROBED]:
        if not (len(first) or len(second)):
            with probing():  # An image that it fails on is counted when it is scored.
                (first, second), seen = (detector.detect([other])[0] for _ in range(2)), other
    if len(first) and not 0 <= first.scores.min() <= first.scores.max() <= 1:
        raise InputError("The detector's scores are not all from 0 to 1. Make it return probabilities.")
    if len(first) > 2 and np.abs(first.corners).max() <= 1.5 < min(image.shape[1:]) / 8:
        raise InputError("The detector's boxes seem to be shares of the image. Make it return corners in pixels.")
    is_random = not _alike(first, second)
    ways = ways_to_a_gradient(detector, images)
    final_boxes_only = type(detector) is Detector and ways == [False] and not hasattr(detector.module, "candidates")
    batch_dependent, witness = _heeds_batch(detector, seen, is_random), () if is_random else _witness(detector, image)
    return Behaviour(is_random, False, batch_dependent, bool(ways), False, witness, final_boxes_only)


def images_at_once(detector: Detector, image: Tensor) -> int:
    """Size a batch by the model's weights and the pixels that it sees. Timing it would make results vary."""
    pixels = image[0].numel() * ((detector.side or min(image.shape[1:])) / min(image.shape[1:])) ** 2
    width = max(sum(weight.numel() for weight in detector.module.parameters()), 1e5) ** 0.5
    return min(max(int(BATCH_WORK[image.device.type] / (pixels * width)), 1), LARGEST_BATCH)


def ways_to_a_gradient(detector: Detector, images: Sequence[Tensor]) -> list[bool]:
    """List False if its candidates have a gradient, and True if its training loss is needed, and has one.

    A detector that shows only its final boxes hides all that an attack could raise, so its loss is tried too.
    """
    if type(detector) is not Detector:
        return [False]
    ways = [False] * any(has_candidates(detector, image) for image in images[:PROBED])
    is_whole = ways and hasattr(detector.module, "candidates")
    return ways if is_whole else ways + [True] * has_loss(detector, images[0])


def has_candidates(detector: Detector, image: Tensor) -> bool:
    with probing():
        return bool(slope(detector, image)[1].any())
    return False


def has_loss(detector: Detector, image: Tensor) -> bool:
    height, width = image.shape[1:]
    box = Boxes.of([width / 4, height / 4, width / 2, height / 2], [detector.classes.first])
    with probing(), torch.enable_grad(), detector.giving_loss():
        loss = detector.loss([probe := image.clone().requires_grad_()], [box])
        return bool(input_gradient(loss, probe).any())
    return False


def slope(detector: Detector, image: Tensor) -> tuple[Tensor, Tensor]:
    """Return a smooth count of the objects that it sees, and the gradient of that."""
    with torch.enable_grad():
        (found,) = detector.candidates([probe := image.clone().requires_grad_()], [image.new_zeros(0, 4)])
        value = torch.nn.functional.softplus(found.odds.amax(1)).sum()
        return value.detach(), input_gradient(value, probe).flatten()


def _alike(first: Boxes, second: Boxes) -> bool:
    return (
        len(first) == len(second)
        and np.allclose(first.scores, second.scores, atol=SCORE_TOLERANCE)
        # Sorted, since round-off may swap two boxes of one score.
        and np.allclose(np.sort(first.corners, 0), np.sort(second.corners, 0), atol=PIXEL_TOLERANCE)
    )


def _heeds_batch(detector: Detector, image: Tensor, is_random: bool) -> bool:
    """Both batches have one size, and so the same kernels."""

    def beside(other: Tensor) -> Boxes:
        return detector.detect([image, other])[0]

    with probing():  # It may take one image at a time.
        if is_random:
            return differs_on_same_draws(beside, image, image / 4, _best_differ)
        return _best_differ(beside(image), beside(image / 4))
    return False


def _best_differ(first: Boxes, second: Boxes) -> bool:
    """Only the best scores count: a weak box may come or go."""
    if not (count := min(len(first), len(second), WITNESSED_SCORES)):
        return len(first) != len(second)
    return not np.allclose(
        np.sort(first.scores)[-count:], np.sort(second.scores)[-count:], rtol=0, atol=BATCH_TOLERANCE
    )


def _witness(detector: Detector, image: Tensor) -> tuple[float, ...]:
    """On noise, since the first image differs with the data."""
    noise = torch.from_numpy(stream(0, "probe").random((len(image), 96, 96))).to(image)
    with probing(), torch.no_grad():
        (found,) = detector.candidates([noise], [image.new_zeros(0, 4)])
        return tuple(found.odds.amax(1).sigmoid().sort().values[-WITNESSED_SCORES:].tolist())
    return ()


def _takes_targets(module: Any) -> bool:
    with suppress(Exception):
        return list(inspect.signature(module.forward).parameters)[:2] == ["images", "targets"]
    return False


def _of_torchvision(module: Any, preprocessing: Preprocessing) -> Detector | None:
    """A subclass with a forward pass of its own does more than its parts, and so is a user's detector."""
    if (family := sys.modules.get("torchvision.models.detection")) is None:
        return None
    if not isinstance(module, family.FasterRCNN | family.RetinaNet | family.FCOS | family.ssd.SSD):
        return None
    if module._forward_hooks or module._forward_pre_hooks or not module.forward.__module__.startswith("torchvision."):
        return Detector(module, preprocessing)
    return (TwoStage if isinstance(module, family.FasterRCNN) else Anchored)(module, preprocessing)


def _from_hub(module: Any, spec: ModelSpec, preprocessing: Preprocessing) -> Detector:
    transformers = import_extra("transformers", extra="hf", needed_for="A Hugging Face detector")
    name, options = home_of(module, spec)
    try:
        with quietly(transformers.logging):
            processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
    except Exception as error:
        raise InputError(
            f'The image processor of "{name}" did not load: {describe(error)}. Save it beside the model, or wrap the '
            "model in a module that returns boxes."
        ) from error
    for key, own in zip(("mean", "std"), normalisation_of(processor), strict=True):
        if getattr(preprocessing, key) is None:
            setattr(preprocessing, key, torch.tensor(own))
    return Queried(module, preprocessing, processor, spec.input_size)
