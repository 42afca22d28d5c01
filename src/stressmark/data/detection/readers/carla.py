"""Armory's CARLA sets, from the street and from overhead: colour, depth, and a green screen in each test image."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Annotation, Screen
from stressmark.core.errors import InputError, listed
from stressmark.core.files import require_file
from stressmark.core.results import note
from stressmark.data.array_files import open_npy
from stressmark.data.detection.coco import read_coco
from stressmark.data.detection.locating import chosen_subsets
from stressmark.data.detection.screens import screen_from
from stressmark.data.images import ImageFiles
from stressmark.data.source import Inputs, Item, Objects, Source
from stressmark.data.spec import DEPTH_MODALITIES, DataSpec, refuse_labels
from stressmark.data.spelling import Speller
from stressmark.data.splits import no_split

STREET_FILE = "_out/kwcoco_annotations_without_patch_and_sans_tiny_objects.json"
PLAIN_FILE = "kwcoco_annotations.json"
# Folders, by subset. The first that is present is the default.
PARTS = {
    "test": "test",
    "test_hallucination": "test/hallucination",
    "test_disappearance": "test/disappearance",
    "dev": "dev",
    "val": "val",
    "train": "train",
}
PATCH = 4
# How far a screen may move in depth: one that stands, and one that lies on the ground.
STANDING_METRES, LYING_METRES = 3.0, 0.03


class WithDepth(Inputs):
    """Colour and depth images, as one image of six channels."""

    def __init__(self, colour: Inputs, depth: Inputs) -> None:
        self._colour, self._depth = colour, depth

    def __len__(self) -> int:
        return len(self._colour)

    def sample_id(self, row: int) -> str:
        return self._colour.sample_id(row)

    def item(self, row: int) -> Item:
        colour, depth = self._colour.item(row).values, self._depth.item(row).values
        if (colour.shape, colour.dtype) != (depth.shape, depth.dtype):
            raise InputError(
                f"{self._depth.sample_id(row)} differs from {self.sample_id(row)} in size or in bits. "
                "Use the depth image that was made with it."
            )
        return Item(np.concatenate([colour, depth], 2), "nhwc")


def read_carla(path: Path, spec: DataSpec) -> Source | None:
    """A CARLA detection set, or one part of it. Subsets: dev, test, test_hallucination, test_disappearance, val."""
    if not path.is_dir() or not (parts := _chosen_parts(path, spec)):
        return None
    refuse_labels(spec, path)
    colour, depth, annotations, sizes = [], [], [], []
    names: dict[int, str] = {}
    findings = [note("split", f"The samples are those of CARLA's {listed(parts)}.")]
    for part, folder in parts.items():
        is_street = (folder / STREET_FILE).is_file()
        file, usual = (STREET_FILE, "xyxy") if is_street else (PLAIN_FILE, "xywh")
        coco, inner = read_coco(folder / file, spec.box_format, usual=usual), (folder / file).parent
        names |= {label: name for label, name in coco.names.items() if label != PATCH}
        findings += coco.findings
        for image, name in sorted(coco.file_names.items(), key=lambda pair: pair[1].lower()):
            bare, boxes = name.rpartition("/")[2], coco.boxes[image]
            colour.append(folder / name if is_street else folder / "rgb" / name)
            depth.append(inner / ("sensor.camera.depth.2" if is_street else "depth") / bare)
            screen = _screen(inner, bare, None if is_street else _reach(part, bare))
            annotations.append(Annotation(boxes[boxes.labels != PATCH], screen))
            sizes.append(coco.sizes[image])
    speller, written = Speller(), ([os.path.relpath(one, path) for one in files] for files in (colour, depth))
    rgb, far = (ImageFiles(path, [speller.file(path, one) or one for one in some], grey=False) for some in written)
    modality = spec.modality or "rgb"
    return Source(
        {"rgb": rgb, "depth": far, "both": WithDepth(rgb, far)}[modality],
        objects=Objects(annotations, names, sizes),
        findings=findings,
        has_subsets=True,
        modalities=DEPTH_MODALITIES[modality],
    )


def _chosen_parts(path: Path, spec: DataSpec) -> dict[str, Path]:
    def is_part(folder: Path) -> bool:
        return (folder / STREET_FILE).is_file() or ((folder / PLAIN_FILE).is_file() and (folder / "rgb").is_dir())

    if is_part(path):
        own = next((part for part, inner in PARTS.items() if inner.split("/")[-1] == path.name), path.name)
        chosen_subsets(spec, [own], path)
        return {own: path}
    above = "test/" if path.name == "test" else ""
    folders = {part: path / inner.removeprefix(above) for part, inner in PARTS.items()}
    if not (present := {part: folder for part, folder in folders.items() if is_part(folder)}):
        return {}
    if spec.split == "train":
        chosen = [part for part in present if part == "train"]
    else:
        usual = [part for part in present if part.startswith("test")] or [part for part in present if part != "train"][
            :1
        ]
        chosen = chosen_subsets(spec, list(present), path) or usual
    if not chosen:
        raise no_split(spec.split, present, path)
    return {part: present[part] for part in chosen}


def _reach(part: str, name: str) -> float:
    stands = part == "test_hallucination" or (part != "test_disappearance" and name.startswith("1"))
    return STANDING_METRES if stands else LYING_METRES


def _screen(folder: Path, name: str, depth_metres: float | None) -> Screen | None:
    if not (folder / "patch_metadata").is_dir():
        return None
    file = require_file(folder / "patch_metadata" / f"{name.partition('.')[0]}_coords.npy", "the screen's corners")
    masks = folder / "foreground_mask"
    mask: NDArray[Any] = ImageFiles(masks, [Speller().file(masks, name) or name], grey=False).item(0).values
    screen = screen_from(open_npy(file).whole().tolist(), file)
    return replace(screen, visible=np.asarray(mask.any(2)), depth_metres=depth_metres)
