import math
from dataclasses import replace

import numpy as np
import pytest
from tests.papers.li.pages import page

import advbias
from advbias.papers.li.problem import Problem

smoothed = page("06")
X, y = np.array([[0.5, 0.4], [0.9, 0.35], [-0.5, -0.4], [-0.7, -0.7]]), np.array([1, 1, -1, -1])
Z = X * y[:, None]
PROBLEM = Problem(Z, 0.35, math.inf)


def loss(theta, lam):
    return np.exp(0.35 * np.sqrt(theta**2 + lam).sum() - Z @ theta).mean()


def gradient(theta, lam):
    """By a complex step, which shares no formula with the library and is exact to rounding."""
    return np.array([loss(theta + 1e-30j * axis, lam).imag for axis in np.eye(2)]) / 1e-30


@pytest.mark.parametrize("lam", [1e-3, 0.25, 4])
def test_smoothed_gdat_is_gradient_descent_on_the_smoothed_loss(lam):
    thetas = [np.zeros(2)]
    for _ in range(300):
        thetas.append(thetas[-1] - 0.05 * gradient(thetas[-1], lam))
    run = advbias.gdat(X, y, c=0.35, q=math.inf, smoothing=lam, step_size=0.05, steps=300, record=range(301))
    losses = np.array([loss(theta, lam) for theta in thetas])
    np.testing.assert_allclose(run.theta, thetas, rtol=1e-11)
    np.testing.assert_allclose(np.exp(run.log_adv_loss), losses, rtol=1e-11)
    np.testing.assert_allclose(np.exp(smoothed.log_A(PROBLEM, lam, run.theta)), losses, rtol=1e-11)
    np.testing.assert_allclose(smoothed.pull(PROBLEM, lam, thetas[-1]), -gradient(thetas[-1], lam) / losses[-1], 1e-11)
    assert smoothed.log_A0(PROBLEM, lam) == pytest.approx(math.log(losses[0]))


def test_unit_sphere_optimum_matches_a_search_of_the_circle():
    angle = np.linspace(0, math.pi / 2, 100_001)
    circle = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    values = (circle @ Z.T).min(axis=1) - 0.35 * np.sqrt(circle**2 + 0.04).sum(axis=1)
    margin, direction = smoothed.solve_49(PROBLEM, 0.04)
    assert margin == pytest.approx(values.max(), abs=1e-8)
    np.testing.assert_allclose(direction, circle[values.argmax()], atol=1e-4)
    with pytest.raises(AssertionError, match="positive smoothed margin"):
        smoothed.solve_49(PROBLEM, 100)


def corrected_run(problem, lam, steps=20_000):
    return smoothed.train(problem, lam, smoothed.step(problem, lam), steps)


def verdicts(problem, lam, run):
    checks = [link(problem, lam, run) for link in (smoothed.rate, smoothed.bounded_deficit)]
    return [check.holds for check in (smoothed.descent(problem, lam, run, smoothed.step(problem, lam)), *checks)]


@pytest.mark.parametrize("lam", [1e-4, 1, 100])
def test_the_corrected_theorems_hold(lam):
    run = corrected_run(PROBLEM, lam)
    assert verdicts(PROBLEM, lam, run) == [True] * 3
    assert smoothed.lemma_d_1(PROBLEM, lam, run.theta).holds


def test_every_check_can_fail():
    run = corrected_run(PROBLEM, 0.01)
    assert verdicts(PROBLEM, 0.01, replace(run, theta=run.theta * [1, -1])) == [False] * 3

    class Stronger(Problem):
        g = PROBLEM.g

    assert not smoothed.lemma_d_1(Stronger(Z, 0.45, math.inf), 0.01, run.theta).holds


def test_the_printed_step_can_diverge_where_the_corrected_one_descends():
    problem = Problem(np.array([[0.5, 0.8]] * 3 + [[0.5, -0.8]]), 0.2, math.inf)
    with pytest.raises(FloatingPointError):
        smoothed.train(problem, 100, smoothed.printed_step(problem, 100), 3)
    assert verdicts(problem, 100, corrected_run(problem, 100, 1000)) == [True] * 3


def test_distance_beyond_what_the_loss_pays_for_is_noticed():
    run = corrected_run(PROBLEM, 0.01)
    check = smoothed.distance_is_paid_for(PROBLEM, 0.01, run)
    assert check.holds and check.sharp
    assert not smoothed.distance_is_paid_for(PROBLEM, 0.01, replace(run, theta=run.theta * [1, -1])).holds


def test_the_first_printed_step_misses_the_promised_descent_under_both_readings():
    case = Problem(np.array([[1.0]]), 0.001, math.inf), 640_000
    eta = smoothed.printed_step(*case)
    assert smoothed.solve_49(*case)[0] == pytest.approx(1 - 0.001 * math.sqrt(640_001))
    check = smoothed.descent(*case, smoothed.train(*case, eta, 1), eta)
    first = math.exp(0.8)  # A_0, and the length of the first gradient. The step is nearly 1.
    np.testing.assert_allclose([check.lhs, check.rhs], [[first / 2], [1 - math.exp(-first)]], rtol=1e-4)
    assert not check.holds
