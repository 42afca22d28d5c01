import numpy as np
import pytest
import torch
from torch import nn

import stressmark
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import Context
from stressmark.runner.objections import unfit_warning
from stressmark.store.folder import RunFolder
from tests.exact import linear_problem

pytest.importorskip("art")

IMAGES, LABELS = np.random.default_rng(0).integers(256, size=(60, 1, 6, 6), dtype=np.uint8), np.arange(60) % 2


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 2))


def extract(pool, require=(), **args):
    data = {"source": (IMAGES[:20].astype(np.float32), LABELS[:20]), "range": [0, 255]}
    copying = {"pool": {"source": (pool, LABELS[20:])}, "substitute": network, "args": {"nb_epochs": 1} | args}
    plan = {"model": {"source": network()}, "data": data, "evaluations": [{"kind": "extraction"} | copying]}
    return stressmark.run(plan | {"require": list(require)}, quiet=True)


def test_the_pool_is_read_on_the_scale_of_the_data():
    assert extract(IMAGES[20:].astype(np.float32)).evaluation().details["queries"] >= 40


def test_a_copy_from_a_few_answers_meets_no_requirement():
    run = extract(IMAGES[20:].astype(np.float32), ["agreement_rate <= 1"], nb_stolen=8)
    (check,) = run.requirements
    assert (check.met, "lower bound" in check.caution) == (False, True)
    assert unfit_warning(run.evaluation(), "agreement_rate") == "weak_attack"


def test_a_pool_that_would_be_darker_than_the_data_is_refused():
    with pytest.raises(stressmark.InputError, match="divided by 255"):
        extract(IMAGES[20:])


@pytest.mark.parametrize(("given", "read"), [(None, 1), (0, 0), (2, 2)])
def test_a_further_set_keeps_an_offset_of_its_own(given, read):
    context = Context(None, None, 0, "auto", None, DataSpec(source="test", class_offset=1))
    assert context.read_alike(DataSpec(source="train", class_offset=given)).class_offset == read


class Stuck(nn.Linear):
    """Its training diverges at the first step."""

    def __init__(self):
        super().__init__(12, 4)

    def forward(self, inputs):
        return super().forward(inputs) + (0 * self.bias).sqrt()


def test_a_copy_that_learnt_nothing_does_not_pass_for_a_model_that_is_hard_to_copy():
    model, inputs, labels = linear_problem(4, count=400)
    copying = {"kind": "extraction", "pool": {"source": (inputs[200:], labels[200:])}, "substitute": Stuck}
    plan = {"model": {"source": model}, "data": {"source": (inputs[:200], labels[:200])}, "evaluations": [copying]}
    entry = stressmark.run(plan, quiet=True).evaluation()
    assert entry.metrics["agreement_rate"].value == pytest.approx(float(torch.eq(labels[:200], 0).double().mean()))
    assert (entry.status, "constant_copy" in {one.code for one in entry.findings}) == ("inconclusive", True)


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 255), (-1, 1)])
def test_an_inversion_starts_from_8_bit_pictures_on_the_scale_of_the_data(low, high, as_file, tmp_path):
    np.save(file := tmp_path / "starts.npy", IMAGES[:2])
    scaled = (low + (high - low) * (IMAGES / 255)).astype(np.float32)
    inverting = {"kind": "inversion", "starts": file if as_file else IMAGES[:2], "args": {"max_iter": 1}}
    data = {"source": (scaled, LABELS), "range": [low, high]}
    run = stressmark.run({"model": {"source": network()}, "data": data, "evaluations": [inverting]}, quiet=True)
    starts = [one.clean for one in RunFolder(run.folder).read_examples(run.evaluation())]
    np.testing.assert_allclose(starts, scaled[:2], atol=1e-4)


@pytest.mark.parametrize(
    "evaluation",
    [
        {"kind": "extraction", "pool": {"source": (IMAGES[20:], LABELS[20:])}, "substitute": network},
        {"kind": "inversion", "args": {"max_iter": 1}},
    ],
    ids=lambda one: one["kind"],
)
def test_answers_that_depend_on_the_batch_are_inconclusive(evaluation):
    model = nn.Sequential(network(), nn.BatchNorm1d(2, track_running_stats=False))
    # The first image is the brightest, so it gets the same scores in any pair.
    model[0][1].load_state_dict({"weight": torch.tensor([[1.0], [-1.0]]).expand(2, 36), "bias": torch.zeros(2)})
    images = np.concatenate([IMAGES[:1] | 192, IMAGES[1:20] // 2])
    plan = {"model": {"source": model}, "data": {"source": (images, LABELS[:20])}, "evaluations": [evaluation]}
    entry = stressmark.run(plan, quiet=True).evaluation()
    assert (entry.status, "batch_dependent" in {one.code for one in entry.findings}) == ("inconclusive", True)


@pytest.mark.parametrize(("steps", "hit_rate"), [(1, 0.5), (200, 1)])
def test_an_inversion_that_was_cut_short_is_warned_of(steps, hit_rate):
    model = network()
    # Class 1 wins once the pixels' mean is above 0.75, and the search starts at 0.5.
    model[1].load_state_dict({"weight": torch.tensor([[0], [0.2]]).expand(2, 36), "bias": torch.tensor([5.4, 0])})
    inverting = {"kind": "inversion", "args": {"max_iter": steps}}
    plan = {"model": {"source": model}, "data": {"source": (IMAGES, LABELS)}, "evaluations": [inverting]}
    entry = stressmark.run(plan, quiet=True).evaluation()
    assert entry.metrics["target_hit_rate"].value == hit_rate
    assert ("weak_attack" in {one.code for one in entry.findings}) == (hit_rate < 1)
