"""MNIST's file format."""

import re
from pathlib import Path

from stressmark.core.errors import InputError, listed
from stressmark.data.array_files import is_idx, open_idx
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import no_split

_IMAGES = re.compile(r"(?P<part>[^.].*)images[-.]idx\d-\w+(\.gz)?")
_USUAL_FOLDERS = (".", "raw", "MNIST/raw", "MNIST")
_PART_NAMES = {"test": ("t10k", "test"), "train": ("train",)}


def read_idx(path: Path, spec: DataSpec) -> Source | None:
    """IDX files as MNIST has them, gzipped or not: the file of images, or a folder that holds it."""
    images = _images_in(path, spec.split) if path.is_dir() else path if is_idx(path) else None
    if images is None:
        return None
    source = Source(open_idx(images))
    if not spec.labels and (match := _IMAGES.fullmatch(images.name)):
        found = sorted(file for file in images.parent.iterdir() if file.name.startswith(f"{match['part']}labels"))
        if not found:
            raise InputError(f"{images}: no {match['part']}labels file lies beside it. Name the file with --labels.")
        source.labels = open_idx(found[0]).whole()
    return source


def idx_images(folder: Path) -> dict[str, Path]:
    """Return the files of images in a folder by their prefix, such as "t10k-". An unpacked copy is preferred."""
    files = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    return {match["part"]: file for file in files if (match := _IMAGES.fullmatch(file.name)) and file.is_file()}


def _images_in(folder: Path, split: str) -> Path | None:
    parts = next(filter(None, (idx_images(folder / inner) for inner in _USUAL_FOLDERS)), None)
    if parts is None:
        return None
    files = [file for part, file in parts.items() if any(name in part for name in _PART_NAMES[split])]
    if not files:
        raise no_split(split, (file.name for file in parts.values()), folder)
    if len(files) > 1:
        raise InputError(f"{folder}: any of {listed(file.name for file in files)} may be the images. Name the file.")
    return files[0]
