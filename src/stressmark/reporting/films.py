"""Frames as a moving picture that a report can hold and play without a script."""

import io
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from stressmark.data.images import as_picture
from stressmark.reporting.embedding import embedded

MOST_FRAMES = 48
LONGEST_SIDE = 360
QUALITY = 80


def film_url(frames: Iterable[NDArray[Any]], rate: float) -> str:
    """Return a looping WebP of frames (C, H, W) in [0, 1], which were taken at `rate` a second.

    A long video is thinned evenly and keeps its duration. Two of one length keep the same frames.
    """
    kept: list[Image.Image] = []
    stride = 1
    for at, frame in enumerate(frames):
        if at % stride == 0 and len(kept) == MOST_FRAMES:
            kept, stride = kept[::2], 2 * stride
        if at % stride == 0:
            kept.append(_picture(frame, kept[0].size if kept else None))
    file = io.BytesIO()
    milliseconds = max(round(1000 * stride / rate), 20)
    kept[0].save(file, "WEBP", save_all=True, append_images=kept[1:], duration=milliseconds, quality=QUALITY, method=2)
    return embedded("image/webp", file.getvalue())


def _picture(frame: NDArray[Any], size: tuple[int, int] | None) -> Image.Image:
    picture = as_picture(frame[:3] if len(frame) >= 3 else frame[[0, 0, 0]])
    if size:
        return picture.resize(size)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return picture
