"""From the settings of a patch, and of the channels that may change, to a region."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from stressmark.attacks.threats.regions import Region
from stressmark.core.errors import InputError, listed, suggest
from stressmark.data.images import read_picture
from stressmark.data.selection import Selection
from stressmark.evaluations.evasion.settings import EvasionSettings

# By default, so many patches are written as pictures.
KEPT_PATCHES = 100


def region_of(settings: EvasionSettings, data: Selection, seed: int) -> Region | None:
    patch, channels = settings.patch, _channels(settings, data)
    if patch is None:
        return Region(channels=channels) if channels else None
    if settings.place == "border" and (
        data.annotations or data.footage or any(one.kind == "adversarial-patch" for one in settings.attack)
    ):
        raise InputError("A border is for classifiers, with an attack such as auto or pgd. Choose another place.")
    region = Region(
        patch if isinstance(patch, float) else None,
        patch if isinstance(patch, tuple) else None,
        _picture(patch) if isinstance(patch, Path) else None,
        patch == "screen",
        settings.place or "random",
        channels,
        seed,
    )
    for shape in _usable_shapes(data) if not region.screen else ():
        if not region.area(shape, 0).any():
            raise InputError(f"{patch} leaves no pixel of an image of {shape[1]} by {shape[2]}. Make the patch larger.")
    return region


def _usable_shapes(data: Selection) -> set[tuple[int, ...]]:
    """Return those of the images, or of the videos' frames."""
    return {shape[-3:] for shape in data.usable_shapes}


def with_budget(settings: EvasionSettings, data: Selection) -> EvasionSettings:
    """A patch or a flicker may hold any values, unless it is given a budget."""
    is_open = (
        (settings.patch is not None or settings.flickers) and not settings.budgets and not settings.measures_smallest
    )
    return settings.model_copy(update={"eps": data.high - data.low}) if is_open else settings


def region_in(stored: dict[str, Any] | None) -> Region | None:
    parts: dict[str, Any] = {key: tuple(one) if isinstance(one, list) else one for key, one in (stored or {}).items()}
    return Region(**parts) if parts else None


def patch_files(rows: list[int], pictures: list[bytes | None], keep: str | int) -> Iterator[tuple[str, bytes]]:
    made = [(str(row), picture) for row, picture in zip(rows, pictures, strict=True) if picture]
    most = keep if isinstance(keep, int) else None if keep == "all" else KEPT_PATCHES
    # A patch is the attack's result and not a sample, so one is kept even where no example is.
    yield from made[: most if most is None else max(most, 1)]


def _channels(settings: EvasionSettings, data: Selection) -> tuple[int, ...]:
    if (settings.patch is not None or settings.only_channels) and len(data.shapes[0]) < 3:
        raise InputError("patch and only_channels are for images. For a vector's features, use frozen.")
    chosen, count = set[int](), data.shapes[0][-3:][0]
    for name in settings.only_channels:
        if name.isdecimal() and int(name) < count:
            chosen.add(int(name))
        elif name in data.modalities or name == "both":
            chosen.update(data.modalities.get(name, range(count)))
        else:
            names = f" or name {listed(data.modalities)}" if data.modalities else ""
            hint = suggest(name, data.modalities) if data.modalities else ""
            raise InputError(f'The images have no channel "{name}". Count from 0 to {count - 1}{names}. {hint}'.strip())
    return tuple(sorted(chosen)) if len(chosen) < count else ()


def _picture(file: Path) -> str:
    """The patch is where the picture is light, or where it is opaque if it has clear parts."""
    light, opacity = np.moveaxis(np.array(read_picture(file, "the patch's mask").convert("LA")), 2, 0)
    values, encoded = opacity if opacity.min() < 128 <= opacity.max() else light, io.BytesIO()
    Image.fromarray(values > values.max() / 2).save(encoded, "png")
    return base64.b64encode(encoded.getvalue()).decode()
