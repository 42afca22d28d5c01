import json
import re

import numpy as np
import pytest
import torch
from scipy import special
from sklearn.metrics import roc_auc_score

import stressmark
from stressmark import InputError
from stressmark.core.registry import AUDITS
from stressmark.core.results import Metric
from stressmark.evaluations.privacy.doubts import about_strength
from tests.exact import column, findings, value
from tests.outputs import assert_every_output_works

ROWS = [(1, 1234.5), (0, -0.25), (1, 0.75), (0, 0.8), (1, 3e-5), (0, -7.0)]
CLEAN = "member,score\n" + "".join(f"{member},{score}\n" for member, score in ROWS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "semicolons and decimal commas": GERMAN,
    "grouped thousands": GERMAN.replace("1234", "1.234"),
    "quoted decimal commas": "member,score\n"
    + "".join(f'{member},"{str(score).replace(".", ",")}"\n' for member, score in ROWS),
    "capitals and words": CLEAN.upper().replace("\n1,", "\nTRUE,").replace("\n0,", "\nFalse,"),
    "a title, a mark and blank lines": "\ufeffAudit of members, 2026\n\n" + CLEAN.replace("\n", "\r\n\r\n"),
    "tabs and other columns": "Score\tNote\tIs Member\n"
    + "".join(f"{score}\ta, b\t{member}.0\n" for member, score in ROWS),
    "a true minus": CLEAN.replace(",-", ",\u2212"),
}


def audit(**settings):
    return stressmark.audit(quiet=True, **settings)


def table(tmp_path, text):
    (tmp_path / "scores.csv").write_text(text, encoding="utf-8")
    return tmp_path / "scores.csv"


def saved(tmp_path, **changes):
    """Write the outputs of models that are surer of what they saw, on records of unequal difficulty."""
    draws, count = np.random.default_rng(0), 900
    member, halves = np.arange(count) < 300, draws.random((2, count)) < 0.5
    trained, labels = np.stack([halves, ~halves], 1).reshape(4, count), draws.integers(2, size=count)
    odds = draws.normal(0, 3, count) + 2 * np.vstack([member, trained]) + 0.5 * draws.normal(size=(5, count))
    logits = odds[:, :, None] * np.eye(2)[labels]
    arrays = {"member": member, "label": labels, "logits": logits[0], "population": np.arange(count) >= 600}
    arrays |= {"reference_logits": logits[1:], "reference_member": trained} | changes
    np.savez(tmp_path / "saved.npz", **{name: array for name, array in arrays.items() if array is not None})
    return tmp_path / "saved.npz"


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, spelling):
    run = audit(scores=table(tmp_path, SPELLINGS[spelling]))
    assert list(zip(column(run, "member"), column(run, "score"), strict=True)) == ROWS
    assert value(run, "auc") == pytest.approx(7 / 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0,0.8", "maybe,0.8"), r'scores\.csv:5: column "member" holds "maybe"'),
        (CLEAN.replace("0.8", ""), r'scores\.csv:5: column "score" holds ""'),
        (CLEAN.replace("score", "loss"), 'no column is called "score", only member, loss'),
        (CLEAN.partition("\n")[2], 'no column is called "member"'),
        (CLEAN.replace("\n0,", "\n1,"), "6 members and 0 non-members"),
        ("member,score\n", "0 members"),
        (GERMAN.replace("0,8", "0.8"), r"scores\.csv:5: .* some a decimal comma"),
        ('member,score\n1,999\n0,"1,200"\n1,5\n0,7\n', r'scores\.csv:3: .* "," may group thousands'),
        ("member;score\n1;999\n0;1.200\n1;5\n0;7\n", r'scores\.csv:3: .* "\." may group thousands'),
        ("id,member,score\na,1,1\nb,1,2\nb,0,2\nc,0,0\n", "ids are duplicates"),
    ],
)
def test_a_fault_in_a_table_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        audit(scores=table(tmp_path, text))


