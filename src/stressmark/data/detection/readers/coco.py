"""COCO's layout, and minicoco, which is a part of it."""

import re
from pathlib import Path

import numpy as np

from stressmark.core.boxes import Annotation
from stressmark.core.errors import InputError, listed
from stressmark.core.results import note
from stressmark.data.detection.coco import CocoFile, ImageId, read_coco
from stressmark.data.detection.locating import child, chosen_subsets, files_in, locate_images, split_in, subfolders
from stressmark.data.images import ImageFiles
from stressmark.data.readers.audio import holds_audio
from stressmark.data.source import Objects, Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import pick_split

MINICOCO = ("airplane", "bus", "train")
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_SIGNS = (re.compile(rb'"images"\s*:\s*\['), re.compile(rb'"bbox"|"screen"|"annotations"\s*:\s*\[\s*\]'))
_CHUNK = 1 << 20


def read_coco_layout(path: Path, spec: DataSpec) -> Source | None:
    """A COCO JSON file, or a folder with annotations/ and the images. The subset minicoco keeps three classes."""
    if spec.labels:
        file = spec.labels if path.is_dir() and spec.labels.suffix.lower() == ".json" else None
    else:
        file = _file_in(path, spec.split) if path.is_dir() else path if path.suffix.lower() == ".json" else None
    # A list of clips may be JSON too.
    if file is None or (file in (path, spec.labels) and holds_audio(path)):
        return None
    coco = read_coco(file, spec.box_format)
    annotations, names = {image: coco.annotation(image) for image in coco.image_ids}, coco.names
    if chosen_subsets(spec, ["minicoco"], path):
        annotations, names = _minicoco(coco, annotations), dict(enumerate(MINICOCO))
    folders = [path, *subfolders(path)] if spec.labels else _image_folders(file)
    source = coco_source(coco, annotations, folders, names)
    if path.is_dir() and not spec.labels:
        source.findings.append(note("split", f"The samples are those of {file.relative_to(path).as_posix()}."))
    return source


def coco_source(
    coco: CocoFile, annotations: dict[ImageId, Annotation], folders: list[Path], names: dict[int, str]
) -> Source:
    """Return the images that `annotations` has, from the first of `folders` that holds them."""
    images = ImageFiles(*locate_images([coco.file_names[image] for image in annotations], folders, coco.path))
    objects = Objects(list(annotations.values()), names, [coco.sizes[image] for image in annotations])
    return Source(images, objects=objects, findings=list(coco.findings), has_subsets=True)


def _file_in(folder: Path, split: str) -> Path | None:
    inner = [one for one in subfolders(folder) if one.name.casefold() == "annotations" or split_in(one.name)]
    files = [file for one in (folder, *inner) for file in files_in(one, ".json")]
    files = [file for file in files if not file.name.startswith(_OTHER_TASKS)]
    # COCO's own name is enough, so that a damaged file is refused, and not passed over.
    files = [file for file in files if file.name.startswith("instances_") or _has_boxes(file)]
    if not files:
        return None
    splits = {file: split_in(file.relative_to(folder).as_posix()) for file in files}
    if present := {name for name in splits.values() if name}:
        chosen = pick_split(sorted(present), split, folder)
        files = [file for file in files if splits[file] == chosen]
    plainest = min(files, key=lambda file: len(file.stem))
    if any(file.parent != plainest.parent or not file.stem.startswith(plainest.stem) for file in files):
        names = listed(file.relative_to(folder).as_posix() for file in files)
        raise InputError(f"{folder}: it has several annotation files ({names}). Give the one you mean as --data.")
    return plainest


def _has_boxes(file: Path) -> bool:
    """Tell without parsing, which takes a minute for COCO's training set."""
    unseen, tail = list(_SIGNS), b""
    with file.open("rb") as stream:
        while unseen and (chunk := stream.read(_CHUNK)):
            # Without its zeros, UTF-16 reads as ASCII.
            tail = tail[-100:] + chunk.replace(b"\0", b"")
            unseen = [sign for sign in unseen if not sign.search(tail)]
    return not unseen


def _image_folders(file: Path) -> list[Path]:
    words = [file.stem, *re.split("[_.-]", file.stem)]
    bases = [one for base in (file.parent, file.parent.parent) for one in (base, child(base, "images", "data")) if one]
    # A folder that is named like the file comes first, since splits may number their images alike.
    return [*(one for base in bases if (one := child(base, *words))), *bases]


def _minicoco(coco: CocoFile, annotations: dict[ImageId, Annotation]) -> dict[ImageId, Annotation]:
    labels = {label: MINICOCO.index(name) for label, name in coco.names.items() if name in MINICOCO}
    if len(labels) < len(MINICOCO):
        raise InputError(f"{coco.path}: minicoco is COCO's {listed(MINICOCO)}, which this lacks. Leave subset out.")
    kept = {}
    for image, one in annotations.items():
        if len(boxes := one.boxes[np.isin(one.boxes.labels, list(labels))]):
            boxes.labels[:] = [labels[label] for label in boxes.labels.tolist()]
            kept[image] = Annotation(boxes, one.screen, one.scene)
    return kept
