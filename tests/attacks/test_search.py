import pytest
import torch

from stressmark.attacks.queries.moves import moves_for
from stressmark.attacks.queries.walking import Dice
from stressmark.attacks.threats.balls import L2, Linf
from stressmark.core.packing import pack
from stressmark.core.seeds import seeded_globals, stream
from stressmark.models.behaviour import observe
from stressmark.models.classifier import Classifier
from tests.exact import LABELS, POINTS, Wrapped, attack_points, column, findings, images_for, small_cnn, value


def test_early_exit_saves_passes_and_changes_no_verdict():
    model = small_cnn()
    runs = [
        attack_points(model, images_for(model), eps=0.01, attack={"kind": "pgd", "steps": 10, "early_exit": early})
        for early in (True, False)
    ]
    assert 0 < value(runs[0]) < 1
    assert column(runs[0], "robust") == column(runs[1], "robust")
    early, full = (column(run, "backward") for run in runs)
    assert min(early) < min(full) == 10


def test_a_step_that_only_looked_sure_goes_on():
    def plateau(batch):
        # Steep at the clean input, then nearly flat, so the first gradient promises far too much.
        change = batch[:, :1] - 0.5
        return torch.cat([torch.ones_like(change), 0.5 * torch.tanh(1000 * change) + 6 * change], dim=1)

    run = attack_points(Wrapped(plateau), (torch.full((3, 1), 0.5), LABELS[:3]), attack="bim", eps=0.1)
    assert value(run) == 0
    assert column(run, "linf") == pytest.approx([0.1] * 3)


@pytest.mark.parametrize("settings", [{"batch_size": 1}, {"batch_size": 5}, {"threads": 1}, {"threads": 2}])
def test_a_sample_gets_the_same_draws_whatever_the_batches(settings):
    model = small_cnn()
    runs = [
        attack_points(model, images_for(model), eps=0.05, attack="pgd", steps=1, step_size=1e-9, **given)
        for given in ({}, settings)
    ]
    assert column(runs[0], "margin") == pytest.approx(column(runs[1], "margin"), abs=1e-5)


def test_another_seed_gives_other_draws():
    model = small_cnn()
    runs = [attack_points(model, images_for(model), eps=0.05, attack="pgd", steps=1, seed=seed) for seed in (0, 1)]
    assert column(runs[0], "l2") != pytest.approx(column(runs[1], "l2"), abs=1e-4)


def test_attacks_add_up_sample_by_sample():
    def breaking(*firsts):
        return lambda model, x, y: torch.where(torch.isin(x[:, :1], torch.tensor(firsts)), x.flip(1), x)

    points = torch.tensor([[0.51, 0.49], [0.52, 0.48], [0.53, 0.47], [0.54, 0.46]])
    run = attack_points(data=(points, LABELS), eps=0.1, attack=[breaking(0.51, 0.52), breaking(0.52, 0.53)])
    assert value(run) == 1 / 4


@pytest.mark.parametrize(
    "cheat",
    [
        lambda model, x, y, eps: x + 2 * eps * torch.tensor([-1.0, 1.0]),
        lambda model, x, y: x * torch.nan,
        lambda model, x, y: x + torch.tensor([0, torch.inf]),
    ],
)
def test_an_invalid_example_never_counts(cheat):
    run = attack_points(attack=cheat, eps=0.04)
    assert column(run, "success") == [False] * 4
    assert column(run, "invalid_proposals") == [1, 1, 1, 0]
    assert findings(run)["invalid_examples"].message.startswith("3 proposals")
    assert run.exit_code == 3


def test_an_example_outside_the_range_never_counts():
    data = (torch.tensor([[0.02, 0.0]]), LABELS[:1])
    assert column(attack_points(data=data, attack=lambda model, x, y: x - torch.tensor([0.05, 0])), "success") == [0]


def test_a_users_attack_has_its_passes_counted():
    def one_step(model, x, y, eps):
        (gradient,) = torch.autograd.grad(model(x.requires_grad_()).diff(dim=1).sum(), x)
        return x + eps * gradient.sign()

    run = attack_points(attack=one_step)
    assert (value(run), column(run, "backward")[::3]) == (2 / 4, [1, 0])


@pytest.mark.parametrize(
    ("attack", "target", "warned"),
    [(lambda model, x, y: x, 1, True), (lambda model, x, y, target: x, 1, False), (lambda model, x, y: x, None, False)],
)
def test_a_users_attack_that_cannot_be_told_the_target_is_warned_of(attack, target, warned):
    assert ("target_unknown" in findings(attack_points(attack=attack, target=target))) == warned


@pytest.mark.parametrize("size", [None, 0.02])
def test_a_step_share_that_a_step_size_overrides_is_warned_of(size):
    run = attack_points(attack={"kind": "pgd", "step_size": size, "step_share": 0.5})
    assert ("setting_ignored" in findings(run)) == bool(size)


def test_a_model_that_is_seldom_random_is_known_to_be():
    model = Classifier(Wrapped(lambda x: x.flip(1) if torch.rand(()) < 0.03 else x), outputs="logits")
    model.calibrate(torch.from_numpy(POINTS))
    for seed in range(5):
        with seeded_globals(seed):
            assert observe(model, torch.from_numpy(POINTS), 0, 1).random


@pytest.mark.parametrize("ball", [Linf, L2])
def test_squares_windows_lie_within_each_samples_mask(ball):
    free = torch.zeros(2, 3, 32, 40, dtype=torch.bool)
    free[0, :, 2:6, 30:35], free[1, :, 28:, :5] = True, True
    threat = ball(*pack(torch.full(free.shape, 0.5).unbind()), 0.3, free=free.flatten(1))
    moves, dice = moves_for(threat)(free.shape[1:]), Dice([stream(0), stream(1)], torch.device("cpu"))
    start, touched = moves.start(threat, dice), torch.zeros_like(threat.free)
    for _ in range(200):
        changed = moves.change(threat, start.clone(), 3000, dice) != start
        assert changed.any(1).all()
        touched |= changed
    assert torch.equal(touched.view_as(free).any(1), free.any(1))


def test_a_crash_leaves_its_samples_not_evaluated_and_keeps_the_rest():
    def fragile(model, x, y, eps):
        if (x[:, 0] > 0.7).any():
            raise RuntimeError("too bright")
        return x + eps * torch.tensor([-1.0, 1.0])

    run = attack_points(attack=fragile)
    entry = run.evaluations[0]
    assert (entry.samples, entry.not_evaluated) == (4, 1)
    assert column(run, "robust") == [False, True, False, False]
    assert "1 of 4 samples could not be evaluated, and counts" in findings(run)["not_evaluated"].message
    assert "too bright" in findings(run)["not_evaluated"].message


def test_a_model_that_gives_nan_for_one_sample_loses_that_sample():
    run = attack_points(Wrapped(lambda x: torch.where(x[:, :1] == POINTS[2, 0], torch.nan, x)), eps=0.04)
    assert (run.evaluations[0].not_evaluated, value(run), value(run, "clean_accuracy")) == (1, 2 / 4, 2 / 4)