@pytest.mark.parametrize(
    ("cells", "scores"),
    [
        (["999", "1.200", "5", "7"], [999, 1.2, 5, 7]),
        (["999", '"1,200"', '"1,200,000"', "7"], [999, 1200, 1_200_000, 7]),
        (['"1,200"', '"2,500"', '"-3,125"', '"7,000"'], [1.2, 2.5, -3.125, 7]),
    ],
)
def test_a_mark_before_three_digits_is_read_as_the_table_shows(tmp_path, cells, scores):
    text = "member,score\n" + "".join(f"{row % 2},{cell}\n" for row, cell in enumerate(cells))
    assert list(column(audit(scores=table(tmp_path, text)), "score")) == scores


@pytest.mark.parametrize(
    ("cells", "labels", "names"),
    [
        (["10", "2.0", "2", ""], [10, 2, 2, -1], ["2", "10"]),
        (["dog", "Cat", "CAT", "Dog"], [1, 0, 0, 1], ["Cat", "dog"]),
    ],
)
def test_a_class_is_one_however_it_is_written(tmp_path, cells, labels, names):
    text = "member,label,score\n" + "".join(f"{row % 2},{cell},{row}\n" for row, cell in enumerate(cells))
    run = audit(scores=table(tmp_path, text))
    assert list(column(run, "label")) == labels
    assert [one["name"] for one in run.evaluations[0].details["per_class"]] == names


def test_a_score_that_is_nan_counts_against_the_model(tmp_path):
    run = audit(scores=table(tmp_path, CLEAN.replace("0.8", "nan")))
    assert (value(run, "auc"), run.evaluations[0].not_evaluated, "not_evaluated" in findings(run)) == (1, 1, True)


def test_a_loss_given_as_a_score_does_not_pass_for_privacy(tmp_path):
    text = "member,score\n" + "".join(f"{row % 2},{row % 7 - 4 * (row % 2)}\n" for row in range(400))
    run = audit(scores=table(tmp_path, text), require="auc<=0.6")
    assert (run.exit_code, run.requirements[0].met, "negate a loss" in findings(run)["reversed_scores"].message) == (
        3,
        False,
        True,
    )


def test_a_weak_result_is_a_lower_bound_and_its_requirement_is_warned_of(tmp_path):
    scores = np.random.default_rng(0).random(1000)
    text = "member,score\n" + "".join(f"{int(row < 900)},{score}\n" for row, score in enumerate(scores))
    run = audit(scores=table(tmp_path, text), require="auc<=0.7", out=tmp_path / "run")
    assert (run.exit_code, run.metrics["auc"].bound, findings(run)["weak_requirement"].level) == (0, "lower", "warning")
    report = (run.folder / "report.html").read_text(encoding="utf-8")
    assert "lower bound on the leak" in repr(run)
    assert_every_output_works(run)
    assert "private" not in (report + run.results.model_dump_json()).replace(str(tmp_path), "").lower()


def test_saved_reference_models_give_the_stronger_attacks(tmp_path):
    run = audit(predictions=saved(tmp_path), attack="all", out=tmp_path / "run")
    aucs = {entry.variant["attack"]: entry.metrics["auc"].value for entry in run.evaluations}
    # A leak of 2 stands against a spread of 3 for the loss, and of 0.5 once the difficulty is known.
    assert aucs["loss"] == pytest.approx(special.ndtr(2 / (2 * 9.25) ** 0.5), abs=0.05)
    assert min(aucs["lira"], aucs["lira-offline"], aucs["rmia"]) > 0.95
    assert (run.exit_code, "label-only" in aucs) == (0, False)
    assert aucs["rmia"] == pytest.approx(roc_auc_score(column(run, "member"), column(run, "score")))
    assert stressmark.verify(run).altered == []
    results = json.loads((run.folder / "results.json").read_text())
    results["evaluations"][0]["metrics"]["auc"]["value"] = 0.5
    (run.folder / "results.json").write_text(json.dumps(results))
    assert any("auc is stored as 0.5" in fault for fault in stressmark.verify(run).altered)


def test_the_population_may_be_anywhere_in_the_file(tmp_path):
    last = column(audit(predictions=saved(tmp_path)), "score")
    with np.load(tmp_path / "saved.npz") as arrays:
        moved = {name: np.roll(array, 300, axis=int("reference" in name)) for name, array in arrays.items()}
    run = audit(predictions=saved(tmp_path, **moved))
    assert (list(column(run, "score")), column(run, "index")[0]) == (pytest.approx(list(last)), 300)


