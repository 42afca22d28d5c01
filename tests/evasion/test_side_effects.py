import copy
import random

import numpy as np
import pytest
import torch

from tests.exact import attack_points, column, findings, images_for, small_cnn


def state_of(model):
    return (
        [(name, tensor.tolist()) for name, tensor in model.state_dict().items()],
        [module.training for module in model.modules()],
        [
            (weight.requires_grad, None if weight.grad is None else weight.grad.tolist())
            for weight in model.parameters()
        ],
    )


def test_a_model_in_train_mode_gives_the_figures_of_eval_mode_with_a_note():
    model = small_cnn()
    data = images_for(model)
    expected, run = (attack_points(one, data, eps=0.01) for one in (model, copy.deepcopy(model).train()))
    assert run.samples().equals(expected.samples())
    assert findings(run)["train_mode"].level == "note"


def interrupt(model, x, y):
    model(x)
    raise KeyboardInterrupt


def vandal(model, x, y):
    model.train()
    model(x.requires_grad_()).sum().backward()
    x.detach().zero_()
    y.zero_()
    raise RuntimeError("halfway")


@pytest.mark.parametrize("attack", ["auto", "apgd", vandal, interrupt])
def test_the_model_and_the_arrays_are_as_before(attack):
    model = small_cnn()
    images, labels = images_for(model)
    model(images).sum().backward()
    model.train()[3].eval()
    model[0].bias.requires_grad_(False)
    before, arrays = state_of(model), (images.numpy().copy(), labels.numpy().copy())
    if attack is interrupt:
        with pytest.raises(KeyboardInterrupt):
            attack_points(model, arrays, eps=0.01, attack=attack)
    else:
        assert column(attack_points(model, arrays, eps=0.01, attack=attack), "label") == labels.tolist()
    assert state_of(model) == before
    assert np.array_equal(arrays[0], images)
    assert np.array_equal(arrays[1], labels)


def test_global_random_state_and_threads_are_as_before():
    def draws(attacked):
        with torch.random.fork_rng(devices=[]):
            for seed in (torch.manual_seed, np.random.seed, random.seed):
                seed(1)
            if attacked:
                attack_points(model, data, eps=0.01, attack="auto,pgd", threads=3)
            return torch.rand(1).item(), np.random.rand(), random.random(), torch.get_num_threads()

    model = small_cnn()
    data = images_for(model)
    assert draws(attacked=False) == draws(attacked=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_does_not_weaken_the_attack(mode):
    model = small_cnn()
    data = images_for(model)
    with mode():
        run = attack_points(model, data, eps=0.01)
    assert run.samples().equals(attack_points(model, data, eps=0.01).samples())
