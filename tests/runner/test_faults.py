"""A fault of one sample, or a batch that is too large, stays that small in every kind and task."""

import math
import sys

import pytest
import torch

import stressmark
from stressmark import InputError, StressmarkError
from stressmark.core.seeds import seeded_globals
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from stressmark.models.calibration import decide
from stressmark.models.classifier import Classifier
from stressmark.training.batches import Labelled
from stressmark.training.recipe import Recipe
from stressmark.training.trainer import Trainer
from tests.runner import cases
from tests.runner.cases import tables

pytestmark = pytest.mark.usefixtures("no_report")

DRAWN = open_data(DataSpec(source=cases.IMAGES), seed=0, class_names=None).rows.tolist()


def watched(check):
    def change(model):
        model.register_forward_pre_hook(lambda module, given: check(module, given[0]))
        return model

    return change


def fitting(most):
    def check(module, batch):
        # The look at the values keeps the model from being traced.
        if batch[0].sum() < math.inf and len(batch) > most:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes")

    return watched(check)


def refusing(sample, slack=0.02):
    def check(module, batch):
        if any(one.shape == sample.shape and (one - sample).abs().max() < slack for one in batch):
            raise ValueError("not this one")

    return watched(check)


def codes(run):
    return {finding.code for finding in run.evaluations[0].findings}


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        (cases.evasion, {"attack": "pgd", "steps": 5}),
        (cases.evasion, {"attack": "fgsm", "norm": "l2", "eps": 0.1, "certify": 0.1, "certify_draws": 50}),
        (cases.corruption, {}),
        (cases.privacy, {"attack": "label-only"}),
    ],
)
def test_out_of_memory_halves_the_batch_and_gives_that_batch_sizes_table(case, settings, tmp_path):
    halved = case(tmp_path, fitting(8), batch_size=32, **settings)
    assert tables(halved) == tables(case(tmp_path, fitting(8), batch_size=8, **settings))
    assert (halved.evaluations[0].not_evaluated, "out_of_memory" in codes(halved)) == (0, True)


def test_a_model_that_barely_fits_is_attacked_by_its_gradients(tmp_path):
    def check(module, batch):
        if batch[0].sum() < math.inf and len(batch) > (1 if batch.requires_grad else 3):
            raise torch.OutOfMemoryError

    entry = cases.evasion(tmp_path, watched(check), attack="fgsm").evaluation()
    assert (entry.details["threat"]["knowledge"], entry.not_evaluated) == ("gradients", 0)
    assert entry.metrics == cases.evasion(tmp_path, attack="fgsm").evaluation().metrics
    with pytest.raises(InputError, match="Memory ran out as the model was tried"):
        cases.evasion(tmp_path, fitting(2))


def test_want_of_memory_does_not_pass_for_independence_of_the_batch(tmp_path):
    with pytest.raises(InputError, match="Memory ran out as the model was tried"):
        cases.detection(tmp_path, fitting(1))


def test_want_of_memory_on_a_tensor_does_not_pass_for_a_function_of_arrays():
    def model(batch):
        if isinstance(batch, torch.Tensor):
            raise torch.OutOfMemoryError
        return batch.reshape(len(batch), -1)[:, :4]

    with pytest.raises(InputError, match="Memory ran out as the model was tried"):
        stressmark.attack(model, cases.IMAGES, eps=0.01, quiet=True)


