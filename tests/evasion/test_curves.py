import time

import numpy as np
import pytest
import torch
from scipy import stats

import stressmark
from stressmark import InputError, metrics
from stressmark.attacks.certificates import certified_radius
from stressmark.core.settings import parse_duration
from stressmark.evaluations.evasion.rejudging import altered_figures
from stressmark.store.tables import as_columns
from tests.exact import (
    LABELS,
    POINTS,
    Wrapped,
    attack_points,
    column,
    distances_to_boundary,
    findings,
    images_for,
    linear_problem,
    small_cnn,
    value,
)


def figures(run, name="robust_accuracy"):
    return [entry.metrics[name].value for entry in run.evaluations]


@pytest.mark.parametrize("attack", ["auto", "pgd", "fmn"])
def test_each_budget_is_an_entry_in_the_order_given(attack):
    run = attack_points(eps="0.15, 0,7/100,0.35", attack=attack)
    assert [entry.variant for entry in run.evaluations] == [{"eps": eps} for eps in (0.15, 0, 0.07, 0.35)]
    assert (figures(run), run.exit_code) == ([1 / 4, 3 / 4, 2 / 4, 0], 0)


def test_an_example_counts_at_every_larger_budget():
    def only_when_small(model, x, y, eps):
        return x + (eps if eps < 0.1 else 0) * torch.tensor([-1.0, 1.0])

    assert figures(attack_points(attack=only_when_small, eps=[0.07, 0.09, 0.11])) == [2 / 4] * 3


def test_a_curve_has_the_exact_survivors_at_less_than_the_budgets_cost_one_by_one():
    model, inputs, labels = linear_problem(10, count=60)
    distances = distances_to_boundary(model, inputs, labels, "linf")
    budgets = distances.sort().values.view(-1, 2).mean(1)[3::5].tolist()
    run, alone = (
        attack_points(model, (inputs, labels), eps=budgets),
        [attack_points(model, (inputs, labels), eps=eps) for eps in budgets],
    )
    assert figures(run) == [(distances > eps).double().mean().item() for eps in budgets]
    assert sum(one.cost.backward for one in run.evaluations) < sum(one.evaluations[0].cost.backward for one in alone)


def test_the_whole_curve_comes_from_each_samples_smallest_break():
    run = attack_points(eps=None, curve=True)
    curve = run.evaluations[0].details["accuracy_by_budget"]
    assert (curve["eps"], curve["accuracy"]) == (pytest.approx([0, 0.05, 0.1, 0.3], rel=0.01), [3 / 4, 2 / 4, 1 / 4, 0])
    assert (value(run), value(run, "median_distance")) == (None, pytest.approx(0.1, rel=0.01))


def test_accuracy_against_cost_falls_from_clean_to_robust():
    run = attack_points(attack="bim", eps=0.15, step_size=0.02)
    curve = run.evaluations[0].details["accuracy_by_passes"]
    assert list(dict.fromkeys(curve["accuracy"])) == [3 / 4, 2 / 4, 1 / 4]
    # Three steps of 0.02 cross 0.05. The fourth pass sees that, and the fifth is the judge's.
    assert curve["passes"][curve["accuracy"].index(2 / 4)] == 5


@pytest.mark.parametrize(
    ("rule", "met"),
    [
        ("robust_accuracy>=0.5", [True, False]),
        ("robust_accuracy[eps=7/100]>=0.5", [True]),
        ("linf[eps=0.15].robust_accuracy>=0.5", [False]),
    ],
)
def test_a_requirement_covers_every_budget_unless_it_selects_one(rule, met):
    assert [check.met for check in attack_points(eps=[0.07, 0.15], require=rule).requirements] == met


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"require": "robust_accuracy[eps=0.08]>=0.5"}, r"\[eps=0.07\]"),
        ({"require": "robust_accuracy>=0.5", "target": 1}, "no evaluation gives"),
        ({"require": "target_hit_rate<=0.5"}, "no evaluation gives"),
        ({"eps": None}, "required"),
        ({"eps": 1.5, "norm": "l0"}, "whole number"),
        ({"time_budget": "soon"}, "5m"),
    ],
)
def test_what_cannot_be_answered_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        attack_points(**settings)


def test_steps_that_cannot_reach_the_budget_meet_no_requirement():
    run = attack_points(attack="bim", steps=1, step_size=0.001, eps=0.002, require="robust_accuracy>=0.1")
    assert [check.met for check in run.requirements] == [False]


@pytest.mark.parametrize(("text", "seconds"), [("5m", 300), ("1h 30min", 5400), (2.5, 2.5), ("90 S", 90)])
def test_times_are_read(text, seconds):
    assert parse_duration(text) == seconds


def test_a_time_budget_gives_a_valid_partial_figure_and_a_later_run_the_whole_one(tmp_path):
    model, inputs, labels = linear_problem(2, count=600)
    settings = {"eps": 0.02, "out": tmp_path, "require": "robust_accuracy>=0"}
    early = attack_points(model, (inputs, labels), time_budget="0.001s", **settings)
    beyond = distances_to_boundary(model, inputs, labels, "linf") > 0.02
    assert (early.evaluations[0].partial, early.evaluations[0].samples, early.exit_code) == (True, 512, 1)
    assert column(early, "robust") == beyond[column(early, "index")].tolist()
    whole = attack_points(model, (inputs, labels), time_budget="1h", **settings)
    assert (whole.evaluations[0].partial, column(whole, "robust"), whole.exit_code) == (False, beyond.tolist(), 0)


