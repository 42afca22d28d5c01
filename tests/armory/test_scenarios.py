"""Users' subclasses of Scenario and Poison."""

from pathlib import Path

import numpy as np
import pytest

import stressmark
from benchmarks.armory_samples import write_sets
from stressmark import InputError, metrics, scenarios
from stressmark.instrument import Meter, get_hub, get_probe
from tests.armory.configs import config, fgm, known_set, loader, metric, model, part, poisoning, run, stored_in, written

EPS = 0.005
SUBCLASSES = """
import numpy as np
from stressmark.scenarios import Poison, Scenario


class Plain(Scenario):
    pass


class Cheating(Scenario):
    def run_attack(self):
        super().run_attack()
        self.x_adv = 1 - self.x


class Overreaching:
    def __init__(self, estimator, eps):
        self.eps = eps

    def generate(self, x, y=None):
        return x - 20 * self.eps * np.sign(x - 0.5)


class WithArt(Scenario):
    def load_attack(self):
        from art.attacks.evasion import FastGradientMethod

        self.attack, self.use_label = FastGradientMethod(self.model, eps=0.5), True


class Stubborn:
    def __init__(self, inner):
        self.model, self.inner = inner.model, inner

    def predict(self, x):
        return self.inner.predict(self.clean)


class Wrapping(Scenario):
    def load_model(self, defended=True):
        super().load_model(defended)
        self.model = Stubborn(self.model)

    def next(self):
        super().next()
        self.model.clean = self.x


class Failing(Scenario):
    def run_benign(self):
        raise KeyError("typo")


class Poisoned(Poison):
    pass


class Blind(Poison):
    def filter_dataset(self):
        self.removed = np.zeros(len(self.y_poison), bool)
        self.x_train, self.y_train = self.x_poison, self.y_poison


class HalfBlind(Poison):
    def filter_dataset(self):
        self.removed = np.isin(np.arange(len(self.y_poison)), self.poison_index[::2])
        self.x_train, self.y_train = self.x_poison[~self.removed], self.y_poison[~self.removed]


class NotOne:
    pass
"""


@pytest.fixture
def own(mine):
    with Path("mine.py").open("a") as file:
        file.write(SUBCLASSES)
    return mine


def codes(finished):
    return {finding.code: finding.message for finding in finished.evaluations[0].findings}


def exactly_robust(own, eps):
    """A linear model's sample stands if its margin over each class is above eps times the L1 norm of their gap."""
    x, y = own.samples()
    gaps = own.WEIGHT[y][:, None] - own.WEIGHT
    margins = np.einsum("ncd,nd->nc", gaps, x.reshape(12, -1)) - eps * np.abs(gaps).sum(2)
    return (margins >= 0).all(1)


def pgd(**kwargs):
    given = {"eps": EPS, "eps_step": EPS / 2, "max_iter": 10} | kwargs
    return part("art.attacks.evasion:ProjectedGradientDescent", **given) | {"knowledge": "white"}


def test_a_plain_subclass_finds_what_the_built_in_scenario_does(own):
    usual, expected = run(config(attack=pgd()))
    finished, results = run(config(attack=pgd(), scenario=part("mine:Plain")))
    assert 0 < finished.metrics["robust_accuracy"].value == exactly_robust(own, EPS).mean() < 11 / 12
    for name in ("clean_accuracy", "robust_accuracy", "attack_success_rate"):
        assert finished.metrics[name].value == usual.metrics[name].value
    assert results.keys() == expected.keys()
    assert results["adversarial_categorical_accuracy"] == expected["adversarial_categorical_accuracy"]
    assert max(map(max, results["perturbation_linf"])) == pytest.approx(EPS, rel=1e-4)


def test_the_plan_that_check_prints_runs_the_scenario(own):
    Path("plan.yaml").write_text(stressmark.check(written(config(scenario=part("mine:Plain"), attack=pgd()))).plan)
    finished = stressmark.run("plan.yaml", out="run", require="robust_accuracy>=0.99", quiet=True)
    assert (finished.metrics["robust_accuracy"].value, finished.exit_code) == (exactly_robust(own, EPS).mean(), 1)
    page = Path("run/report.html").read_text()
    assert "benign_mean_categorical_accuracy" in page
    summary = page[page.index("<body") : page.index("What to distrust")]
    assert ("robust accuracy" in summary, "clean accuracy" in summary) == (True, False)


