import functools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from stressmark.models.cudnn import exact_cudnn


class Restless(nn.Module):
    """Writes to all that it has."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 2), nn.BatchNorm1d(2)
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("last", torch.zeros(2))
        self.plain, self.calls, self.history = torch.ones(2), 0, {"sizes": []}

    def forward(self, x):
        self.linear.weight.data.mul_(0.5)
        self.linear.bias.add_(1)
        self.plain.add_(1)
        self.calls += 1
        self.history["sizes"].append(len(x))
        y = self.norm(self.linear(x))
        self.total += y.sum(0)
        self.last, self.added = y[0], True
        return y


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_model_is_handed_back_as_it_came(load, calibrated, error):
    net = Restless()
    net.linear.eval()
    net.norm.bias.requires_grad_(False)
    gradient = net.linear.weight.grad = torch.ones(2, 3)
    tensors = net.state_dict(keep_vars=True)
    values = {name: (tensor.detach().clone(), tensor.data_ptr()) for name, tensor in tensors.items()}
    model = load(net)

    def run():
        with calibrated(model, torch.rand(4, 3)) as classifier:
            assert net.calls == 0
            assert not any(part.training for part in net.modules())
            assert not any(tensor.requires_grad for tensor in net.parameters())
            classifier(torch.rand(4, 3, requires_grad=True)).sum().backward()
            raise error("stop")

    with pytest.raises(error, match="stop"):
        run()
    for name, tensor in net.state_dict(keep_vars=True).items():
        assert tensor is tensors[name]
        assert torch.equal(tensor, values[name][0])
        assert tensor.data_ptr() == values[name][1]
    assert [part.training for part in net.modules()] == [True, False, True]
    assert [tensor.requires_grad for tensor in net.parameters()] == [True, True, True, False]
    assert net.linear.weight.grad is gradient
    assert net.linear.bias.grad is None
    assert not net.total.requires_grad
    assert (net.plain.tolist(), net.calls, net.history) == ([1, 1], 0, {"sizes": []})
    assert not hasattr(net, "added")
    assert load(net).hash == model.hash


def test_train_mode_gives_eval_modes_scores_and_a_note(load, scores):
    net, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()), torch.rand(6, 3)
    model = load(net)
    assert [finding.code for finding in model.findings] == ["train_mode"]
    assert_close(scores(model, x), net.eval()(x))
    assert load(net).findings == []


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_older_weight_norm_can_be_lent(load, scores):
    net, x = nn.utils.weight_norm(nn.Linear(3, 2)), torch.rand(4, 3)
    weight = net.weight
    found = scores(load(net), x)
    assert net.weight is weight
    assert_close(found, net(x))


def test_a_model_built_in_inference_mode_can_be_lent(load, scores):
    with torch.inference_mode():
        net = nn.Linear(3, 2)
    x = torch.rand(4, 3)
    assert_close(scores(load(net), x), x @ net.weight.detach().T + net.bias.detach())


class Service:
    def __init__(self, net):
        self.nets = [net]

    def predict(self, x):
        return self.nets[0](x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: lambda x: net(x),
        lambda net: net.forward,
        lambda net: Service(net).predict,
        lambda net: functools.partial(lambda inner, x: inner(x), net),
    ],
)
def test_a_module_behind_a_callable_is_lent_too(load, scores, wrap):
    net, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()), torch.rand(6, 3)
    model = load(wrap(net))
    found = scores(model, x)
    assert net.training
    assert_close(found, net.eval()(x))
    assert (model.reusable, model.parameters) == (False, 24)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_live_script_is_lent_too(load, scores):
    net, x = torch.jit.script(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())), torch.rand(6, 3)
    model = load(net)
    found = scores(model, x)
    assert all(part.training for part in net.modules())
    assert all(tensor.requires_grad for tensor in net.parameters())
    assert_close(found, net.eval()(x))
    assert model.reusable
    assert load(net).hash == model.hash
    next(net.parameters()).data += 1
    assert load(net).hash != model.hash


def test_loading_and_calibrating_leave_the_random_state_alone(load, calibrated):
    x = torch.rand(4, 1, 8, 8)
    state = torch.get_rng_state()
    with calibrated(load("builtin:digits_cnn"), x), calibrated(load(lambda x: torch.randn(len(x), 2)), x):
        assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_comes_back_from_the_gpu(load):
    net, x = nn.Linear(3, 2), torch.rand(4, 3)
    model = load(net, mean=0.5)
    with model.in_use(torch.device("cuda")):
        model.classifier.calibrate(x.cuda())
        found = model.classifier(x.cuda()).cpu()
    assert_close(found, net(x - 0.5))


def test_what_a_users_hook_records_is_kept(load, scores):
    net, sizes = nn.Linear(3, 2), []
    net.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    scores(load(net), torch.rand(9, 3))
    assert sizes[-1] == 9


@pytest.mark.parametrize(("layer", "uses_cudnn"), [(nn.Conv1d(2, 2, 1), True), (nn.GRU(2, 2), False)])
def test_a_gpu_gets_no_tf32_and_a_recurrent_model_no_cudnn(layer, uses_cudnn):
    cudnn = torch.backends.cudnn
    with exact_cudnn(nn.Sequential(layer), torch.device("cuda")):
        assert (cudnn.enabled, cudnn.allow_tf32) == (uses_cudnn, False)
    assert (cudnn.enabled, cudnn.allow_tf32) == (True, True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_recurrent_classifier_has_gradients_on_a_gpu(load):
    model, x = load(nn.GRU(4, 2, batch_first=True).eval()), torch.rand(3, 5, 4, device="cuda", requires_grad=True)
    with model.in_use(x.device):
        assert torch.autograd.grad(model.classifier.module(x)[0].sum(), x)[0].any()