def test_one_attack_that_fails_leaves_the_others(tmp_path):
    def one_input():
        return torch.nn.Linear(1, 1)

    run = audit(
        predictions=saved(tmp_path), attack=[{"kind": "shokri", "model": one_input}, "lira"], out=tmp_path / "run"
    )
    assert ([entry.status for entry in run.evaluations[:2]], run.exit_code) == (["failed", "done"], 3)


def test_an_attack_that_the_plain_loss_outdoes_meets_no_requirement(tmp_path):
    useless = 30 * np.random.default_rng(1).normal(size=(4, 900, 2))
    run = audit(predictions=saved(tmp_path, reference_logits=useless), attack="calibrated-loss", require="auc<=0.65")
    assert (value(run, "auc") < 0.65, run.requirements[0].met, "outdone_by_baseline" in findings(run)) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("theirs", "code"),
    [((0.28, 0.11, 0.35), "outdone_by_baseline"), ((0.28, 0.0, 0.35), "baseline_higher"), ((0.09, 0.0, 0.35), None)],
)
def test_a_higher_figure_of_a_compared_attack_is_named_even_where_the_intervals_overlap(theirs, code):
    def figures(value, low, high):
        known = {"n": 400, "better": "lower"}
        return {
            "tpr_at_1_fpr": Metric(value=value, low=low, high=high, **known),
            "auc": Metric(value=0.9, low=0.8, high=0.95, **known),
        }

    found = about_strength("shokri", figures(0.058, 0.0, 0.1), {"rmia": figures(*theirs)}, calibrated=True)
    warned = [(one.code, "28.0% of members" in one.message) for one in found if one.level == "warning"]
    assert warned == ([(code, True)] if code else [])


def test_the_first_screen_gives_the_stronger_attacks_figure_beside_a_weak_one(tmp_path):
    run = audit(predictions=saved(tmp_path), attack="gap", out=tmp_path / "run")
    most = max(entry.metrics["auc"].value for entry in run.evaluations)
    verdict = re.search('class="verdict">(.*?)</p>', (run.folder / "report.html").read_text(encoding="utf-8"))[1]
    assert most > value(run, "auc") + 0.3
    assert f"(an AUC of {most:.3f}), so this attack" in verdict


def test_what_an_attack_that_is_only_compared_finds_breaks_a_limit_and_a_claim(tmp_path):
    limits = ["tpr_at_1_fpr<=0.02", "auc<=0.9", "auc>=0.6", "[attack=gap].tpr_at_1_fpr<=0.02"]
    alone = saved(tmp_path, reference_logits=None, reference_member=None)
    run = audit(predictions=alone, attack="gap", require=limits)
    assert [(one.variant["attack"], one.met) for one in run.requirements] == [
        ("gap", True),
        ("loss", False),
        *[("gap", True)] * 3,
    ]
    run = audit(predictions=saved(tmp_path), attack="gmia", claimed_epsilon=1)
    own, other = (entry.metrics["epsilon_lower_bound"].value for entry in run.evaluations[:2])
    assert own < 1 < other
    assert f"the measured one at least {other:.3g} (by rmia)" in repr(run)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"reference_models": 254}, "is 254, but .* has the outputs of 4"),
        ({"reference_member": np.zeros((8, 900))}, {}, "outputs of 4 reference models"),
        ({"member": np.arange(900) % 3}, {}, "member must hold only 0 and 1"),
        ({"logits": np.ones((900, 1)), "label": np.zeros(900)}, {}, "needs one for each class"),
        ({}, {"mean": 0.5}, "predictions needs no mean"),
        ({"label": np.zeros(899)}, {}, "there are 900 values of member"),
        ({"label": np.full(900, 2)}, {}, "the classes are 0 to 1"),
        ({"population": np.arange(900) % 3 == 0}, {}, "is a member, and in the population"),
        ({"population": None}, {"attack": "rmia"}, "rmia needs a population"),
        ({}, {"attack": "label-only"}, "needs the model itself"),
    ],
)
def test_predictions_that_do_not_fit_together_are_refused(tmp_path, changes, settings, message):
    with pytest.raises(InputError, match=message):
        audit(predictions=saved(tmp_path, **changes), **settings)


