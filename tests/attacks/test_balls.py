import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from stressmark.attacks.threats.balls import BALLS, L2, Linf
from stressmark.attacks.threats.domain import Domain
from stressmark.core.packing import pack
from stressmark.core.seeds import stream

problems = st.tuples(
    st.sampled_from(sorted(BALLS)),
    st.integers(0, 2**31),
    st.integers(1, 300),
    st.sampled_from([1e-4, 1 / 255, 0.1, 0.5, 1.0]),
    st.sampled_from([(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)]),
)


def ball_and_points(norm, seed, size, share, bounds):
    (low, high), generator = bounds, torch.Generator().manual_seed(seed)
    # Many values lie on the range's ends, as a digit's background does.
    clean = low + (high - low) * (1.6 * torch.rand(6, size, generator=generator) - 0.3).clamp(0, 1)
    ball = BALLS[norm](
        *pack(clean.unbind()), share * (high - low) if norm != "l0" else math.ceil(share * size), Domain(low, high)
    )
    reach = ball.eps * torch.tensor([0.001, 0.1, 1, 3, 100, 1e4])[:, None]
    return ball, clean + reach * torch.randn(clean.shape, generator=generator)


@given(problems)
def test_a_projection_lands_in_the_ball_and_the_range(problem):
    ball, points = ball_and_points(*problem)
    projected = ball.project(points)
    assert ball.contains(projected).all()
    assert ball.domain.low <= projected.min() <= projected.max() <= ball.domain.high


@given(problems)
def test_projecting_again_changes_nothing(problem):
    ball, points = ball_and_points(*problem)
    projected = ball.project(points)
    torch.testing.assert_close(
        ball.project(projected), projected, rtol=0, atol=1e-4 * ball.eps + 3e-7 * ball.domain.high
    )


@given(problems)
def test_random_points_are_allowed_and_depend_on_their_own_stream(problem):
    ball, _ = ball_and_points(*problem)
    points = ball.random([stream(0, row) for row in range(6)])
    assert ball.contains(points).all()
    assert torch.equal(ball.take(slice(4, 5)).random([stream(0, 4)]), points[4:5])


@pytest.mark.parametrize("seed", range(5))
def test_the_l2_projection_is_the_one_that_a_solver_finds(seed):
    ball, points = ball_and_points("l2", seed, 8, 0.5, (0.0, 1.0))
    clean, point = ball.clean[3].double().numpy(), points[3].double().numpy()
    within = {"type": "ineq", "fun": lambda x: ball.eps**2 - np.square(x - clean).sum()}
    solved = optimize.minimize(
        lambda x: np.square(x - point).sum(), clean, bounds=[(0, 1)] * 8, constraints=within, tol=1e-10
    )
    np.testing.assert_allclose(ball.project(points)[3], solved.x, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_the_l2_direction_has_length_one_at_any_scale(scale):
    ball = L2(*pack([torch.zeros(2)] * 2), 1.0)
    direction = ball.steepest(scale * torch.tensor([[3.0, 4.0], [0.0, 0.0]]))
    torch.testing.assert_close(direction, torch.tensor([[0.6, 0.8], [0.0, 0.0]]))


@pytest.mark.parametrize("ball", [Linf, L2])
def test_only_round_off_is_forgiven(ball):
    clean = torch.tensor([[0.5, 0.0]] * 6)
    changes = torch.tensor([[0.1, 0], [0.10001, 0], [0, -1e-5], [torch.nan, 0], [torch.inf, 0], [-0.1, 0]])
    assert ball(*pack(clean.unbind()), 0.1).contains(clean + changes).tolist() == [1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("ball", [Linf, L2])
def test_the_padding_of_a_smaller_sample_cannot_change(ball):
    threat = ball(*pack([torch.full((2,), 0.5), torch.full((4,), 0.5)]), 0.1)
    assert threat.project(threat.clean + 1)[0, 2:].tolist() == [0, 0]
    assert threat.contains(threat.clean + 0.01).tolist() == [False, True]


@pytest.mark.parametrize("seed", range(5))
def test_the_l1_projection_is_the_one_that_a_solver_finds(seed):
    ball, points = ball_and_points("l1", seed, 8, 0.5, (0.0, 1.0))
    clean, change = ball.clean[3].double().numpy(), (points - ball.clean)[3].double().numpy()
    room, within = np.where(change > 0, 1 - clean, clean), {"type": "ineq", "fun": lambda sizes: ball.eps - sizes.sum()}
    solved = optimize.minimize(
        lambda sizes: np.square(sizes - np.abs(change)).sum(),
        0 * clean,
        bounds=[(0, most) for most in room],
        constraints=within,
        tol=1e-10,
    )
    np.testing.assert_allclose(ball.project(points)[3], clean + np.sign(change) * solved.x, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_l0_projection_is_the_nearest_of_all_choices_of_values(seed):
    ball, points = ball_and_points("l0", seed, 8, 3 / 8, (0.0, 1.0))
    choices = torch.tensor([[at in chosen for at in range(8)] for chosen in itertools.combinations(range(8), 3)])
    candidates = torch.where(choices, points[2].clamp(0, 1), ball.clean[2])
    nearest = (candidates - points[2]).square().sum(1).argmin()
    assert torch.equal(ball.project(points)[2], candidates[nearest])


@given(problems)
def test_rounding_to_8_bits_keeps_the_budget(problem):
    ball, points = ball_and_points(*problem)
    domain = replace(ball.domain, quantized=True)
    ball = type(ball)(domain.from_levels(domain.to_levels(ball.clean).round()), ball.packing, ball.eps, domain)
    assert ball.contains(ball.shown(ball.project(points))).all()


@pytest.mark.parametrize("norm", BALLS)
def test_rows_that_are_cut_into_parts_keep_their_own_verdicts(norm, monkeypatch):
    monkeypatch.setattr("stressmark.attacks.threats.ball.VALUES_IN_CACHE", 8)
    clean = torch.arange(28.0).view(7, 4) / 255
    ball, points = BALLS[norm](*pack(clean.unbind()), 1.0 if norm == "l0" else 3.5 / 255), clean.clone()
    points[:, 1] += (torch.arange(7) + 0.25) / 255
    points[5, 2] = torch.nan
    expected = np.linalg.norm((points - clean).double().numpy(), ball.order, axis=1)
    assert np.allclose(ball.distance(points), expected, equal_nan=True)
    assert ball.contains(points).tolist() == [at != 5 if norm == "l0" else at < 4 for at in range(7)]
    assert ((ball.rounded(points) - clean)[:4, 1] * 255).round().tolist() == [0, 1, 2, 3]
