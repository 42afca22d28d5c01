"""The errors that normalised and relative mCE are divided by: AlexNet's, or those of a run of the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.corruption_names import COMMON, SEVERITIES
from stressmark.core.errors import InputError
from stressmark.core.results import Entry
from stressmark.store.folder import RunFolder

# On ImageNet-C, by severity (Hendrycks and Dietterich, 2019).
ALEXNET_CLEAN = 0.4348
ALEXNET_ERRORS = {
    "gaussian_noise": (0.69528, 0.82542, 0.93554, 0.98138, 0.99452),
    "shot_noise": (0.71224, 0.85108, 0.93574, 0.98182, 0.99146),
    "impulse_noise": (0.78374, 0.89808, 0.94870, 0.98720, 0.99548),
    "defocus_blur": (0.65624, 0.73202, 0.85036, 0.91364, 0.94714),
    "glass_blur": (0.64308, 0.75054, 0.88806, 0.91622, 0.93344),
    "motion_blur": (0.58430, 0.70048, 0.82108, 0.89750, 0.92638),
    "zoom_blur": (0.70008, 0.76992, 0.80784, 0.84198, 0.87198),
    "snow": (0.71726, 0.88392, 0.86468, 0.91870, 0.94952),
    "frost": (0.61390, 0.79734, 0.88790, 0.89942, 0.93430),
    "fog": (0.67474, 0.76050, 0.84378, 0.87260, 0.94500),
    "brightness": (0.45140, 0.48502, 0.54048, 0.62166, 0.72440),
    "contrast": (0.64548, 0.76150, 0.88874, 0.97760, 0.99270),
    "elastic_transform": (0.52596, 0.70116, 0.55686, 0.64076, 0.80554),
    "pixelate": (0.52218, 0.54620, 0.73728, 0.87092, 0.91262),
    "jpeg_compression": (0.51002, 0.54718, 0.57294, 0.65458, 0.74778),
}


@dataclass(frozen=True)
class Baseline:
    """`errors` has each corruption's mean over the severities asked for, and under "clean" the clean error if known.

    `by_image` has the same for each of `index`, and `entry` is the run's own.
    """

    name: str
    errors: dict[str, float]
    entry: Entry | None = None
    index: Sequence[int] = ()
    by_image: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def check_task(self, classes: int, channels: int, constants: str) -> None:
        """Refuse a run that cannot have been on images like these."""
        assert self.entry is not None
        images = self.entry.details["images"]
        facts = {
            "classes": (self.entry.model["classes"], classes),
            "colour channels": ((images["shape"] or [channels])[0], channels),
            "constants": (images["constants"], constants),
        }
        for name, (theirs, ours) in facts.items():
            if theirs != ours:
                raise InputError(
                    f"baseline: {self.name} is of another task ({name}: {theirs} there, and {ours} here). Give a run "
                    "on the same data."
                )

    def saw(self, images: Mapping[str, Any], data_hash: str, index: Sequence[int], *, frost: bool) -> bool:
        """Say whether its rows are the same images under the same draws, be they generated or saved."""
        if self.entry is None or len(self.index) != len(index):
            return False
        theirs, keys = self.entry.details["images"], ("source", "constants", "resaved", "seed")
        if any(theirs.get(key) != images.get(key) for key in (*keys, *(["frost_hash"] if frost else []))):
            return False
        if images["originals"] and theirs.get("originals"):
            return bool(images["originals"] == theirs["originals"])
        # A stored set's hash covers only the cells that were asked for, of which the baseline may have more.
        same_set = self.entry.data["hash"] == data_hash or theirs.get("folder", "") == images.get("folder")
        return same_set and self.index == index


def alexnet(severities: Sequence[int]) -> Baseline:
    errors = {
        name: float(np.mean([by_severity[SEVERITIES.index(one)] for one in severities]))
        for name, by_severity in ALEXNET_ERRORS.items()
    }
    return Baseline("AlexNet", errors | {"clean": ALEXNET_CLEAN})


def from_run(path: Path, names: Sequence[str], severities: Sequence[int]) -> Baseline:
    """Take the run's first finished evaluation that has all of the cells."""
    folder, names = (
        RunFolder(path.parent if path.name == "results.json" else path),
        [name for name in names if name in COMMON],
    )
    if not path.exists():
        raise InputError(
            f"baseline: {path} does not exist. Give alexnet, none, or the --out folder of a `corrupt` run."
        )
    entries = [entry for entry in folder.read_results().evaluations if entry.kind == "corruption"]
    entries = [entry for entry in entries if entry.status == "done" and not entry.partial and entry.data["labelled"]]
    if not entries:
        raise InputError(
            f"baseline: {path} has no finished corruption evaluation on labelled images. Name a run that has."
        )
    lacking = []
    for entry in entries:
        table = folder.read_table(entry)
        cells = {name: [f"{name}_{severity}" for severity in severities] for name in names}
        if lacking := [cell for some in cells.values() for cell in some if cell not in table.column_names]:
            continue
        labels = table["label"].to_numpy()
        answers = {name: np.array([table[cell].to_numpy() for cell in some]) for name, some in cells.items()}
        # A corrupted image with no answer is no error of the baseline's: it would make the model look better.
        by_image = {name: ((some != labels) & (some >= 0)).mean(0) for name, some in answers.items()}
        if entry.details["clean"]["paired"]:
            by_image["clean"] = (table["clean_prediction"].to_numpy() != labels).astype(float)
        errors = {name: float(shares.mean()) for name, shares in by_image.items()}
        if (accuracy := entry.metrics["clean_accuracy"].value) is not None:
            errors["clean"] = 1 - accuracy
        return Baseline(str(folder.path), errors, entry, table["index"].to_pylist(), by_image)
    name, _, severity = lacking[0].rpartition("_")
    raise InputError(
        f"baseline: {path} has no result for {name} at severity {severity}. Run it with the same --corruptions and "
        "--severities."
    )
