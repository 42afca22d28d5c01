"""Subclasses of Scenario and Poison on the configs of trackers, Witches' Brew and BadDet."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.armory_samples import write_sets
from stressmark import InputError, scenarios
from stressmark.evaluations.evasion.tracking import attacking
from stressmark.reporting.answers import answers
from tests.armory.configs import config, known_set, loader, metric, model, part, poisoning, run, written
from tests.tracking import layouts
from tests.tracking.test_textures import standing, walk

STEPS = """
import numpy as np
import torch
from stressmark.scenarios import Poison, Scenario
from tests.detection.cells import OpenCells, squares
from tests.detection.test_baddet import tiny
from tests.tracking.test_textures import Centroid

centroid, cells = (lambda *_: Centroid()), (lambda *_: OpenCells())


def detector(*_):
    module = tiny()
    module.optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    return module


class Plain(Scenario):
    pass


class Unchanged(Scenario):
    def run_attack(self):
        self.x_adv = self.x


class Blackout(Scenario):
    def run_attack(self):
        self.x_adv = 0 * self.x


class White:
    def __init__(self, estimator):
        pass

    def generate(self, x, y=None, y_patch_metadata=None):
        (left, top), _, (right, bottom), _ = y_patch_metadata[0]["gs_coords"][0].astype(int)
        x = x.copy()
        x[:, :, top + 1 : bottom - 1, left + 1 : right - 1] = 1
        return x


class Poisoned(Poison):
    pass


class Reaimed(Poison):
    def load_poisoner(self):
        super().load_poisoner()
        self.trigger_index, self.target_class = [0, 4], 7


class Untrained(Poison):
    def fit(self):
        pass


class Cured(Poison):
    def filter_dataset(self):
        self.removed = self.poisoned
        self.x_train, self.y_train = self.x_poison[~self.removed], self.y_poison[~self.removed]


def scenes(split, batch_size, **_):
    for image, target in squares(*((64, 0) if split == "train" else (12, 1))):
        yield (image / 255).permute(1, 2, 0).numpy()[None], [{key: one.numpy() for key, one in target.items()}]
"""


@pytest.fixture(autouse=True)
def steps(mine):
    Path("steps.py").write_text(STEPS)


def values(finished):
    return {name: one.value for name, one in finished.metrics.items()}


def both(given, name, **flags):
    """Return the figures and Armory's results of the built-in scenario, and then those of a subclass."""
    subclass = given | {"scenario": part(name, **given["scenario"]["kwargs"])}
    (usual, expected), (own, results) = (run(one, **flags) for one in (given, subclass))
    asked = [[one.title for one in answers(finished.results) if one.leads] for finished in (usual, own)]
    assert asked[0] == asked[1]
    return values(usual), expected, values(own), results


def tracking(variety, coco_format=False, **blocks):
    single = variety == "single"
    name = "carla_video_tracking_dev" if single else "carla_multi_object_tracking_dev"
    for length in (3, 4):
        if single:
            screen = np.array([[8.0, 26], [40, 26], [40, 34], [8, 34]])
            layouts.write_carla_single(Path("sets", name), *walk(length), f"video_{length}", screen)
        else:
            screen = np.array([[0.0, 0], [16, 0], [16, 16], [0, 16]])
            layouts.write_carla_mot(Path("sets", name), *standing(length), f"video_{length}", screen)
    attack = (
        "carla_adversarial_texture:AdversarialPhysicalTexture" if single else "carla_mot_patch:CARLAMOTDapricotPatch"
    )
    step = {"step_size" if single else "learning_rate": 0.2}
    tasks = ["video_tracking_mean_iou", "video_tracking_mean_success_rate"] if single else ["hota", "deta", "assa"]
    dataset = known_set(name, batch_size=1, eval_split="dev", module="armory.data.adversarial_datasets")
    given = {
        "attack": part(f"armory.art_experimental.attacks.{attack}", max_iter=4, **step),
        "dataset": dataset | ({"coco_format": True} if coco_format else {}),
        "metric": metric(task=tasks, perturbation="l0", record_metric_per_sample=True),
        "model": model("steps:centroid" if single else "steps:cells"),
        "scenario": part(
            f"armory.scenarios.{'carla_video_tracking:CarlaVideoTracking' if single else 'carla_mot:CarlaMOT'}"
        ),
    }
    given["scenario"]["kwargs"] = {} if single else {"coco_format": coco_format, "tracked_classes": ["pedestrian"]}
    return config(**given | blocks)


