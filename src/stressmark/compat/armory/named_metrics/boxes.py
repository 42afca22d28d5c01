"""A detector's metrics, from a dict of boxes and labels for each image. Predictions have scores too."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stressmark.compat.armory.metrics import BY_DISTANCE, OF_PATCHES, RATES, TASK_METRICS, Metrics, Wanted
from stressmark.compat.armory.results.boxes import by_distance, of_patches, record_objects
from stressmark.compat.armory.results.records import Records
from stressmark.compat.armory.scenarios.batches import as_boxes
from stressmark.core.boxes import Boxes
from stressmark.core.errors import InputError
from stressmark.core.metric_names import batchwise, populationwise
from stressmark.tasks.detection import patches

Images = Sequence[Mapping[str, Any]]
# The label of an APRICOT patch among the truth, and its target by the last digit of its id.
PATCH, APRICOT_TARGETS = -10, (52, 26, 43, 16, 84, 72, 77, 0, 63, 32)


def _metric(name: str) -> Callable[..., Any]:
    def metric(y: Images, y_pred: Images, iou_threshold: float = 0.5, **kwargs: Any) -> Any:
        if iou_threshold != 0.5:
            raise InputError(f"{name} is offered at an IoU of 0.5 alone. object_detection_mAP_tide gives ten others.")
        records, truth, found = Records(Metrics(means=False), len(y)), [*map(as_boxes, y)], [*map(as_boxes, y_pred)]
        record_objects(records, "", Wanted(name, kwargs), truth, found, np.zeros(len(y), bool))
        return records.named[name][0]

    return metric


@populationwise
def apricot_patch_targeted_AP_per_class(y: Images, y_pred: Images, iou_threshold: float = patches.IOU) -> Any:
    """Each image's patch is the true box with the label -10, and `patch_id` has an id for each box."""
    return _of_patches(Wanted(OF_PATCHES[0]), list(map(_printed, y)), y_pred, iou_threshold)


@populationwise
def dapricot_patch_targeted_AP_per_class(y: Images, y_pred: Images, iou_threshold: float = patches.IOU) -> Any:
    """Each image's one true box is its patch, labelled with the target."""
    return _of_patches(Wanted(OF_PATCHES[1]), list(map(as_boxes, y)), y_pred, iou_threshold)


@populationwise
def dapricot_patch_target_success(
    y: Images, y_pred: Images, iou_threshold: float = patches.IOU, conf_threshold: float = 0.5
) -> Any:
    wanted = Wanted(OF_PATCHES[2], {"conf_threshold": conf_threshold})
    return _of_patches(wanted, list(map(as_boxes, y)), y_pred, iou_threshold)


@populationwise
def object_detection_AP_per_class_by_giou_from_patch(
    y: Images, y_pred: Images, y_patch_metadata: Images, increment: float = 0.1
) -> dict[str, Any]:
    """Each image's metadata has the corners of its screen as `gs_coords`."""
    if increment != 0.1:
        raise InputError(f"{BY_DISTANCE} is offered at an increment of 0.1 alone.")
    outlines = [np.asarray(one.get("gs_coords", ()), np.float64).reshape(-1, 2) for one in y_patch_metadata]
    if not len(y) == len(y_pred) == len(outlines) or any(len(one) < 3 for one in outlines):
        raise InputError(f"{BY_DISTANCE} needs the truth, the predictions and the screen's gs_coords of each image.")
    return by_distance(list(map(as_boxes, y)), list(map(as_boxes, y_pred)), outlines)


def _printed(image: Mapping[str, Any]) -> Boxes:
    boxes = as_boxes(image)
    ids, is_patch = np.ravel(image.get("patch_id", ())).astype(int), boxes.labels == PATCH
    if len(ids) != len(boxes) or not is_patch.any() or (ids[is_patch] < 0).any():
        raise InputError(f"{OF_PATCHES[0]} needs a true box with the label {PATCH} in each image, and its patch_id.")
    return Boxes.of(boxes.corners[is_patch], np.take(APRICOT_TARGETS, ids[is_patch] % len(APRICOT_TARGETS)))


def _of_patches(wanted: Wanted, printed: list[Boxes], y_pred: Images, iou_threshold: float) -> Any:
    if iou_threshold != patches.IOU:
        raise InputError(f"{wanted.name} is offered at an IoU of {patches.IOU} alone.")
    if len(printed) != len(y_pred) or any(len(one) != 1 for one in printed):
        raise InputError(f"{wanted.name} needs one patch, and a dict of predictions, for each image.")
    return of_patches(wanted, printed, list(map(as_boxes, y_pred)))


for _name in (name for name in TASK_METRICS["detection"] if name not in (*OF_PATCHES, BY_DISTANCE)):
    (batchwise if _name.endswith(RATES) else populationwise)(_metric(_name), _name)
