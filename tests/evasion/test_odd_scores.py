"""Masked classes, NaN and noise on a linear model, whose distances to the boundary are known."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from stressmark.attacks.draws import cautious
from tests.exact import Wrapped, attack_points, column, distances_to_boundary, findings, linear_problem, value

MODEL, INPUTS, LABELS = linear_problem(2, (3, 6, 6), count=24)
DISTANCES = distances_to_boundary(MODEL, INPUTS, LABELS, "linf")
BEYOND_ALL, MEDIAN = 1.5 * float(DISTANCES.max()), float(DISTANCES.quantile(0.5))


def attack(before=lambda x: x, after=lambda scores: scores, eps=BEYOND_ALL, labels=LABELS, **settings):
    model = nn.Sequential(Wrapped(before), MODEL, Wrapped(after)).eval()
    return attack_points(model, (INPUTS, labels), eps=eps, **settings)


def masked(score):
    return lambda scores: nn.functional.pad(scores, (0, 1), value=score)


def noisy(x):
    return x + 2 * MEDIAN * torch.randn_like(x)


def rounded(x):
    return (255 * x).round() / 255


def outcome(run, code):
    return run.evaluations[0].status, code in findings(run)


@pytest.mark.parametrize("score", [-math.inf, torch.finfo().min])
def test_a_masked_class_does_not_stop_the_attack_on_a_random_model(score):
    assert value(attack(after=masked(score), defense=f"noise:{MEDIAN / 2}")) < 0.02


def test_one_draw_of_nan_is_no_break():
    draws = [torch.tensor([[3.0, 1.0]]), torch.tensor([[math.nan] * 2]), torch.tensor([[5.0, 1.0]])]
    assert cautious(draws, lambda scores: scores[:, 1] - scores[:, 0]).tolist() == [[6.0, 1.0]]


@pytest.mark.parametrize("score", [-1e4, -1e9])
def test_a_masked_class_does_not_lengthen_the_smallest_examples(score):
    run = attack(after=masked(score), eps=None, curve=True)
    np.testing.assert_allclose(column(run, "smallest"), DISTANCES, rtol=0.02, atol=1e-4)


def test_a_masked_class_hides_neither_noise_nor_the_batch():
    assert "random_model" in findings(attack(noisy, masked(-1e9), attack="fgsm"))
    assert "batch_dependent" in findings(attack(lambda x: x - x.mean(0) + 0.5, masked(-1e4), attack="fgsm"))


def test_a_random_models_distance_is_where_it_is_wrong_half_the_time():
    assert value(attack(noisy, eps=None, curve=True), "median_distance") == pytest.approx(MEDIAN, rel=0.25)


def test_nan_does_not_end_a_search_for_a_target():
    """The first value has no weight, and any step down in it gives NaN."""
    model, inputs = nn.Sequential(nn.Flatten(), nn.Linear(108, 2)), INPUTS.clone()
    model[1].load_state_dict(MODEL[-1].state_dict())
    inputs[:, 0, 0, 0] = 0.001
    edged = Wrapped(lambda x: model(x) + 0 * x[:, 0, 0, :1].log())
    settings = {"attack": "square", "queries": 500, "target": 1, "eps": 3 * BEYOND_ALL}
    assert value(attack_points(edged, (inputs, LABELS), **settings), "target_hit_rate") > 0.9


def test_a_short_search_does_not_make_up_for_gradients_that_failed():
    run = attack(rounded, attack=["pgd", {"kind": "square", "queries": 10}])
    assert outcome(run, "attack_outdone") == ("inconclusive", True)


def test_queries_are_doubted_on_a_random_model_that_has_gradients():
    assert outcome(attack(noisy, attack="square", queries=100, eps=MEDIAN), "noisy_queries") == ("inconclusive", True)


def test_an_idle_attack_on_labels_is_no_sign_of_robustness():
    run = attack(attack=lambda model, x, y: x, knowledge="labels")
    assert outcome(run, "unchecked_attack") == ("inconclusive", True)


@pytest.mark.parametrize(("ripple", "is_beaten"), [(0, False), (1, True)])
def test_a_smallest_example_with_no_budget_gets_a_second_opinion(ripple, is_beaten):
    run = attack(lambda x: x + ripple * MEDIAN / 15 * (90 / MEDIAN * x).sin(), attack="fmn", eps=None)
    assert ("attack_outdone" in findings(run), value(run, "median_distance") > 1.5 * MEDIAN) == (is_beaten, is_beaten)


@pytest.mark.parametrize(("share", "status"), [(0, "done"), (1, "inconclusive")])
def test_a_defence_that_heeds_the_batch_is_inconclusive(share, status):
    run = attack(attack="pgd", steps=5, defense=lambda x: x - share * (x.mean(0) - 0.5))
    assert outcome(run, "batch_dependent") == (status, bool(share))


def test_a_patch_may_have_a_budget_of_nothing():
    assert attack(patch=2, eps=[0, 0.1], attack="fgsm").evaluations[0].metrics["control_accuracy"].value == 1


@pytest.mark.parametrize(("steps", "is_short"), [(1, True), (3, False)])
def test_a_universal_change_says_if_its_steps_cannot_reach_the_budget(steps, is_short):
    assert ("budget_out_of_reach" in findings(attack(attack="universal", steps=steps))) == is_short