@pytest.mark.parametrize("attack", ["pgd", "square", "rays", "fmn"])
def test_a_long_attack_ends_when_the_time_is_up(attack, monkeypatch):
    clock = [0.0]

    def ticking(batch):
        clock[0] += 1
        return batch

    monkeypatch.setattr(time, "time", lambda: clock[0])
    length = {"queries": 10**6} if attack in ("square", "rays") else {"steps": 10**6}
    model, inputs, labels = linear_problem(2, (3000,), count=4)
    # A meter keeps the attack on the model itself, whose calls move the clock.
    run = attack_points(
        Wrapped(lambda x: model(ticking(x))),
        (inputs, labels),
        attack=attack,
        eps=1e-6,
        time_budget=200,
        meters=[{"name": "n", "function": len, "probes": ["x"]}],
        **length,
    )
    assert (run.evaluations[0].partial, "partial" in findings(run)) == (True, True)
    assert clock[0] < 260


@pytest.mark.parametrize("time_budget", [None, 0.0001])
def test_the_plot_of_budgets_says_when_its_attacks_are_unfinished(time_budget):
    run = attack_points(eps="0.01,0.02", attack="pgd", time_budget=time_budget)
    page = stressmark.report(run).read_text("utf-8")
    plot = page.partition('aria-label="Accuracy against budget"')[2].partition("</svg>")[0]
    assert ("under attack" in plot, "partial" in plot) == (True, bool(time_budget))


def test_the_radius_is_the_worked_value():
    assert certified_radius(990, 1000, 0.5) == pytest.approx(0.989005, abs=1e-6)
    assert certified_radius(520, 1000, 0.5) < 0


@pytest.mark.parametrize(("norm", "eps"), [("l2", 0.1), ("linf", 0.07)])
def test_certificates_lie_just_below_the_true_distances(norm, eps):
    # Smoothing leaves a linear model as it is.
    run = attack_points(norm=norm, eps=eps, certify=0.25, certify_draws=20_000)
    radii, exact = (
        np.array(column(run, "certified_radius")),
        np.array([0.05, 0.1, 0.3]) * (2**0.5 if norm == "l2" else 1),
    )
    assert ((exact - 0.025 < radii[:3]) & (radii[:3] < exact)).all()
    assert (radii[3], value(run, "certified_accuracy"), run.metrics["certified_accuracy"].bound) == (-1, 2 / 4, "lower")
    assert "smoothed model" in findings(run)["smoothed_model"].message


def test_without_a_budget_there_is_no_certified_accuracy():
    settings = {"norm": "l2", "eps": None, "curve": True, "certify": 0.25}
    run = attack_points(**settings)
    assert (value(run, "smoothed_accuracy"), "certified_accuracy" in run.metrics) == (3 / 4, False)
    assert "certified, for the smoothed model" in stressmark.report(run).read_text("utf-8")
    with pytest.raises(InputError, match="certified_accuracy"):
        attack_points(**settings, require="certified_accuracy>=0.1")


def test_a_run_that_stored_its_smoothed_accuracy_as_certified_is_not_altered():
    run = attack_points(norm="l2", eps=None, curve=True, certify=0.25)
    entry, samples = run.evaluation(), as_columns(run.samples())
    for stored, faults in (("smoothed_accuracy", 0), ("attack_success_rate", 1)):
        older = entry.model_copy(update={"metrics": entry.metrics | {"certified_accuracy": entry.metrics[stored]}})
        assert len([*altered_figures(older, samples)]) == faults


def test_wasserstein_is_scipys_on_each_marginal():
    clean, changed = np.random.default_rng(0).random((2, 4, 3, 5, 7))
    expected = [
        np.mean(
            [
                sum(
                    stats.wasserstein_distance(range(n), range(n), a.sum(axis), b.sum(axis))
                    for axis, n in ((0, 7), (1, 5))
                )
                for a, b in zip(*pair, strict=True)
            ]
        )
        for pair in zip(clean, changed, strict=True)
    ]
    np.testing.assert_allclose(metrics.wasserstein(clean, changed), expected)


def test_a_shift_has_its_length_as_its_wasserstein_distance():
    dot = np.zeros((1, 1, 8, 8))
    dot[..., 1, 2] = 1
    assert metrics.wasserstein(dot, np.roll(dot, (3, 2), (2, 3))) == pytest.approx([5])


def test_the_table_has_the_distances_of_the_exported_examples(tmp_path):
    model = small_cnn()
    images, labels = images_for(model)
    run = attack_points(model, (images, labels), eps=0.05)
    changed = np.load(stressmark.export(run, tmp_path / "adv.npz"))["x"]
    np.testing.assert_allclose(column(run, "wasserstein"), metrics.wasserstein(images, changed), atol=1e-6)
    np.testing.assert_allclose(column(run, "snr_db"), metrics.snr_db(images, changed), rtol=1e-5)
    assert metrics.snr_db(POINTS, 1.1 * POINTS) == pytest.approx([20] * len(LABELS), rel=1e-5)
