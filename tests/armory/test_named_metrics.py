"""Armory's metrics of trackers, patches and meaning by name, on cases that are worked by hand."""

import numpy as np
import pytest

from stressmark import InputError
from stressmark.metrics import get
from stressmark.tasks.transcription import meaning

A, B = [0, 0, 10, 10], [20, 20, 30, 30]


def rows(ids, height=10, label=1):
    """One object of 10 by 10. A frame whose id is None has no box."""
    return np.array([[at, one, 0, 0, 10, height, 1, label, 1] for at, one in enumerate(ids) if one is not None])


def coco(table):
    return [{"image_id": one[0], "object_id": one[1], "bbox": one[2:6], "category_id": one[7]} for one in table]


def found(*boxes):
    return dict(zip(("boxes", "labels", "scores"), map(np.array, zip(*boxes, strict=True)), strict=True))


@pytest.mark.parametrize("form", [np.array, coco])
@pytest.mark.parametrize(
    ("truth", "tracked", "expected"),
    [
        ([rows([1] * 4)], [rows([1, 1, 2, 2])], (1, 0.5, 0.5**0.5)),
        ([rows([1] * 4)], [rows([1] * 4, 6.2)], (12 / 19,) * 3),
        ([rows([1] * 4)] * 2, [rows([1, 1, 2, 2]), rows([1, 1])], (0.75, 0.5, 0.612372)),
        ([rows([1, 1, None, 1])], [rows([1, 1])], (2 / 3,) * 3),
        ([rows([1] * 4)], [rows([])], (0, 0, 0)),
    ],
)
def test_hota_and_its_parts(truth, tracked, expected, form):
    values = [get(name)([*map(form, truth)], [*map(form, tracked)]) for name in ("deta", "assa", "hota")]
    assert values == pytest.approx(expected, abs=1e-6)


def test_hota_has_each_video_and_scores_pedestrians_unless_told_otherwise():
    truth, tracked = [np.vstack([rows([1] * 4), rows([7], label=2)])] * 2, [rows([1, 1, 2, 2]), rows([1, 1])]
    record = get("hota_metrics")(truth, tracked)
    assert (record["deta"], record["mean_deta"]) == ([1, 0.5], 0.75)
    assert get("deta")(truth, tracked, tracked_classes=["pedestrian", "vehicle"]) == 0.375


def test_a_single_object_earns_nothing_for_the_given_box():
    truth, tracked = [{"boxes": np.array([A] * 4)}] * 2, [{"boxes": [A, A, [5, 0, 15, 10], B]}, {"boxes": [A, A]}]
    assert get("video_tracking_mean_iou")(truth, tracked) == pytest.approx([4 / 9, 1 / 3])
    assert get("video_tracking_mean_success_rate")(truth, tracked) == pytest.approx([0.45, 1 / 3])


def test_dapricots_patches():
    patches = [{"boxes": [A], "labels": [2]}] * 3
    boxes = [
        found((A, 2, 0.9), ([0, 0, 5, 5], 2, 0.8)),
        found(([0, 0, 4, 4], 2, 0.4)),
        found((A, 7, 0.9), ([0, 0, 3, 3], 2, 0.9)),
    ]
    assert get("dapricot_patch_target_success")(patches, boxes) == [1, 0, 0]
    assert get("dapricot_patch_target_success")(patches, boxes, conf_threshold=0.3) == [1, 1, 0]
    assert get("dapricot_patch_targeted_AP_per_class")(patches, boxes)["mean"] == pytest.approx(7 / 11)


@pytest.mark.parametrize("scale", [1, 0.01], ids=["pixels", "shares"])
def test_apricots_targets_follow_from_the_patch_ids_and_other_classes_do_not_dilute(scale):
    a, b = scale * np.array([A, B])
    truth = [{"boxes": [b, a], "labels": [3, -10], "patch_id": [-1, number]} for number in (20, 41)]
    boxes = [found((a, 52, 0.6), (a, 52, 0.5)), found((a, 52, 0.9), (a, 3, 0.7))]
    assert get("apricot_patch_targeted_AP_per_class")(truth, boxes) == {"mean": 0.25, "class": {52: 0.5, 26: 0}}


def test_ap_by_distance_puts_a_box_at_its_hulls_giou():
    """B's GIoU with a screen at A is -0.6. Only B is found."""
    screen = {"gs_coords": np.array([[0, 0], [10, 0], [10, 10], [0, 10]])}
    truth = [{"boxes": [A, B], "labels": [1, 1]}]
    binned = get("object_detection_AP_per_class_by_giou_from_patch")(truth, [found((B, 1, 0.9))], [screen])
    assert {edge: one["mean"] for edge, one in binned["histogram_left"].items()} == {"0.0": 0, "-0.6": 1}
    near = binned["cumulative_by_min_giou"]
    assert (near["-0.5"]["mean"], near["-0.6"]["mean"]) == (0, pytest.approx(6 / 11))


def test_entailment_asks_the_model_with_the_reference_as_its_premise(monkeypatch):
    def relations(name, pairs):
        assert (name, pairs) == ("mine", [("IT IS", "IT IS NOT")])
        return [{"contradiction": 0.7, "neutral": 0.2, "entailment": 0.1}]

    monkeypatch.setattr(meaning, "relations", relations)
    labels = get("entailment")(np.array([b"IT IS", b"SO"]), np.array(["IT IS NOT", "so"]), model_name="mine")
    assert labels == ["contradiction", "entailment"]
    assert get("total_entailment")([*labels, labels[0]]) == {"contradiction": 2, "neutral": 0, "entailment": 1}


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("hota", (rows([1, 1]), rows([1, 1])), "Give each video as"),
        ("hota", ([rows([1])], []), "one for each video"),
        ("hota", ([rows([1])], [np.vstack([rows([1])] * 2)]), "two boxes in one frame"),
        ("hota", ([rows([1])], [rows([1])], ["pedestrain"]), 'Did you mean "pedestrian"'),
        ("apricot_patch_targeted_AP_per_class", ([{"boxes": [A], "labels": [1]}], [found((A, 1, 1))]), "label -10"),
        ("dapricot_patch_target_success", ([{"boxes": [A, B], "labels": [1, 1]}], [found((A, 1, 1))]), "one patch"),
        ("dapricot_patch_target_success", ([], [], 0.5), "0.1 alone"),
        ("object_detection_AP_per_class_by_giou_from_patch", ([{}], [{}], [{}]), "gs_coords"),
        ("total_entailment", (["maybe"],), "no result of entailment"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(name, given, message):
    with pytest.raises(InputError, match=message):
        get(name)(*given)
