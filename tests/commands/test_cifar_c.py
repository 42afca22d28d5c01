import json

import numpy as np
import pytest
import torch
from torch import nn

import stressmark
from stressmark.api.training import training_plan
from stressmark.core.registry import MODELS
from tests.corruption.helpers import textured, write_set

CONFIG = """setup: robustness_evaluation
random_seed: 5
model: {name: mobilenetv2, n_cls: 10}
train_db: CIFAR10
val_db: CIFAR10
trBatch: 8
valBatch: 8
nworkers: 32
tr_val_split: 0.25
robustness: {name: CIFAR10-C, dataset: dataset/CIFAR-10-C}
epochs: 1
optimizer: {name: sgd, lr: 0.02, wd: 1e-5, momentum: 0.8, nestrov: False}
scheduler: {name: MultiStepLR, step_size: 9, milestones: [3, 6], gamma: 0.3}
loss_fun: cross_entropy_loss
print_rate_bt: 100
val_rate: 1
ckpt: {path: "results/models/ckpt/", name: "last.pth"}
bestmodel: {path: "results/models/best/", name: "best.pth"}
plotpath: "results/"
"""


class Trap(nn.CrossEntropyLoss):
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dataset/cifar10").mkdir(parents=True)
    for seed, (split, count) in enumerate((("train", 12), ("test", 2))):
        images = textured(count, 32, 32, seed).permute(0, 2, 3, 1).numpy()
        np.savez(tmp_path / f"dataset/cifar10/{split}.npz", x=images, y=np.arange(count) % 10)
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/mobile.yml").write_text(CONFIG)
    return tmp_path


def tutorial_checkpoint(path, architecture, classes, criterion):
    network = nn.DataParallel(MODELS.get(architecture)(classes))
    saved = {"model": network.state_dict(), "optimizer": torch.optim.SGD(network.parameters()).state_dict()}
    torch.save(saved | {"epoch": 2, "criterion": criterion, "best_result": 50.0}, path)


def test_the_tutorials_config_trains_and_writes_its_files(folder, command):
    assert command("corrupt", "-dp", "dataset/cifar10", "--save", "dataset/CIFAR-10-C").code == 0
    ended = command("train", "-cp", "configs/mobile.yml", "-g", "0", "--json")
    results = json.loads(ended.out)
    (entry,), settings = results["evaluations"], results["training"]["settings"]
    assert (ended.code, results["provenance"]["seed"], results["training"]["validation_samples"]) == (0, 5, 3)
    assert [settings[key] for key in ("learning_rate", "weight_decay", "momentum", "milestones", "crop")] == [
        0.02,
        1e-5,
        0.8,
        [3, 6],
        4,
    ]
    assert (entry["data"]["source"], entry["metrics"]["clean_accuracy"]["n"]) == (str(folder / "dataset/CIFAR-10-C"), 2)
    for name in ("models/ckpt/last.pth", "graphs/Loss_CA.png", "graphs/Acc_CA.png", "loss_and_acc.txt", "mobile.yml"):
        assert (folder / "results" / name).is_file()
    alone = json.loads(
        command("corrupt", "-wp", "results/models/best/best.pth", "-dp", "dataset/CIFAR-10-C", "--json").out
    )
    assert alone["evaluations"][0]["metrics"]["mce"] == entry["metrics"]["mce"]


def test_check_translates_the_config_to_a_plan_and_notes_the_absent_set(folder, command):
    ended = command("check", "configs/mobile.yml")
    assert "CIFAR-10-C does not exist, so the corruptions are generated" in ended.err
    (folder / "plan.yaml").write_text(ended.out)
    assert stressmark.check("plan.yaml").plan == ended.out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mobilenetv2", "vgg", "mobile.yml:3:9: model.name"),
        ("lr: 0.02", "lr: fast", "mobile.yml:12:24: optimizer.lr"),
        ("n_cls: 10", "n_cls: 5", "the model has 5 classes"),
    ],
)
def test_a_fault_in_the_config_is_named(folder, command, old, new, message):
    (folder / "configs/mobile.yml").write_text(CONFIG.replace(old, new))
    ended = command("train", "-cp", "configs/mobile.yml")
    assert (ended.code, message in ended.err) == (2, True)


