"""Videos as samples, (T, C, H, W), from files, folders of frames or arrays."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.core import limits
from stressmark.core.errors import InputError
from stressmark.data.images import ImageFiles, is_image_name, open_image
from stressmark.data.resizing import middle_square, smoothly_resized
from stressmark.data.source import Inputs, Inspection, Item, Layout, digest_content
from stressmark.data.video.decoding import (
    USUAL_RATE,
    Header,
    UnusableVideoError,
    check_frame_size,
    decode_frames,
    read_header,
)
from stressmark.data.walking import in_order, visible

_STAND_IN_SIDE = 32
_CHANNELS = (1, 3)


class VideoSamples(Inputs):
    """`frames` is how many to take of each. `faults` has, by row, why one cannot be used."""

    def __init__(self, frames: int | None) -> None:
        self.frames, self.rate, self.faults = frames, USUAL_RATE, dict[int, str]()

    def _check_size(self, row: int, frames: int, values_in_a_frame: int) -> None:
        if frames * values_in_a_frame > limits.VIDEO_VALUES:
            raise InputError(
                f"video {self.sample_id(row)} would hold {frames * values_in_a_frame:,} values in {frames:,} frames, "
                f"and the limit is {limits.VIDEO_VALUES:,}. Give --frames "
                f"{max(limits.VIDEO_VALUES // values_in_a_frame, 1)} or fewer, or for files, a smaller --size."
            )


class VideoFiles(VideoSamples):
    """Files, or folders of frames, named by paths relative to `root`. An unusable one reads as a black frame.

    Each frame is brought to `size` as it is decoded, so a large video is never in memory.
    """

    def __init__(self, root: Path, names: Sequence[str], frames: int | None, size: int | None) -> None:
        super().__init__(frames)
        self._root, self._names, self._size = root, names, size
        self._remarks: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._names)

    def sample_id(self, row: int) -> str:
        return self._names[row]

    def item(self, row: int) -> Item:
        side = self._size or _STAND_IN_SIDE
        return Item(np.zeros((1, 3, side, side), np.uint8) if row in self.faults else self._read(row))

    def inspect(self, row: int, layout: Layout | None) -> Inspection:
        try:
            return super().inspect(row, layout)._replace(remark=self._remarks.get(row))
        except UnusableVideoError as error:
            self.faults[row] = str(error)
            return super().inspect(row, layout)._replace(digest=digest_content("unusable video", b""))

    def opened(self, row: int) -> tuple[Header, Iterator[NDArray[np.uint8]]]:
        """Return what is known of a video, and its frames, (H, W, 3), each decoded when it is asked for."""
        if not (path := self._root / self._names[row]).is_dir():
            return read_header(path), decode_frames(path, self.frames)
        files = frame_names(path)[: self.frames]
        return _header_of(path, files), pictures(ImageFiles(path, files, grey=False))

    def _read(self, row: int) -> NDArray[np.uint8]:
        path, (header, decoded) = self._root / self._names[row], self.opened(row)
        count = min(header.frames, self.frames or header.frames)
        self._check_size(row, count, 3 * (self._size**2 if self._size else header.height * header.width))
        self.rate, frames = header.rate, list[NDArray[np.uint8]]()
        for frame in itertools.islice(decoded, count):
            frames.append(self._fitted(row, frame.transpose(2, 0, 1), frames[0].shape[1:] if frames else None))
        if not frames:
            raise UnusableVideoError(f"{path} holds no frame that can be decoded. Copy it again, or remove it")
        return np.stack(frames)

    def _fitted(self, row: int, frame: NDArray[np.uint8], sides: tuple[int, ...] | None) -> NDArray[np.uint8]:
        if frame.shape[1:] == ((self._size,) * 2 if self._size else sides or frame.shape[1:]):
            return frame
        batch = torch.tensor(frame)[None] / 255
        if self._size:
            self._remarks[row] = f"resized, and cropped to the middle {self._size} pixels"
            batch = middle_square(self._size, 0, 1, batch)
        elif sides:
            self._remarks[row] = "made of frames of several sizes, which were resized to that of the first"
            batch = smoothly_resized(batch, sides, 0, 1)
        return batch[0].mul(255).round().byte().numpy()


class VideoArrays(VideoSamples):
    """Arrays of four axes. `layout` says whether a frame has its channels first or last."""

    def __init__(self, inputs: Inputs, frames: int | None, layout: Layout | None) -> None:
        super().__init__(frames)
        self._inputs, self._layout, self.runs_user_code = inputs, layout, inputs.runs_user_code

    def __len__(self) -> int:
        return len(self._inputs)

    def item(self, row: int) -> Item:
        values, _, label = self._inputs.item(row)
        values = values.transpose(self._axes(row, values.shape))[: self.frames]
        self._check_size(row, len(values), values[:1].size)
        return Item(values, None, label)

    def _axes(self, row: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 4:
            raise InputError(
                f"sample {row} has the shape {shape}, and the first is a video. Give each as (T, C, H, W)."
            )
        first, last = shape[1] in _CHANNELS, shape[3] in _CHANNELS
        if self._layout or first != last:
            return (0, 1, 2, 3) if self._layout == "nchw" or (first and not self._layout) else (0, 3, 1, 2)
        if not first and shape[0] in _CHANNELS:
            return 1, 0, 2, 3
        raise InputError(
            f"a video's shape, {shape}, does not tell which axis has the channels. Give --layout nchw for "
            "(T, C, H, W), or --layout nhwc for (T, H, W, C)."
        )


def frame_names(folder: Path) -> list[str]:
    return [entry.name for entry in sorted(visible(folder), key=in_order) if is_image_name(entry.name)]


def _header_of(folder: Path, files: Sequence[str]) -> Header:
    sizes = []
    for name in files:
        try:
            with open_image(folder / name) as image:
                sizes.append(image.size[::-1])
        except InputError as error:
            raise UnusableVideoError(str(error).rstrip(".")) from error
        check_frame_size(folder / name, *sizes[-1])
    return Header(len(files), *(sizes[0] if sizes else (0, 0)), USUAL_RATE)


def pictures(images: ImageFiles) -> Iterator[NDArray[np.uint8]]:
    for at in range(len(images)):
        try:
            values = images.item(at).values
        except InputError as error:
            raise UnusableVideoError(str(error).rstrip(".")) from error
        yield values if values.dtype == np.uint8 else (values.clip(0, 1) * 255).round().astype(np.uint8)
