import pytest
import torch

from stressmark.attacks.optimisers.apgd import ApgdSteps
from tests.exact import (
    ROBUST,
    attack_points,
    budget_between,
    column,
    distances_to_boundary,
    findings,
    linear_problem,
    value,
)

ATTACKS = ("auto", "fgsm", "bim", "pgd", "apgd-ce", "apgd-dlr", "apgd-t")


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("norm", ROBUST)
def test_each_attack_gives_the_exact_answers(attack, norm):
    found = {eps: value(attack_points(attack=attack, norm=norm, eps=eps)) for eps in ROBUST[norm]}
    assert found == ROBUST[norm]


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("norm", ROBUST)
def test_each_attack_reaches_a_target(attack, norm):
    run = attack_points(attack=attack, norm=norm, eps={"linf": 0.15, "l2": 0.2}[norm], target=1)
    assert column(run, "prediction") == [1, 1, 0, 1]
    assert (value(run, "target_hit_rate"), value(run)) == (3 / 4, 1 / 4)


@pytest.mark.parametrize("norm", ROBUST)
@pytest.mark.parametrize(
    ("attack", "classes"),
    [*(("auto", count) for count in (2, 3, 4, 10, 100, 1000)), *((name, 2) for name in ATTACKS[1:]), ("apgd-t", 3)],
)
def test_the_survivors_of_a_linear_model_are_those_beyond_the_budget(attack, classes, norm):
    model, inputs, labels = linear_problem(classes)
    distances = distances_to_boundary(model, inputs, labels, norm)
    eps = budget_between(distances)
    run = attack_points(model, (inputs, labels), attack=attack, norm=norm, eps=eps)
    assert column(run, "robust") == (distances > eps).tolist()
    assert run.evaluations[0].status == "done"


def test_a_survivor_is_left_with_the_least_margin_that_the_budget_allows():
    model, inputs, labels = linear_problem(2)
    left = (distances_to_boundary(model, inputs, labels, "linf") - 0.01) * model[1].weight.diff(dim=0).abs().sum()
    margins = torch.tensor(column(attack_points(model, (inputs, labels), eps=0.01), "margin"), dtype=torch.float64)
    torch.testing.assert_close(margins[left > 0], left[left > 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("attack", ["apgd-dlr", "apgd-t"])
def test_too_few_classes_for_dlr_are_reported(attack):
    assert "logit margin" in findings(attack_points(attack=attack))["loss_replaced"].message


def test_apgd_checks_progress_after_the_published_steps():
    assert list(ApgdSteps(100).checkpoints) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("steps", [1, 2, 10])
def test_the_default_step_reaches_the_budget(steps):
    assert value(attack_points(attack="pgd", steps=steps, eps=0.35)) == 0


def test_steps_that_cannot_reach_the_budget_raise_a_warning():
    run = attack_points(attack="bim", steps=10, step_size="2/255", eps=0.15)
    assert value(run) == 2 / 4
    assert findings(run)["budget_out_of_reach"].level == "warning"
