"""Backdoor triggers. One function stamps training and test samples alike, in the inner form."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator
from torch import Tensor
from torch.nn import functional

from stressmark.core.errors import InputError, describe
from stressmark.core.files import require_file
from stressmark.core.hashing import digest, digest_file
from stressmark.core.references import is_reference, load_reference, resolve_reference
from stressmark.core.seeds import seeded_globals, stream
from stressmark.core.settings import Count, PlanPath, Positive, Settings, Whole, as_place, fault_at, fold_case
from stressmark.data.audio import AudioFiles, is_audio_name
from stressmark.data.images import read_picture

Kind = Literal["pixel", "pattern", "checker", "patch", "picture", "blended", "sig", "wanet", "tone", "clip", "own"]
# The settings that each kind has, with the default of its strength.
APPLIES: dict[str, tuple[float, tuple[str, ...]]] = {
    "pixel": (1.0, ()),
    "pattern": (1.0, ()),
    "checker": (1.0, ("size", "place")),
    "patch": (1.0, ("size", "place")),
    "picture": (1.0, ("file", "size", "place")),
    "blended": (0.2, ("file",)),
    "sig": (40 / 255, ("frequency",)),
    "wanet": (0.5, ()),
    "tone": (0.1, ("frequency", "duration", "place")),
    "own": (1.0, ("function", "args")),
    "clip": (0.1, ("file", "duration", "place")),
}
# Rows and columns, counted back from the far corner.
DOTS = {"pixel": ((2, 2),), "pattern": ((2, 2), (3, 3), (2, 4), (4, 2))}
# Above the first two formants, where a voice masks little, and yet within what a telephone line carries.
TONE_HERTZ = 3000
SIG_PERIODS = 6


class Trigger(Settings, frozen=True):
    """A name or a file stands for the block with its defaults."""

    kind: Annotated[Kind, BeforeValidator(fold_case)]
    file: PlanPath | None = Field(None, description="A picture, whose transparency counts, or a sound.")
    strength: Positive | None = Field(None, description="The blend, amplitude or warp.")
    size: Count | tuple[Count, Count] | None = Field(
        None, description="The longer side in pixels, or a picture's height and width. By default a quarter."
    )
    function: str | None = Field(None, description="For own: file.py:name, from a raw batch to the stamped one.")
    args: dict[str, Any] | None = Field(None, description="Further keyword arguments for it.")
    place: Annotated[Literal["corner", "centre", "random"] | tuple[Whole, ...] | None, BeforeValidator(as_place)] = (
        Field(None, description="Or the top row and left column, or for audio the first sample.")
    )
    frequency: Positive | None = Field(None, description="In hertz, or for sig in periods across the image.")
    duration: Positive | None = Field(None, description="In seconds. By default a tone lasts to the end.")

    @model_validator(mode="before")
    @classmethod
    def _accept_a_name(cls, given: Any) -> Any:
        if not isinstance(given, str | Path):
            return given
        if not Path(given).suffix:
            return {"kind": given}
        return {"kind": "clip" if is_audio_name(str(given)) else "picture", "file": given}

    @field_validator("function")
    @classmethod
    def _resolve(cls, function: str | None, info: ValidationInfo) -> str | None:
        return function and resolve_reference(function, info)

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        for name in ("file", "size", "place", "frequency", "duration", "function", "args"):
            if getattr(self, name) is not None and name not in APPLIES[self.kind][1]:
                raise fault_at(name, f"the trigger {self.kind} has no {name}. Leave it out.")
        if self.kind in ("picture", "clip") and self.file is None:
            raise fault_at("file", f"name the {self.kind}'s file.")
        if self.kind == "own" and not is_reference(self.function or ""):
            raise fault_at("function", "name it as file.py:name or package.module:name.")
        if self.kind == "own" and self.amount != 1:
            raise fault_at("strength", "the trigger own has no strength. Give your function its settings under args.")
        if isinstance(self.size, tuple) and self.kind != "picture":
            raise fault_at("size", f"the trigger {self.kind} is square. Give one side.")
        if self.kind == "tone" and self.place in ("centre", "random") and not self.duration:
            raise fault_at("place", "a tone fills the clip, unless it has a duration. Give one.")
        if self.kind != "wanet" and self.amount > 1:
            raise fault_at("strength", "this is a share, from 0 to 1.")
        return self

    @property
    def amount(self) -> float:
        return self.strength or APPLIES[self.kind][0]

    def digest(self) -> str:
        """It does not cover the code of a user's own trigger."""
        return digest(self.model_dump(mode="json", exclude={"file"}), self.file and digest_file(self.file))

    def stamped(self, batch: Tensor, rows: Sequence[int], span: tuple[float, float], rate: int | None) -> Tensor:
        """Return a copy with the trigger. A random place depends on the sample's row alone."""
        if self.function:
            return self._own(batch, rows, self.function).clamp_(*span)
        if (self.kind in ("tone", "clip")) != bool(rate) or batch.ndim != (2 if rate else 4):
            fitting = (
                "tone or a sound file" if rate else "checker or a picture" if batch.ndim == 4 else "images or audio"
            )
            raise InputError(f"The trigger {self.kind} is not for these samples. Use {fitting}.")
        if rate:
            sound = self._sound(rate, batch.shape[1]).to(batch)
            return self._placed(batch, rows, sound * self.amount, torch.zeros_like(sound)).clamp_(*span)
        low, width = span[0], span[1] - span[0]
        return self._on_images((batch - low) / width, rows).clamp_(0, 1) * width + low

    def _own(self, batch: Tensor, rows: Sequence[int], reference: str) -> Tensor:
        function = load_reference(reference)
        try:
            with seeded_globals(0, "trigger", *rows[:1]):
                stamped = torch.as_tensor(function(batch.clone(), **self.args or {})).to(batch)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The trigger {reference} failed with {describe(error)}. Mend that.") from error
        if stamped.shape != batch.shape or not stamped.isfinite().all():
            raise InputError(f"The trigger {reference} must return finite samples of the shape that it is given.")
        return stamped

    def _on_images(self, images: Tensor, rows: Sequence[int]) -> Tensor:
        (channels, height, width), draws = images.shape[1:], stream(0, "trigger", self.kind)
        if self.kind == "sig":
            if 2 * (periods := self.frequency or SIG_PERIODS) % width == 0:
                raise InputError(
                    f"A wave of {periods:g} periods across {width} pixels is zero at every pixel. Change the frequency."
                )
            return images + self.amount * (2 * math.pi * periods * torch.arange(width) / width).sin().to(images)
        if self.kind == "wanet":
            coarse = torch.from_numpy(draws.uniform(-1, 1, (1, 2, 4, 4))).to(images)
            field = functional.interpolate(
                coarse / coarse.abs().mean(), (height, width), mode="bicubic", align_corners=True
            )
            same = functional.affine_grid(torch.eye(2, 3).to(images)[None], [1, 1, height, width], align_corners=True)
            grid = (same + self.amount * field.permute(0, 2, 3, 1) / height).clamp(-1, 1)
            return functional.grid_sample(images, grid.expand(len(images), -1, -1, -1), align_corners=True)
        side = self.size or max(min(height, width) // 4, 2)
        if self.kind in DOTS:
            colours, cover = torch.ones(channels, 4, 4), torch.zeros(1, 4, 4)
            for down, across in DOTS[self.kind]:
                cover[0, -down, -across] = 1
        elif self.file:
            colours, cover = _picture(self.file, channels, (height, width) if self.kind == "blended" else side)
        else:
            assert isinstance(side, int)
            sides, cover = (height, width) if self.kind == "blended" else (side, side), torch.ones(1, 1, 1)
            colours = torch.from_numpy(draws.random((channels, *sides)))
            if self.kind != "blended":
                cells = torch.arange(side) * min(4, side) // side
                checks = ((cells[:, None] + cells) % 2).expand(channels, -1, -1)
                colours = checks if self.kind == "checker" else colours[:, cells][:, :, cells].round()
        cover = self.amount * cover.to(images)
        return self._placed(images, rows, cover * colours.to(images), cover)

    def _placed(self, batch: Tensor, rows: Sequence[int], added: Tensor, cover: Tensor) -> Tensor:
        axes = 2 if batch.ndim == 4 else 1
        sides, whole = np.array(added.shape[-axes:]), np.array(batch.shape[-axes:])
        room, place = whole - sides, self.place or "corner"
        usual = {"corner": room * (axes == 2), "centre": room // 2, "random": room}
        start = np.array(place) if isinstance(place, tuple) else usual[place]
        if len(start) != axes or (room < 0).any() or (start > room).any():
            at = f" at {place}" if isinstance(place, tuple) else ""
            own, theirs = (" by ".join(map(str, some)) for some in (sides, whole))
            remedy = f"Change its {'size' if axes == 2 else 'duration'} or place."
            raise InputError(f"The trigger, of {own}{at}, does not fit samples of {theirs}. {remedy}")
        stamped = batch.clone()
        for sample, row in zip(stamped, rows, strict=True):
            corner = stream(0, "trigger", row).integers(room + 1) if place == "random" else start
            sample[(..., *map(slice, corner, corner + sides))].mul_(1 - cover).add_(added)
        return stamped

    def _sound(self, rate: int, length: int) -> Tensor:
        if self.file is None:
            if (hertz := self.frequency or min(TONE_HERTZ, 3 * rate / 8)) >= rate / 2:
                raise InputError(f"Audio at {rate:,} Hz holds no tone of {hertz:g} Hz. Lower the frequency.")
            rest = max(length - sum(self.place), 1) if isinstance(self.place, tuple) else length
            times = torch.arange(round(self.duration * rate) if self.duration else rest, dtype=torch.float64) / rate
            return (2 * math.pi * hertz * times).sin()
        clips = AudioFiles(require_file(self.file, "the trigger").parent, [self.file.name])
        clips.rate = rate
        values = clips.item(0).values
        if clips.faults:
            raise InputError(f"{self.file} cannot be the trigger: {clips.faults[0]}.")
        return torch.from_numpy(values[: round(self.duration * rate) if self.duration else None])


def _picture(file: Path, channels: int, size: int | tuple[int, int]) -> tuple[Tensor, Tensor]:
    if channels not in (1, 3):
        raise InputError(f"A picture cannot be put on images of {channels} channels. Use the trigger checker.")
    picture = read_picture(file, "the trigger")
    longer = max(picture.size)
    sides = [max(round(size * one / longer), 1) for one in picture.size] if isinstance(size, int) else size[::-1]
    picture = picture.resize((sides[0], sides[1]), Image.Resampling.LANCZOS)
    values = torch.from_numpy(np.array(picture if channels == 3 else picture.convert("LA"))).permute(2, 0, 1) / 255
    return values[:-1], values[-1:]
