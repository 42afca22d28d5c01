import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from stressmark import InputError
from tests.exact import (
    LABELS,
    ROBUST,
    Wrapped,
    attack_points,
    budget_between,
    column,
    distances_to_boundary,
    findings,
    linear_problem,
    value,
)


@pytest.mark.parametrize("norm", ROBUST)
@pytest.mark.parametrize("knowledge", ["scores", "labels"])
def test_queries_alone_give_the_exact_answers(knowledge, norm):
    run = attack_points(eps=list(ROBUST[norm]), norm=norm, knowledge=knowledge, queries=400)
    assert [entry.metrics["robust_accuracy"].value for entry in run.evaluations] == list(ROBUST[norm].values())
    assert {(entry.status, entry.cost.backward) for entry in run.evaluations} == {("done", 0)}


@pytest.mark.parametrize("shape", [(1, 6, 6), (3, 9, 10), (30,)])
@pytest.mark.parametrize("norm", ROBUST)
def test_square_comes_near_the_optimum_in_any_shape(shape, norm):
    model, inputs, labels = linear_problem(2, shape, count=16)
    distances = distances_to_boundary(model, inputs, labels, norm)
    eps = budget_between(distances)
    robust = torch.tensor(
        column(attack_points(model, (inputs, labels), attack="square", queries=600, norm=norm, eps=eps), "robust")
    )
    assert robust[distances > eps].all()
    assert not robust[distances < (0.4 if len(inputs[0]) == 3 else 0.7) * eps].any()


@pytest.mark.parametrize("attack", ["auto", "square", "hopskipjump", "rays,square", "noise"])
def test_a_black_box_is_asked_no_more_than_its_budget_and_every_call_is_counted(attack):
    calls = []

    def service(batch):
        assert isinstance(batch, np.ndarray)
        calls.append(len(batch))
        return batch

    attack_points(service, eps=0)
    setting_up = sum(calls) - 4
    calls.clear()
    run = attack_points(service, attack=attack, queries=60, eps=0.04)
    assert max(column(run, "queries")) == 60
    assert sum(calls) - setting_up == run.evaluations[0].cost.forward


def test_a_users_attack_gets_only_what_the_knowledge_allows():
    seen = []

    def peek(model, x, y):
        seen.append(model(x.requires_grad_()))
        return x

    for knowledge in ("gradients", "scores", "labels"):
        attack_points(attack=peek, knowledge=knowledge, eps=0.01)
    assert [scores.requires_grad for scores in seen] == [True, False, False]
    assert (seen[1].max().item(), seen[2].tolist()) == (pytest.approx(0.8), [[1, 0]] * 3)


def test_an_attack_that_goes_beyond_its_queries_scores_nothing():
    def greedy(model, x, y, eps):
        for _ in range(11):
            model(x)
        return x + eps * torch.tensor([-1.0, 1.0])

    run = attack_points(attack=greedy, knowledge="scores", queries=10)
    assert (column(run, "success"), run.exit_code) == ([False] * 4, 3)
    assert "query budget" in findings(run)["not_evaluated"].message


@pytest.mark.parametrize(
    ("model", "settings", "advice"),
    [
        (None, {"attack": "pgd", "knowledge": "scores"}, "Try auto or square"),
        (None, {"attack": "square", "knowledge": "labels"}, "Try auto or hopskipjump"),
        (None, {"attack": "ddn"}, "Set the norm to l2"),
        (None, {"knowledge": "transfer"}, "surrogate"),
        (None, {"surrogate": nn.Linear(2, 3)}, "3 classes"),
        (None, {"surrogate": nn.Identity(), "attack": "fmn"}, "Use auto or pgd"),
        (Wrapped(lambda x: x.detach()), {"attack": "apgd"}, "Try auto or square"),
        (Wrapped(lambda x: x.detach()), {"knowledge": "gradients"}, "--knowledge scores"),
        (Wrapped(lambda x: x.argmax(1)), {"knowledge": "scores"}, "--knowledge labels"),
    ],
)
def test_an_attack_that_needs_too_much_is_refused_with_one_that_works(model, settings, advice):
    with pytest.raises(InputError, match=advice):
        attack_points(model, **settings)


