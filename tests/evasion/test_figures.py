import numpy as np
import pytest
import torch
from torch import nn

from stressmark import InputError
from tests.exact import LABELS, POINTS, Wrapped, attack_points, column, findings, linear_problem, value


def test_success_is_counted_among_the_correct_samples():
    run = attack_points()
    assert (value(run, "clean_accuracy"), value(run), value(run, "attack_success_rate")) == (3 / 4, 2 / 4, 1 / 3)
    assert (run.metrics["attack_success_rate"].n, run.metrics["robust_accuracy"].bound) == (3, "upper")
    assert run.metrics["target_hit_rate"].reason == "the attack had no target"


def test_a_sample_that_cannot_be_evaluated_stays_in_n_and_counts_as_broken():
    def fails_on_the_safest(batch):
        if ((batch - torch.tensor(POINTS[2])).abs().amax(1) < 0.01).any():
            raise ValueError("not this one")
        return batch

    run = attack_points(Wrapped(fails_on_the_safest))
    assert (run.evaluation().not_evaluated, run.metrics["robust_accuracy"].n) == (1, 4)
    assert (value(run, "clean_accuracy"), value(run), value(run, "attack_success_rate")) == (2 / 4, 1 / 4, 2 / 3)


def test_no_budget_gives_no_success():
    run = attack_points(eps=0)
    assert (value(run), value(run, "attack_success_rate"), run.exit_code) == (3 / 4, 0, 0)


def test_figures_count_samples_and_not_batches():
    assert value(attack_points(eps=0.04, batch_size=3)) == 3 / 4


def test_without_labels_the_figure_is_a_flip_rate():
    run = attack_points(data=POINTS, eps=0.15)
    assert (value(run, "flip_rate"), value(run), value(run, "clean_accuracy")) == (3 / 4, None, None)


def test_samples_of_the_target_class_are_left_out_and_counted():
    entry = attack_points(data=(POINTS, np.array([0, 0, 0, 1])), target=1).evaluations[0]
    assert (entry.samples, entry.details["left_out"], entry.metrics["target_hit_rate"].value) == (3, 1, 1 / 3)


def test_a_target_may_be_a_name():
    assert value(attack_points(class_names=["cat", "dog"], target="Dog", eps=0.15), "target_hit_rate") == 3 / 4


@pytest.mark.parametrize(("target", "message"), [(2, "0 to 1"), (0, "already of the target"), ("dog", "have none")])
def test_a_target_that_does_not_fit_is_refused(target, message):
    with pytest.raises(InputError, match=message):
        attack_points(target=target)


def test_each_class_has_its_own_figures():
    classes = attack_points(data=(POINTS, np.array([0, 0, 0, 1]))).evaluations[0].details["per_class"]
    assert [(one["robust_accuracy"]["value"], one["robust_accuracy"]["n"]) for one in classes] == [(2 / 3, 3), (1, 1)]


def test_a_limit_draws_across_a_sorted_set_and_records_the_rows():
    labels = np.repeat(np.arange(10), 100)
    data = (np.eye(10, dtype=np.float32)[labels], labels)
    few, more, other = (
        attack_points(data=data, eps=0, limit=n, seed=seed) for n, seed in ((100, 0), (150, 0), (100, 1))
    )
    assert set(column(few, "label")) == set(range(10))
    assert column(few, "label") == labels[column(few, "index")].tolist()
    assert set(column(few, "index")) < set(column(more, "index"))
    assert column(few, "index") != column(other, "index")


def test_accuracy_near_chance_names_the_likely_causes():
    model, inputs, labels = linear_problem(10)
    message = findings(attack_points(model, (inputs, (labels + 1) % 10), eps=0.01))["near_chance"].message
    assert "normalisation" in message
    assert "label order" in message
    assert "near_chance" not in findings(attack_points(model, (inputs, labels), eps=0.01))


def test_a_model_that_is_always_wrong_has_no_success_rate():
    run = attack_points(nn.Identity(), (POINTS[:3], LABELS[:3] + 1))
    assert (value(run), value(run, "attack_success_rate")) == (0, None)
