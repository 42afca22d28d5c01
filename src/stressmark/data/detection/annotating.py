"""Gives the drawn samples their annotations, checked against the images and labelled for the model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Annotation, Boxes
from stressmark.core.classes import ObjectClasses
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.results import Finding, note, warning
from stressmark.data.detection.classes import match_classes, number_classes
from stressmark.data.detection.placing import Placer
from stressmark.data.detection.targets import read_targets
from stressmark.data.images import ImageFiles
from stressmark.data.selection import Selection
from stressmark.data.source import Objects, Source, digest_content
from stressmark.data.spec import DEPTH_MODALITIES, DataSpec


def refuse_boxes(source: Source, spec: DataSpec, labels: Sequence[Any] = ()) -> None:
    """Refuse detection data, and its settings, for a model that is no detector."""
    if source.objects or any(isinstance(label, Mapping) for label in labels):
        raise InputError(
            "this is data for object detection, with boxes, but the model is not a detector. "
            "Give a detector, or data with one class for each image."
        )
    for key in ("box_format", "class_offset", "modality"):
        if getattr(spec, key) is not None:
            raise InputError(f"{key} is for object detection, but the model is not a detector. Leave it out.")


def views_together(order: NDArray[np.int64], source: Source) -> NDArray[np.int64]:
    """Move the views of each scene up to its first, so that a limit cuts at most one scene short."""
    if not source.objects:
        return order
    firsts: dict[str | int, int] = {}
    scenes = (source.objects.annotations[row].scene or row for row in order.tolist())
    return order[np.argsort([firsts.setdefault(scene, len(firsts)) for scene in scenes], kind="stable")]


def annotated(
    data: Selection, source: Source, spec: DataSpec, targets: Sequence[Any], detects: ObjectClasses, number: bool
) -> Selection:
    """`targets` are the labels that came with the drawn rows. With `number`, the data's classes give the order."""
    if source.unread_boxes:
        raise InputError(source.unread_boxes)
    if len(data.shapes[0]) != 3:
        raise InputError(f"a detector takes images, but the samples have the shape {data.shapes[0]}. Give images.")
    data, rows = replace(data, modalities=_modalities(data, source, spec)), data.rows.tolist()
    samples, sizes = [data.samples.sample_id(row) for row in rows], [(shape[1], shape[2]) for shape in data.shapes]
    findings: list[Finding] = []
    placer = Placer()
    if source.objects:
        given = [_framed(source, source.objects, row, size, placer) for row, size in zip(rows, sizes, strict=True)]
        everything, names = source.objects.annotations, source.objects.names
    elif any(_is_target(target) for target in targets):
        given, findings = read_targets(targets, samples, sizes, spec.box_format)
        own = source.class_names.aliases if source.class_names else ()
        everything, names = given, {label: aliases[0] for label, aliases in enumerate(own)}
    else:
        has_labels = any(target is not None for target in targets)
        message = f"No boxes were found with the images{', and their labels were not used' if has_labels else ''}."
        return replace(data, findings=[*data.findings, (warning if has_labels else note)("no_annotations", message)])
    # A small draw can miss the id that shows a misfit, so the classes of the whole set are matched.
    parts = (boxes for one in everything for boxes in (one.boxes, one.printed) if boxes is not None)
    used = sorted({label for boxes in parts for label in boxes.labels.tolist()})
    is_numbered = not source.objects or source.objects.is_numbered
    if number:
        matching = number_classes(used, names, detects.first, spec.class_offset if is_numbered else None)
    else:
        matching = match_classes(used, names, data.class_names, detects, spec.class_offset, is_numbered)
    annotations = [
        _relabelled(placer.clipped(one, sample, size), matching.labels)
        for one, sample, size in zip(given, samples, sizes, strict=True)
    ]
    digests = [digest(image, _described(one))[:32] for image, one in zip(data.digests, annotations, strict=True)]
    return replace(
        data,
        annotations=dict(zip(rows, annotations, strict=True)),
        digests=digests,
        hash=digest(data.hash, digests),
        class_names=matching.names,
        named_by_us=number,
        findings=[*data.findings, *findings, *matching.findings, *placer.findings()],
    )


def _is_target(label: Any) -> bool:
    # Anything but one class for the image is meant as an annotation, and is refused if it has another form.
    return label is not None and (np.asarray(label).dtype == object or np.ndim(label) > 1)


def _modalities(data: Selection, source: Source, spec: DataSpec) -> Mapping[str, tuple[int, ...]]:
    channels = data.shapes[0][0]
    if spec.modality == "depth" and isinstance(source.inputs, ImageFiles) and not source.modalities:
        raise InputError("modality is depth, but this layout has no depth images. Leave it out.")
    if not (modality := spec.modality or ("both" if channels == 6 else None)):
        return data.modalities
    if channels != (wanted := 3 * len(DEPTH_MODALITIES[modality])):
        raise InputError(f"modality {modality} means {wanted} channels, but the images have {channels}. Leave it out.")
    return DEPTH_MODALITIES[modality]


def _framed(source: Source, objects: Objects, row: int, size: tuple[int, int], placer: Placer) -> Annotation:
    given, inputs = objects.annotations[row], source.inputs
    if objects.in_fractions:
        boxes = given.boxes.scaled(size[1], size[0])
        given = replace(given, boxes=replace(boxes, areas=boxes.areas * size[0] * size[1]))
    stated = objects.sizes[row] if objects.sizes else None
    return placer.framed(given, inputs.sample_id(row), size, stated, inputs.orientation(row))


def _relabelled(given: Annotation, labels: Mapping[int, int]) -> Annotation:
    def relabelled(boxes: Boxes) -> Boxes:
        return replace(boxes, labels=np.array([labels[label] for label in boxes.labels.tolist()], np.int64))

    printed = None if given.printed is None else relabelled(given.printed)
    return replace(given, boxes=relabelled(given.boxes), printed=printed)


def _described(one: Annotation) -> list[Any]:
    parts: list[Any] = [
        one.boxes.listed(),
        one.scene,
        one.complete,
        None if one.printed is None else one.printed.listed(),
    ]
    if screen := one.screen:
        visible = None if screen.visible is None else digest_content("mask", screen.visible.tobytes())
        parts += [screen.corners.tolist(), screen.shape, visible, screen.depth_metres]
        parts += [chart.tolist() for chart in screen.charts or ()]
    return parts
