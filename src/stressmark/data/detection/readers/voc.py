"""Pascal VOC's layout: an XML file for each image."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from stressmark.core.boxes import Annotation, Boxes
from stressmark.core.errors import InputError
from stressmark.core.files import read_text, require_file
from stressmark.core.results import note
from stressmark.data.detection.conventions import check_convention, is_normalized, to_corners
from stressmark.data.detection.locating import child, files_in, in_one_root, listed_classes, split_folder, subfolders
from stressmark.data.images import IMAGE_SUFFIXES
from stressmark.data.names import fold
from stressmark.data.source import Objects, Source
from stressmark.data.spec import DataSpec
from stressmark.data.spelling import Speller
from stressmark.data.splits import ALL_SPLIT_NAMES, pick_split

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_ENDS = ("xmin", "ymin", "xmax", "ymax")
_FILES_CONSULTED = 20


@dataclass(frozen=True)
class _Record:
    file_name: str
    size: tuple[int, int] | None
    names: list[str]
    numbers: list[list[float]]
    difficult: list[bool]


def read_voc(path: Path, spec: DataSpec) -> Source | None:
    """Annotations/ and JPEGImages/, also inside VOCdevkit, or images with VOC's XML files beside them."""
    root = _root(path, spec.split) if path.is_dir() and not spec.labels else None
    if root is None:
        return None
    files, split = _files(root, spec.split)
    records = [_record(file) for file in files]
    counts = [len(record.names) for record in records]
    numbers = np.array([row for record in records for row in record.numbers]).reshape(-1, 4)
    sides = np.array([record.size or (np.nan, np.nan) for record in records]).reshape(-1, 2).repeat(counts, 0)
    findings, box_format = check_convention(numbers, sides, spec.box_format, "xyxy"), spec.box_format or "xyxy"
    # VOC counts pixels from 1, and its boxes include their last pixel.
    corners = to_corners(numbers, box_format) - (0 if spec.box_format else np.array([1, 1, 0, 0]))
    names, is_numbered = _classes({name for record in records for name in record.names}, [root, path])
    labels = {fold(name): label for label, name in names.items()}
    annotations = [
        Annotation(Boxes.of(part, [labels[fold(name)] for name in record.names], crowd=record.difficult))
        for record, part in zip(records, np.split(corners, np.cumsum(counts)[:-1]), strict=False)
    ]
    sizes = [] if is_normalized(box_format) else [record.size for record in records]
    objects = Objects(annotations, names, sizes, is_normalized(box_format), is_numbered)
    findings += [note("split", f"The samples are those of {split.name}.")] if split else []
    return Source(in_one_root(_images(root, files, records)), objects=objects, findings=findings)


def _root(path: Path, split: str) -> Path | None:
    def annotated(folder: Path) -> Path | None:
        files = files_in(child(folder, "annotations") or folder, ".xml")[:_FILES_CONSULTED]
        return (
            folder if any(b"<annotation" in file.read_bytes().replace(b"\0", b"").lower() for file in files) else None
        )

    kit = child(path, "VOCdevkit") or path
    years = [folder for folder in subfolders(kit) if folder.name.upper().startswith("VOC") and annotated(folder)]
    if len(years) > 1:
        raise InputError(f"{kit} has {' and '.join(year.name for year in years)}. Give the one you mean as --data.")
    return years[0] if years else annotated(path) or split_folder(subfolders(path), split, path, annotated)


def _files(root: Path, split: str) -> tuple[list[Path], Path | None]:
    folder, sets = child(root, "annotations") or root, child(root, "ImageSets")
    main = sets and (child(sets, "Main") or sets)
    lists = {file.stem.casefold(): file for file in (files_in(main, ".txt") if main else ())}
    lists = {name: file for name, file in lists.items() if name in ALL_SPLIT_NAMES} | (
        {"train": lists["trainval"]} if "trainval" in lists and not lists.keys() & {"train", "val"} else {}
    )
    if not lists:
        return files_in(folder, ".xml"), None
    chosen = lists[pick_split(lists, split, main)]
    lines = (line.strip() for line in read_text(chosen, "the list of images").split("\n"))
    stems = dict.fromkeys(line for line in lines if line and not line.startswith("#"))
    if not stems:
        raise InputError(f"{chosen}: it lists no images. Write one name on each line, without its ending.")
    speller = Speller()
    files = (folder / (speller.file(folder, f"{stem}.xml") or f"{stem}.xml") for stem in stems)
    return [require_file(file, f"the annotation that {chosen.name} lists") for file in dict.fromkeys(files)], chosen


def _images(root: Path, files: list[Path], records: list[_Record]) -> list[Path]:
    folder = child(root, "JPEGImages", "images") or root
    found = files_in(folder, *IMAGE_SUFFIXES)
    by_name, by_stem = {image.name: image for image in found}, {image.stem: image for image in found}
    images = []
    for file, record in zip(files, records, strict=True):
        # Files are often renamed after they were annotated, so the name inside counts only where it agrees.
        named = by_name.get(record.file_name)
        if not (image := named if named and named.stem == file.stem else by_stem.get(file.stem, named)):
            raise InputError(f"{file}: its image is not in {folder}. Add it, or remove this file.")
        images.append(image)
    return images


def _classes(used: set[str], folders: list[Path]) -> tuple[dict[int, str], bool]:
    """Return the names by id, and whether anything but our own sorting gave them those ids."""
    folded = {fold(name): name for name in sorted(used)}
    if (known := listed_classes(folders)) and folded.keys() <= set(map(fold, known)):
        return dict(enumerate(known)), True
    if folded.keys() == set(CLASSES):
        return dict(enumerate(CLASSES, 1)), True
    return dict(enumerate(folded[key] for key in sorted(folded))), False


def _record(file: Path) -> _Record:
    if "<!ENTITY" in (text := read_text(file, "the annotation").strip()):
        raise InputError(f"{file}: it declares entities, which can expand without limit. Write their text out.")
    try:
        top = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{file}: this is not valid XML ({error}). Mend it, or export it again.") from error
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if top.tag != "annotation":
        raise InputError(f"{file}: this is <{top.tag}>, and not VOC's <annotation>. Move it out of the folder.")
    height, width = (_number(top.findtext(f"size/{side}")) for side in ("height", "width"))
    size = (round(height), round(width)) if height > 0 and width > 0 else None
    record = _Record((top.findtext("filename") or "").strip(), size, [], [], [])
    for place, one in enumerate(top.findall("object"), 1):
        name = " ".join((one.findtext("name") or "").split())
        numbers = [_number(one.findtext(f"bndbox/{end}")) for end in _ENDS]
        if not name or any(map(math.isnan, numbers)):
            raise InputError(f"{file}: object {place} is incomplete. Give it a name, and a bndbox of four numbers.")
        record.names.append(name)
        record.numbers.append(numbers)
        flag = (one.findtext("difficult") or "").strip().lower()
        record.difficult.append(flag in ("true", "yes") or _number(flag) == 1)
    return record


def _number(text: str | None) -> float:
    # Tools on a German or French system write 12,5. With three digits, the comma may group thousands.
    text = re.sub(r",(?!\d{3}\s*$)", ".", text or "")
    try:
        return number if math.isfinite(number := float(text)) else math.nan
    except ValueError:
        return math.nan