@pytest.mark.parametrize(
    ("variety", "figure", "keys"),
    [("single", "mean_iou", {}), ("many", "hota", {}), ("many", "hota", {"coco_format": True})],
)
def test_a_plain_subclass_tracks_as_the_built_in_scenario_does(variety, figure, keys):
    usual, expected, own, results = both(tracking(variety, **keys), "steps:Plain", data_dir="sets")
    assert own[f"adversarial_{figure}"] < own[f"clean_{figure}"] - 0.1
    assert own == pytest.approx({name: usual[name] for name in own})
    assert results == expected


def test_a_trackers_overridden_attack_counts_and_is_held_to_the_screen():
    def finished(name, **blocks):
        return run(tracking("single", scenario=part(f"steps:{name}"), **blocks), data_dir="sets")[0]

    for one, status in ((finished("Unchanged"), "done"), (finished("Blackout"), "inconclusive")):
        assert (values(one)["adversarial_mean_iou"], one.evaluations[0].status) == (
            values(one)["clean_mean_iou"],
            status,
        )
    white = finished("Plain", attack=part("steps:White"))
    assert (white.evaluations[0].status, values(white)["adversarial_mean_iou"] < 0.5) == ("done", True)


def test_a_tracker_is_stepped_by_hand_in_armorys_forms():
    scenario = scenarios.get(tracking("many"), data_dir="sets").load()
    scenario.next()
    scenario.run_benign()
    assert (scenario.x.shape, scenario.y.shape, scenario.y_pred.shape) == ((1, 3, 64, 64, 3), (1, 6, 9), (1, 6, 9))
    assert scenario.y[0, -1].tolist() == [2, 2, 16, 0, 16, 16, 1, 1, 1]
    assert scenario.y_patch_metadata[0]["masks"].shape == scenario.x.shape[1:]
    scenario.finalize_results()


def brew(**blocks):
    attack = part(
        "armory.art_experimental.attacks.gradient_matching:GradientMatchingWrapper", max_epochs=2, max_trials=1
    )
    aims = {"source_class": [0, 1, 1], "target_class": [4, 5, 4], "trigger_index": None, "fraction_poisoned": 0.15}
    return poisoning("poisoning_witches_brew:WitchesBrewScenario", aims | {"split_id": 3}, attack=attack, **blocks)


def assert_agree(usual, expected, own, results):
    shared = own.keys() - {"control_success_rate"}
    assert "attack_success_rate" in shared
    assert {name: own[name] for name in shared} == pytest.approx({name: usual[name] for name in shared})
    assert expected.keys() - results.keys() == {"control_success_rate"}
    for name in (name for name in results if name != "compute" and not isinstance(results[name][0], dict)):
        assert results[name] == pytest.approx(expected[name]), name


def test_a_plain_subclass_brews_as_the_built_in_scenario_does(digits):
    random = {"module": "armory.art_experimental.poison_detection.random_filter", "name": "RandomFilterBaselineDefense"}
    defense = random | {"type": "PoisonFilteringDefence", "kwargs": {"expected_pp_poison": 0.3}}
    usual, expected, own, results = both(brew(defense=defense), "steps:Poisoned", data_dir=digits)
    # A model that is half trained gives other answers after any other records, order or seed.
    assert 0.15 < own["clean_accuracy"] < 0.95
    assert_agree(usual, expected, own, results)
    name = "accuracy_on_non_trigger_images_per_class"
    assert results[name] == expected[name]


def test_the_brew_follows_the_aims_that_a_step_sets(digits):
    scenario = scenarios.get(written(brew() | {"scenario": part("steps:Reaimed")}), data_dir=digits)
    scenario.evaluate()
    assert scenario.y_poison[scenario.poison_index].tolist() == [7] * 12
    change = np.abs(scenario.x_poison - scenario.x_clean)
    assert np.flatnonzero(change.any((1, 2, 3))).tolist() == scenario.poison_index.tolist()
    assert change.max() <= 0.1 + 1e-6
    x = np.concatenate([x for x, _ in scenario.test_dataset])
    success = scenario.figures.metrics["attack_success_rate"]
    assert (success.n, success.value) == (2, np.mean(scenario.model.predict(x[[0, 4]]).argmax(1) == 7))


