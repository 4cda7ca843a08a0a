import math

import cvxpy as cp
import numpy as np
import pytest

import advbias
from advbias import norms
from advbias.linear.cones import cone_norm, solve
from advbias.linear.margins import robust_separator, widest_separator
from advbias.papers.li.points import four_points, random_separable_sets

X = np.array([[-1, 7], [-3, -5], [6, 5], [0, -7], [-1, 3]])
Y = np.array([1, -1, 1, -1, 1])
QS = [1, 1.001, 1.5, 2, math.pi, 1000, math.inf]


# From an independent solver in 40-digit arithmetic.
@pytest.mark.parametrize(
    ("q", "gamma", "u", "robust_gamma", "robust_u"),
    [
        (1, 23 / 7, [-2 / 7, 1], 2.1977690232, [-0.27472113, 0.96152395]),
        (1.5, 3.2605595055, [-0.28352691, 0.99234420], 2.1903509946, [-0.27472113, 0.96152395]),
        (2, 3.1592929708, [-0.27472113, 0.96152395], 2.1592929708, [-0.27472113, 0.96152395]),
        (3, 3.0365889719, [-0.10844961, 0.97604646], 2.1035867757, [-0.24551801, 0.96939203]),
        (math.inf, 3, [0, 1], 2, [0, 1]),
    ],
)
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_reference_values_in_any_units(q, gamma, u, robust_gamma, robust_u, scale):
    widest, robust = advbias.max_margin(scale * X, Y, q), advbias.robust_svm(scale * X, Y, c=scale, q=q)
    assert np.array([widest.margin, robust.margin]) / scale == pytest.approx([gamma, robust_gamma], abs=1e-6)
    np.testing.assert_allclose([widest.direction, robust.direction], [u, robust_u], atol=1e-3)


@pytest.mark.parametrize("q", QS)
def test_the_margin_is_the_distance_to_the_convex_hull(q):
    for Z in random_separable_sets(4, seed=1):
        weights = cp.Variable(len(Z), nonneg=True)
        dual = cp.Problem(cp.Minimize(cone_norm(weights @ Z, q)), [cp.sum(weights) == 1])
        solve(dual)
        widest = widest_separator(Z, q)
        assert widest.margin == pytest.approx(norms.norm(weights.value @ Z, q), abs=1e-6)
        assert norms.norm(widest.direction, norms.dual_exponent(q)) == pytest.approx(1)


@pytest.mark.parametrize("q", QS)
def test_no_direction_in_the_plane_is_more_robust(q):
    Z = random_separable_sets(2, seed=2)[1]
    c, angles = 0.7 * widest_separator(Z, q).margin, np.linspace(0, 2 * np.pi, 200_001)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    best = ((directions @ Z.T).min(axis=1) - c * norms.norm(directions, norms.dual_exponent(q))).max()
    assert -1e-7 <= robust_separator(Z, c=c, q=q).margin - best <= 1e-4


@pytest.mark.parametrize("q", [1, 2, 3, math.inf])
@pytest.mark.parametrize("rows", [[[1, 1], [2, 2]], [[0, 0], [0, 0]], [[1, 0], [0, 0]]])
def test_inseparable_data_is_named(q, rows):
    with pytest.raises(ValueError, match="not linearly separable"):
        advbias.max_margin(rows, [1, -1], q)
    with pytest.raises(ValueError, match="not linearly separable"):
        advbias.robust_svm(rows, [1, -1], c=0.1, q=q)


@pytest.mark.parametrize("q", [1, 2, 3, math.inf])
@pytest.mark.parametrize(("c", "cause"), [(1, "at or above"), (1.5, "at or above"), (-0.1, "not negative")])
def test_a_radius_without_a_robust_separator_is_named(q, c, cause):
    with pytest.raises(ValueError, match=cause):
        advbias.robust_svm(*four_points(), c=c, q=q)
