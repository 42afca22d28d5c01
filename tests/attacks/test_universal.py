import itertools

import pytest
import torch
from torch import nn

from stressmark import InputError
from tests.exact import (
    Wrapped,
    attack_points,
    budget_between,
    column,
    distances_to_boundary,
    findings,
    linear_problem,
    value,
)

BOTH = [{"attack": "universal", "eps": 0.1}, {"attack": "adversarial-patch", "patch": 3, "eps": None}]


def test_a_universal_perturbation_is_one_change_that_is_scored_on_other_samples():
    model, inputs, labels = linear_problem(2, count=80)
    inputs, labels = inputs[labels == 0], labels[labels == 0]
    distances = distances_to_boundary(model, inputs, labels, "linf")
    run = attack_points(model, (inputs, labels), attack="universal", steps=20, eps=(eps := budget_between(distances)))
    scored = column(run, "index")
    assert len(scored) + run.evaluations[0].details["fitted_on"] == len(labels) > len(scored)
    assert column(run, "robust") == (distances[scored] > eps).tolist()


@pytest.mark.parametrize("settings", BOTH)
@pytest.mark.parametrize(
    ("front", "status"),
    [
        (lambda x: x, "done"),
        (lambda x: (255 * x).round() / 255, "inconclusive"),
        (lambda x: x + (x - x).sqrt(), "inconclusive"),
    ],
)
def test_a_change_that_was_fitted_without_gradients_is_no_sign_of_robustness(front, status, settings):
    model, inputs, labels = linear_problem(2, (3, 6, 6))
    run = attack_points(nn.Sequential(Wrapped(front), model), (inputs, labels), **settings, steps=5)
    assert (run.evaluations[0].status, "zero_gradients" in findings(run)) == (status, status != "done")


def test_two_universal_attacks_in_turn_are_refused():
    model, inputs, labels = linear_problem(2)
    attacks = [{"kind": "universal", "steps": steps} for steps in (1, 20)]
    with pytest.raises(InputError, match="only one"):
        attack_points(model, (inputs, labels), attack=attacks, eps=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [2, 4])
def test_among_classes_that_pull_against_each_other_it_comes_near_the_best_corner(classes, seed):
    model, inputs, labels = linear_problem(classes, (8,), count=600, seed=seed)
    run = attack_points(model, (inputs, labels), attack="universal", eps=0.1)
    scored, corners = column(run, "index"), torch.tensor([*itertools.product((-0.1, 0.1), repeat=8)])
    least = min((model(inputs[scored] + one).argmax(1) == labels[scored]).float().mean() for one in corners)
    assert value(run) <= least + 0.06


def test_a_patch_on_two_classes_comes_near_the_best_one():
    model, inputs, labels = linear_problem(2, (1, 6, 6), count=400)
    run = attack_points(model, (inputs, labels), attack="adversarial-patch", patch="2x2", place="centre", eps=None)
    scored, slope = column(run, "index"), model[1].weight.diff(dim=0).view(6, 6)[2:4, 2:4]
    accuracies = []
    for patch in (slope > 0, slope < 0):
        inputs[:, :, 2:4, 2:4] = patch.float()
        accuracies.append((model(inputs[scored]).argmax(1) == labels[scored]).float().mean())
    assert value(run) <= min(accuracies) + 0.06


@pytest.mark.parametrize("settings", BOTH)
@pytest.mark.parametrize("stand_in", [torch.neg, lambda x: x * (1e3 * x.detach()).sin(), None])
def test_a_change_that_was_fitted_on_a_false_gradient_is_no_sign_of_robustness(stand_in, settings):
    model, inputs, labels = linear_problem(5, (3, 6, 6), count=128)
    front = Wrapped(lambda x: x.detach() + (stand_in(x) - stand_in(x).detach())) if stand_in else nn.Identity()
    run = attack_points(nn.Sequential(front, model), (inputs, labels), **settings, steps=5)
    assert (run.exit_code, "wrong_slope" in findings(run)) == ((3, True) if stand_in else (0, False))


def test_noise_from_the_models_own_generator_is_no_wrong_slope():
    model, inputs, labels = linear_problem(5, (3, 6, 6), count=128)
    generator = torch.Generator().manual_seed(0)
    noisy = Wrapped(lambda x: x + 0.05 * torch.randn(x.shape, generator=generator))
    run = attack_points(nn.Sequential(noisy, model), (inputs, labels), attack="universal", eps=1e-5, steps=5)
    assert ("random_model" in findings(run), "wrong_slope" in findings(run)) == (True, False)
