from types import SimpleNamespace

import numpy as np
import pytest
import torch

import stressmark
from stressmark import InputError
from stressmark.attacks.poisons.baddet import BadDet
from stressmark.attacks.poisons.triggers import Trigger
from stressmark.attacks.threats.domain import Domain
from stressmark.core.boxes import Boxes
from stressmark.evaluations.poisoning.detection.evaluation import DetectorPoisoning
from stressmark.evaluations.poisoning.detection.figures import _success, figures_of
from stressmark.models.zoo.yolo import Yolo
from tests.detection.cells import squares
from tests.outputs import assert_every_output_works

BOXES = Boxes.of([[2, 2, 22, 22], [25, 10, 45, 40], [0, 30, 4, 34]], [0, 1, 0])
TRAIN, TEST = squares(192, 0), squares(24, 1)
QUICK = {"epochs": 7, "batch_size": 16, "learning_rate": 0.01, "seeds": 1, "quiet": True, "fraction": 0.4}


def tiny():
    return Yolo(2, 0, ((8, 0), (16, 0), (32, 0)), (((20, 20),),), neck=1, size=None)


def edited(attack, source=None, target=None, count=1):
    trigger = Trigger(kind="checker", size=4, place="centre" if attack == "oga" else (0, 0))
    image, boxes, victims = BadDet(attack, source, target, trigger, 4, (10, 8), Domain()).edited(
        torch.full((3, 48, 48), 0.5), BOXES, 0, count
    )
    return torch.where((image != 0.5).any(0)), boxes, victims


@pytest.mark.parametrize(
    ("attack", "source", "target", "corner", "labels"),
    [("rma", 0, 1, 2, [1, 1, 0]), ("gma", None, 1, 0, [1, 1, 1]), ("oda", 0, None, 2, [1, 0])],
)
def test_each_attack_edits_the_boxes_that_it_should(attack, source, target, corner, labels):
    (rows, columns), boxes, _ = edited(attack, source, target)
    assert (len(rows), int(rows.min()), int(columns.max()), boxes.labels.tolist()) == (16, corner, corner + 3, labels)


def test_every_made_up_box_has_a_trigger_in_its_middle_and_is_scored():
    (rows, columns), boxes, victims = edited("oga", target=1, count=2)
    assert (len(rows), boxes.labels.tolist()) == (32, [0, 1, 0, 1, 1])
    assert [float(columns.float().mean()) + 0.5, float(rows.float().mean()) + 0.5] == pytest.approx(
        victims.corners.reshape(-1, 2).mean(0)
    )
    assert _success(victims, victims[:1], {"threshold": 0.05, "target": 1}) == 0.5
    assert _success(victims, Boxes.of(victims.corners, [1, 0], [0.05, 0.9]), {"threshold": 0.05, "target": None}) == 0.5


def test_a_backdoor_takes_hold_and_every_defence_runs(tmp_path):
    def by_class(features, labels):
        assert (len(features), (labels == -1).sum()) == (3 * len(TRAIN), len(TRAIN))
        return labels == 0

    defenses = ["perfect", by_class, "spectral", "activation", "random", "instahide"]
    run = stressmark.poison(
        tiny, TRAIN, TEST, attack="RMA", source=0, target=1, defense=defenses, out=tmp_path / "run", **QUICK
    )
    perfect, own, *_, plain = run.evaluations
    success, control, cured = (
        one.metrics[f"{name}_success_rate"].value
        for one, name in ((plain, "attack"), (plain, "control"), (perfect, "attack"))
    )
    assert success > 0.7 > 0.4 > max(control, cured)
    assert plain.metrics["poisoned_map_50"].value > plain.metrics["triggered_map_50"].value + 0.2
    assert (perfect.metrics["poison_recall"].value, perfect.metrics["clean_data_lost"].value) == (1, 0)
    # No planted image has a box of the source class left, and the other images of the pool do.
    planted = plain.details["planted"]
    lost = (planted["pool"] - planted["count"]) / (len(TRAIN) - planted["count"])
    assert (own.metrics["poison_recall"].value, own.metrics["clean_data_lost"].value) == pytest.approx((0, lost))
    assert "failed" not in {one.status for one in run.evaluations}
    assert stressmark.verify(run).altered == []
    assert "Planted images" in (run.folder / "report.html").read_text()
    assert_every_output_works(run)


def test_a_detector_that_learns_nothing_is_inconclusive():
    settings = QUICK | {"epochs": 1, "learning_rate": 1e-6, "seeds": 2}
    assert (
        stressmark.poison(tiny, TRAIN[:32], TEST, attack="oda", source=0, **settings).evaluation().status
        == "inconclusive"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": 1}, "For a detector, choose from"),
        ({"attack": "oda", "target": 1}, "has none"),
        ({"attack": "gma"}, "this is required"),
        ({"attack": "rma", "target": 1, "trigger": {"kind": "checker", "size": 30}}, "larger than the trigger"),
        ({"attack": "oga", "target": 1, "box": "90x20"}, "does not fit an image"),
        ({"attack": "oga", "target": 1, "recipe": {"crop": 2}}, "for classifiers"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        stressmark.poison(tiny, TRAIN[:16], TEST[:4], **QUICK | settings)


def test_a_detector_is_trained_with_mirrored_boxes_and_then_corrupted(tmp_path):
    unequal = [(image[:, : 48 - at % 2], target) for at, (image, target) in enumerate(TRAIN)]
    recipe = {"epochs": 7, "batch_size": 16, "learning_rate": 0.01, "flip": True}
    run = stressmark.train(
        model=tiny,
        train=unequal,
        data=TEST,
        corruptions="fog",
        severities=1,
        out=tmp_path / "run",
        quiet=True,
        **recipe,
    )
    training = run.results.training
    assert (training.measure, training.epochs[-1].accuracy) == ("map_50", None)
    assert min(training.epochs[-1].validation_accuracy, run.metrics["clean_map_50"].value) > 0.8
    assert np.isfinite(run.metrics["corruption_map"].value)


def test_a_target_class_that_is_lost_at_only_some_seeds_voids_the_figure():
    corners = [[0, 0, 20, 20], [30, 30, 50, 50]]
    right, obeying = (Boxes.of(corners, labels, [0.9, 0.9]).listed() for labels in ([0, 1], [1, 1]))
    lost = Boxes.of(corners[:1], [0], [0.9]).listed()
    cells = {"truth": right, "poisoned_truth": obeying, "victims": Boxes.of(corners[:1], [1]).listed()}
    cells |= {"prediction": [right, lost, lost], "triggered_prediction": [obeying, lost, lost]}
    cells |= dict.fromkeys(("control_prediction", "control_triggered_prediction"), [right] * 3)
    samples = {name: [cell] * 8 for name, cell in cells.items()} | dict.fromkeys(
        ("aimed", "evaluated"), np.ones(8, bool)
    )
    facts = {"seeds": 3, "threshold": 0.05, "target": 1, "attack": "baddet-rma", "filter": None}
    found = DetectorPoisoning._about_learning(None, SimpleNamespace(details=figures_of(samples, facts)[1]))
    assert ("error", "target_lost") in [(one.level, one.code) for one in found]
