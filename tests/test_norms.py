import math

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from advbias import norms
from advbias.linear.cones import cone_norm, solve

QS = [1, 1.001, 1.5, 2, 3, 1000, math.inf]
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
vectors = st.lists(st.floats(-10, 10, allow_subnormal=False), min_size=1, max_size=6).map(np.array)


@quick
@given(vectors, st.sampled_from(QS), st.sampled_from([1e-150, 1.0, 1e150]))
def test_the_steepest_direction_attains_the_dual_norm_at_any_scale(g, q, scale):
    g = np.where(abs(g) < 1e-100, 0, g)
    delta = norms.steepest(scale * g, q)
    assert delta @ g == pytest.approx(norms.norm(scale * g, norms.dual_exponent(q)) / scale, rel=1e-12)
    assert norms.norm(delta, q) == pytest.approx(1 if g.any() else 0, rel=1e-12)


@pytest.mark.parametrize("q", [1, 1.5, 2, 3, math.inf])
def test_norm_agrees_with_numpy(q):
    x = np.random.default_rng(0).normal(size=(4, 5))
    np.testing.assert_allclose(norms.norm(x, q), np.linalg.norm(x, q, axis=1), rtol=1e-14)


def test_large_exponents_neither_overflow_nor_underflow():
    assert norms.norm(np.array([0.4, 0.4]), 1000) == pytest.approx(0.4 * 2**0.001)
    assert norms.norm(np.array([3.0, 0.1]), 1001) == pytest.approx(3)


def test_ties_and_zeros():
    assert norms.steepest(np.array([0.0, -2, 2]), 1).tolist() == [0, -1, 0]
    assert norms.steepest(np.array([0.0, -2, 2]), math.inf).tolist() == [0, -1, 1]


@pytest.mark.parametrize("q", [1, 1.2, 2, 3, 30, math.inf])
def test_projection_agrees_with_a_cone_solver(q):
    x, nearest = np.random.default_rng(0).normal(size=5) * 2, cp.Variable(5)
    solve(cp.Problem(cp.Minimize(cp.sum_squares(nearest - x)), [cone_norm(nearest, q) <= 0.7]))
    np.testing.assert_allclose(norms.project(x, q, 0.7), nearest.value, atol=1e-5)
    np.testing.assert_allclose(jax.jit(norms.project, static_argnums=1)(x, q, 0.7), nearest.value, atol=1e-5)


@settings(quick, max_examples=25)
@given(vectors, st.sampled_from(QS), st.sampled_from([0, 0.5, 100]))
def test_a_projection_is_optimal_and_leaves_inner_points(x, q, radius):
    nearest = norms.project(x, q, radius)
    assert norms.norm(nearest, q) <= radius * (1 + 1e-9)
    if norms.norm(x, q) <= radius:
        assert (nearest == x).all()
    # No point of the ball lies further along x - nearest.
    assert radius * norms.norm(x - nearest, norms.dual_exponent(q)) <= (x - nearest) @ nearest + 1e-9


@pytest.mark.parametrize("q", [1, 2, 3, 1000, math.inf])
def test_samples_are_uniform_like_those_of_rejection_sampling(q):
    points = np.asarray(norms.sample_ball(jax.random.key(0), (5000, 3), q))
    cube = np.random.default_rng(0).uniform(-1, 1, (30000, 3))
    accepted = cube[norms.norm(cube, q) <= 1]
    assert norms.norm(points, q).max() <= 1 + 1e-6
    for statistic in (lambda x: x[:, 0], lambda x: x.sum(axis=1), lambda x: norms.norm(x, q)):
        assert stats.ks_2samp(statistic(points), statistic(accepted)).pvalue > 1e-4


@pytest.mark.parametrize("q", [0.5, 0, -1, math.nan])
def test_q_below_one_is_refused(q):
    with pytest.raises(ValueError, match="q must be at least 1"):
        norms.project(jnp.ones(2), q, 1)
