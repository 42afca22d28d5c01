import warnings
from contextlib import contextmanager

import pytest
import torch

from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from tests.exact import budget_between, distances_to_boundary, linear_problem


@pytest.fixture
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def load(seeded):
    def load(source, *, seed=0, trust_pickle=False, **settings):
        return load_model(ModelSpec(source=source, **settings), seed=seed, trust_pickle=trust_pickle)

    return load


@pytest.fixture
def calibrated():
    @contextmanager
    def calibrated(model, batch):
        with model.in_use(torch.device("cpu")):
            model.classifier.calibrate(batch[:4])
            yield model.classifier

    return calibrated


@pytest.fixture
def scores(calibrated):
    def scores(model, batch):
        with calibrated(model, batch) as classifier:
            return classifier(batch)

    return scores


@pytest.fixture
def problem():
    """A linear model with samples, a budget and the exact robust accuracy."""
    model, inputs, labels = linear_problem(4, (3, 4, 4), count=24)
    distances = distances_to_boundary(model, inputs, labels, "linf")
    eps = budget_between(distances)
    return model, (inputs, labels), eps, float((distances > eps).double().mean())


@pytest.fixture
def export(tmp_path):
    def export(module, example, *, fixed=False, outputs=("y",), **options):
        axes = None if fixed else {name: {0: "n"} for name in ("x", *outputs)}
        path = tmp_path / "net.onnx"
        with warnings.catch_warnings(action="ignore"):
            options |= {"input_names": ["x"], "output_names": list(outputs), "dynamic_axes": axes}
            torch.onnx.export(module, example, path, dynamo=False, **options)
        return str(path)

    return export
