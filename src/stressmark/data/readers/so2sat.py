"""So2Sat LCZ42: Sentinel-1 radar and Sentinel-2 optical patches of 17 local climate zones, in HDF5."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core import limits
from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError, import_extra
from stressmark.core.results import note
from stressmark.data.reading_errors import reading
from stressmark.data.source import Inputs, Item, Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import pick_held_out
from stressmark.data.walking import visible

CLASSES = (
    *("compact high-rise", "compact mid-rise", "compact low-rise", "open high-rise", "open mid-rise", "open low-rise"),
    *("lightweight low-rise", "large low-rise", "sparsely built", "heavy industry", "dense trees", "scattered trees"),
    *("bush or scrub", "low plants", "bare rock or paved", "bare soil or sand", "water"),
)
# The radar's channels are the real and imaginary parts of VH, then of VV.
MODALITIES = {"sar": tuple(range(4)), "eo": tuple(range(4, 14))}
DIVISORS = {"sar": 128, "eo": 4}
# Those within which Armory's scenarios attack.
RANGES = (
    *((-0.22, 0.24), (-0.26, 0.22), (-0.73, 0.79), (-0.75, 0.36)),
    *((0.0, high) for high in (0.7, 0.7, 0.7, 0.61, 0.7, 0.7, 0.7, 0.7, 0.62, 0.54)),
)
BOUNDS = (-1.0, 1.0)
_SHAPES = {"sen1": (32, 32, 8), "sen2": (32, 32, 10)}
_PARTS = ("training", "validation", "testing")
_SUFFIXES = (".h5", ".hdf5")


class So2SatFile(Inputs):
    """The file is opened for each read, since a handle cannot go to a worker."""

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size

    def __len__(self) -> int:
        return self._size

    def item(self, row: int) -> Item:
        with _opened(self._path) as file:
            return fused(*(file[key][row].astype(np.float32) for key in _SHAPES))


def fused(radar: NDArray[np.float32], optical: NDArray[np.float32]) -> Item:
    return Item(np.concatenate([radar[..., :4] / DIVISORS["sar"], optical / DIVISORS["eo"]], 2), "nhwc")


def as_source(inputs: Inputs, labels: NDArray[Any] | None) -> Source:
    names = ClassNames.of(CLASSES)
    return Source(inputs, labels, names, bounds=BOUNDS, ranges=RANGES, modalities=MODALITIES)


def read_so2sat(path: Path, spec: DataSpec) -> Source | None:
    """An HDF5 file with sen1, sen2 and label, or a folder with training.h5, validation.h5 or testing.h5."""
    files = [Path(entry) for entry in visible(path)] if path.is_dir() else [path]
    parts = {file.stem: file for file in files if file.suffix.lower() in _SUFFIXES}
    parts = {name: file for name, file in parts.items() if file == path or name.casefold() in _PARTS}
    if not parts:
        return None
    chosen = parts[pick_held_out(parts, spec.split, spec.subset, path)] if path.is_dir() else path
    with _opened(chosen) as file:
        shapes = {key: tuple(getattr(file.get(key), "shape", ())) for key in _SHAPES}
        if not any(shapes.values()):
            return None
        if any(shapes[key] != (*shapes["sen1"][:1], *shape) for key, shape in _SHAPES.items()):
            raise InputError(
                f"{chosen}: sen1 has the shape {shapes['sen1']}, and sen2 {shapes['sen2']}. "
                "Give So2Sat's own file, with (N, 32, 32, 8) and (N, 32, 32, 10)."
            )
        limits.check_array(chosen, shapes["sen1"][0])
        limits.check_unpacked(chosen, getattr(file.get("label"), "nbytes", 0))
        labels = file["label"][()] if "label" in file else None
    return replace(
        as_source(So2SatFile(chosen, shapes["sen1"][0]), labels),
        findings=[note("split", f"The samples are those of {chosen.name}.")] if path.is_dir() else [],
        has_subsets=path.is_dir(),
    )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    h5py = import_extra("h5py", extra="hdf5", needed_for="An HDF5 file")
    with reading(path), h5py.File(path, "r") as file:
        yield file