def baddet(variant, adhoc, defense=None, **kwargs):
    trigger = {"poison_type": "image", "backdoor_path": "absent.png", "size": [8, 8], "x_shift": 0, "y_shift": 0}
    return poisoning(
        "poisoning_obj_det:ObjectDetectionPoisoningScenario",
        {"train_epochs": 6, "source_class": None, "target_class": None} | adhoc,
        attack=loader("obj_det", attack_variant=f"BadDet{variant}Attack", backdoor_kwargs=trigger, **kwargs),
        dataset={"module": "steps", "name": "scenes", "batch_size": 8},
        model=model("steps:detector", fit=True),
        defense=defense,
    )


def test_a_plain_subclass_poisons_a_detector_as_the_built_in_scenario_does():
    pytest.importorskip("hotcoco")
    given = baddet("RegionalMisclassification", {"source_class": 0, "target_class": 1})
    usual, expected, own, results = both(given, "steps:Poisoned")
    assert own["clean_map_50"] > 0.2 < own["attack_success_rate"]
    assert_agree(usual, expected, own, results)
    for name in (name for name in results if name.startswith("AP_per_class")):
        assert results[name][0]["class"] == pytest.approx(expected[name][0]["class"])
    cured = values(run(given | {"scenario": part("steps:Cured")})[0])
    assert (cured["poison_recall"], cured["attack_success_rate"] < own["attack_success_rate"]) == (1, True)


SPECTRAL = part("art.defences.detector.poison.spectral_signature_defense:SpectralSignatureDefense")


@pytest.mark.parametrize(
    ("variant", "classes", "keys"),
    [
        ("ObjectDisappearance", {"source_class": 0}, {"defense": SPECTRAL | {"type": "PoisonFilteringDefence"}}),
        ("ObjectGeneration", {"target_class": 1}, {"bbox_height": 18, "bbox_width": 18, "num_test_triggers": 2}),
    ],
)
def test_so_it_does_where_boxes_go_or_come(variant, classes, keys):
    pytest.importorskip("hotcoco")
    assert_agree(*both(baddet(variant, classes | {"train_epochs": 3}, **keys), "steps:Poisoned"))


def test_an_attack_of_the_users_on_a_detector_is_refused_with_the_way_to_give_it():
    given = baddet("", {}) | {"attack": part("steps:White"), "dataset": known_set("minicoco")}
    with pytest.raises(InputError, match="put yours in by load_poisoner"):
        run(given | {"scenario": part("steps:Poisoned")})


def test_a_model_that_learnt_nothing_does_not_pass_for_one_that_resists(digits):
    pytest.importorskip("hotcoco")
    for given in (brew(), baddet("GlobalMisclassification", {"target_class": 1})):
        (entry,) = run(given | {"scenario": part("steps:Untrained")}, data_dir=digits)[0].evaluations
        assert (entry.status, "near_chance" in {one.code for one in entry.findings}) == ("inconclusive", True)


def test_a_video_that_the_attack_fails_on_does_not_pass_for_one_that_stands(monkeypatch):
    def attacked(self, handed, usual=attacking._Video.attacked):
        return usual(self, handed) if self.row else 1 / 0

    monkeypatch.setattr(attacking._Video, "attacked", attacked)
    (entry,) = run(tracking("single", scenario=part("steps:Plain")), data_dir="sets")[0].evaluations
    assert any((one.code, one.level) == ("not_attacked", "error") for one in entry.findings)


def test_a_subclass_keeps_dapricots_goal_and_scores_its_patches(tmp_path):
    pytest.importorskip("hotcoco")
    aim = {"scheme": "object_detection_fixed", "value": 2}
    attack = part("armory.art_experimental.attacks.dapricot_patch:DApricotMaskedPGD", eps=1, eps_step=0.5, max_iter=2)
    given = config(
        attack=attack | {"targeted": True, "targeted_labels": aim, "generate_kwargs": {"threat_model": "digital"}},
        dataset=known_set(
            name := "dapricot_dev_adversarial",
            batch_size=1,
            eval_split="large",
            module="armory.data.adversarial_datasets",
        ),
        metric=metric(task=["dapricot_patch_target_success"]),
        model=model("steps:cells"),
        scenario=part("armory.scenarios.dapricot_scenario:ObjectDetectionTask"),
    )
    _, expected, _, results = both(given, "steps:Plain", data_dir=write_sets(tmp_path / "sets", [name]))
    keys = [f"{prefix}_dapricot_patch_target_success" for prefix in ("benign", "adversarial")]
    assert [results[key] for key in keys] == [expected[key] for key in keys] == [[[0] * 3], [[1] * 3]]
