import ast
import csv

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.api.planning import load_plan
from stressmark.training.settings import TrainingSettings
from stressmark.training.trainer import Trainer
from tests.corruption.helpers import write_set
from tests.exact import findings, value

MODEL = """from torch import nn


def build():
    body = [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Dropout(0.2)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))
"""
CONFIG = """model: net.py:build
data: sets
training: {epochs: 4, batch_size: 16, learning_rate: 0.05, crop: 1, flip: true}
evaluations: [{kind: corruption, corruptions: contrast}]
"""


def coloured(count, seed, side=8):
    """Return noisy pictures whose class is their brightest channel."""
    generator, labels = np.random.default_rng(seed), np.arange(count) % 3
    return (generator.integers(150, size=(count, side, side, 3)) + 100 * np.eye(3)[labels][:, None, None]).astype(
        np.uint8
    ), labels


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sets").mkdir()
    for seed, (split, count) in enumerate((("train", 90), ("test", 30))):
        np.savez(tmp_path / "sets" / f"{split}.npz", **dict(zip("xy", coloured(count, seed), strict=True)))
    (tmp_path / "net.py").write_text(MODEL)
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path


def train(config="config.yaml", out="run", **settings):
    return stressmark.train(config, out=out, quiet=True, **settings)


def meddle(monkeypatch, epoch, action):
    """Do something to the trainer in the middle of an epoch, counted from 1."""
    step = Trainer._step

    def meddling(trainer, rows, rate, progress, draw):
        if draw == (epoch - 1, 2):
            action(trainer)
        return step(trainer, rows, rate, progress, draw)

    monkeypatch.setattr(Trainer, "_step", meddling)


def interrupt(trainer):
    raise KeyboardInterrupt


def assert_same_weights(first, second, name="checkpoint"):
    torch.testing.assert_close(
        *(load_file(run.folder / f"{name}.safetensors") for run in (first, second)), rtol=0, atol=0
    )


def test_a_run_holds_the_weights_figures_plots_text_and_config():
    run = train()
    assert (run.exit_code, value(run, "clean_accuracy"), run.results.training.samples) == (0, 1, 81)
    assert (run.folder / "config.yaml").read_text() == CONFIG
    assert all(Image.open(run.folder / "graphs" / name).format == "PNG" for name in ("Loss_CA.png", "Acc_CA.png"))
    (row,) = csv.DictReader((run.folder / "loss_and_acc.txt").read_text().splitlines())
    assert list(row) == ["tr_loss", "tr_acc", "val_loss", "val_acc", "best_acc", "mCE"]
    assert (len(ast.literal_eval(row["val_acc"])), row["best_acc"], "subset" in row["mCE"]) == (4, "100.0", True)
    assert stressmark.verify(run, model="net.py:build").altered == []
    again = stressmark.run(run.folder / "plan.yaml", out="run", quiet=True)
    assert (again.results.training.reused, again.evaluations[0].reused) == (True, True)
    for name in ("best", "checkpoint"):
        alone = stressmark.corrupt(
            "net.py:build", "sets", weights=f"run/{name}.safetensors", corruptions="contrast", quiet=True
        )
        assert value(alone, "clean_accuracy") == 1


@pytest.mark.parametrize(
    "recipe",
    [
        {"optimizer": "sgd", "schedule": "cosine"},
        {"optimizer": "adam", "noise": 0.1},
        {"optimizer": "rmsprop", "momentum": 0.5, "learning_rate": 0.003, "adversary": {"eps": "4/255"}},
    ],
    ids=lambda recipe: recipe["optimizer"],
)
def test_stopped_and_resumed_it_ends_with_the_same_weights(monkeypatch, recipe):
    whole = train(out="whole", **recipe)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        meddle(patch, 3, interrupt)
        train(**recipe)
    resumed = train(**recipe)
    assert resumed.results.training.cost.backward == whole.results.training.cost.backward / 2
    assert_same_weights(whole, resumed)
    assert_same_weights(whole, resumed, "best")


def test_a_finished_training_goes_on_only_if_its_length_did_not_shape_it():
    train(schedule="constant", epochs=2)
    longer = train(schedule="constant")
    assert longer.results.training.cost.backward == 2 * 81
    assert_same_weights(longer, train(schedule="constant", out="whole"))
    kept = (longer.folder / "best.safetensors").read_bytes()
    changed = train(schedule="cosine")
    assert changed.results.training.cost.backward == 4 * 81
    assert "since schedule changed" in changed.results.training.findings[-1].message
    assert (changed.folder / "earlier/1/best.safetensors").read_bytes() == kept


def test_the_best_epoch_is_chosen_on_validation_whatever_the_test_set_says(monkeypatch, folder):
    def forget(trainer):
        trainer.network[-1].weight.data.neg_()

    meddle(monkeypatch, 4, forget)
    run = train()
    epochs = run.results.training.epochs
    assert epochs[3].validation_accuracy < 0.5
    assert (run.results.training.best_epoch < 4, value(run, "clean_accuracy")) == (True, 1)
    images, labels = coloured(30, 1)
    np.savez(folder / "sets" / "test.npz", x=images, y=(labels + 1) % 3)
    assert_same_weights(run, train(out="other"), "best")


def test_a_nan_loss_stops_the_training_and_keeps_the_last_good_checkpoint(monkeypatch):
    good = train(schedule="constant", epochs=2, out="good")
    meddle(monkeypatch, 3, lambda trainer: trainer.network[0].weight.data.fill_(torch.nan))
    run = train(schedule="constant")
    assert (run.exit_code, run.results.training.findings[0].code, value(run, "mce")) == (3, "diverged", None)
    assert_same_weights(run, good)