def test_probabilities_of_exactly_0_and_1_give_finite_scores(tmp_path):
    rows = [
        f"{member},{label},{int(label != member)},{int(label == member)}\n" for member in (0, 1) for label in (0, 1) * 9
    ]
    run = audit(predictions=table(tmp_path, "member,label,prob_0,prob_1\n" + "".join(rows)))
    assert np.isfinite(column(run, "score")).all()
    assert (value(run, "member_accuracy"), value(run, "non_member_accuracy")) == (1, 0)


@pytest.mark.parametrize(("decimals", "warned"), [(1, True), (9, False)])
def test_rounding_that_hides_the_most_exposed_members_is_warned_of(tmp_path, decimals, warned):
    member = np.arange(2000) % 2
    scores = special.expit(np.random.default_rng(0).normal(2 + 2 * member)).round(decimals)
    run = audit(scores=table(tmp_path, "member,score\n" + "".join(map("{},{}\n".format, member, scores))))
    assert (value(run, "tpr_at_1_fpr") == 0, "tied_scores" in findings(run)) == (warned, warned)


@pytest.mark.parametrize("shifted", [False, True])
def test_labels_that_give_membership_away_are_a_shift(tmp_path, shifted):
    draws, member = np.random.default_rng(0), np.arange(2000) < 1000
    # Shifted, four in five members are of class 7, and four in five others of class 3.
    labels = np.where(draws.random(2000) < np.where(member, 0.5 + 0.3 * shifted, 0.5 - 0.3 * shifted), 7, 3)
    np.savez(tmp_path / "scores.npz", member=member, label=labels, score=draws.normal(size=2000) + labels)
    run = audit(scores=tmp_path / "scores.npz")
    blind = run.evaluation().details["controls"]["blind"]
    assert blind["auc"]["value"] == pytest.approx(0.5 + 0.3 * shifted, abs=0.04)
    assert ("distribution_shift" in findings(run)) == shifted


def test_saved_references_serve_for_comparison_whatever_was_asked_for(tmp_path):
    run = audit(predictions=saved(tmp_path), attack="loss", require="auc <= 0.8")
    assert [entry.variant["attack"] for entry in run.evaluations] == ["loss", "rmia"]
    assert (value(run, "auc") < 0.8, run.exit_code, "weak_attack" in findings(run)) == (True, 1, False)


def test_a_limit_is_not_met_while_a_compared_attack_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(AUDITS.get("rmia"), "score", lambda *_: 1 / 0)
    run = audit(predictions=saved(tmp_path), attack="loss", require="auc <= 0.8")
    assert ("comparison_failed" in findings(run), [check.met for check in run.requirements]) == (True, [False])


def audited(folder, member, score):
    np.savez(folder.with_suffix(".npz"), member=member, score=score)
    return audit(scores=folder.with_suffix(".npz"), out=folder).folder


def test_files_that_are_sorted_by_score_are_not_paired_by_rank(tmp_path):
    member, draws = np.arange(1000) < 500, np.random.default_rng(0)
    scores = {name: draws.normal(size=1000) + leak * member for name, leak in (("a", 0), ("b", 1.5))}
    runs = [audited(tmp_path / name, member[one.argsort()], np.sort(one)) for name, one in scores.items()]
    with pytest.raises(InputError, match="no id column"):
        stressmark.compare(*runs)


def test_a_leak_of_a_few_records_is_worse_though_the_auc_falls(tmp_path):
    member = np.arange(4000) < 2000
    before = np.random.default_rng(0).normal(size=4000) + 0.5 * member
    after = np.where(np.arange(4000) < 300, 10, before - 0.3 * member)
    (pair,) = stressmark.compare(audited(tmp_path / "a", member, before), audited(tmp_path / "b", member, after)).pairs
    assert {one.metric: one.verdict for one in pair.changes} == {"auc": "better", "tpr_at_1_fpr": "worse"}
