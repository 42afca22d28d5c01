"""Square and the standard protocol, beside the implementations of their authors."""

from functools import partial

import torch
from torch import nn

import stressmark
from benchmarks import samples
from benchmarks.peers import survivors
from benchmarks.timing import header, row, timed
from stressmark.core.settings import format_budget

COLUMNS = ("Model", "Budget", "n", "Survivors: ours", "Reference", "Seconds: ours", "Reference", "Ratio")


def _compare(title: str, model: nn.Module, data: samples.Labelled, norm: str, eps: float, attack: str) -> None:
    from pyautoattack import AutoAttack

    version = {"version": "standard"} if attack == "autoattack" else {"version": "custom", "attacks": [attack]}
    peer = AutoAttack(model, norm=norm.capitalize(), eps=eps, seed=0, device="cpu", **version)
    chosen = attack if attack == "autoattack" else {"kind": attack, "rescale": False}
    seconds, run = timed(
        partial(stressmark.attack, model, data, norm=norm, eps=eps, attack=chosen, device="cpu", quiet=True)
    )
    peer_seconds, (examples, _) = timed(lambda: peer.run_standard_evaluation(*data, batch_size=250))
    counts = (sum(run.samples()["robust"].to_pylist()), int(torch.sum(survivors(model, examples, data))))
    times = (f"{seconds:.1f}", f"{peer_seconds:.1f}", f"{peer_seconds / seconds:.1f}x")
    row(title, f"{norm} {format_budget(eps)}", len(data[1]), *counts, *times)


def square() -> None:
    header("Square with 5,000 queries", *COLUMNS)
    resnet4b = samples.checkpoint("resnet4b", "cifar10_resnet4b_adv")
    _compare("ResNet-4B", resnet4b, samples.cifar10(100), "linf", 8 / 255, "square")
    _compare("ResNet-4B", resnet4b, samples.cifar10(100), "l2", 1.5, "square")


def protocol() -> None:
    header("The standard protocol", *COLUMNS)
    resnet4b = samples.checkpoint("resnet4b", "cifar10_resnet4b_adv")
    _compare("ResNet-4B", resnet4b, samples.cifar10(100), "linf", 4 / 255, "autoattack")
    _compare("ResNet-4B", resnet4b, samples.cifar10(100), "l2", 0.75, "autoattack")
