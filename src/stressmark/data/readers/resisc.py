"""NWPU-RESISC45: aerial scenes in 45 class folders, split by the numbers in the files' names as Armory splits them."""

import re
from pathlib import Path

import numpy as np

from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError
from stressmark.core.results import note
from stressmark.data.images import ImageFiles
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import ALL_SPLIT_NAMES, pick_held_out
from stressmark.data.walking import image_names, visible

CLASSES = (
    *("airplane", "airport", "baseball_diamond", "basketball_court", "beach", "bridge", "chaparral", "church"),
    *("circular_farmland", "cloud", "commercial_area", "dense_residential", "desert", "forest", "freeway"),
    *("golf_course", "ground_track_field", "harbor", "industrial_area", "intersection", "island", "lake", "meadow"),
    *("medium_residential", "mobile_home_park", "mountain", "overpass", "palace", "parking_lot", "railway"),
    *("railway_station", "rectangular_farmland", "river", "roundabout", "runway", "sea_ice", "ship", "snowberg"),
    *("sparse_residential", "stadium", "storage_tank", "tennis_court", "terrace", "thermal_power_station", "wetland"),
)
NUMBERS = {"train": range(1, 501), "validation": range(501, 601), "test": range(601, 701)}
_NUMBER = re.compile(r"_(\d+)\.\w+$")


def read_resisc(path: Path, spec: DataSpec) -> Source | None:
    """RESISC-45's class folders: whole, or under train/, validation/ and test/. The subset validation tests on that."""
    if not path.is_dir() or spec.labels:
        return None
    inner = [Path(entry) for entry in visible(path) if entry.name.casefold() in ALL_SPLIT_NAMES]
    if parts := {folder.name: folder for folder in inner if _has_classes(folder)}:
        root = parts[pick_held_out(parts, spec.split, spec.subset, path)]
    elif not _has_classes(root := path if _has_classes(path) else path / "NWPU-RESISC45"):
        return None
    names = [f"{name}/{file}" for name in CLASSES for file in image_names(root / name)]
    message, is_whole = f"The samples are those in the folder {root.name}.", root.name.casefold() not in ALL_SPLIT_NAMES
    if is_whole:
        splits = {name: _split_of(name, root) for name in names}
        chosen = pick_held_out(sorted(set(splits.values())), spec.split, spec.subset, root)
        names, numbers = [name for name in names if splits[name] == chosen], NUMBERS[chosen]
        message = f"The samples are RESISC-45's {chosen} part: numbers {numbers[0]} to {numbers[-1]} of each class."
    return Source(
        ImageFiles(root, names),
        np.array([CLASSES.index(name.partition("/")[0]) for name in names]),
        ClassNames.of(CLASSES),
        findings=[note("split", message)],
        has_subsets=is_whole or bool(parts),
    )


def _has_classes(folder: Path) -> bool:
    return all((folder / name).is_dir() for name in CLASSES)


def _split_of(name: str, root: Path) -> str:
    number = int(match[1]) if (match := _NUMBER.search(name)) else 0
    for split in (split for split, numbers in NUMBERS.items() if number in numbers):
        return split
    raise InputError(
        f"{root / name}: its name has no number from 1 to 700, which gives its split. Rename or remove it."
    )
