"""Figures that lie within a limit, and still must not meet it."""

import numpy as np
import pytest
import torch

import stressmark
from stressmark import InputError
from tests.corruption.helpers import Reader, clean_set, corrupt, write_set
from tests.detection.cells import Cells, NormedCells, OpenCells, scene
from tests.exact import POINTS, Wrapped, attack_points
from tests.runner import cases

pytestmark = pytest.mark.usefixtures("no_report")


def objection(run):
    """Return why the run's one requirement is not met, though its figure is within the limit."""
    (check,) = run.requirements
    assert not check.met
    return check.reason


def test_the_size_of_a_full_step_is_no_distance():
    assert "small examples" in objection(attack_points(eps=0.3, attack="fgsm", require="median_linf >= 0.25"))
    assert attack_points(eps=0.3, attack="fgsm", require="median_linf <= 0.31").exit_code == 0


def test_smallest_examples_that_are_lost_in_saving_show_nothing(tmp_path):
    run = cases.evasion(tmp_path, eps=0.05, attack="nearest", require="saved_success_rate <= 1")
    assert "lost in saving" in objection(run)


def test_a_certificate_without_labels_is_no_accuracy():
    run = attack_points(data=POINTS, eps=0.001, norm="l2", certify=0.01, require="certified_accuracy >= 0.5")
    assert "unlabelled_certificates" in objection(run)


@pytest.mark.parametrize(("model", "is_met"), [(Cells, False), (NormedCells, True), (OpenCells, True)])
def test_a_detector_must_show_more_than_its_final_boxes(model, is_met):
    settings = {"goal": "vanish", "eps": 0.01, "steps": 2, "require": "adversarial_disappearance_rate <= 1"}
    (check,) = stressmark.attack(model().eval(), [scene([0.9])], quiet=True, **settings).requirements
    assert (check.met, "final_boxes_only" in (check.reason or "")) == (is_met, not is_met)


class Timid(OpenCells):
    def forward(self, images, targets=None):
        return [found | {"scores": 0.45 * found["scores"]} for found in super().forward(images)]


def test_a_detector_that_stays_under_the_threshold_does_not_pass_for_faultless():
    settings = {"goal": "mislabel", "eps": 0.45, "steps": 8, "require": "adversarial_misclassification_rate <= 0.1"}
    run = stressmark.attack(Timid().eval(), [scene([0.9, 0.9])] * 2, quiet=True, **settings)
    assert "blind_at_threshold" in objection(run)


class Brittle(OpenCells):
    """Gives no answer where the last pixel is black, which it no longer is at a lower contrast."""

    def forward(self, images, targets=None):
        pairs = zip(super().forward(images), images, strict=True)
        return [one | {"scores": one["scores"] * (1 if image[:, -1, -1].any() else torch.nan)} for one, image in pairs]


def test_a_clean_image_that_fails_does_not_raise_the_relative_map():
    scenes = [scene([0.9]) for _ in range(4)]
    scenes[0][0][:, -1, -1] = 0
    settings = {"corruptions": "contrast", "severities": 1, "require": "relative_map >= 0.8"}
    assert "a clean image failed" in objection(stressmark.corrupt(Brittle().eval(), scenes, quiet=True, **settings))


@pytest.mark.parametrize(
    ("settings", "requirement"),
    [({"attack": "nearest"}, "wer_vs_clean <= 0.5"), ({"attack": "auto", "curve": True}, "peak_db >= -15")],
)
def test_a_recogniser_is_gated_only_on_what_the_attack_tried_for(tmp_path, settings, requirement):
    with pytest.raises(InputError, match="no evaluation gives"):
        cases.speech(tmp_path, require=requirement, **settings)


def test_a_constant_answer_does_not_pass_for_a_steady_one():
    constant = Wrapped(lambda batch: 0 * batch.flatten(1)[:, :3] + torch.tensor([0.0, 1, 0]))
    run = corrupt(constant, cases.IMAGES[0], corruptions="fog", require="flip_rate <= 0.1")
    assert "constant_answers" in objection(run)


def test_a_model_or_baseline_near_chance_meets_no_relative_limit(tmp_path):
    data, settings = write_set(tmp_path / "set", lambda *_: 5, names=["fog"]), {"corruptions": "fog"}
    corrupt(Reader(), data, clean_data=clean_set(0), out=tmp_path / "sound", **settings)
    run = corrupt(
        Reader(), data, clean_data=clean_set(20), baseline=tmp_path / "sound", require="relative_mce <= 1", **settings
    )
    assert "near_chance" in objection(run)
    corrupt(Reader(offset=30), data, out=tmp_path / "broken", **settings)
    run = corrupt(Reader(), data, baseline=tmp_path / "broken", require="normalized_mce <= 0.5", **settings)
    assert "baseline_near_chance" in objection(run)


def audit(tmp_path, requirement, **arrays):
    np.savez(tmp_path / "saved.npz", member=np.arange(2000) < 1000, **arrays)
    saved = {"scores" if "score" in arrays else "predictions": tmp_path / "saved.npz"}
    return stressmark.audit(require=requirement, quiet=True, **saved)


def test_a_limit_on_epsilon_must_be_one_that_the_records_could_break(tmp_path):
    assert "could show no ε above" in objection(audit(tmp_path, "epsilon_lower_bound <= 8", score=-np.arange(2000.0)))
    assert audit(tmp_path, "epsilon_lower_bound <= 2", score=np.arange(2000.0) % 1000).exit_code == 0


def test_scores_that_tie_meet_no_limit_on_the_members_found(tmp_path):
    assert "tied_scores" in objection(audit(tmp_path, "tpr_at_1_fpr <= 0.05", score=np.ones(2000)))


def test_outputs_that_are_not_their_records_meet_no_limit(tmp_path):
    draws = np.random.default_rng(0)
    run = audit(tmp_path, "auc <= 0.6", logits=draws.normal(size=(2000, 10)), label=draws.integers(10, size=2000))
    assert "model_untrained" in objection(run)
