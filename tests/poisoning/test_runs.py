import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.cli.summary import show
from stressmark.evaluations.poisoning.figures import of_filter
from stressmark.evaluations.poisoning.victims import Victim
from stressmark.reporting.poisoning_words import defenses_by_attack
from stressmark.store.folder import RunFolder
from tests.outputs import assert_every_output_works

QUICK = {"source": 0, "target": 2, "epochs": 8, "seeds": 1, "quiet": True, "trigger": {"kind": "checker", "size": 4}}


@pytest.fixture(scope="module")
def digits():
    loaded = load_digits()
    images = np.round(loaded.images * 255 / 16).astype(np.uint8)
    return (images[:1200], loaded.target[:1200]), (images[1200:], loaded.target[1200:])


@pytest.fixture
def trainings(monkeypatch):
    sizes, trained = [], Victim.trained
    monkeypatch.setattr(Victim, "trained", lambda *given: (sizes.append(len(given[2])), trained(*given))[1])
    return sizes


def poison(digits, **settings):
    return stressmark.poison("builtin:digits_cnn", *digits, **QUICK | settings)


def test_a_share_of_the_set_that_the_class_cannot_give_is_warned_of(digits):
    run = poison(digits, fraction=[0.05, 0.5], fraction_of="set", epochs=1)
    assert [any(one.code == "fraction_capped" for one in entry.findings) for entry in run.evaluations] == [False, True]


def test_answers_that_depend_on_the_batch_are_inconclusive(digits):
    def model():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10, track_running_stats=False))

    entry = stressmark.poison(model, *digits, **QUICK | {"epochs": 1}).evaluation()
    assert (entry.status, "batch_dependent" in {one.code for one in entry.findings}) == ("inconclusive", True)


def test_a_backdoor_takes_hold_and_the_perfect_filter_removes_it(digits):
    before = digits[0][0].copy()
    perfect, plain = (run := poison(digits, fraction=0.2, defense="perfect", seeds=2)).evaluations
    rates = [one.metrics["attack_success_rate"].value for one in (plain, perfect)]
    assert rates[0] > 0.8 > 0.3 > max(rates[1], plain.metrics["control_success_rate"].value)
    assert [perfect.metrics[name].value for name in ("poison_recall", "clean_data_lost")] == [1, 0]
    first, second = plain.details["planted"]["rows"]
    assert len(set(first)) == int(0.2 * (digits[0][1] == 0).sum()) == len(set(second))
    assert (first != second, set(digits[0][1][first]), plain.baseline) == (True, {0}, True)
    assert plain.metrics["attack_success_rate"].n == (digits[1][1] == 0).sum()
    assert np.array_equal(before, digits[0][0])
    assert stressmark.verify(run).altered == []


def test_a_filters_auc_keeps_its_uncertainty_where_all_seeds_agree():
    sifting = {"true_positives": [20] * 3, "false_positives": [0] * 3, "filter_auc": [1.0] * 3, "filter_auc_pairs": 20}
    auc = of_filter({"filter": sifting, "planted": {"count": 20, "records": 1000}})["filter_auc"]
    assert (auc.value, auc.low) == (1, pytest.approx(0.025 ** (1 / 20), abs=0.01))


def test_a_grid_trains_no_model_twice_and_a_second_run_none(digits, tmp_path, trainings):
    grid = {
        "fraction": [0.1, 0.3],
        "defense": "spectral,spectre,random,instahide,fine-prune",
        "epochs": 2,
        "out": tmp_path,
    }
    assert len(poison(digits, **grid).evaluations) == 12
    # One control, and for each fraction one model that is undefended and inspected, and one for each defence.
    assert len(trainings) == 1 + 2 * (1 + 5)
    assert all(entry.reused for entry in poison(digits, **grid).evaluations)
    poison(digits, **grid | {"defense": "perfect"})
    assert len(trainings) == 13 + 2


@pytest.mark.parametrize("attack", ["clbd", "witches-brew", "sleeper-agent"])
def test_clean_label_records_keep_their_labels_and_their_budget(digits, attack):
    settings = {"attack": attack, "eps": "32/255", "steps": 12, "fraction": 0.3, "epochs": 3}
    settings |= {"witches-brew": {"trigger": None, "restarts": 2}, "sleeper-agent": {"retrainings": 1}}.get(attack, {})
    entry = (run := poison(digits, **settings)).evaluation()
    assert set(digits[0][1][entry.details["planted"]["rows"][0]]) == {2}
    for record in RunFolder(run.folder).read_examples(entry):
        levels = 255 * (record.changed[0] - record.clean)[0, : 4 if attack == "clbd" else 8]
        assert np.abs(levels - levels.round()).max() < 1e-3
        assert 16 < np.abs(levels).max() < 32.001
    assert attack == "clbd" or entry.details["planted"]["matching_loss"][0] < 0.9


