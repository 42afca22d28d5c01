import json
import sys

import numpy as np
import pytest
import torch

from stressmark import metrics as public
from stressmark.core.boxes import Boxes, overlaps
from stressmark.core.errors import InputError
from stressmark.tasks.detection import figures, library, tide
from stressmark.tasks.detection.distance import hull_giou
from stressmark.tasks.detection.halves import Halves
from stressmark.tasks.detection.matching import Comparison
from tests.detection import references
from tests.detection.scenes import scenes

A, B, C, D, Z = ([start, start, start + 10, start + 10] for start in (0, 20, 40, 60, 100))
SQUARE = np.array([[0, 0], [10, 0], [10, 10], [0, 10]])
RATES = ("true_positive_rate", "misclassification_rate", "disappearance_rate", "hallucinations_per_image")


def boxes(*rows):
    """Each row is a box, its label, and perhaps a score."""
    return Boxes.of(*zip(*rows, strict=True))


def values(truth, predicted, **settings):
    return {name: one.value for name, one in figures.detection_metrics(truth, predicted, **settings).items()}


def rates(truth, predicted, **settings):
    return tuple(map(values(truth, predicted, **settings).get, RATES))


def test_overlaps_of_boxes_and_of_polygons():
    assert overlaps(np.array([A], float), np.array([[5, 0, 15, 10]], float)).item() == pytest.approx(1 / 3)
    assert hull_giou(np.array([B, A, [5, 0, 15, 10], [3, 3, 3, 3]], float), SQUARE) == pytest.approx(
        [-0.6, 1, 1 / 3, 0]
    )
    assert hull_giou(np.array([A], float), np.array([[5, 0], [10, 5], [5, 10], [0, 5]])) == pytest.approx([0.5])


def test_a_false_positive_between_two_hits():
    found = values([boxes((A, 1), (B, 1))], [boxes((A, 1, 0.9), (Z, 1, 0.8), (B, 1, 0.7))])
    assert found["map_11_point"] == pytest.approx(28 / 33)
    assert (found["map"], found["tide_background"]) == pytest.approx((0.835, 0.165), abs=1e-4)


def test_a_stray_class_adds_no_zero_and_only_coco_accepts_an_overlap_of_exactly_half():
    stray = values([boxes((A, 1))], [boxes((A, 1, 0.9), (Z, 2, 0.01))])
    assert (stray["map"], stray["map_11_point"]) == pytest.approx((1, 1))
    half = values([boxes((A, 1))], [boxes(([0, 0, 10, 5], 1, 0.9))])
    assert (half["map_50"], half["map_11_point"]) == pytest.approx((1, 0))


@pytest.mark.parametrize("found", [3, 6, 7])
def test_a_recall_point_that_is_just_reached_counts(found):
    truth = Boxes.of([[20 * at, 0, 20 * at + 10, 10] for at in range(10)], [1] * 10)
    assert figures.average_precisions([truth], [truth[:found]])[1]["ap_11_point"] == pytest.approx((found + 1) / 11)


def test_only_coco_gives_a_prediction_a_second_choice():
    found = values([boxes((A, 1), ([2, 0, 12, 10], 1))], [boxes((A, 1, 0.9), (A, 1, 0.8))])
    assert (found["map_50"], found["map_11_point"]) == pytest.approx((1, 6 / 11))


def test_rates_at_a_confidence():
    truth = [boxes((A, 1), (B, 2), (C, 1))]
    predicted = [boxes((A, 1, 0.9), (A, 1, 0.8), (B, 1, 0.9), (C, 1, 0.5), (D, 2, 0.7), (Z, 1, 0.6))]
    assert rates(truth, predicted) == pytest.approx((1 / 3, 1 / 3, 1 / 3, 2))
    assert rates(truth, predicted, threshold=0.4) == pytest.approx((2 / 3, 1 / 3, 0, 2))


def test_an_object_with_two_labels_has_not_disappeared_and_an_empty_image_spoils_nothing():
    truth, predicted = [boxes((A, 1)), boxes()], [boxes((A, 1, 0.9), (A, 2, 0.8)), boxes((A, 1, 0.95))]
    assert rates(truth[:1], predicted[:1]) == (1, 1, 0, 0)
    assert rates(truth[1:], predicted[1:]) == (None, None, None, 1)
    assert rates(truth, predicted) == (1, 1, 0, 0.5)
    assert values(truth, predicted)["tide_background"] == pytest.approx(0.5)
    assert figures.detection_metrics(truth[1:], predicted[1:])["map"].reason == "no image has a true box"


def test_a_crowd_excuses_its_own_class_alone():
    truth = [Boxes.of([Z, [0, 0, 80, 80]], [1, 1], crowd=[False, True])]
    found = values(truth, [boxes((A, 1, 0.9), (B, 1, 0.9), (C, 2, 0.9), (Z, 1, 0.6))])
    assert [found[name] for name in ("map", "map_11_point", *RATES)] == pytest.approx([1, 1, 1, 0, 0, 1])


