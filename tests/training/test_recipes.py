import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from stressmark.core.registry import MODELS
from stressmark.core.seeds import seeded_globals
from stressmark.training import trainer
from stressmark.training.batches import augmented
from stressmark.training.recipe import Recipe
from stressmark.training.trainer import train
from tests.exact import Wrapped

OPTIMIZERS = {
    "sgd": ({"momentum": 0.8, "nesterov": True}, torch.optim.SGD),
    "adam": ({}, torch.optim.Adam),
    "adamw": ({}, torch.optim.AdamW),
    "rmsprop": ({"momentum": 0.5, "alpha": 0.9}, torch.optim.RMSprop),
}
SCHEDULES = {
    "step": ({"step_size": 3, "gamma": 0.2}, lr_scheduler.StepLR, {}),
    "multi-step": ({"milestones": [2, 7], "gamma": 0.5}, lr_scheduler.MultiStepLR, {}),
    "cosine": ({}, lr_scheduler.CosineAnnealingLR, {"T_max": 8}),
    "constant": ({}, lr_scheduler.ConstantLR, {"factor": 1}),
}


@pytest.mark.parametrize(("optimizer", "schedule"), list(zip(OPTIMIZERS, SCHEDULES, strict=True)))
def test_training_ends_where_a_plain_torch_loop_does(optimizer, schedule):
    with seeded_globals(0):
        inputs, labels = torch.rand(32, 3, 6, 6), torch.randint(3, (32,))
        network = nn.Sequential(
            nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(64, 3)
        )
    (settings, stepper), (pace, scheduler, more) = OPTIMIZERS[optimizer], SCHEDULES[schedule]
    recipe = Recipe(
        epochs=8,
        batch_size=32,
        optimizer=optimizer,
        learning_rate=0.01,
        weight_decay=0.1,
        schedule=schedule,
        **settings,
        **pace,
    )
    trained = train(lambda: copy.deepcopy(network), inputs, labels, recipe)
    steps = stepper(network.parameters(), lr=0.01, weight_decay=0.1, **settings)
    rates = scheduler(steps, **pace, **more)
    for _ in range(8):
        steps.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        steps.step()
        rates.step()
    torch.testing.assert_close(trained.state_dict(), network.state_dict(), atol=1e-4, rtol=1e-3)


def test_one_cycle_is_torchs():
    steps = torch.optim.SGD([nn.Parameter(torch.ones(1))])
    rates = lr_scheduler.OneCycleLR(steps, 0.5, total_steps=1000)
    for step in range(999):
        assert Recipe(learning_rate=0.5).rate_at(0, step / 1000) == pytest.approx(rates.get_last_lr()[0], abs=2e-3)
        steps.step()
        rates.step()


def test_each_image_gets_its_own_crop_and_flip():
    image = torch.arange(1.0, 25).view(2, 3, 4)
    padded = nn.functional.pad(image, (1,) * 4)
    crops = [padded[:, top : top + 3, left : left + 4] for top in range(3) for left in range(3)]
    with seeded_globals(0):
        batch = augmented(image.expand(900, -1, -1, -1), Recipe(crop=1, flip=True), 0.0)
    counts = [(batch == one).flatten(1).all(1).sum() for crop in crops for one in (crop, crop.flip(2))]
    assert sum(counts) == 900
    assert min(counts) > 25


def test_noise_of_the_asked_size_reaches_the_network():
    seen = []
    watcher = Wrapped(lambda x: (seen.append(x), x)[1])
    train(
        lambda: nn.Sequential(watcher, nn.Linear(50, 2)),
        torch.zeros(200, 50),
        torch.zeros(200).long(),
        Recipe(epochs=1, noise=0.25),
    )
    assert torch.cat(seen).std() == pytest.approx(0.25, rel=0.03)


def test_a_model_that_cannot_take_channels_last_and_a_sample_that_is_left_over_do_no_harm():
    def build():
        return nn.Sequential(
            nn.Conv2d(3, 4, 3), Wrapped(lambda x: x.view(len(x), -1)), nn.BatchNorm1d(16), nn.Linear(16, 2)
        )

    labels = torch.arange(17) % 2
    inputs = labels.view(-1, 1, 1, 1) + 0.1 * torch.rand(17, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    assert torch.equal(train(build, inputs, labels, Recipe(epochs=40, batch_size=16))(inputs).argmax(1), labels)


@pytest.mark.parametrize(
    ("name", "classes", "shape", "count"),
    [
        ("cifar_resnet18", 100, (3, 32, 32), 11_220_132),
        ("cifar_resnet50", 100, (3, 32, 32), 23_705_252),
        ("cifar_mobilenetv2", 10, (3, 32, 32), 2_296_922),
        ("mnist_cnn", 10, (1, 28, 28), 104 + 1010 + 16_100 + 1010),
        ("cifar_cnn", 10, (3, 32, 32), 304 + 1010 + 25_100 + 1010),
    ],
)
def test_the_zoo_has_the_known_numbers_of_weights(name, classes, shape, count):
    with torch.device("meta"):
        network = MODELS.get(name)(classes)
        assert network(torch.zeros(2, *shape)).shape == (2, classes)
    assert sum(weight.numel() for weight in network.parameters()) == count


def test_mixed_precision_learns_alike_inside_an_evaluations_autocast_block(monkeypatch):
    monkeypatch.setattr(trainer, "_precision", lambda *_: torch.bfloat16)
    inputs = torch.rand(32, 4, generator=torch.Generator().manual_seed(0))
    given = lambda: nn.Linear(4, 2), inputs, (inputs[:, 0] > 0.5).long(), Recipe(epochs=5, learning_rate=0.1)
    alone = train(*given)
    with torch.autocast("cpu", enabled=False):
        assert torch.equal(train(*given).weight, alone.weight)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_trains_in_mixed_precision():
    kinds, labels = set(), torch.arange(64, device="cuda") % 2
    layers = [nn.Conv2d(3, 4, 3), Wrapped(lambda x: (kinds.add(x.dtype), x.mean((2, 3)))[1]), nn.Linear(4, 2)]
    inputs = labels.view(-1, 1, 1, 1).expand(-1, 3, 8, 8).float()
    network = train(lambda: nn.Sequential(*layers), inputs, labels, Recipe(epochs=60, learning_rate=0.05, flip=True))
    assert kinds & {torch.bfloat16, torch.float16}
    assert torch.equal(network(inputs).argmax(1), labels)
