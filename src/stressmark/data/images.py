"""Image files, decoded to grey or RGB pixels."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from stressmark.core import limits
from stressmark.core.errors import InputError, describe
from stressmark.core.files import require_file
from stressmark.data.source import UPRIGHT, Inputs, Inspection, Item, Layout, digest_content

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
# Pillow goes by a file's contents, and for some other formats would start a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
QUARTER_TURNS = (5, 6, 7, 8)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return image.mode.partition(";")[0] in _GREY_MODES


def pixels(image: Image.Image, *, grey: bool) -> NDArray[Any]:
    """Return (H, W, 1 or 3) values: uint8, or floats for deeper images, which `convert` would clip to white."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image).astype(np.float32) / (1 if image.mode == "F" else 65535)
        return np.repeat(values[..., None], 1 if grey else 3, axis=2)
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))


@contextmanager
def open_image(where: Path | str, content: bytes | None = None, *, what: str = "the image") -> Iterator[Image.Image]:
    """Open a file, or the `content` that `where` names. A failure to decode it within the block is refused too."""
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    # Training scripts often switch this on, and Pillow then fills the missing part of a file with grey.
    tolerant, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            file = require_file(Path(where), what) if content is None else io.BytesIO(content)
            opened = Image.open(file, formats=formats)
        with opened as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{where}: {what} has more pixels than the limit, {limits.IMAGE_PIXELS:,}. Save it at a smaller size."
        ) from None
    except Exception as error:
        reason = "no known format" if isinstance(error, UnidentifiedImageError) else describe(error)
        raise InputError(f"{where}: {what} cannot be read ({reason}). Replace the file, or remove it.") from error
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = tolerant


def read_picture(path: Path, what: str) -> Image.Image:
    """Return a trigger or a mask upright, in 8-bit RGBA."""
    with open_image(path, what=what) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):
            image = Image.fromarray((pixels(image, grey=False).clip(0, 1) * 255).round().astype(np.uint8))
        return image.convert("RGBA")


class ImageFiles(Inputs):
    """Files named by posix paths relative to `root`.

    A layout may fix whether they are `grey`, and an orientation by which all are `turned`, whatever their tags say.
    """

    def __init__(
        self, root: Path, names: Sequence[str], *, grey: bool | None = None, turned: int | None = None
    ) -> None:
        self._root, self._names, self._grey, self._turned = root, names, grey, turned

    def __len__(self) -> int:
        return len(self._names)

    def sample_id(self, row: int) -> str:
        return self._names[row]

    def item(self, row: int) -> Item:
        with self._open(row) as (image, _):
            return Item(pixels(ImageOps.exif_transpose(image), grey=self._all_grey), "nhwc")

    def inspect(self, row: int, layout: Layout | None) -> Inspection:
        with self._open(row) as (image, content):
            orientation = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
            remark = _remark(image, UPRIGHT if self._turned else orientation)
            if image.format in ("JPEG", "MPO"):
                height, width = image.size if orientation in QUARTER_TURNS else image.size[::-1]
                # Decoding at an eighth of the size still reads every byte.
                image.draft(None, (1, 1))
                values = pixels(image, grey=self._all_grey)
            else:
                values = pixels(ImageOps.exif_transpose(image), grey=self._all_grey)
                height, width = values.shape[:2]
        shape = (height, width, values.shape[2])
        digest = digest_content(f"image file {shape}", content)
        return Inspection(
            digest, shape, values.dtype.str, "nhwc", float(values.min()), float(values.max()), None, remark
        )

    def orientation(self, row: int) -> int:
        """Return the EXIF orientation by which the image is turned upright, unless the layout fixes that."""
        if self._turned:
            return UPRIGHT
        with self._open(row) as (image, _):
            stated = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
        return int(stated) if stated in range(UPRIGHT, 9) else UPRIGHT

    @cached_property
    def _all_grey(self) -> bool:
        if self._grey is not None:
            return self._grey
        # Asked of every file, not only the selected: a limit must not change how a sample is read.
        for row in range(len(self)):
            with suppress(InputError):
                if not self._is_grey(row):
                    return False
        return True

    def _is_grey(self, row: int) -> bool:
        with open_image(self._where(row)) as image:
            return is_grey(image)

    def _where(self, row: int) -> Path | str:
        return self._root / self._names[row]

    def content(self, row: int) -> bytes:
        return require_file(self._root / self._names[row], "the image").read_bytes()

    @contextmanager
    def _open(self, row: int) -> Iterator[tuple[Image.Image, bytes]]:
        with open_image(self._where(row), content := self.content(row)) as image:
            if self._turned:
                image.getexif()[ExifTags.Base.Orientation] = self._turned
            yield image, content


def _remark(image: Image.Image, orientation: object) -> str | None:
    if orientation in range(UPRIGHT + 1, 9):
        return "turned upright by the EXIF tag"
    if image.has_transparency_data:
        return "stripped of transparency"
    if image.mode.startswith("I"):
        return "stored in 16 bits, and so divided by 65535"
    return None


def as_picture(values: NDArray[Any]) -> Image.Image:
    """Round (C, H, W) in [0, 1] to 8 bits. One channel is grey, and a second or a fourth is opacity."""
    levels = np.moveaxis(np.rint(values.clip(0, 1) * 255).astype(np.uint8), 0, 2)
    return Image.fromarray(levels[..., 0] if len(values) == 1 else levels)