def test_patch_figures():
    seen = [
        boxes((A, 2, 0.9), ([0, 0, 5, 5], 2, 0.8)),
        boxes(([0, 0, 4, 4], 2, 0.4)),
        boxes((A, 7, 0.9), ([0, 0, 3, 3], 2, 0.9)),
    ]
    for groups in (None, ["a", "a", "b"]):
        found = figures.patch_metrics([boxes((A, 2))] * 3, seen, groups=groups)
        assert (found["patch_ap"].value, found["target_success"].value) == pytest.approx((7 / 11, 1 / 3))
    seen = [boxes((A, 52, 0.6), (A, 52, 0.5)), boxes((A, 52, 0.9), (A, 3, 0.7))]
    assert figures.patch_metrics([boxes((A, 52)), boxes((A, 26))], seen)["patch_ap"].value == pytest.approx(0.25)


def test_ap_by_distance_takes_a_box_that_is_the_screen():
    found = figures.ap_by_distance([boxes((A, 1), (B, 1))], [boxes((B, 1, 0.9), (Z, 1, 0.1))], [SQUARE])
    areas = {name: {edge: one["map_11_point"] for edge, one in bins.items()} for name, bins in found.items()}
    assert areas["histogram_left"] == {"0.0": 0, "-0.6": 1, "-1.0": None}
    assert [areas["cumulative_by_min_giou"][edge] for edge in ("-0.5", "-0.6")] == pytest.approx([0, 6 / 11])
    assert [areas["cumulative_by_max_giou"][edge] for edge in ("-0.5", "-0.6")] == [1, None]
    json.dumps(found, allow_nan=False)


def test_tide_in_full():
    truth = [boxes((A, 1), (B, 1), (C, 1), (D, 2))]
    predicted = [boxes((Z, 1, 0.95), (A, 1, 0.9), (A, 1, 0.8), ([20, 20, 30, 23], 1, 0.7), (D, 1, 0.6))]
    found = values(truth, predicted)
    gains = [found[f"tide_{kind}"] for kind in tide.KINDS]
    assert gains == pytest.approx([0.5, 0.0817, 0, 0, 0.0842, 0.0421, 0.0842, 0.4158], abs=5e-5)
    assert found["map"] == pytest.approx(0.08, abs=0.005)
    assert list(figures.tide_counts(truth, predicted).values()) == [1, 1, 0, 1, 1, 1, 4, 3]


def test_no_detections_score_zero_and_all_is_lost_to_misses():
    found = values([boxes((A, 1))], [boxes()])
    assert [found[name] for name in ("map", "map_11_point", "disappearance_rate", "tide_missed")] == [0, 0, 1, 1]
    assert figures.mean_average_precision([boxes((A, 1))], [boxes()]) == 0
    assert figures.mean_average_precision([boxes()], [boxes()]) is None
    assert set(values([], []).values()) == {None}


def test_three_hundred_boxes_in_an_image_and_beyond_it_all_count():
    truth = [Boxes.of([[20 * at - 500, -5, 20 * at - 490, 5] for at in range(300)], [-10] * 300)]
    assert values(truth, truth)["map"] == pytest.approx(1)


@pytest.mark.parametrize("broken", [[10, 10, 0, 0], [10, 0, 0, 10], [0, 0, np.nan, 10], [0, 0, 1e7, 1e7]])
def test_a_broken_box_counts_as_wrong(broken):
    assert values([boxes((A, 1))], [boxes((broken, 1, 0.9), (A, 1, 0.8))])["map"] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(6))
def test_map_is_that_of_pycocotools(seed):
    pytest.importorskip("pycocotools")
    truth, predicted = scenes(seed, 25, classes=3 + 4 * seed, crowds=0.1)
    if seed % 2:
        predicted = [Boxes.of(one.corners.round(), one.labels, one.scores.round(1)) for one in predicted]
    expected = references.from_pycocotools(*references.as_pycocotools(truth, predicted))
    assert {name: value for name, value in values(truth, predicted).items() if name in expected} == pytest.approx(
        expected
    )


@pytest.mark.parametrize("seed", range(6))
def test_tide_is_that_of_tidecv(seed):
    try:
        references.import_tidecv()
    except ImportError:
        pytest.skip("needs tidecv: pip install --no-deps tidecv")
    truth, predicted = scenes(seed, 25, classes=3 + 6 * seed)
    expected, found = references.from_tidecv(truth, predicted), values(truth, predicted)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_a_half_scores_as_its_images_do_alone():
    truth, predicted = scenes(0, 40, classes=8, crowds=0.1)
    comparison, choices = Comparison(truth, predicted), Halves(truth).choices[:, :4]
    means, gains = comparison.coco_ranking(0.5).mean(choices), tide.gains(comparison, choices)
    for column, chosen in enumerate(choices.T):
        some = [[side[at] for at in np.flatnonzero(chosen)] for side in (truth, predicted)]
        assert means[column] == pytest.approx(library.tide_errors(Comparison(*some))["ap_base"], abs=1e-6)
        alone = values(*some)
        assert [one[column] for one in gains.values()] == pytest.approx(
            [alone[f"tide_{kind}"] for kind in gains], abs=1e-6
        )


