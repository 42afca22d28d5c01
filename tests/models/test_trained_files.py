import warnings

import pytest
import torch
from torch import nn

from stressmark import InputError
from tests.exact import value
from tests.models.trained import trained_in


@pytest.fixture
def net(seeded):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2)).eval()


@pytest.mark.parametrize(
    "save", [torch.save, lambda net, path: torch.jit.script(net).save(path)], ids=["pickled", "script"]
)
def test_a_model_file_is_evaluated_with_the_weights_that_it_was_trained_to(net, load, tmp_path, save):
    with warnings.catch_warnings(action="ignore"):
        save(net, file := tmp_path / "net.pt")
    run = trained_in(tmp_path / "run", file, epochs=8, trust_pickle=True)
    assert value(run, "clean_accuracy") > 0.95
    trained = load(file, weights=tmp_path / "run" / "best.safetensors", trust_pickle=True)
    assert trained.hash != load(file, trust_pickle=True).hash


def test_an_exported_program_is_refused_before_training(net, tmp_path):
    torch.export.save(torch.export.export(net, (torch.rand(4, 3, 6, 6),)), file := tmp_path / "net.pt2")
    with pytest.raises(InputError, match="an exported program cannot be trained"):
        trained_in(tmp_path / "run", file)
