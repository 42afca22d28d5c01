import pytest
import torch

import stressmark
from stressmark.testing import assert_meets
from tests.exact import LABELS, POINTS, Wrapped, attack_points
from tests.privacy.test_saved import saved


def test_a_finished_run_is_held_to_a_value_or_an_end_of_its_interval():
    run = attack_points(eps=[0.04, 0.07])
    assert_meets(run, "robust_accuracy >= 0.5", "[eps=0.04].robust_accuracy >= 75%")
    with pytest.raises(AssertionError, match=r"robust_accuracy.low >= 0.1 \(linf, 0.07: it is 0.0675"):
        assert_meets(run, "robust_accuracy.low >= 0.1")


def test_a_figure_that_the_runs_own_check_has_beaten_meets_no_requirement():
    required = ["robust_accuracy >= 0.7", "attack_success_rate <= 0.3", "robust_accuracy <= 1", "clean_accuracy >= 0.7"]
    # Each point breaks between 0.52 and 0.58, which one full step jumps over.
    model = Wrapped(lambda x: torch.stack([(x[:, 0] - 0.55) ** 2, 0 * x[:, 1] + 0.03**2], 1) * 100)
    data = torch.full((4, 2), 0.5), LABELS
    run = attack_points(model, data, attack="fgsm", eps=0.09, require=required)
    assert (run.evaluation().status, run.metrics["robust_accuracy"].value) == ("done", 1)
    assert [check.met for check in run.requirements] == [False, False, True, True]
    assert "attack_outdone" in run.requirements[0].reason
    comparison = stressmark.compare(run, run)
    assert (comparison.is_usable, comparison.is_worse, comparison.is_complete) == (True, False, False)


def test_a_failed_sample_does_not_let_a_beaten_figure_pass():
    def scores(x):
        if (x[:, 1] == 0.123456).any():
            raise RuntimeError("not this one")
        return torch.stack([(x[:, 0] - 0.55) ** 2, 0 * x[:, 1] + 0.03**2], 1) * 100

    points, required = torch.full((8, 2), 0.5), ["robust_accuracy >= 0.7", "clean_accuracy >= 0.7"]
    points[7, 1] = 0.123456
    run = attack_points(Wrapped(scores), (points, LABELS.repeat(2)), attack="fgsm", eps=0.09, require=required)
    assert (run.metrics["robust_accuracy"].value, [check.met for check in run.requirements]) == (7 / 8, [False, True])


def test_the_plans_own_requirements_count():
    with pytest.raises(AssertionError, match=r"robust_accuracy >= 0\.6"):
        assert_meets(attack_points(require="robust_accuracy >= 0.6"), "clean_accuracy > 0")


def test_an_inconclusive_evaluation_fails_a_gate_on_another():
    model = Wrapped(lambda x: (x * 255).round())
    evaluations = [{"kind": "evasion", "name": name, "eps": 0.07, "attack": name} for name in ("pgd", "square")]
    data = {"source": (POINTS, LABELS)}
    both = stressmark.run({"model": model, "data": data, "evaluations": evaluations}, quiet=True)
    with pytest.raises(AssertionError, match=r"^pgd .* is inconclusive"):
        assert_meets(both, "square.robust_accuracy >= 0")


@pytest.mark.parametrize(
    ("requirements", "message"),
    [([], "no requirement"), (["robust_acuracy > 0"], "robust_accuracy"), (["robust_accuracy > 40"], "write 0.4")],
)
def test_a_gate_that_could_mean_nothing_is_refused(requirements, message):
    with pytest.raises(stressmark.InputError, match=message):
        assert_meets(attack_points(), *requirements)


@pytest.mark.parametrize("attack", ["lira", "loss"])
def test_a_requirement_on_an_attack_that_the_audit_did_not_choose_is_not_met(attack, tmp_path):
    run = stressmark.audit(predictions=saved(tmp_path), require=f"[attack={attack}].auc <= 0.99", quiet=True)
    (check,) = run.requirements
    assert (run.exit_code, check.met, "[attack=rmia]" in check.reason) == (1, False, True)