def test_a_filter_that_removes_everything_or_breaks_fails_alone(digits):
    def everything(features, labels):
        assert features.shape == (1200, 64)
        return np.ones(len(labels), bool)

    def broken(features, labels):
        raise ValueError("no luck")

    def numbers(features, labels):
        return labels

    *failed, plain = (run := poison(digits, defense=[everything, broken, numbers], epochs=2)).evaluations
    assert ([one.status for one in failed], plain.status, run.exit_code) == (["failed"] * 3, "done", 3)
    assert [one.findings[0].code for one in failed] == ["all_removed", "filter_failed", "filter_failed"]
    assert "no luck" in failed[1].findings[0].message


def test_a_filter_that_removes_the_target_class_is_no_success_nor_taken_for_a_built_in_one(digits, tmp_path, capsys):
    def random(features, labels):
        return labels == 2

    own = (run := poison(digits, defense=random, fraction=0.3, out=tmp_path)).evaluations[0]
    show(run, as_json=False, quiet=False)
    (row,) = (line.split() for line in capsys.readouterr().out.splitlines() if "30% random" in line)
    assert row[3:] == ["inconclusive"]
    assert (own.status, own.findings[0].code) == ("inconclusive", "target_lost")
    built_in = poison(digits, defense="random", fraction=0.3, out=tmp_path).evaluations[0]
    assert built_in.metrics["fraction_data_removed"].value == pytest.approx(0.3, abs=0.04)


def test_a_time_budget_leaves_whole_seeds_and_the_next_run_adds_the_rest(digits, tmp_path, trainings):
    settings = {"attack": "clbd", "steps": 1, "seeds": 2, "epochs": 2, "out": tmp_path, "require": "clean_accuracy>0"}
    short = (run := poison(digits, **settings, time_budget=0.001)).evaluation()
    # The first seed's control, surrogate and victim.
    assert (short.partial, short.details["seeds"], len(trainings), run.exit_code) == (True, 1, 3, 1)
    assert stressmark.verify(run).altered == []
    whole = poison(digits, **settings).evaluation()
    assert (whole.partial, whole.details["seeds"], len(trainings)) == (False, 2, 5)
    assert whole.details["by_seed"]["clean_accuracy"][0] == short.metrics["clean_accuracy"].value


def test_samples_that_give_nan_are_counted(digits):
    class Fragile(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Flatten(), nn.Linear(64, 10))

        def forward(self, images):
            return super().forward(images) / (images[:, 0, 0, :1] < 1) * (images[:, 0, 0, :1] < 1)

    images, labels = digits[1][0].copy(), digits[1][1]
    images[(marked := np.flatnonzero(labels == 0)[:7]), 0, 0] = 255
    run = stressmark.poison(Fragile, digits[0], (images, labels), **QUICK | {"epochs": 1})
    assert run.evaluation().not_evaluated == len(marked)
    assert run.metrics["attack_success_rate"].value >= 7 / (labels == 0).sum()
    assert stressmark.verify(run).altered == []


def test_the_report_has_a_table_of_defences_by_attack(digits, tmp_path):
    shared = {"kind": "poisoning", "train": digits[0], "source": 0, "target": 2, "seeds": 1, "fraction": 0.3}
    attacks = [{"name": "a", "trigger": QUICK["trigger"], "defense": "perfect"}, {"name": "b", "trigger": "blended"}]
    evaluations = [shared | one | {"recipe": {"epochs": 5}} for one in attacks]
    plan = {"model": "builtin:digits_cnn", "data": digits[1], "evaluations": evaluations}
    perfect, first, second = entries = stressmark.run(plan, out=tmp_path, quiet=True).evaluations

    def cell(entry, names=("attack_success_rate", "clean_accuracy")):
        return " / ".join(f"{entry.metrics[name].value:.1%}" for name in names)

    assert defenses_by_attack(entries) == [
        ["Defence", "a, 30%", "b, 30%"],
        ["clean control", *(cell(one, ("control_success_rate", "control_accuracy")) for one in (first, second))],
        ["undefended", cell(first), cell(second)],
        ["perfect", cell(perfect), ""],
    ]
    assert cell(perfect) in (tmp_path / "report.html").read_text()


def test_a_defence_against_an_attack_that_never_worked_is_inconclusive(digits):
    run = poison(digits, fraction=0.01, trigger={"kind": "pixel", "strength": 0.01}, defense="random", epochs=3)
    assert ([entry.status for entry in run.evaluations], run.exit_code) == (["inconclusive", "done"], 3)


def test_a_model_that_learns_nothing_is_inconclusive(digits):
    assert poison(digits, epochs=1, learning_rate=1e-7).evaluation().status == "inconclusive"


