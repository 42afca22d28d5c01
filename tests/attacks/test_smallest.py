import pytest
import torch

from tests.exact import (
    attack_points,
    column,
    distances_to_boundary,
    exact_sparse_distances,
    findings,
    linear_problem,
    value,
)

SHORT = {"cw": {"steps": 100, "searches": 5}, "hopskipjump": {"queries": 1500}, "sigma-zero": {"steps": 200}}


def smallest(model, data, attack, norm, **settings):
    run = attack_points(model, data, eps=None, norm=norm, attack={"kind": attack, **SHORT.get(attack, {})}, **settings)
    assert run.exit_code == 0
    return torch.tensor(column(run, "smallest"), dtype=torch.float64)


@pytest.mark.parametrize(
    ("attack", "norm", "excess"),
    [
        *((name, norm, 0.03) for name in ("nearest", "fab", "deepfool", "fmn") for norm in ("linf", "l2")),
        ("ddn", "l2", 0.08),
        ("cw", "l2", 0.06),
        ("hopskipjump", "l2", 0.1),
        ("hopskipjump", "linf", 0.3),
        ("rays", "linf", 0.03),
    ],
)
def test_the_smallest_example_of_a_linear_model_is_found(attack, norm, excess):
    model, inputs, labels = linear_problem(3, count=10)
    ratios = smallest(model, (inputs, labels), attack, norm) / distances_to_boundary(model, inputs, labels, norm)
    assert 1 - 1e-4 <= ratios.min() <= ratios.median() <= 1 + excess


@pytest.mark.parametrize(
    ("attack", "norm"),
    [("nearest", "l1"), ("fmn", "l1"), ("fab", "l1"), ("nearest", "l0"), ("sigma-zero", "l0"), ("fmn", "l0")],
)
def test_the_sparsest_example_of_a_linear_model_is_found(attack, norm):
    model, inputs, labels = linear_problem(2, (3, 4, 4), count=10)
    ratios = smallest(model, (inputs, labels), attack, norm) / exact_sparse_distances(model, inputs, labels, norm)
    assert 1 - 1e-4 <= ratios.min() <= ratios.median() <= 1.05


@pytest.mark.parametrize(
    ("attack", "norm", "eps"),
    [
        ("auto", "l1", 0.35),
        ("apgd", "l1", 0.35),
        ("pgd", "l1", 0.35),
        ("auto", "l0", 1),
        ("fgsm", "l0", 1),
        ("pixel", "l0", 1),
    ],
)
def test_the_survivors_of_a_sparse_budget_are_those_beyond_it(attack, norm, eps):
    model, inputs, labels = linear_problem(2, (1, 16, 16), count=20)
    distances = exact_sparse_distances(model, inputs, labels, norm)
    run = attack_points(model, (inputs, labels), attack=attack, norm=norm, eps=eps, queries=3000)
    robust = torch.tensor(column(run, "robust"))
    assert 0 < robust.sum() < 20
    assert robust[distances > eps].all()
    assert not robust[distances <= (0.8 if attack == "apgd" else 1) * eps].any()


@pytest.mark.parametrize("attack", ["nearest", "ddn", "fmn", "fab", "deepfool", "cw", "hopskipjump"])
@pytest.mark.parametrize("target", [None, 1])
def test_a_minimum_norm_attack_is_scored_against_the_budget(attack, target):
    run = attack_points(attack={"kind": attack, **SHORT.get(attack, {})}, norm="l2", eps=0.1, target=target)
    assert (column(run, "prediction"), value(run), run.exit_code) == ([1, 0, 0, 1], 2 / 4, 0)
    assert value(run, "median_distance") == pytest.approx(0.1414, rel=0.06)


def test_a_search_that_finds_no_example_is_not_read_as_robustness():
    flat = attack_points(lambda x: (x * 255).round(), attack="ddn", norm="l2", eps=None)
    assert (findings(flat)["no_example"].level, value(flat, "median_distance")) == ("error", None)