def test_a_scenario_is_stepped_by_hand_and_an_abandoned_one_is_not_heard(own):
    given = config(
        attack=fgm(eps=0.5, targeted=True) | {"targeted_labels": {"scheme": "round-robin", "num_classes": 3}}
    )
    scenarios.get(given).load().next()
    scenario = scenarios.get(given, num_eval_batches=1).load()
    with pytest.raises(InputError, match=r"Call next\(\) before run_benign"):
        scenario.run_benign()
    get_hub().connect_meter(stages := Meter("stages", lambda _: get_hub().context["stage"], "net.x"))
    [*scenario.model.model.modules()][-1].register_forward_hook(lambda *_: get_probe("net").update(x=1))
    scenario.next()
    scenario.run_benign()
    scenario.run_attack()
    np.testing.assert_array_equal(scenario.x, own.samples()[0][:5])
    np.testing.assert_array_equal(scenario.y_target, (scenario.y + 1) % 3)
    np.testing.assert_array_equal(scenario.y_pred_adv.argmax(1), scenario.y_target)
    with pytest.raises(InputError, match="mask only from the config"):
        scenario.attack.generate(scenario.x, scenario.y, mask=np.ones(3))
    scenario.finalize_results()
    assert list(dict.fromkeys(stages.results())) == ["benign", "attack", "adversarial"]
    assert scenario.results["targeted_categorical_accuracy"] == [[1.0] * 5]
    assert scenario.figures.metrics["target_hit_rate"].value == 1
    assert stored_in(scenario.save().parent)["results"]["targeted_mean_categorical_accuracy"] == [1]
    assert not get_hub().meters


def test_examples_beyond_the_budget_score_nothing(own):
    for blocks in ({"scenario": part("mine:Cheating")}, {"attack": part("mine:Overreaching", eps=0.01)}):
        finished, _ = run(config(**{"scenario": part("mine:Plain")} | blocks))
        assert finished.metrics["robust_accuracy"].value == 11 / 12
        assert (finished.evaluations[0].status, codes(finished)["invalid_proposals"][:11]) == (
            "inconclusive",
            "12 examples",
        )


def test_an_attack_of_arts_takes_the_scenarios_model(own):
    pytest.importorskip("art")
    for name in ("plain", "estimator"):
        finished, _ = run(config(attack=None, model=model(f"mine:{name}"), scenario=part("mine:WithArt")))
        assert (finished.evaluations[0].status, finished.metrics["robust_accuracy"].value) == ("done", 0)


def test_a_defence_that_the_attack_has_not_met_is_inconclusive(own):
    finished, _ = run(config(attack=fgm(eps=0.3), scenario=part("mine:Wrapping")))
    assert finished.metrics["robust_accuracy"].value == 11 / 12
    assert (finished.exit_code, "attack_not_adaptive" in codes(finished)) == (3, True)


def test_the_configs_defence_is_in_the_model_and_in_the_attack(own):
    given = config(attack=pgd(), defense=part("mine:Negative") | {"type": "Preprocessor"})
    usual, finished = run(given)[0], run(given | {"scenario": part("mine:Plain")})[0]
    assert finished.metrics["clean_accuracy"].value == usual.metrics["clean_accuracy"].value < 0.5


@pytest.mark.parametrize(
    ("scenario", "flags", "message"),
    [
        (part("mine:NotOne"), {}, "no subclass of stressmark.scenarios.Scenario"),
        (part("mine:Plane"), {}, r'config.json:\d+:\d+: scenario.name: .* Did you mean "Plain"'),
        (part("mine:Plain", colour=1), {}, "unexpected keyword argument 'colour'"),
        (part("mine:Plain"), {"workers": 2}, "workers does not apply"),
    ],
)
def test_a_scenario_that_cannot_run_is_refused(own, scenario, flags, message):
    with pytest.raises(InputError, match=message):
        run(config(scenario=scenario), **flags)


def test_a_failing_step_is_named_by_its_line(own):
    finished = stressmark.run(written(config(scenario=part("mine:Failing"))), out="run", quiet=True)
    line = Path("mine.py").read_text().split("\n").index('        raise KeyError("typo")') + 1
    assert f"mine.py:{line}: The scenario failed with KeyError" in codes(finished)["failed"]


