import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from stressmark.models.prepared import preparing, rewrites
from stressmark.models.prepared.convolution import Convolution, FusedConvolution
from stressmark.models.prepared.preparing import prepare, respond
from stressmark.models.prepared.program import Program
from tests.exact import LABELS, POINTS, Wrapped, attack_points, value

pytestmark = pytest.mark.usefixtures("seeded")
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
needs_bfloat16 = pytest.mark.skipif(not rewrites.has_bfloat16(), reason="needs a processor with bfloat16")


def with_statistics(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.3)
            layer.running_var.uniform_(0.5, 2)
            layer.weight.data.uniform_(0.5, 1.5)
    return model.eval().requires_grad_(False)


def assert_prepared_alike(model, shape=(3, 16, 16)):
    """Compare on other inputs and another batch size than those of the preparation, and return what was applied."""
    preparation, batch = prepare(model, torch.rand(3, *shape)), torch.rand(7, *shape)
    assert preparation.dropped == {}
    tolerance = 1e-2 if preparing.NARROWED in preparation.applied else 5e-3
    for found, expected in zip(respond(preparation.program, batch), respond(model, batch), strict=True):
        assert (found - expected).norm() <= tolerance * expected.norm()
    return preparation.applied


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = (nn.Conv2d(inputs, 8, 3, padding=1) for inputs in (3, 8, 8))
        self.norm, self.head = nn.BatchNorm2d(8), nn.Linear(8 * 16 * 16, 5)

    def forward(self, batch):
        stem = self.stem((batch - 0.45) / 0.2).relu()
        branch = self.second(functional.relu(self.norm(self.first(stem)), inplace=True))
        branch += stem
        return self.head(branch.relu().view(len(batch), -1))


def test_a_residual_net_with_normalisation_before_a_padded_convolution():
    applied = assert_prepared_alike(with_statistics(Residual()))
    assert applied[:4] == ["traced", "batch_norm_folded", "channels_last", "convolutions_fused"]


def test_timms_batch_norm_subclass_is_folded_and_keeps_its_activation():
    layers = pytest.importorskip("timm.layers")
    model = nn.Sequential(nn.Conv2d(3, 4, 3), layers.BatchNormAct2d(4, act_layer=nn.SiLU), nn.Flatten())
    assert "batch_norm_folded" in assert_prepared_alike(with_statistics(model))


def test_hugging_faces_resnet_is_folded():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=3)
    network = with_statistics(transformers.ResNetForImageClassification(config))
    assert "batch_norm_folded" in assert_prepared_alike(lambda batch: network(batch).logits, (3, 32, 32))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_the_older_weight_norm_is_attacked_on_the_tuned_path():
    layer = nn.Linear(2, 2, bias=False)
    nn.init.eye_(layer.weight)
    run = attack_points(nn.utils.weight_norm(layer))
    assert (value(run), run.evaluations[0].details["preparation"]["applied"]) == (2 / 4, ["traced"])


@needs_onednn
@pytest.mark.parametrize("shape", [(64,), (5, 64), (2, 3, 64)])
def test_large_linear_layers_are_packed_on_any_axes_and_may_be_written_over(shape):
    layers = nn.Linear(64, 80), nn.ReLU(inplace=True), nn.Linear(80, 70, bias=False), nn.ReLU(inplace=True)
    model = with_statistics(nn.Sequential(*layers, nn.Flatten()))
    assert "linear_layers_packed" in assert_prepared_alike(model, shape)


def wide_network():
    layers = nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 16, 1, 2)
    return with_statistics(nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 90), nn.ReLU(), nn.Linear(90, 50)))


@needs_bfloat16
def test_gradients_in_bfloat16_leave_the_scores_as_they_were(monkeypatch):
    model, samples = wide_network(), torch.rand(3, 3, 16, 16)
    assert assert_prepared_alike(model)[-1] == "gradients_in_bfloat16"
    scores, gradient = respond(prepare(model, samples).program, samples)
    monkeypatch.setattr(rewrites, "has_bfloat16", lambda: False)
    exact_scores, exact_gradient = respond(prepare(model, samples).program, samples)
    assert torch.equal(scores, exact_scores)
    assert 1e-4 < (gradient - exact_gradient).norm() / exact_gradient.norm() < 1e-2


@needs_bfloat16
def test_gradients_that_nearly_cancel_stay_in_float32():
    first, head = nn.Linear(64, 128), nn.Linear(128, 3)
    with torch.no_grad():
        first.weight[64:] = 0.01 * first.weight[64:] - first.weight[:64]
        head.weight[:, 64:] = head.weight[:, :64]
    preparation = prepare(with_statistics(nn.Sequential(first, head)), torch.rand(3, 64))
    assert preparation.dropped == {"gradients_in_bfloat16": "its steps would gain less"}
    assert preparation.applied == ["traced", "linear_layers_packed"]