def test_intervals_hold_the_map_of_many_more_images():
    truth, predicted = scenes(1, 2000, classes=20)
    true, ends = figures.mean_average_precision(truth, predicted), []
    for start in range(0, 1200, 30):
        halves, some = (
            Halves(truth[start : start + 30]),
            Comparison(truth[start : start + 30], predicted[start : start + 30]),
        )
        means = some.coco_ranking(0.5).mean(halves.choices)
        metric = halves.share(means[0], means, some.object_images, kind="precision", better="higher")
        ends.append((metric.low, metric.high))
    assert sum(low <= true <= high for low, high in ends) >= 37
    assert np.diff(ends).mean() < 0.5


def test_a_perfect_or_hopeless_detector_gets_the_exact_interval_of_its_images():
    truth, least = [boxes((A, 1), (B, 2))] * 10, 0.025**0.1
    perfect, hopeless = (figures.detection_metrics(truth, predicted) for predicted in (truth, [boxes()] * 10))
    assert (perfect["map"].low, hopeless["map"].high) == pytest.approx((least, 1 - least))
    assert perfect["hallucinations_per_image"].high == pytest.approx(0.3689, abs=1e-4)


def test_copies_of_an_image_add_no_certainty_if_they_are_grouped():
    truth, predicted = scenes(2, 40)
    found = figures.detection_metrics(truth, predicted, bound="upper")
    assert found == figures.detection_metrics(truth, predicted, bound="upper")
    assert all(one.low <= one.value <= one.high and one.better == figures.METRICS[name] for name, one in found.items())
    assert [found[name].bound for name in ("map", "tide_missed")] == ["upper", "neither"]
    grouped = figures.detection_metrics(truth * 3, predicted * 3, groups=[f"{at:02}" for at in range(40)] * 3)
    for name in RATES:
        assert (grouped[name].low, grouped[name].high) == pytest.approx((found[name].low, found[name].high), abs=1e-4)


def test_means_and_differences_keep_the_images_together():
    truth, predicted = scenes(3, 100)
    fewer = [one[one.scores < 0.6] for one in predicted]
    whole, part = (figures.detection_metrics(truth, one)["map_50"] for one in (predicted, fewer))
    sets = figures.SetsOfPredictions(truth)
    twice = sets.mean([sets.add(predicted), sets.add(predicted)])["map_50"]
    assert (twice.value, twice.low, twice.high) == pytest.approx((whole.value, whole.low, whole.high))
    assert sets.mean([0, sets.add(fewer)])["map_50"].value == pytest.approx((whole.value + part.value) / 2)
    drop, none = figures.paired_drop(truth, predicted, fewer), figures.paired_drop(truth, predicted, predicted)
    assert drop.value == pytest.approx(whole.value - part.value)
    assert 0 < drop.low < drop.value < drop.high
    assert -0.05 < none.low < none.value == 0 < none.high < 0.05


def test_the_public_functions_take_torchvisions_dicts():
    truth = [{"boxes": [A, B], "labels": [1, 2]}]
    predicted = [{"boxes": torch.tensor([A]), "labels": torch.tensor([1]), "scores": torch.ones(1, requires_grad=True)}]
    assert public.detection_metrics(truth, predicted)["map"].value == pytest.approx(0.5)
    assert public.average_precisions(truth, predicted)[2] == {"objects": 1, "ap": 0, "ap_50": 0, "ap_11_point": 0}
    for wrong, said in [
        (truth, "scores"),
        (predicted * 2, "for each image"),
        ([predicted[0] | {"labels": [1, 2]}], "shapes"),
        ([predicted[0] | {"boxes": [[20, 20, 10, 10]]}], "Give corners"),
    ]:
        with pytest.raises(InputError, match=said):
            public.detection_metrics(truth, wrong)


def test_a_missing_library_gives_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "hotcoco", None)
    with pytest.raises(InputError, match=r"pip install .*\[detection\]"):
        values([boxes((A, 1))], [boxes()])


@pytest.mark.parametrize("wrong", [{"scores": [np.nan]}, {"labels": [1.7]}])
def test_a_score_of_nan_and_a_fractional_label_are_refused(wrong):
    truth = {"boxes": [[0, 0, 5, 5]], "labels": [1]}
    with pytest.raises(InputError, match="whole labels and finite scores"):
        public.detection_metrics([truth], [truth | {"scores": [0.9]} | wrong])
