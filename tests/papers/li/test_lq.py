import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tests.papers.li.pages import page

from advbias.papers.li.points import random_separable_sets
from advbias.papers.li.problem import Problem, direction_error
from advbias.papers.li.theorems import convergence, lq

bias = page("05")
Z = random_separable_sets(1, seed=5)[0]


def test_three_directions_match_their_closed_forms():
    problem, found = bias.candidates(np.array([[0.5, 0.4], [-0.7, -0.7]]), [1, -1])
    assert problem.c == pytest.approx(0.35)
    expected = [np.array([5, 4]) / math.sqrt(41), [1, 0], np.array([3, 1]) / math.sqrt(10)]
    np.testing.assert_allclose([found["u_2"], found["u_inf"], found["u"]], expected, atol=1e-5)


@pytest.mark.parametrize("q", [1.5, 3])
def test_curvature_matches_automatic_differentiation(q):
    problem, thetas = Problem(Z, 0.2, q), np.random.default_rng(0).normal(size=(4, 2))

    def loss(theta):
        return jnp.exp(0.2 * (abs(theta) ** problem.p).sum() ** (1 / problem.p) - Z @ theta).mean()

    with jax.enable_x64(True):
        hessians = np.array(jax.jit(jax.vmap(lambda theta: jax.hessian(loss)(theta) / loss(theta)))(thetas))
    np.testing.assert_allclose(bias.bounded_curvature(problem, thetas).lhs, np.linalg.eigvalsh(hessians)[:, -1], 1e-10)


@pytest.mark.parametrize(("q", "holds"), [(1.5, True), (2, True), (3, False)])
def test_curvature_is_bounded_near_an_axis_only_up_to_q_2(q, holds):
    assert bias.bounded_curvature(Problem(np.array([[1.0, 0.0]]), 0.5, q), np.array([[1, 1e-4]])).holds == holds


def test_constants_on_one_sample_in_one_dimension():
    problem = Problem(np.array([[1.0]]), 0.5, 3)  # g = 1/2, θ¹ = 1 and A_1 = exp(-1/2).
    assert bias.C(problem) == pytest.approx(1)
    assert lq.any_q_step_size(problem) == pytest.approx(0.5 / (math.exp(0.5) * 1.5**3))
    assert lq.progress_floor(problem, np.array([1, 41]), 0.1) == pytest.approx([0, math.log(2)])
    assert lq.margin_deficit(problem, np.array([[2.0], [-2.0]])) == pytest.approx([0, 4], abs=1e-8)


def test_one_sample_needs_the_1_in_the_constant():
    alone = Problem(np.array([[0.8, 0.4]]), c=0.2, q=1.5)
    assert direction_error(alone.run(bias.printed_step(alone), 10**5).theta[-1], alone.u) > 1e-7


@pytest.mark.parametrize("q", [1, 1000, math.inf])
def test_no_printed_step_outside_the_theorem_or_beyond_float64(q):
    assert bias.printed_step(Problem(np.full((1, 5), 0.1), 0.05, q)) is None


def test_a_run_that_overflows_is_cut_back():
    run = bias.train(Problem(Z, 5.0, math.inf), 100.0, 1000)
    assert run.t[-1] < 1000
    assert np.isfinite(run.log_adv_loss).all()


def any_q_checks(problem, run, eta):
    both = lq.any_q_loss_checks(problem, run, eta) + lq.any_q_direction_checks(problem, run, eta)
    return [lq.logarithmic_progress(problem, run, eta), *both]


@pytest.mark.parametrize("q", [1, 3, math.inf])
def test_the_proof_for_every_q_holds(q):
    problem = Problem.at_fraction(Z, 0.7, q)
    eta = lq.any_q_step_size(problem)
    assert all(check.holds for check in any_q_checks(problem, bias.train(problem, eta, 20_000), eta))


def test_every_check_of_a_run_can_fail():
    problem = Problem.at_fraction(Z, 0.3, 1.5)
    eta = bias.printed_step(problem)
    run = bias.train(problem, eta, 20_000)
    backwards = replace(run, theta=-10 * run.theta @ np.array([[1.0, 1.0], [-1.0, 1.0]]))
    for each, expected in ((run, True), (backwards, False)):
        checks = [bias.bounded_deficit(problem, each), bias.direction_rate(problem, each, eta)]
        checks += any_q_checks(problem, each, eta)
        assert [check.holds for check in checks] == [expected] * 7


def test_a_long_vector_along_u_2_breaks_the_deficit_bound():
    problem = Problem(np.array([[0.5, 0.4]]), 0.35, math.inf)
    run = problem.run(1.0, 1)
    assert bias.bounded_deficit(problem, replace(run, theta=300 * problem.u[None])).holds
    assert not bias.bounded_deficit(problem, replace(run, theta=300 * problem.Z)).holds


def turned(run, degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return replace(run, theta=run.theta @ np.array([[cos, sin], [-sin, cos]]))


@pytest.mark.parametrize("q", [1.5, 3])
def test_the_sharp_links_notice_errors_that_the_loose_bounds_pass(q):
    problem = Problem.at_fraction(np.array([[-0.6, 0.6], [0.8, 0.6]]), 0.3, q)
    eta = lq.any_q_step_size(problem)
    run = bias.train(problem, eta, 20_000)
    slow = bias.train(problem, eta / 2, 20_000)
    assert lq.convex_step(problem, run, eta).holds and not lq.convex_step(problem, slow, eta).holds
    assert all(check.holds for check in lq.any_q_loss_checks(problem, slow, eta))

    slower = bias.train(problem, eta / 10, 20_000)
    assert bias.comparison_rate(problem, run, eta).holds and convergence.printed_rate(problem, slower, eta).holds
    assert not bias.comparison_rate(problem, slower, eta).holds

    askew = turned(run, 15)
    assert convergence.distance_is_paid_for(problem, run.theta).holds and bias.direction_rate(problem, askew, eta).holds
    assert not convergence.distance_is_paid_for(problem, askew.theta).holds
