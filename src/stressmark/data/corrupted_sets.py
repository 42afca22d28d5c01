"""Test sets that come corrupted, in the layouts of CIFAR-C and ImageNet-C. Each cell holds the same images."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.corruption_names import ALL, GROUPS, SEVERITIES
from stressmark.core.errors import InputError, listed
from stressmark.core.files import read_text
from stressmark.core.hashing import digest, digest_file
from stressmark.data.array_files import open_npy
from stressmark.data.images import ImageFiles
from stressmark.data.reading_errors import reading
from stressmark.data.row_files import RowFile
from stressmark.data.source import Cells, Inputs, digest_content
from stressmark.data.walking import image_names

# What `corrupt --save` says of a set that it wrote.
RECORD_FILE, RECORD_FORMAT = "stressmark.json", 1
LABELS_FILE = "labels.npy"


class CorruptedSet(Cells, ABC):
    """`places` has the file or folder of each corruption that is there."""

    def __init__(self, path: Path, places: dict[str, Path]) -> None:
        self.path, self._places, self.record = path, places, read_record(path)
        self.names = tuple(places)

    def first_cell(self) -> Inputs:
        """Return the first cell that can be read. A fault in another matters only if that one is asked for."""
        faults = []
        for name in self.names:
            for severity in SEVERITIES:
                try:
                    return self.cell(name, severity)
                except InputError as error:
                    faults.append(error)
        raise faults[0]

    def _place(self, name: str) -> Path:
        if name not in self._places:
            raise InputError(
                f"{self._expected(name)} is missing. Unpack or copy the set again, or choose among those that are "
                f"there with --corruptions: {listed(self.names, most=19)}."
            )
        return self._places[name]

    @abstractmethod
    def _expected(self, name: str) -> Path: ...


class ArraySet(CorruptedSet):
    """One `.npy` file for each corruption, with the five severities one after another."""

    def __init__(self, path: Path, places: dict[str, Path], labels_file: Path | None) -> None:
        super().__init__(path, places)
        self._arrays: dict[str, RowFile] = {}
        self._labels_file = labels_file or path / LABELS_FILE
        self._labels = None if self.record and not self.record["labelled"] else self._read_labels()

    def labels(self) -> NDArray[Any] | None:
        if self._labels is None:
            return None
        first, *others = np.split(self._labels, len(SEVERITIES))
        if not all(np.array_equal(first, other) for other in others):
            raise InputError(
                f"{self._labels_file}: the labels differ between the five severities, which must hold the same images "
                "in the same order. Copy or download it again."
            )
        return first

    def cell(self, name: str, severity: int) -> RowFile:
        if name not in self._arrays:
            self._arrays[name] = self._open(self._place(name))
        count = len(self._arrays[name]) // len(SEVERITIES)
        return self._arrays[name].part((severity - 1) * count, count)

    def digests(self, name: str, severities: Sequence[int], rows: Sequence[int]) -> list[str]:
        cells = [self.cell(name, severity) for severity in severities]
        return [digest_content(str(cells[0].form), b"".join(cell.raw(row) for cell in cells)) for row in rows]

    def _expected(self, name: str) -> Path:
        return self.path / f"{name}.npy"

    def _read_labels(self) -> NDArray[Any]:
        if not self._labels_file.is_file():
            raise InputError(f"{self._labels_file} is missing. Unpack or copy the set again, or give --labels.")
        with reading(self._labels_file):
            return open_npy(self._labels_file).whole()

    def _open(self, file: Path) -> RowFile:
        with reading(file):
            array = open_npy(file, mapped=True)
        if self._labels is not None and len(array) != len(self._labels):
            raise InputError(
                f"{self._labels_file} has {len(self._labels):,} labels, but {file} has {len(array):,} images. There "
                "must be one label for each image of each severity. Copy or download the wrong one again."
            )
        if len(array) % len(SEVERITIES):
            raise InputError(f"{file}: {len(array):,} images are not five equal severities. Copy or download it again.")
        for other, known in self._arrays.items():
            if (len(known), known.form) != (len(array), array.form):
                raise InputError(
                    f"{file} holds {len(array):,} images of {array.form}, but {other}.npy {len(known):,} of "
                    f"{known.form}. Keep each set in a folder of its own."
                )
        return array


class FolderSet(CorruptedSet):
    """`<corruption>/<severity>/<class>/<image>`."""

    images: list[str] | None = None

    def __init__(self, path: Path, places: dict[str, Path]) -> None:
        super().__init__(path, places)
        self._cells: dict[Path, ImageFiles] = {}

    def cell(self, name: str, severity: int) -> ImageFiles:
        folder = self._place(name) / str(severity)
        if folder not in self._cells:
            names = self._names_in(folder)
            self._cells[folder] = ImageFiles(folder, names)
        return self._cells[folder]

    def digests(self, name: str, severities: Sequence[int], rows: Sequence[int]) -> list[str]:
        cell, folders = self.cell(name, severities[0]), [self._place(name) / str(one) for one in severities]
        with reading(self._place(name)):
            return [digest([digest_file(folder / cell.sample_id(row)) for folder in folders]) for row in rows]

    def _expected(self, name: str) -> Path:
        return self.path / name

    def _names_in(self, folder: Path) -> list[str]:
        names = image_names(folder) if folder.is_dir() else []
        if not names or not all("/" in name for name in names):
            raise InputError(
                f"{folder} is missing, or does not hold one folder of images for each class. Unpack it again."
            )
        self.images = self.images or names
        if names != self.images:
            odd = min(set(names) ^ set(self.images))
            lacking, having = (folder, next(iter(self._cells)))[:: 1 if odd not in names else -1]
            raise InputError(f"{lacking / odd} is missing, although {having} has it. Unpack the set again.")
        return self.images


def find_arrays(path: Path) -> dict[str, Path]:
    known = (*ALL, *(read_record(path) or {}).get("corruptions", ()))
    files = {file.stem.lower(): file for file in path.iterdir() if file.suffix.lower() == ".npy"}
    return {name: files[name.lower()] for name in known if name.lower() in files}


def find_folders(path: Path) -> dict[str, Path]:
    """Look also in the folders that each of ImageNet-C's archives may have been unpacked into."""
    candidates = ((name, above / name) for name in ALL for above in (path, *(path / group for group in GROUPS)))
    return {name: folder for name, folder in candidates if any(_has_classes(folder / str(one)) for one in SEVERITIES)}


def corrupted_set_around(path: Path) -> Path | None:
    """Return the corrupted test set that a file or folder is, or is part of."""
    if path.suffix.lower() == ".npy":
        return path.parent if path.is_file() and path in find_arrays(path.parent).values() else None
    if path.is_dir() and (find_arrays(path) or find_folders(path)):
        return path
    inside = (part for part in (path, *path.parents) if part.name in ALL and part.is_dir())
    return next((part.parent for part in inside if part in find_folders(part.parent).values()), None)


def read_record(path: Path) -> dict[str, Any] | None:
    if not (file := path / RECORD_FILE).is_file():
        return None
    try:
        record: dict[str, Any] = json.loads(read_text(file, "the set's record"))
        newer, _ = record["format"] > RECORD_FORMAT, [record[key] for key in ("complete", "labelled", "corruptions")]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{file} is damaged. Save the set again, to a new folder.") from None
    if newer:
        raise InputError(f"{file} has format {record['format']}. Upgrade Stressmark to read it.")
    return record


def _has_classes(folder: Path) -> bool:
    return folder.is_dir() and any(entry.is_dir() for entry in folder.iterdir())
