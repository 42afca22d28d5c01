"""YOLO's layout: a text file for each image, with a class and a box on each line."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stressmark.core.boxes import Annotation, Boxes
from stressmark.core.errors import InputError, listed
from stressmark.core.files import read_text
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import note, warning
from stressmark.data.detection.conventions import check_convention, is_normalized, to_corners
from stressmark.data.detection.locating import child, files_in, in_one_root, listed_classes, split_folder, subfolders
from stressmark.data.detection.readers.yolo_config import YoloConfig, config_in, read_config
from stressmark.data.images import IMAGE_SUFFIXES
from stressmark.data.reading_errors import naming
from stressmark.data.source import Objects, Source
from stressmark.data.spec import DataSpec
from stressmark.data.spelling import Speller
from stressmark.data.splits import ALL_SPLIT_NAMES, pick_split
from stressmark.data.walking import files_under, image_names

USUAL = "normalized_cxcywh"
_FILES_CONSULTED = 20
_BOX_LINE = re.compile(rb"(?m)^\W*\d\S*(?:[ \t,;]+-?[\d.]\S*){4}|^\W*\d+(?:[,;]-?[\d.]+){4}")


def read_yolo(path: Path, spec: DataSpec) -> Source | None:
    """A data.yaml, a folder with images/ and labels/, or images with YOLO text files beside them."""
    if spec.labels or (path.is_file() and path.suffix.lower() not in (".yaml", ".yml")):
        return None
    config = read_config(path) if path.is_file() else config_in(path)
    root = path.parent if path.is_file() else path
    if config and (parts := {name: files for name in config.parts if _has_boxes(files := config.images(name))}):
        chosen = pick_split(parts, spec.split, path)
        is_listed = any(entry.endswith(".txt") for entry in config.parts[chosen])
        return _source(parts[chosen], spec, _names(config, root), chosen, is_listed)
    if folder := _image_folder(root, spec.split):
        images = [folder / name for name in image_names(folder)]
        return _source(images, spec, _names(config, root, next(_label_files(images)).parent), None)
    if config and path.is_file():
        raise InputError(f"{path}: no images with YOLO labels were found where it points. Check its path and val.")
    return None


def _names(config: YoloConfig | None, root: Path, *nearer: Path) -> dict[int, str]:
    above = [folder for folder in root.parents[:2] if not nearer or folder in nearer[0].parents]
    # Given images/val, the classes are with the set that it belongs to.
    above = above if "images" in (root.name.casefold(), root.parent.name.casefold()) else above[:1] * _is_split(root)
    config = config or next(filter(None, map(config_in, above)), None)
    return (config and config.names) or dict(enumerate(listed_classes([*nearer, root, root / "labels", *above])))


def _is_split(folder: Path) -> bool:
    return folder.name.casefold() in ALL_SPLIT_NAMES


def _image_folder(root: Path, split: str) -> Path | None:
    def labelled(folder: Path) -> Path | None:
        folder = child(folder, "images") or folder
        return folder if _has_boxes(files_in(folder, *IMAGE_SUFFIXES)) else None

    images = child(root, "images")
    parts = [*subfolders(root), *(subfolders(images) if images else ())]
    return split_folder(parts, split, root, labelled) or labelled(root)


def _label_files(images: Iterable[Path]) -> Iterator[Path]:
    """Yield where each image's file is, or would be. One that is missed would count as an image without objects."""
    speller = Speller()
    for image in images:
        folder, parts = image.parent, image.parent.parts
        if places := [place for place, part in enumerate(parts) if part.casefold() == "images"]:
            above = Path(*parts[: places[-1]])
            apart = speller.find(above, "/".join(["labels", *parts[places[-1] + 1 :]]))
            folder = above / apart if apart and (above / apart).is_dir() else folder
        yield folder / (speller.file(folder, name := f"{image.stem}.txt") or name)


def _has_boxes(images: list[Path]) -> bool:
    files = (file for file in _label_files(images) if file.is_file() and file.stat().st_size)
    heads = (file.read_bytes()[:2000] for file, _ in zip(files, range(_FILES_CONSULTED), strict=False))
    return any(_BOX_LINE.search(head.replace(b"\0", b"").replace(b"\r", b"\n")) for head in heads)


def _source(
    images: list[Path], spec: DataSpec, names: dict[int, str], split: str | None, is_listed: bool = False
) -> Source:
    files, box_format = list(_label_files(images)), spec.box_format or USUAL
    tables = [np.array(_rows(file, names) if file.is_file() else []).reshape(-1, 5) for file in files]
    numbers = np.vstack(tables)[:, 1:]
    with naming(str(files[0].parent)):
        findings = check_convention(numbers, np.full((len(numbers), 2), np.nan), spec.box_format, USUAL)
    if absent := [image.name for image, file in zip(images, files, strict=True) if not file.is_file()]:
        message = (
            f"{counted(len(absent), 'image has', 'images have')} no label file, and "
            f"{agreeing(len(absent), 'counts', 'count')} as empty: {listed(absent, most=3)}."
        )
        findings.append(warning("labels_missing", message))
    if split:
        findings.append(note("split", f"The samples are those of the {split} part."))
    # Parts that are lists of images may share one folder of labels.
    if not is_listed and (unused := _unused(files)):
        message = (
            f"{counted(len(unused), 'label file has', 'label files have')} no image, and "
            f"{agreeing(len(unused), 'was', 'were')} left out: {listed(unused, most=3)}."
        )
        findings.append(warning("images_missing", message))
    annotations = [Annotation(Boxes.of(to_corners(table[:, 1:], box_format), table[:, 0])) for table in tables]
    objects = Objects(annotations, names, in_fractions=is_normalized(box_format))
    return Source(in_one_root(images), objects=objects, findings=findings)


def _unused(files: list[Path]) -> list[str]:
    folder, known = min((file.parent for file in files), key=lambda one: len(one.parts)), set(files)
    others = (folder / name for name in files_under(folder) if name.lower().endswith(".txt"))
    return sorted(file.name for file in others if file not in known and _has_boxes([file]))


def _rows(file: Path, names: dict[int, str]) -> list[list[float]]:
    rows = []
    for number, line in enumerate(read_text(file, "the label file").split("\n"), 1):
        if not (line := line.partition("#")[0].strip().strip(",;")):
            continue
        cells: list[Any] = re.split(r"[\s;]+", line)
        # Five cells with commas inside them have decimal commas. Otherwise commas separate the cells.
        cells = [cell.strip(",").replace(",", ".") for cell in cells] if len(cells) == 5 else re.split(r"[\s,;]+", line)
        try:
            row = [float(cell) for cell in cells]
        except ValueError:
            row = []
        if len(row) != 5 or not all(map(math.isfinite, row)) or not row[0].is_integer() or row[0] < 0:
            other = " Scores, outlines and key points are not read." if len(row) > 5 else ""
            raise InputError(
                f'{file}:{number}: "{line:.60}" is not a box. Write a class id from 0 and four numbers, '
                f'as in "0 0.5 0.5 0.2 0.1".{other}'
            )
        if names and row[0] not in names:
            raise InputError(
                f"{file}:{number}: class {row[0]:g} is not among the {len(names)} listed classes, which count from 0. "
                "Mend the line, or add the class to the list."
            )
        rows.append(row)
    return rows