@pytest.mark.parametrize(
    ("architecture", "classes", "mean"), [("cifar_mobilenetv2", 100, 0.50707516), ("cifar_resnet18", 10, 0.49139968)]
)
def test_a_tutorial_checkpoint_needs_no_model_and_no_trust(command, architecture, classes, mean):
    tutorial_checkpoint("best.pth", architecture, classes, nn.CrossEntropyLoss())
    ended = command("corrupt", "-wp", "best.pth", "-dp", "dataset/cifar10", "--corruptions", "fog", "--json")
    model = json.loads(ended.out)["evaluations"][0]["model"]
    assert (model["source"], model["classes"], model["mean"][0]) == (f"builtin:{architecture}", classes, mean)


@pytest.mark.parametrize(("architecture", "mean"), [("cifar_resnet18", 0.49139968), ("cifar_cnn", None)])
def test_a_tutorial_checkpoint_keeps_its_normalisation_when_its_model_is_named(command, architecture, mean):
    tutorial_checkpoint("best.pth", architecture, 10, nn.CrossEntropyLoss())
    flags = ("-wp", "best.pth", "-dp", "dataset/cifar10", "--corruptions", "fog", "--severities", "1", "--json")
    model = json.loads(command("corrupt", "--model", f"builtin:{architecture}", *flags).out)["evaluations"][0]["model"]
    assert (model["mean"] and model["mean"][0]) == mean


def test_flags_can_name_the_corrupted_set_and_another_optimiser(folder):
    stressmark.save_corrupted("dataset/cifar10", "elsewhere", corruptions="fog", quiet=True)
    plan = training_plan("configs/mobile.yml", {"data": "elsewhere", "optimizer": "Adam"})
    sources = (plan.data.source, plan.training.data.source, plan.evaluations[0].clean_data.source)
    assert (sources, plan.training.momentum) == ((str(folder / "elsewhere"), "cifar10", "cifar10"), None)


def test_a_requirement_on_a_subset_says_so_and_a_missing_interval_spoils_no_table(folder, command):
    write_set(folder / "set", lambda name, severity: 40, count=160)
    flags = ("--model", "tests.corruption.helpers:Reader", "-dp", "set", "--corruptions", "fog", "--severities", "1")
    ended = command("corrupt", *flags, "--out", "first", "--require", "mce<=0.25")
    (verdict,) = (line for line in ended.err.splitlines() if line.startswith("met: "))
    assert "subset, 1 of 15 corruptions at severity 1" in verdict
    printed = command("corrupt", *flags, "--baseline", "first").out
    assert "normalized_mce (subset) 100.0% none 160" in " ".join(printed.split())
    assert "worst_cell_error (subset)" in printed
    assert "normalized_mce has no interval: it is the same for every resample." in printed


@pytest.mark.parametrize(
    "flags", [("--out", "set"), ("--out", "set/run"), ("--out", "configs"), ("--baseline", "absent")]
)
def test_nothing_is_saved_for_a_run_that_is_refused(folder, command, flags):
    ended = command("corrupt", "--model", "builtin:cifar_cnn", "-dp", "dataset/cifar10", "--save", "set", *flags)
    assert (ended.code, (folder / "set").exists()) == (2, False)


def test_a_checkpoint_whose_loss_would_run_code_is_refused(folder, command):
    tutorial_checkpoint("best.pth", "cifar_cnn", 10, Trap())
    ended = command("corrupt", "--model", "builtin:cifar_cnn", "-wp", "best.pth", "-dp", "dataset/cifar10")
    assert (ended.code, "--trust-pickle" in ended.err, (folder / "sprung").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("flags", "message"), [((), "Name a --model"), (("--save", "set", "--severities", "3"), "all five severities")]
)
def test_corrupt_says_what_it_lacks(command, flags, message):
    ended = command("corrupt", "--data", "dataset/cifar10", *flags)
    assert (ended.code, message in ended.err) == (2, True)