def test_a_convolution_that_is_read_twice_is_not_fused_with_one_reader():
    convolution, norm = nn.Conv2d(3, 4, 3).requires_grad_(False), with_statistics(nn.BatchNorm2d(4))
    assert_prepared_alike(lambda batch: ((raw := convolution(batch)).relu() * norm(raw)).flatten(1))


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, batch):
        return (batch * 255).round() / 255

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def test_a_custom_backward_pass_is_kept():
    run = attack_points(Wrapped(StraightThrough.apply), attack="pgd")
    assert (value(run), run.exit_code) == (2 / 4, 0)
    assert "backward pass" in run.evaluations[0].details["preparation"]["dropped"]["traced"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x + 1e-3 * random.random(),
        lambda x: x.flip(1) if random.random() < 1e-9 else x,
        lambda x: x + 1e-3 * torch.randn_like(x),
        lambda x: x if x.max() < 2 else x.flip(1),
    ],
)
def test_randomness_and_branches_are_never_frozen(forward):
    assert attack_points(Wrapped(forward), attack="fgsm").evaluations[0].details["preparation"]["applied"] == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [(lambda x: 2 * x, "it changed the outputs"), (torch.detach, "it changed the input gradients")],
)
def test_a_rewrite_that_changes_the_model_is_dropped_and_the_others_kept(change, reason, monkeypatch):
    monkeypatch.setitem(preparing.REWRITES, "faulty", lambda program: lambda batch: change(program(batch)))
    preparation = prepare(with_statistics(Residual()), torch.rand(3, 3, 16, 16))
    assert preparation.dropped == {"faulty": reason}
    assert "batch_norm_folded" in preparation.applied


def test_a_copy_that_goes_wrong_during_the_attack_is_given_up(monkeypatch):
    call = Program.__call__
    # Right on the few samples of the preparation, and too confident on a whole batch.
    monkeypatch.setattr(Program, "__call__", lambda self, x: call(self, x) + (len(x) > 3) * torch.tensor([0.05, 0]))
    run = attack_points(Wrapped(lambda x: x * 1), (POINTS.repeat(4, 0), LABELS.repeat(4)))
    assert value(run) == 2 / 4
    assert "disagreed" in run.evaluations[0].details["preparation"]["dropped"]["traced"]


@needs_onednn
@pytest.mark.parametrize("sides", [(13, 13), (16, 21)])
@pytest.mark.parametrize(
    ("channels", "size", "stride", "padding", "dilation", "groups", "winograd"),
    [
        *((channels, 3, 1, 1, 1, 1, False) for channels in (1, 3, 8)),
        *((3, size, stride, padding, 1, 1, False) for size, stride, padding in ((7, 2, 3), (4, 2, 1), (5, 1, 0))),
        (1, 5, 3, 2, 1, 1, False),
        (3, 4, 4, 0, 1, 1, False),
        (8, 1, 1, 2, 1, 1, False),
        (8, 3, 2, 1, 1, 1, False),
        (8, 1, 2, 0, 1, 1, False),
        (8, 1, 2, 1, 1, 1, False),
        (8, 4, 2, 1, 1, 1, False),
        (8, 2, 2, 0, 1, 1, False),
        (3, 6, 6, 0, 1, 1, False),
        (8, 6, 3, 4, 1, 1, False),
        (8, 3, 1, 2, 2, 4, False),
        (8, 3, 1, 1, 1, 1, True),
    ],
)
def test_fused_kernels_agree_with_torch(channels, size, stride, padding, dilation, groups, winograd, sides):
    weight, geometry = torch.randn(8, channels // groups, size, size), ((n, n) for n in (stride, padding, dilation))
    plain = Convolution(weight, torch.randn(8), *geometry, groups)
    batch = torch.randn(3, channels, *sides, requires_grad=True)
    shortcut = torch.randn_like(plain(batch)).requires_grad_()
    found, expected = FusedConvolution(plain, relu=True, winograd=winograd)(batch, shortcut), plain(batch) + shortcut
    mix = torch.randn_like(expected) * (expected.abs() > 1e-2)
    torch.testing.assert_close(found, expected.relu(), atol=1e-3, rtol=1e-3)
    gradients = [torch.autograd.grad(output, (batch, shortcut), mix) for output in (found, expected.relu())]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
