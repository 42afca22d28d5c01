import subprocess
import sys
import threading

import pytest
import torch
from torch import nn

GAIN = 1.0

NET = """
import dataclasses
import torch
from torch import nn
import my_parts

@dataclasses.dataclass
class Settings:
    tags: frozenset = frozenset({"a", "b", "c"})

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.memory, self.settings, self.act = nn.Linear(2, 2), nn.GRU(2, 2), Settings(), torch.tanh
        self.linear.register_forward_hook(lambda module, inputs, output: output * 2)

    @torch.no_grad()
    def forward(self, x):
        import my_late_part
        return my_parts.scale(self.linear(x)) + my_late_part.SHIFT
"""


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.temperature, self.act = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), 1.0, torch.tanh
        self.register_buffer("shift", torch.zeros(2), persistent=False)

    def forward(self, x):
        return GAIN * self.act(self.inner(x)) / self.temperature + self.shift


def write_net(folder):
    folder.mkdir()
    (folder / "net.py").write_text(NET)
    (folder / "my_parts.py").write_text("def scale(x):\n    return x * 3\n")
    (folder / "my_late_part.py").write_text("SHIFT = 1\n")
    return f"{folder}/net.py:Net"


CHANGES = {
    "weight": lambda net, patch: net.inner[0].weight.data.add_(1e-6),
    "unsaved buffer": lambda net, patch: net.shift.add_(1),
    "attribute": lambda net, patch: patch.setattr(net, "temperature", 2.0),
    "function attribute": lambda net, patch: patch.setattr(net, "act", torch.sin),
    "layer": lambda net, patch: net.inner.__setitem__(1, nn.SiLU()),
    "hook": lambda net, patch: net.inner.register_forward_hook(lambda module, inputs, output: -output),
    "method": lambda net, patch: patch.setattr(Scaled, "forward", lambda self, x: x),
    "global": lambda net, patch: patch.setitem(globals(), "GAIN", -1.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_changes_a_live_model_changes_its_hash(load, monkeypatch, change):
    net = Scaled()
    before = load(net)
    CHANGES[change](net, monkeypatch)
    after = load(net)
    assert before.reusable
    assert after.reusable
    assert after.hash != before.hash


def test_settings_count_and_the_mode_does_not(load):
    net = Scaled()
    variants = [{}, {"mean": 0.5}, {"std": 0.5}, {"outputs": "logits"}, {"output_key": "a"}]
    assert len({load(net, **settings).hash for settings in variants}) == len(variants)
    assert load(net.train()).hash == load(net.eval().requires_grad_(False)).hash


def test_a_model_with_state_that_cannot_be_read_is_not_reusable(load):
    net = Scaled()
    net.lock = threading.Lock()
    assert not load(net).reusable


@pytest.mark.parametrize("file", ["net.py", "my_parts.py", "my_late_part.py"])
def test_an_edit_to_any_source_file_changes_the_hash(load, tmp_path, file):
    source = write_net(tmp_path / "a")
    before = load(source).hash
    with (tmp_path / "a" / file).open("a") as opened:
        opened.write("SHIFT = 2\n")
    assert load(source).hash != before


def test_the_hash_is_the_same_in_another_folder_and_process(load, scores, tmp_path):
    model = load(write_net(tmp_path / "a"))
    assert model.reusable
    assert scores(model, torch.rand(4, 2)).shape == (4, 2)
    code = "import sys; from stressmark.models.loading import *; print(load_model(ModelSpec(source=sys.argv[1])).hash)"
    printed = subprocess.check_output([sys.executable, "-c", code, write_net(tmp_path / "b")], text=True)
    assert printed.strip() == model.hash
