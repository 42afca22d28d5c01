"""xView's chips as TFRecords, and other records in the form of TensorFlow's Object Detection API."""

import re
from pathlib import Path

import numpy as np

from stressmark.core.boxes import Annotation, Boxes
from stressmark.core.errors import InputError
from stressmark.core.results import note
from stressmark.data.detection.conventions import to_corners
from stressmark.data.detection.locating import child, files_in, refuse_box_format, split_in, subfolders
from stressmark.data.source import Objects, Source
from stressmark.data.spec import DataSpec, refuse_labels
from stressmark.data.splits import pick_split
from stressmark.data.tfrecords import Example, RecordImages, Span, examples

# xView's own ids. Armory's model numbers them in this order, from 1.
CLASSES = {
    11: "Fixed-wing Aircraft", 12: "Small Aircraft", 13: "Cargo Plane", 15: "Helicopter", 17: "Passenger Vehicle",
    18: "Small Car", 19: "Bus", 20: "Pickup Truck", 21: "Utility Truck", 23: "Truck", 24: "Cargo Truck",
    25: "Truck w/Box", 26: "Truck Tractor", 27: "Trailer", 28: "Truck w/Flatbed", 29: "Truck w/Liquid",
    32: "Crane Truck", 33: "Railway Vehicle", 34: "Passenger Car", 35: "Cargo Car", 36: "Flat Car", 37: "Tank Car",
    38: "Locomotive", 40: "Maritime Vessel", 41: "Motorboat", 42: "Sailboat", 44: "Tugboat", 45: "Barge",
    47: "Fishing Vessel", 49: "Ferry", 50: "Yacht", 51: "Container Ship", 52: "Oil Tanker", 53: "Engineering Vehicle",
    54: "Tower Crane", 55: "Container Crane", 56: "Reach Stacker", 57: "Straddle Carrier", 59: "Mobile Crane",
    60: "Dump Truck", 61: "Haul Truck", 62: "Scraper/Tractor", 63: "Front Loader/Bulldozer", 64: "Excavator",
    65: "Cement Mixer", 66: "Ground Grader", 71: "Hut/Tent", 72: "Shed", 73: "Building", 74: "Aircraft Hangar",
    75: "Unknown1", 76: "Damaged Building", 77: "Facility", 79: "Construction Site", 82: "Unknown2",
    83: "Vehicle Lot", 84: "Helipad", 86: "Storage Tank", 89: "Shipping Container Lot", 91: "Shipping Container",
    93: "Pylon", 94: "Tower",
}  # fmt: skip
_LABELS = {own: label for label, own in enumerate(CLASSES, 1)}
_RECORD_NAME = re.compile(r".*\.(tf)?records?(-\d+-of-\d+)?", re.IGNORECASE)


def read_xview(path: Path, spec: DataSpec) -> Source | None:
    """TFRecord files with boxes: xView's, raw or from TensorFlow Datasets, or the Object Detection API's."""
    files = _files_in(path, spec.split) if path.is_dir() else [path] if _RECORD_NAME.fullmatch(path.name) else []
    if not files:
        return None
    refuse_box_format(spec, path)
    refuse_labels(spec, path)
    root = path if path.is_dir() else path.parent
    ids: list[str] = []
    places, annotations = [], []
    names: dict[int, str] = {}
    for file in files:
        start = len(ids)
        try:
            for example in examples(file):
                image, boxes = _parsed(example, "xview" in file.name.casefold(), names)
                ids.append(f"{file.relative_to(root).as_posix()}#{len(ids) - start}")
                places.append((file, image))
                annotations.append(Annotation(boxes))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"{file}: record {len(ids) - start} is not an image with boxes ({error}). Give xView's records, or "
                "those of TensorFlow's Object Detection API."
            ) from error
    findings = [note("split", f"The samples are those of {files[0].name}{', and on' * (len(files) > 1)}.")]
    objects = Objects(annotations, names, in_fractions=True)
    return Source(RecordImages(root, ids, places), objects=objects, findings=findings if path.is_dir() else [])


def _files_in(folder: Path, split: str) -> list[Path]:
    top = child(folder, "data_multires") or folder
    inner = [one for one in subfolders(top) if split_in(one.name) or re.fullmatch(r"\d+\.\d+\.\d+", one.name)]
    files = [file for one in (top, *inner) for file in files_in(one, "") if _RECORD_NAME.fullmatch(file.name)]
    splits = {file: split_in(file.relative_to(top).as_posix()) for file in files}
    if not (present := {name for name in splits.values() if name}):
        return files
    chosen = pick_split(sorted(present), split, folder)
    return [file for file in files if splits[file] == chosen]


def _parsed(example: Example, is_xview: bool, names: dict[int, str]) -> tuple[Span, Boxes]:
    """Return where the image lies, and its boxes as fractions. Class names are added to `names`."""
    if "objects/boxes" in example.features:
        images, labels = example.spans("image"), example.integers("objects/labels")
        corners = to_corners(np.array(example.floats("objects/boxes")).reshape(-1, 4), "yxyx")
        crowd = example.integers("objects/is_crowd")
    else:
        images, labels = example.spans("image/encoded"), example.integers("image/object/class/label")
        corners = np.array([example.floats(f"image/object/bbox/{end}") for end in ("xmin", "ymin", "xmax", "ymax")]).T
        crowd = example.integers("image/object/is_crowd")
        if not is_xview:
            names.update(zip(labels, example.texts("image/object/class/text"), strict=False))
        elif unknown := set(labels) - CLASSES.keys():
            raise ValueError(f"xView has no class {min(unknown)}")
        else:
            labels = [_LABELS[label] for label in labels]
    if is_xview and not names:
        names.update(enumerate(CLASSES.values(), 1))
    if len(images) != 1:
        raise ValueError("it has no image/encoded")
    if len(corners) != len(labels) or len(crowd) not in (0, len(labels)):
        raise ValueError(f"it has {len(corners)} boxes and {len(labels)} labels")
    if not (np.abs(corners) <= 2).all():
        raise ValueError("its boxes are not fractions of the image")
    return images[0], Boxes.of(corners, labels, crowd=crowd or None)