def test_a_tree_that_takes_arrays_and_returns_labels_is_a_model():
    tree = DecisionTreeClassifier().fit([[0.4, 0.5], [0.6, 0.5]], [1, 0])
    run = attack_points(lambda x: tree.predict(x), eps=[0.04, 0.07, 0.15], queries=300)
    assert [entry.metrics["robust_accuracy"].value for entry in run.evaluations] == [3 / 4, 2 / 4, 1 / 4]


def test_transfer_follows_the_surrogate_and_is_judged_on_the_model():
    # This surrogate sees only the first feature, so its examples move the margin by half of what is possible.
    half_blind = Wrapped(lambda x: torch.stack([x[:, 0], 0.5 + 0 * x[:, 0]], 1))
    assert value(attack_points(surrogate=nn.Identity(), eps=0.15)) == 1 / 4
    run = attack_points(surrogate=half_blind, eps=0.15)
    assert (value(run), column(run, "queries")) == (2 / 4, [0] * 4)


def test_a_surrogate_with_no_useful_gradient_gives_no_figure():
    assert attack_points(surrogate=Wrapped(lambda x: (x * 255).round()), eps=0.15).exit_code == 3


@pytest.mark.parametrize(("share", "is_found"), [(0, False), (1, True)])
def test_noise_does_not_hide_that_answers_depend_on_the_batch(share, is_found):
    model, inputs, labels = linear_problem(2)
    noisy = Wrapped(lambda x: x - share * (x.mean(0) - 0.5) + 1e-3 * torch.randn_like(x))
    found = findings(attack_points(nn.Sequential(noisy, model), (inputs, labels), attack="fgsm"))
    assert ("random_model" in found, "batch_dependent" in found) == (True, is_found)


def test_noise_breaks_less_than_the_gradient_and_is_flagged_as_weak():
    model, inputs, labels = linear_problem(2, (200,))
    noise, gradient = (attack_points(model, (inputs, labels), attack=one, eps=0.02) for one in ("noise", "fgsm"))
    assert 1 > value(noise) > value(gradient)
    assert findings(noise)["limited_attack"].level == "warning"


@pytest.mark.parametrize(
    ("attack", "norm", "eps"),
    [
        ("art:ProjectedGradientDescent", "linf", 0.07),
        ("art:FastGradientMethod", "l2", 0.1),
        ("foolbox:LinfBasicIterativeAttack", "linf", 0.07),
        ("foolbox:L2DeepFoolAttack", "l2", 0.1),
    ],
)
def test_the_bridges_propose_and_the_judge_decides(attack, norm, eps):
    pytest.importorskip(attack.partition(":")[0])
    run = attack_points(attack=attack, norm=norm, eps=eps)
    assert (value(run), column(run, "attack")[0]) == (2 / 4, attack)
    assert run.evaluations[0].cost.backward > 0


@pytest.mark.parametrize("attack", ["art:HopSkipJump", "foolbox:HopSkipJumpAttack"])
def test_a_bridge_that_runs_out_of_queries_keeps_what_it_found(attack):
    pytest.importorskip(attack.partition(":")[0])
    run = attack_points(attack=attack, norm="l2", eps=0.3, knowledge="labels", queries=400)
    assert (value(run), run.exit_code, max(column(run, "queries")) <= 400) == (1 / 4, 0, True)


def test_a_bridge_keeps_to_frozen_features_and_is_not_fooled_by_rounding():
    pytest.importorskip("foolbox")
    assert value(attack_points(attack="foolbox:LinfFastGradientAttack", frozen=[1], eps=0.15)) == 2 / 4
    model, inputs, labels = linear_problem(3, (200,))
    rounding = Wrapped(lambda x: model((x * 255).round() / 255))
    assert attack_points(rounding, (inputs, labels), attack="foolbox:LinfPGD", eps=0.01).exit_code == 3


def test_a_bridge_in_another_norm_cannot_exceed_the_budget():
    pytest.importorskip("foolbox")
    run = attack_points(attack="foolbox:LinfPGD", norm="l2", eps=0.06)
    assert (column(run, "success"), run.exit_code) == ([False] * 4, 3)


@pytest.mark.parametrize("attack", ["art:ProjectedGradientDescent", "foolbox:LinfPGD"])
def test_a_bridge_that_needs_gradients_is_refused_without_them(attack):
    pytest.importorskip(attack.partition(":")[0])
    with pytest.raises(InputError, match="needs gradients"):
        attack_points(attack=attack, knowledge="scores")


