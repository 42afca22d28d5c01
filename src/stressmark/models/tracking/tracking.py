"""Tells a single-object tracker from other models, wraps it, and finds out how it behaves."""

import inspect
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe
from stressmark.core.memory import probing
from stressmark.core.seeds import stream
from stressmark.models.behaviour import Behaviour
from stressmark.models.function import Function
from stressmark.models.prepared.preparing import input_gradient
from stressmark.models.preprocessing import Preprocessing
from stressmark.models.spec import ModelSpec, keeps_track
from stressmark.models.tracking.tracker import Stateful, Tracker

PIXEL_TOLERANCE = 1e-3
# The beginnings of the names by which a forward pass is known for a tracker's.
PARAMETERS = (("prev",), ("cur",), ("box", "bbox"))
PROBE_SIDE, PROBE_SHIFT = 96, 2
PIXELS_AT_ONCE, LARGEST_BATCH = {"cpu": 2**21, "cuda": 2**25}, 32


def tracker_of(module: nn.Module, spec: ModelSpec, preprocessing: Preprocessing) -> Tracker | None:
    own = module.function if isinstance(module, Function) else module
    if _takes_two_frames(own) and spec.outputs in ("auto", "track"):
        return Tracker(module, preprocessing)
    if keeps_track(own) and (spec.outputs in ("auto", "track") or not callable(own)):
        if spec.mean or spec.std:
            raise InputError("A tracker with init and update is given frames of 8 bits. Leave mean and std out.")
        return Stateful(module, preprocessing, own)
    return Tracker(module, preprocessing) if spec.outputs == "track" else None


def observe(tracker: Tracker, image: Tensor) -> Behaviour:
    """Refuse a tracker that does not run, and find out whether it is repeatable and has a gradient."""
    tracker.preprocessing.check(image[None])
    frames, box = _moved(image)
    try:
        first, second = (tracker.follow(frames, box) for _ in range(2))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The tracker failed on frames of the shape {tuple(image.shape)} with {describe(error)}. It must have "
            "forward(previous, current, boxes), or init(frame, box) and update(frame)."
        ) from error
    if 0 < np.abs(first[1]).max() <= 1.5 < min(image.shape[1:]) / 8:
        raise InputError("The tracker's boxes seem to be shares of the frame. Make it return corners in pixels.")
    if (first[1, 2:] < first[1, :2]).all():
        raise InputError("The tracker's boxes seem to be left, top, width, height. Make it return x1, y1, x2, y2.")
    is_random = not np.allclose(first, second, rtol=0, atol=PIXEL_TOLERANCE, equal_nan=True)
    noise = torch.from_numpy(stream(0, "probe").random((3, PROBE_SIDE, PROBE_SIDE))).to(image)
    differentiable = any(_has_gradient(tracker, one) for one in (image, noise))
    return Behaviour(is_random, False, False, differentiable, False, () if is_random else _witness(tracker, noise))


def frames_at_once(image: Tensor) -> int:
    return min(max(PIXELS_AT_ONCE[image.device.type] // image[0].numel(), 1), LARGEST_BATCH)


def _moved(image: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return two frames in which the image moves a little, and a box in the middle of the first."""
    height, width = image.shape[1:]
    box = image.new_tensor([0.4 * width, 0.4 * height, 0.6 * width, 0.6 * height])
    return [image, image.roll((PROBE_SHIFT, PROBE_SHIFT), (1, 2))], box


def _has_gradient(tracker: Tracker, image: Tensor) -> bool:
    (previous, current), box = _moved(image)
    with probing(), torch.enable_grad():
        found = tracker.step(previous[None], probe := current[None].requires_grad_(), box[None])
        gradient = input_gradient(found.square().sum(), probe)
        return bool(gradient.isfinite().all() and gradient.any())
    return False


def _witness(tracker: Tracker, noise: Tensor) -> tuple[float, ...]:
    with probing():
        return tuple(np.nan_to_num(tracker.follow(*_moved(noise))[1] / PROBE_SIDE).tolist())
    return ()


def _takes_two_frames(own: object) -> bool:
    with suppress(Exception):
        names = list(inspect.signature(getattr(own, "forward", own)).parameters)[:3]  # type: ignore[arg-type]
        return all(name.startswith(start) for name, start in zip(names, PARAMETERS, strict=True))
    return False