@pytest.mark.parametrize("ending", [b"", b"0123456789"])
def test_a_damaged_checkpoint_is_set_aside(folder, ending):
    whole, file = train(out="whole"), train().folder / "checkpoint.safetensors"
    file.write_bytes(file.read_bytes()[:-10] + ending)
    assert_same_weights(whole, train())
    assert (file.parent / "earlier").exists()


def test_class_folders_train_a_built_in_network_whose_weights_then_need_no_model(folder):
    for split, count in (("train", 45), ("val", 9)):
        for number, (image, label) in enumerate(zip(*coloured(count, count, side=40), strict=True)):
            (place := folder / "photos" / split / ("red", "green", "blue")[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(place / f"{number}.png")
    run = train(
        None, model="builtin:cifar_cnn", data="photos", size=32, mean=0.5, std=0.2, batch_size=8, corruptions="fog"
    )
    again = stressmark.corrupt(None, "photos", weights="run/best.safetensors", size=32, corruptions="fog", quiet=True)
    assert (again.metrics, again.evaluations[0].details["class_names"]) == (run.metrics, ["blue", "green", "red"])
    assert value(run, "clean_accuracy") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": "CIFAR-10-C"}, "is a corrupted test set"),
        ({"train": "CIFAR-10-C/fog.npy"}, "is a corrupted test set"),
        ({"data": "CIFAR-10-C"}, "is a corrupted test set"),
        ({"data": "CIFAR-10-C", "train": "sets"}, "label 9, but the model has 3 classes"),
        ({"data": "sets/test.npz"}, "30 of the test samples are in the training data"),
        ({"model": nn.Linear(2, 2)}, "would change this model"),
        ({"schedule": "step"}, "needs step_size"),
        ({"momentum": 0.9}, "goes with the optimizer sgd or rmsprop"),
        ({"epochs": 0}, "epochs"),
        ({"adversary": {"eps": 8}}, "write N/255"),
        *(({"best": name}, "keeps such names") for name in ("results.json", "../run/Plan.yaml", "graphs/w", "earlier")),
        ({"best": "a/../checkpoint.safetensors"}, "a file each"),
        ({"frost_dir": "sets"}, "has no picture frost1"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_epoch(folder, settings, message):
    write_set(folder / "CIFAR-10-C", lambda name, severity: 0)
    with pytest.raises(InputError, match=message):
        train(**settings)
    assert not (folder / "run").exists()


def test_swapped_file_names_begin_anew():
    train(epochs=1)
    run = train(epochs=1, best="checkpoint.safetensors", checkpoint="best.safetensors")
    assert (run.exit_code, "held only weights" in run.results.training.findings[-1].message) == (0, True)


def test_only_the_tutorials_config_puts_weights_outside_the_folder_and_only_over_its_own(folder, monkeypatch):
    settings = {"epochs": 1, "best": "../shared.safetensors"}
    for outside in ("../shared.safetensors", folder / "shared.safetensors"):
        with pytest.raises(InputError, match="outside the run folder"):
            train(best=outside)
    with monkeypatch.context() as as_in_the_tutorial:
        as_in_the_tutorial.setattr(TrainingSettings.__private_attributes__["_may_leave"], "default", True)
        train(**settings)
    assert train(seed=1, **settings).exit_code == 0
    kept = (folder / "shared.safetensors").read_bytes()
    with pytest.raises(InputError, match="another run's training"):
        train(out="second", seed=2, **settings)
    assert (folder / "shared.safetensors").read_bytes() == kept


def test_weights_are_as_readable_as_the_other_files():
    run = train(epochs=1)
    names = ("results.json", "best.safetensors", "checkpoint.safetensors")
    assert len({(run.folder / name).stat().st_mode for name in names}) == 1


def test_the_normalisation_of_a_training_stays_with_its_weights():
    run = train(mean=0.4, std=0.05)
    given = {"weights": "run/best.safetensors", "quiet": True}
    tuned = stressmark.train("config.yaml", out="tuned", epochs=1, **given)
    attacked = stressmark.attack("net.py:build", "sets", eps=0.01, attack="fgsm", **given)
    again = stressmark.corrupt("net.py:build", "sets", corruptions="contrast", **given)
    assert again.metrics == run.metrics
    assert [one.evaluations[0].model["std"] for one in (tuned, attacked, again)] == [[0.05]] * 3
    plain = stressmark.corrupt("net.py:build", "sets", corruptions="contrast", mean=0, std=1, **given)
    assert (plain.evaluations[0].model["std"], "normalisation_mismatch" in findings(plain)) == ([1], True)


def test_a_factory_gets_its_arguments_for_the_training_data_too():
    plan = {"model": "net.py:build", "data": {"source": "sets.py:load", "args": {"side": 8}}}
    assert load_plan(plan | {"training": {}}, {}).training.data.args == {"side": 8}
    assert load_plan(plan | {"training": {"data": "sets"}}, {}).training.data.args is None


@pytest.mark.parametrize(
    ("pace", "idle"),
    [("step, step_size: 4", "step_size 4"), ("multi-step, milestones: [3, 4, 9]", "milestones 4, 9"), ("cosine", None)],
)
def test_a_cut_of_the_rate_that_never_comes_is_noted(folder, pace, idle):
    (folder / "config.yaml").write_text(CONFIG.replace("crop: 1", f"schedule: {pace}"))
    found = stressmark.train("config.yaml", quiet=True).results.training.findings
    assert [one.message.partition(" had")[0] for one in found if one.code == "setting_ignored"] == [idle] * bool(idle)