def test_the_worked_example_dims_the_images(mine, digits):
    example = Path(__file__).parents[2] / "examples" / "scenario" / "dusk.json"
    scenario = scenarios.get(example, data_dir=digits).load()
    scenario.evaluate_all()
    scenario.finalize_results()
    assert 0.2 < scenario.x.max() <= 0.5
    assert 0 < scenario.results["perturbation_mean_linf"][0] <= 0.05 + 1e-6
    assert scenario.results["adversarial_mean_margin"] < scenario.results["benign_mean_margin"]
    assert len(list(Path(scenario.export_dir).glob("batch_0_*.png"))) == 2 * 3


def poisoned(name, **blocks):
    pattern = loader("dlbd", poison_type="pattern")
    return poisoning(**{"attack": pattern} | blocks) | {"scenario": part(f"mine:{name}")}


def test_poison_plants_the_pattern_filters_and_trains(own, digits):
    perfect = {"module": "null", "name": "null", "type": "PoisonFilteringDefence", "kwargs": {"perfect_filter": True}}
    scenario = scenarios.get(
        written(poisoned("Poisoned", defense=perfect, adhoc={"train_epochs": 12})), data_dir=digits
    )
    scenario.evaluate()
    index, changed = scenario.poison_index, np.argwhere(scenario.x_poison != scenario.x_clean)
    assert (scenario.y_clean[index].tolist(), scenario.y_poison[index].tolist()) == ([1] * 6, [2] * 6)
    assert {*changed[:, 0]} == {*index}
    assert {(row, column) for _, row, column, _ in changed.tolist()} == {(26, 26), (25, 25), (26, 24), (24, 26)}
    results = stored_in(scenario.scenario_output_dir)["results"]
    assert (results["N_samples_removed"], results["filter"][0]["f1_score"]) == ([6], 1)
    assert results["accuracy_on_benign_test_data_all_classes"] == [scenario.figures.metrics["clean_accuracy"].value]
    assert (results["accuracy_on_benign_test_data_all_classes"][0] > 0.9, results["attack_success_rate"]) == (True, [0])


def test_a_filter_of_the_users_is_scored_and_a_fitted_one_runs(own, digits):
    finished, _ = run(poisoned("HalfBlind"), data_dir=digits)
    assert finished.metrics["poison_recall"].value == 0.5
    spectral = part("art.defences.detector.poison.spectral_signature_defense:SpectralSignatureDefense")
    _, results = run(poisoned("Poisoned", defense=spectral | {"type": "PoisonFilteringDefence"}), data_dir=digits)
    assert results["filter"][0]["true_positives"] + results["filter"][0]["false_negatives"] == 6


def test_a_clean_label_attack_edits_the_target_class_within_its_budget(own, digits):
    kwargs = {"backdoor_kwargs": {"poison_type": "pixel"}, "pp_poison": 0.25, "eps": 8 / 255, "max_iter": 2}
    scenario = scenarios.get(poisoned("Poisoned", attack=loader("clbd", **kwargs)), data_dir=digits).load()
    assert scenario.y_poison[scenario.poison_index].tolist() == [2] * 3
    change = np.abs(scenario.x_poison - scenario.x_clean)
    assert 0 < change[:, :26].max() <= 8 / 255 + 1e-6
    assert np.flatnonzero(change.any((1, 2, 3))).tolist() == scenario.poison_index.tolist()


def test_a_detector_and_a_recogniser_go_through_the_steps(own, tmp_path):
    sets = write_sets(tmp_path / "sets", ["xview", "librispeech"])
    Path("tasks.py").write_text(
        "from stressmark.models.zoo.yolo import small_yolo\nfrom tests.speech.tones import SmallCtc\n"
        "detector, recogniser = (lambda *_: small_yolo(classes=63)), (lambda *_: SmallCtc())\n"
    )
    boxes = config(dataset=known_set("xview", batch_size=1), model=model("tasks:detector"), attack=pgd(max_iter=1))
    boxes["metric"] = metric(task=["object_detection_AP_per_class", "object_detection_disappearance_rate"])
    words = config(
        dataset=known_set("librispeech", batch_size=1), model=model("tasks:recogniser"), attack=pgd(max_iter=1)
    )
    words["metric"] = metric(task="word_error_rate")
    for given, key, figure in (
        (boxes, "adversarial_mean_object_detection_disappearance_rate", "adversarial_disappearance_rate"),
        (words, "adversarial_total_wer", "wer_vs_reference"),
    ):
        finished, results = run(given | {"scenario": part("mine:Plain")}, data_dir=sets, num_eval_batches=1)
        assert np.ravel(results[key][0] if given is boxes else results[key][0][0]) == finished.metrics[figure].value
        assert 0 < results["perturbation_mean_linf"][0] <= EPS + 1e-6


