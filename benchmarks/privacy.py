"""Membership audits: their strength and cost on an overfitted network, and their size on a million records."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

import stressmark
from benchmarks import samples
from benchmarks.footprint import COMMAND, peak_megabytes
from benchmarks.timing import header, row, timed
from stressmark.training.recipe import Recipe
from stressmark.training.trainer import train

RECIPE = {"epochs": 30, "optimizer": "adam", "learning_rate": 0.005}


def three_layers() -> nn.Module:
    first, second = (
        [nn.Conv2d(*channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()] for channels in ((3, 16), (16, 32))
    )
    return nn.Sequential(samples.Normalise([0.5], [0.25]), *first, *second, nn.Flatten(), nn.Linear(2048, 10))


def rmia_against_shadow_models(count: int = 2500) -> None:
    images, labels = samples.cifar10(2 * count, "train_0")
    members, others = (images[:count], labels[:count]), (images[count:], labels[count:])
    target = train(three_layers, *members, Recipe(**RECIPE), seed=2**20)
    given = {"population": samples.cifar10(2 * count, "train_1"), "reference_model": three_layers, "recipe": RECIPE}
    audit = partial(stressmark.audit, target, members, others, device="cpu", quiet=True, **given)
    header(
        f"A 3-layer CNN on {count:,} CIFAR-10 images", "Attack", "Reference models", "AUC", "TPR at 1% FPR", "Seconds"
    )
    four, tempered = "shokri,gmia,lira,rmia", {"kind": "rmia", "temperature": 2}
    for attacks, models in (("rmia", 4), (tempered, 4), ("shokri", 4), (four, 4), (four, 32)):
        seconds, run = timed(partial(audit, attack=attacks, reference_models=models))
        for entry in (entry for entry in run.evaluations if not entry.baseline):
            auc, tpr = (entry.metrics[name].value for name in ("auc", "tpr_at_1_fpr"))
            name = entry.variant["attack"] + " at temperature 2" * (attacks is tempered)
            row(name, models, f"{auc:.3f}", f"{tpr:.1%}", f"{seconds:.1f}" + ", together" * (attacks is four))
    accuracies = (run.metrics[name].value for name in ("member_accuracy", "non_member_accuracy"))
    print("\nThe network is right on {:.1%} of the members and {:.1%} of the others.".format(*accuracies))


def null_test(count: int = 500, seeds: int = 20) -> None:
    header("Two sets that the model never saw, drawn anew for each seed", "Seeds", "AUC intervals that cover 0.5")
    model, (images, labels), aucs = samples.checkpoint("resnet20", "cifar10_resnet20"), samples.cifar10(5000), []
    for seed in range(seeds):
        sides = np.random.default_rng(seed).permutation(len(labels))[: 2 * count].reshape(2, count)
        run = stressmark.audit(model, *((images[rows], labels[rows]) for rows in sides), seed=seed, quiet=True)
        aucs.append(run.metrics["auc"])
    row(seeds, sum(auc.low <= 0.5 <= auc.high for auc in aucs))


def a_million_records() -> None:
    header(
        "RMIA on saved outputs of 4 reference models, the whole command", "Records", "Population", "Seconds", "Peak MiB"
    )
    for count in (10_000, 250_000, 500_000, 1_000_000):
        draws, total = np.random.default_rng(0), count + count // 10
        member, trained = (draws.random(total) < 0.5) & (np.arange(total) < count), draws.random((2, total)) < 0.5
        trained, ease = np.stack([trained, ~trained], 1).reshape(4, total), draws.normal(size=total)
        odds = ease + np.vstack([member, trained]) + draws.normal(size=(5, total))
        logits = np.stack([odds, 0 * odds], 2, dtype=np.float32)
        arrays = {"member": member, "label": np.zeros(total, np.int8), "population": np.arange(total) >= count}
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(
                file := Path(scratch, "saved.npz"),
                logits=logits[0],
                reference_logits=logits[1:],
                reference_member=trained,
                **arrays,
            )
            command = [COMMAND, "audit", "--predictions", file, "-q", "--out"]
            seconds, peaks = np.transpose(
                [timed(partial(peak_megabytes, [*command, Path(scratch, to)])) for to in "abc"]
            )
        row(f"{count:,}", f"{total - count:,}", f"{np.median(seconds):.1f}", f"{peaks.max():.0f}")
