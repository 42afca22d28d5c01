"""APRICOT (Braunegg et al., 2020, arXiv:1912.08166): photos of printed adversarial patches."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stressmark.core.boxes import Annotation
from stressmark.core.errors import InputError
from stressmark.core.results import note
from stressmark.data.detection.coco import CocoFile, ImageId, image_key, read_coco
from stressmark.data.detection.locating import child, chosen_part, chosen_subsets
from stressmark.data.detection.readers.coco import coco_source
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec, refuse_labels

PARTS = ("test", "dev")
MODELS = ("frcnn", "retinanet", "ssd")
# COCO leaves this id unused.
PATCH = 12


def read_apricot(path: Path, spec: DataSpec) -> Source | None:
    """APRICOT's folder. Subsets: dev or test, and the detectors that the patches were made for."""
    root = path.parent.parent if path.is_file() else child(path, "APRICOT") or path
    folder = child(root, "Annotations")
    files = {part: file for part in PARTS if folder and (file := child(folder, f"apricot_{part}_all_annotations.json"))}
    if not (files := {part: file for part, file in files.items() if path.is_dir() or file == path}):
        return None
    refuse_labels(spec, path)
    chosen = chosen_subsets(spec, (*MODELS, *PARTS), path)
    part = chosen_part(list(files), [name for name in chosen if name in PARTS], spec, path)
    coco, models = read_coco(files[part], spec.box_format), [name for name in chosen if name in MODELS]
    annotations = {}
    for image in coco.image_ids:
        patches, boxes = _patches(coco, image), coco.boxes[image]
        if not models or any(patch["adv_model"] in map(MODELS.index, models) for patch in patches):
            targets = np.array([patch["adv_target"] for patch in patches], np.int64)
            printed = replace(boxes[boxes.labels == PATCH], labels=targets)
            annotations[image] = Annotation(boxes[boxes.labels != PATCH], printed=printed)
    names = {label: name for label, name in coco.names.items() if label != PATCH}
    images = child(root, "Images") or root
    source = coco_source(coco, annotations, [images / part, images], names)
    source.findings.append(note("split", f"The samples are those of APRICOT's {part} part."))
    return source


def _patches(coco: CocoFile, image: ImageId) -> list[dict[str, Any]]:
    listed = given if isinstance(given := coco.content.get("patches"), list) else []
    known = {image_key(patch.get("id")): patch for patch in listed if isinstance(patch, dict)}
    records = zip(coco.annotations[image], coco.boxes[image].labels, strict=True)
    patches = [known.get(image_key(record.get("patch_id")), {}) for record, label in records if label == PATCH]
    if not all("adv_model" in patch and patch.get("adv_target") in [*coco.names] for patch in patches):
        raise InputError(
            f'{coco.path}: the patch in image {image} is not in "patches" with an adv_model, and an adv_target that is '
            "one of the categories. Use APRICOT's own file."
        )
    return patches
