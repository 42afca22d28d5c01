"""Whatever decides a result is in its key: after one change, a used folder gives what a fresh one does."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.exact import Wrapped
from tests.runner import cases
from tests.runner.cases import tables

pytestmark = pytest.mark.usefixtures("no_report")

FGSM = {"attack": "fgsm", "keep_scores": True}
# The seed orders the samples, so with several it would enter the key through them.
ONE = {"rows": [0]}
# At a constant rate, nothing else in a recipe tells its length.
BRIEF, LONGER = ({"recipe": {"epochs": epochs, "batch_size": 16, "schedule": "constant"}} for epochs in (1, 8))


def noisy(model):
    return nn.Sequential(Wrapped(lambda x: x + 0.1 * torch.randn_like(x)), model)


def nudged(model):
    """Changes the scores by too little for a witness to notice."""
    with torch.no_grad():
        [*model.parameters()][-1].add_(1e-5)
    return model


def relabelled(records):
    return records[0], np.roll(records[1], 1)


CHANGES = {
    "weights": (cases.evasion, FGSM, {"change": nudged}),
    "draws": (cases.evasion, FGSM | {"change": noisy, "draws": 2}, {"draws": 3}),
    "a random model's seed": (cases.evasion, FGSM | ONE | {"change": noisy, "draws": 2}, {"seed": 1}),
    "queries": (cases.evasion, {"attack": "square", "knowledge": "scores", "queries": 5}, {"queries": 10}),
    "quantize": (cases.evasion, FGSM, {"quantize": True}),
    "patch": (cases.evasion, FGSM | {"patch": 2}, {"patch": 3}),
    "targets": (
        cases.evasion,
        FGSM | {"targeter": {"kind": "offset", "offset": 1}},
        {"targeter": {"kind": "offset", "offset": 2}},
    ),
    "a corruption's seed": (cases.corruption, ONE | {"corruptions": "gaussian_noise,impulse_noise"}, {"seed": 1}),
    "severities": (cases.corruption, {"severities": 1}, {"severities": 5}),
    "a detector's goal": (cases.detection, {}, {"goal": "fabricate"}),
    "a phrase": (cases.speech, {"target": "AC", "steps": 2}, {"target": "BB"}),
    "a texture's steps": (cases.tracking, {"steps": 1}, {"steps": 2}),
    "a victim's epochs": (cases.poisoning, BRIEF, LONGER),
    "the poisoned class": (cases.poisoning, BRIEF, {"source": 1}),
    "a reference's epochs": (cases.privacy, BRIEF, LONGER),
    "the population's labels": (
        cases.privacy,
        BRIEF | {"offline": True},
        {"population": relabelled(cases.records(2, 96))},
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_gives_the_table_of_a_fresh_folder(name, tmp_path):
    job, settings, change = CHANGES[name]
    before = tables(job(tmp_path, out=tmp_path / "run", **settings))
    after = tables(job(tmp_path, out=tmp_path / "run", **settings | change))
    assert before != after == tables(job(tmp_path, **settings | change))
