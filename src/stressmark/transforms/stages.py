"""The built-in defences. Each takes raw batches scaled to [0, 1], with the last two axes as an image's."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar

import torch
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional

from stressmark.core.errors import InputError
from stressmark.core.registry import DEFENSES
from stressmark.core.settings import Count, NonNegative, Number, Positive, Settings, Whole
from stressmark.transforms.corruptions.corrupter import to_levels
from stressmark.transforms.h264 import through_h264
from stressmark.transforms.jpeg import through_jpeg


class Stage(Settings, frozen=True):
    """The first setting after `kind` is the one that `name:value` sets."""

    needs_images: ClassVar[bool] = True

    kind: str

    @abstractmethod
    def apply(self, batch: Tensor) -> Tensor: ...


@DEFENSES.register("jpeg")
class Jpeg(Stage, frozen=True):
    """JPEG compression, frame by frame."""

    quality: Annotated[Count, Field(le=100)] = Field(75, description="From 1 to 100.")
    per_channel: bool = Field(
        False, description="Compress each channel as a grey image, as is done unless there are 3."
    )

    def apply(self, batch: Tensor) -> Tensor:
        channels = 3 if batch.shape[-3] == 3 and not self.per_channel else 1
        levels = to_levels(batch.detach()).reshape(-1, channels, *batch.shape[-2:])
        return through_jpeg(levels, self.quality).view(batch.shape).to(batch) / 255


@DEFENSES.register("h264")
class H264(Stage, frozen=True):
    """H.264 compression of a video."""

    crf: Annotated[Whole, Field(le=51)] = Field(28, description="The constant rate factor: higher keeps less.")

    def apply(self, batch: Tensor) -> Tensor:
        if batch.ndim != 5 or batch.shape[2] not in (1, 3):
            raise InputError('The defence "h264" is for grey or RGB videos, but the samples are not. Try jpeg.')
        return torch.stack([through_h264(video, self.crf) for video in to_levels(batch.detach())]).to(batch) / 255


@DEFENSES.register("bit-depth")
class BitDepth(Stage, frozen=True):
    """Rounds each value to a few levels (Xu et al., 2018, arXiv:1704.01155)."""

    needs_images: ClassVar[bool] = False

    bits: Annotated[Count, Field(le=16)] = Field(4, description="Kept of each value.")

    def apply(self, batch: Tensor) -> Tensor:
        top: int = 2**self.bits - 1
        return (batch.detach() * top).round() / top


@DEFENSES.register("smoothing")
class MedianSmoothing(Stage, frozen=True):
    """Replaces each value with the median of the window around it."""

    size: Count = Field(3, description="The window's side, an odd number.")

    @field_validator("size")
    @classmethod
    def _check_size(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("the window needs a centre, so its side must be odd")
        return size

    def apply(self, batch: Tensor) -> Tensor:
        windows = _padded(batch, self.size // 2).unfold(2, self.size, 1).unfold(3, self.size, 1)
        return windows.flatten(4).median(4).values.view(batch.shape)


@DEFENSES.register("blur")
class GaussianSmoothing(Stage, frozen=True):
    """Gaussian smoothing."""

    sigma: Positive = Field(1.0, description="In pixels.")

    def apply(self, batch: Tensor) -> Tensor:
        radius = math.ceil(3 * self.sigma)
        kernel = (-0.5 * (torch.arange(-radius, radius + 1).to(batch) / self.sigma) ** 2).softmax(0)
        across = functional.conv2d(_padded(batch, radius), kernel.view(1, 1, 1, -1))
        return functional.conv2d(across, kernel.view(1, 1, -1, 1)).view(batch.shape)


@DEFENSES.register("noise")
class Noise(Stage, frozen=True):
    """Adds fresh Gaussian noise at each call, and clips to the range."""

    needs_images: ClassVar[bool] = False

    sigma: Positive = Field(0.05, description="As a share of the range.")

    def apply(self, batch: Tensor) -> Tensor:
        return (batch + self.sigma * torch.randn_like(batch)).clamp(0, 1)


@DEFENSES.register("affine")
class RandomAffine(Stage, frozen=True):
    """Turns, shifts and scales each image at random, anew at each call."""

    degrees: NonNegative = Field(10, description="The most by which it is turned.")
    across: Annotated[Number, Field(ge=0, le=1)] = Field(0, description="The largest shift, as a share of the width.")
    down: Annotated[Number, Field(ge=0, le=1)] = Field(0, description="Likewise, of the height.")
    least_scale: Positive = 1
    most_scale: Positive = 1

    def apply(self, batch: Tensor) -> Tensor:
        images, (height, width) = batch.flatten(1, -3), batch.shape[-2:]
        turn, across, down, size = 2 * torch.rand(4, len(batch)).to(batch) - 1
        scale = self.least_scale + (size + 1) / 2 * (self.most_scale - self.least_scale)
        cos, sin = (part(turn * math.radians(self.degrees)) / scale for part in (torch.cos, torch.sin))
        rows = [cos, sin * height / width, 2 * self.across * across, -sin * width / height, cos, 2 * self.down * down]
        grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, align_corners=False).view(batch.shape)


def _padded(batch: Tensor, width: int) -> Tensor:
    return functional.pad(batch.reshape(-1, 1, *batch.shape[-2:]), (width,) * 4, mode="replicate")
