"""Previews of a sample, its change and its example, as data URLs."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from stressmark.core.results import Entry
from stressmark.data.images import as_picture
from stressmark.reporting.embedding import embedded
from stressmark.reporting.films import film_url
from stressmark.store.examples import Values
from stressmark.store.folder import RunFolder

LONGEST_SIDE, SHOWN_PATCHES = 256, 6


@dataclass(frozen=True)
class Triptych:
    """`gain` is how many times the change was amplified to be seen."""

    clean: str
    change: str
    changed: str
    gain: float
    coarse: bool


def is_picture(values: Values) -> bool:
    return values.ndim == 3


def triptych(clean: Values, changed: Values, low: float, high: float) -> Triptych:
    before, after = (clean - low) / (high - low), (changed - low) / (high - low)
    gain = 0.5 / max(float(np.abs(after - before).max()), 1e-12)
    pictures = (data_url(values) for values in (before, 0.5 + gain * (after - before), after))
    return Triptych(next(pictures), next(pictures), next(pictures), gain, coarse=max(clean.shape[1:]) <= 96)


def filmed(clean: Values, changed: Values, rate: float) -> Triptych:
    gain = 0.5 / max(float(np.abs(changed - clean).max()), 1e-12)
    change = (0.5 + gain * (after - before) for before, after in zip(clean, changed, strict=True))
    films = (film_url(frames, rate) for frames in (clean, change, changed))
    return Triptych(next(films), next(films), next(films), gain, coarse=max(clean.shape[2:]) <= 96)


def patch_urls(folder: RunFolder, entry: Entry, most: int) -> list[str]:
    urls = []
    for name in entry.patches[: min(most, SHOWN_PATCHES)]:
        with folder.reading(name) as path, Image.open(path) as patch:
            patch.thumbnail((LONGEST_SIDE, LONGEST_SIDE // 2))
            patch.save(encoded := io.BytesIO(), "png")
        urls.append(embedded("image/png", encoded.getvalue()))
    return urls


def data_url(values: Values, side: int = LONGEST_SIDE) -> str:
    """Of a video, show the middle frame."""
    values = values[len(values) // 2] if values.ndim == 4 else values
    image = as_picture(values[: 3 if len(values) >= 3 else 1])
    image.thumbnail((side, side))
    encoded = io.BytesIO()
    # Photos go in as JPEG, at a tenth of the size. They are previews either way.
    kind = "png" if image.width * image.height <= 96 * 96 else "jpeg"
    image.save(encoded, kind, quality=88)
    return embedded(f"image/{kind}", encoded.getvalue())