def test_probes_that_do_not_fit_at_once_still_tell_logits_from_probabilities():
    def run(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return torch.cat([batch, 1 - batch], dim=1)

    real = torch.tensor([[0.2], [0.7]])
    assert decide(run(real), None, "auto", real, run).scale == "logits"


def test_a_model_that_exits_does_not_pass_for_a_finished_run(tmp_path):
    with pytest.raises(StressmarkError, match=r"sys\.exit"):
        cases.evasion(tmp_path, watched(lambda module, batch: sys.exit()))


def test_a_detector_and_a_recogniser_go_on_too(tmp_path):
    for case in (cases.detection, cases.speech):
        halved = case(tmp_path, fitting(3), batch_size=8)
        assert (halved.evaluation().not_evaluated, "out_of_memory" in codes(halved)) == (0, True)


def test_a_halved_batch_is_kept_for_the_next_run(tmp_path):
    sizes = []

    def check(module, batch):
        sizes.append(len(batch))
        if len(batch) > 8:
            raise torch.OutOfMemoryError

    # The hook is part of the model's hash, so it must hold nothing that changes.
    cases.evasion(tmp_path, change := watched(check), batch_size=32, attack="fgsm", out=tmp_path)
    sizes.clear()
    again = cases.evasion(tmp_path, change, batch_size=32, attack="bim", out=tmp_path)
    assert (max(sizes), "out_of_memory" in codes(again)) == (8, True)


def test_training_in_parts_takes_the_same_steps():
    def trained(change):
        with seeded_globals(0):
            network = change(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 4)))
        (classifier := Classifier(network)).calibrate(cases.IMAGES[0][:3])
        trainer = Trainer(classifier, Labelled(*cases.IMAGES), Recipe(epochs=1, batch_size=20))
        trainer.run_epoch()
        return trainer

    whole, in_parts = trained(cases.same), trained(fitting(6))
    assert (whole.at_once, in_parts.at_once) == (None, 5)
    torch.testing.assert_close(in_parts.weights(), whole.weights())


def test_a_poisoning_goes_on_when_memory_runs_out(tmp_path):
    run = cases.poisoning(tmp_path, fitting(8), defense="spectral")
    assert (run.evaluation().not_evaluated, "out_of_memory" in codes(run)) == (0, True)


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        (cases.evasion, {}),
        (cases.evasion, {"attack": "square", "queries": 20}),
        (cases.evasion, {"attack": "fgsm", "defense": "noise:0.001"}),
        (cases.evasion, {"attack": "fgsm", "norm": "l2", "certify": 0.001, "certify_draws": 20}),
        (cases.evasion, {"attack": "universal", "steps": 3}),
        (cases.corruption, {}),
    ],
)
def test_a_sample_that_raises_is_not_evaluated_wherever_it_comes(case, settings, tmp_path):
    # The first that is drawn is among those on which the model is tried out.
    for row in (DRAWN[0], DRAWN[-1]):
        run = case(tmp_path, refusing(cases.IMAGES[0][row]), **settings)
        table = run.samples().to_pydict()
        failed = {
            index: error
            for index, error, done in zip(*map(table.get, ("index", "error", "evaluated")), strict=True)
            if not done
        }
        assert failed == ({row: "ValueError: not this one"} if row in table["index"] else {})


def test_it_is_the_same_for_the_other_kinds_and_tasks(tmp_path):
    tested = torch.from_numpy(cases.records(1)[0][5]) / 255
    runs = [
        cases.poisoning(tmp_path, refusing(tested)),
        cases.privacy(tmp_path, refusing(tested)),
        cases.privacy(tmp_path, refusing(tested), attack="label-only"),
        *(cases.detection(tmp_path, refusing(image, 1e-6)) for image, _ in cases.SCENES),
    ]
    assert [run.evaluations[0].not_evaluated for run in runs] == [1] * len(runs)


def test_a_model_that_raises_only_under_attack_loses_that_sample(tmp_path):
    sample = cases.IMAGES[0][3]

    def check(module, batch):
        if any(0 < (one - sample).abs().max() < 0.6 for one in batch):
            raise ValueError("not near this one")

    for case, settings in (
        (cases.evasion, {"attack": "pgd", "steps": 2}),
        (cases.evasion, {"attack": "fgsm", "defense": "noise:0.001"}),
        (cases.evasion, {"attack": "fgsm", "norm": "l2", "certify": 0.001, "certify_draws": 20}),
    ):
        assert case(tmp_path, watched(check), **settings).evaluations[0].not_evaluated == 1
    sample = torch.from_numpy(cases.records(1)[0]) / 255
    right = cases.small_cnn()(sample).argmax(1).numpy() == cases.records(1)[1]
    sample = sample[right.argmax()]
    for distance in ("noise", "l2"):
        run = cases.privacy(tmp_path, watched(check), attack={"kind": "label-only", "distance": distance})
        assert run.evaluations[0].not_evaluated == 1