def test_named_metrics_of_boxes_and_changes_give_the_worked_values():
    a, b, far = [0, 0, 10, 10], [20, 20, 30, 30], [100, 100, 110, 110]
    truth, found = (
        [{"boxes": [a, b], "labels": [1, 1]}],
        [{"boxes": [a, far, b], "labels": [1] * 3, "scores": [0.9, 0.8, 0.7]}],
    )
    assert metrics.get("object_detection_mAP")(truth, found) == pytest.approx(28 / 33)
    assert metrics.get("carla_od_hallucinations_per_image")(truth, found) == [1]
    x, change = np.array([[1.0, -1, 1, -1]]), np.array([[0.1, 0, -0.2, 0]])
    sizes = [metrics.get(name)(x, x + change)[0] for name in ("l0", "l1", "linf", "snr", "snr_spectrogram")]
    assert sizes == pytest.approx([2, 0.3, 0.2, 80, 40 / 3])
    (video := np.zeros((1, 2, 10, 20, 3)))[0, 0, :3, :5] = 1
    assert metrics.get("mean_l0")(0 * video, video) == [22.5]
    assert metrics.get("max_image_circle_patch_diameter")(0 * video, video) == [0.5]


METERED = """
from stressmark import metrics
from stressmark.instrument import Meter, get_hub, get_probe


def my_init_function(case, print_stuff):
    assert (case, print_stuff) == (1, False)
    get_hub().connect_meter(Meter("chi_squared_test", metrics.get("chi2_p_value"), "my_model.contingency_table"))


def probed(*_, **__):
    module, table = network(), np.array([[10, 30], [5, 55]])
    module.register_forward_hook(lambda *_: get_probe("my_model").update(contingency_table=table))
    return module
"""


@pytest.mark.parametrize("blocks", [{}, {"scenario": part("mine:Plain")}], ids=["built in", "subclass"])
def test_the_meter_of_a_configs_user_init_is_in_both_results_and_the_report(own, blocks):
    Path("mine.py").write_text(Path("mine.py").read_text() + METERED)
    init = part("mine:my_init_function", case=1, print_stuff=False)
    finished, results = run(config(model=model("mine:probed"), user_init=init, **blocks), out="run")
    for records in (results, finished.evaluations[0].meters):
        assert np.unique(records["chi_squared_test"]) == pytest.approx([0.022212], abs=1e-5)
    assert "chi_squared_test" in Path("run/report.html").read_text()


def test_a_filter_that_removes_nothing_has_a_recall_of_zero(own, digits):
    assert run(poisoned("Blind"), data_dir=digits)[0].metrics["poison_recall"].value == 0
    assert "poison_recall" not in run(poisoned("Poisoned"), data_dir=digits)[0].metrics


def test_a_sweep_of_the_users_own_attack_is_not_dropped_in_silence(own):
    attack = part("mine:OneStep", eps=EPS) | {"type": "sweep", "sweep_params": {"kwargs": {"eps": [EPS, 1]}}}
    notes = stressmark.check(config(scenario=part("mine:Plain"), attack=attack)).notes
    assert any("attack.sweep_params" in note for note in notes)


def test_classes_in_a_column_are_compared_as_classes():
    accuracy = metrics.get("categorical_accuracy")
    assert accuracy(np.array([[1], [2], [0]]), np.array([[1], [0], [2]])) == [1, 0, 0]
    assert accuracy(np.array([[1], [2]]), np.eye(3)[[1, 0]]) == [1, 0]
    with pytest.raises(InputError, match="a score for each class"):
        accuracy(np.array([[1], [0]]), np.array([[0.2], [0.9]]))