def test_the_standard_protocol_gives_a_survivor_its_published_effort():
    model, inputs, labels = linear_problem(10, (1, 4, 4), count=2)
    run = attack_points(model, (inputs, labels), attack="autoattack", eps=1e-5, smoke_test=True)
    assert (column(run, "backward"), column(run, "queries"), run.exit_code) == ([100 + 900 + 900] * 2, [5000] * 2, 0)


@pytest.mark.parametrize("attack", ["auto", "pgd", "square", "fmn", "rays"])
def test_features_keep_their_ranges_and_frozen_ones_their_values(attack):
    data = (np.array([[0.6, 0.4]] * 2, np.float32), LABELS[:2])
    settings = {"data": data, "attack": attack, "queries": 200, "eps": [0.12, 0.19, 0.25]}
    for threat, expected in (({}, [0, 0, 0]), ({"frozen": "1"}, [1, 1, 0]), ({"range": "0.55,1;0,1"}, [1, 0, 0])):
        run = attack_points(**settings, **threat)
        assert [entry.metrics["robust_accuracy"].value for entry in run.evaluations] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frozen": [2]}, "0 to 1"),
        ({"range": "0,1;0,1;0,1"}, "3 ranges"),
        ({"range": [[0, 1], [0, 0.5]]}, "feature 1 of sample 3"),
    ],
)
def test_ranges_and_frozen_features_must_fit_the_data(settings, message):
    with pytest.raises(InputError, match=message):
        attack_points(**settings)


@pytest.mark.parametrize(("queries", "warned"), [(150, True), (6000, False)])
def test_a_search_on_labels_says_when_more_queries_would_lower_the_figure(queries, warned):
    model, inputs, labels = linear_problem(2, (40,), count=8)
    run = attack_points(model, (inputs, labels), attack="hopskipjump", norm="l2", eps=None, queries=queries)
    excess = (torch.tensor(column(run, "smallest")) / distances_to_boundary(model, inputs, labels, "l2")).median()
    assert ("unfinished" in findings(run), bool(excess > 1.1)) == (warned, warned)


@pytest.mark.parametrize("outputs", ["scores", "labels"])
def test_noise_from_a_generator_of_its_own_is_noticed_and_does_not_pass_for_robustness(outputs):
    generator = np.random.default_rng(0)

    def service(batch):
        scores = batch.clip(0, 1) + 0.005 * generator.standard_normal(batch.shape, np.float32)
        return scores if outputs == "scores" else scores.argmax(1)

    run = attack_points(service, queries=100)
    assert (run.exit_code, {"random_model", "noisy_queries"} <= findings(run).keys()) == (3, True)
    with pytest.raises(InputError, match="each question takes 10 queries"):
        attack_points(service, queries=9)


def abstaining(answer):
    """Class 1 from 0.5 on, and `answer` beyond 0.8."""
    return lambda x: torch.where(x[:, 0] > 0.8, answer, (x[:, 0] > 0.5).long())


@pytest.mark.parametrize("answer", [2, -1, torch.nan])
def test_a_label_that_names_no_class_is_never_right(answer):
    points = np.array([[0.1, 0.5], [0.45, 0.5], [0.7, 0.5], [0.78, 0.5], [0.9, 0.5]], np.float32)
    model = {"class_names": ["low", "high"], "outputs": "labels"}
    run = attack_points(abstaining(answer), (points, np.array([0, 0, 1, 1, 1])), eps=0.03, queries=100, **model)
    assert (value(run, "clean_accuracy"), value(run)) == (4 / 5, 3 / 5)


@pytest.mark.parametrize("label", [0, 1])
def test_a_search_on_labels_sees_a_missing_answer_whatever_the_class(label):
    points = np.array([[0.1, 0.5], [0.78, 0.5]], np.float32)
    run = attack_points(
        lambda x: torch.where(x[:, 0] > 0.8, -1, label), (points, np.full(2, label)), eps=0.03, queries=100
    )
    assert value(run) == 1 / 2


@pytest.mark.parametrize(
    "attack", ["art:DeepFool", {"kind": "art:ProjectedGradientDescent", "args": {"targeted": False}}]
)
def test_an_art_attack_that_would_drop_the_target_is_refused(attack):
    pytest.importorskip("art")
    with pytest.raises(InputError, match="does not aim at a target"):
        attack_points(attack=attack, target=1)
