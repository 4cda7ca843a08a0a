import math

import numpy as np
import pytest
from scipy.optimize import minimize
from tests.papers.li.pages import held, page

from advbias import norms
from advbias.linear.margins import widest_separator
from advbias.papers.li.points import random_separable_sets
from advbias.papers.li.problem import Problem

landscape = page("01")
QS = [1, 1.001, 1.5, 2, 3, 1000, math.inf]
Z = random_separable_sets(3, seed=5)[2]
THETAS = np.random.default_rng(0).normal(size=(100, 3)) * np.geomspace(0.01, 100, 100)[:, None]
# A = (exp(θ/2) + exp(-3θ/2))/2 for θ ≥ 0.
LINE = Problem(np.array([[1.0], [3.0]]), 1.5)
LINE_BOTTOM = np.array([math.log(3) / 2])


def between_margin_and_collapse(q):
    return Problem(Z, (widest_separator(Z, q).margin + landscape.collapse_radius(Z, q)) / 2, q)


@pytest.mark.parametrize(("q", "nearest"), [(1, [0, 1]), (2, [0.4, 0.8]), (math.inf, [2 / 3, 2 / 3])])
def test_nearest_point_of_a_segment(q, nearest):
    np.testing.assert_allclose(landscape.nearest_hull_point(np.array([[2.0, 0], [0, 1]]), q), nearest, atol=1e-4)


def test_the_three_programs_match_the_closed_form():
    np.testing.assert_allclose(landscape.minimiser(LINE), LINE_BOTTOM, atol=1e-4)
    assert math.exp(LINE.log_adv_loss(LINE_BOTTOM)) == pytest.approx((3**0.25 + 3**-0.75) / 2)
    assert landscape.attains_minimum(LINE, LINE_BOTTOM).lhs < 1e-7
    np.testing.assert_allclose(landscape.regularised_minimiser(LINE, 3**-0.5), LINE_BOTTOM, atol=1e-4)


@pytest.mark.parametrize("q", [1.5, 2, 3])
def test_minimiser_matches_a_derivative_free_search(q):
    problem = between_margin_and_collapse(q)
    searched = minimize(problem.log_adv_loss, Z.mean(axis=0), method="Nelder-Mead", tol=1e-10)
    assert landscape.same_minimiser(landscape.minimiser(problem), searched.x).holds


@pytest.mark.parametrize("q", QS)
def test_the_origin_takes_over_at_the_collapse_radius(q):
    before, after = (landscape.minimiser(Problem(Z, k * landscape.collapse_radius(Z, q), q)) for k in (0.99, 1.01))
    assert norms.norm(after, 2) < 1e-6 < 1e-2 < norms.norm(before, 2)


def test_no_minimum_is_sought_below_the_margin():
    with pytest.raises(AssertionError, match="above the margin"):
        landscape.minimiser(Problem(LINE.Z, 0.9))


@pytest.mark.parametrize("q", QS)
def test_the_statements_hold(q):
    widest, problem = widest_separator(Z, q), between_margin_and_collapse(q)
    theta = landscape.minimiser(problem)
    checks = [
        *landscape.definition_3_1(Z, q, problem.p, widest.margin, widest.direction),
        landscape.endless_descent(Problem(Z, widest.margin / 2, q), widest.margin, THETAS),
        landscape.loss_floor(problem, THETAS),
        landscape.attains_minimum(problem, theta),
        landscape.solves_regularised(problem, theta, problem.c * np.exp(problem.log_clean_loss(theta))),
    ]
    assert [check for check in checks if not check.holds] == []


def test_each_part_of_margin_duality_can_fail():
    best = widest_separator(Z, 3)
    assert not any(held(landscape.definition_3_1(Z, 3, 1.5, best.margin / 2, 2 * best.direction)).values())


def test_endless_descent_fails_for_an_overstated_margin():
    clean = Problem(Z, 0.0)
    assert not landscape.endless_descent(clean, 1.5 * clean.gamma, THETAS).holds


def test_the_floor_fails_for_a_loss_without_its_adversary():
    class Clean(Problem):
        log_adv_loss = Problem.log_clean_loss

    assert not landscape.loss_floor(Clean(LINE.Z, LINE.c), np.array([[10.0]])).holds


def test_a_wrong_point_or_weight_fails():
    assert not landscape.attains_minimum(LINE, 1.01 * LINE_BOTTOM).holds
    assert not landscape.same_minimiser(LINE_BOTTOM, 1.01 * LINE_BOTTOM).holds
    assert not landscape.solves_regularised(LINE, LINE_BOTTOM, LINE.c * np.exp(LINE.log_adv_loss(LINE_BOTTOM))).holds