def test_bias_comes_from_masks_or_from_an_explanatory_model(digits, tmp_path):
    masks = {"train": np.arange(1200) % 2 == 0, "test": np.arange(597) % 2 == 0}
    np.savez(tmp_path / "masks.npz", **masks)
    run = poison(digits, majority_masks=tmp_path / "masks.npz", defense="random", epochs=2)
    right = np.array(run.samples()["prediction"].to_pylist())[:, 0] == digits[1][1]
    groups = [right[(digits[1][1] == 8) & (masks["test"] == side)].mean() for side in (False, True)]
    assert run.evaluation().details["model_bias"]["model_bias_spd_08"] == pytest.approx(groups[0] - groups[1])
    explained = poison(digits, explanatory_model="builtin:digits_cnn", defense="perfect", epochs=2)
    assert 0.2 < np.mean(explained.samples()["majority"].to_numpy()) < 0.8
    assert explained.metrics["filter_bias"].value == 0
    assert "explanatory_untrained" in {one.code for one in explained.evaluation().findings}


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"source": "2"}, "one class"),
        ({"target": 12}, "not one of the model's classes"),
        ({"fraction": 0.001}, "is none"),
        ({"trigger": {"kind": "checker", "size": 9}}, "does not fit"),
        ({"trigger": "tone"}, "not for these samples"),
        ({"eps": 0.1}, "dlbd has no eps"),
        ({"defense": "spectrl"}, "spectral"),
        ({"defense": "math:sift"}, 'no "sift"'),
        ({"defense": "math:pi"}, "no function"),
        ({"explanatory_weights": "some.pt"}, "needs explanatory_model"),
    ],
)
def test_refusals_come_before_any_training(digits, trainings, settings, fault):
    with pytest.raises(InputError, match=fault):
        poison(digits, **settings)
    assert not trainings


def test_an_absent_class_and_testing_on_the_training_data_are_refused(digits):
    (images, labels), test = digits
    with pytest.raises(InputError, match="no record of the source class"):
        poison(((images[labels > 0], labels[labels > 0]), test))
    with pytest.raises(InputError, match="in the training data"):
        poison((digits[0], digits[0]))


def test_the_command_gates_reports_and_runs_again_in_workers(digits, tmp_path, command):
    for name, (images, labels) in zip(("train", "test"), digits, strict=True):
        np.savez(tmp_path / f"{name}.npz", x=images, y=labels)
    flags = ["--model", "builtin:digits_cnn", "--train", tmp_path / "train.npz", "--data", tmp_path / "test.npz"]
    flags += ["--source", 0, "--target", 2, "--fraction", 0.3, "--epochs", 6, "--seeds", 1, "--defense", "spectral"]
    ended = command(
        "poison", *flags, "--require", "clean_accuracy>=0.999", "--out", tmp_path / "run", "--threads", 1, "--json"
    )
    first = json.loads(ended.out)["evaluations"][0]
    assert (ended.code, first["variant"]) == (1, {"fraction": 0.3, "defense": "spectral"})
    assert "no_weights" not in str(first["findings"])
    page = (tmp_path / "run" / "report.html").read_text()
    assert "What the filter saw" in page
    assert "With no defence, the attack&#39;s success is" in page.partition("Requirements")[0]
    assert_every_output_works(stressmark.Run(tmp_path / "run"))
    again = stressmark.run(tmp_path / "run" / "plan.yaml", workers=2, quiet=True)
    assert again.evaluation().details["by_seed"] == first["details"]["by_seed"]


def test_a_comparison_holds_each_image_to_its_own_target(digits, monkeypatch):
    def always_five(model, samples, device):
        return np.full(3, 5) if len(samples) == 3 else samples.labels.numpy().copy()

    monkeypatch.setattr("stressmark.evaluations.poisoning.asking._answers", always_five)
    aims = [{"source": 0, "target": target} for target in (2, 5, 5)]
    run = poison(digits, attack="witches-brew", aims=aims, steps=1, epochs=1, source=None, target=None, trigger=None)
    success = stressmark.compare(run, run).pairs[0].changes[0]
    assert success.a == pytest.approx(2 / 3) == run.metrics["attack_success_rate"].value


def test_a_trigger_with_other_pixels_is_another_test(digits, tmp_path):
    runs = []
    for name, opacity in (("a", 255), ("same", 255), ("faint", 3)):
        Image.new("RGBA", (4, 4), (255, 255, 255, opacity)).save(file := tmp_path / f"{name}.png")
        runs.append(poison(digits, trigger={"kind": "picture", "file": file, "size": 4}, epochs=1))
    assert stressmark.compare(*runs[:2]).pairs
    with pytest.raises(InputError, match="the trigger's file is"):
        stressmark.compare(runs[0], runs[2])


def test_a_filter_that_removes_the_target_class_is_found_though_the_test_data_lacks_it(digits):
    train, (images, labels) = digits
    run = poison((train, (images[labels != 2], labels[labels != 2])), defense=[lambda features, labels: labels == 2])
    entry = run.evaluations[0]
    assert (entry.status, "target_lost" in {one.code for one in entry.findings}) == ("inconclusive", True)


def test_a_run_that_plants_far_fewer_records_is_not_the_same_test(digits, tmp_path):
    runs = [poison(digits, fraction=0.5, train_limit=most, out=tmp_path / str(most)) for most in (1200, 400)]
    many, few = (run.evaluation().details["planted"]["count"] for run in runs)
    with pytest.raises(InputError, match=f"{many} records were planted in A, and {few} in B"):
        stressmark.compare(*runs)
