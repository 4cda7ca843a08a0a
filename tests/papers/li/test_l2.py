import math
from dataclasses import replace

import numpy as np
import pytest
from tests.papers.li.pages import held, page

from advbias.papers.li.problem import Problem
from advbias.papers.li.theorems import convergence, l2
from advbias.papers.li.theorems.convergence import with_successors
from advbias.papers.li.theorems.l2 import geometry

PAIR = np.array([[-0.6, 0.6], [0.8, 0.6]])
PROBLEM, SHAPE, ETA = Problem(PAIR, 0.3), geometry(PAIR), convergence.l2_step_size(0.6, 0.3)

# Each check, with its statement and a change to the iterates that it must notice.
CHECKS = {
    "A_1 ≤ exp(c)": ("theorem_3_1", lambda theta: np.vstack([-theta[:1], theta[1:]])),
    "‖step‖²/2η ≤ fall of A": ("theorem_3_1", lambda theta: 3 * theta),
    "‖θ_⊥‖ ≤ K' + 2": ("lemma_3_2", lambda theta: theta + np.array([5, 0])),
    "printed bound ≤ ‖θ‖": ("lemma_3_3", lambda theta: theta / 10),
    "R ≤ ‖θ‖": ("lemma_3_3", lambda theta: 0.8 * theta),
    "‖θ‖ ≤ ceiling": ("lemma_3_3", lambda theta: 3 * theta),
}


@pytest.mark.parametrize("name", CHECKS)
def test_each_check_passes_gdat_and_can_fail(name):
    statement, spoil = CHECKS[name]
    checks = getattr(page("02"), statement)
    run = PROBLEM.run(ETA, 10**6, record=with_successors(10**6))
    assert held(checks(PROBLEM, SHAPE, ETA, run))[name]
    assert not held(checks(PROBLEM, SHAPE, ETA, replace(run, theta=spoil(run.theta))))[name]


def test_bounds_against_their_formulas():
    t, eta = np.array(10_000), 0.1
    first_loss = (math.exp(-0.3) + math.exp(-0.44)) / 2 * math.exp(0.3 * math.sqrt(0.37))
    printed = math.log(90 / (2 ** (8 / 3) * math.log(10_000) ** 2)) / 0.3
    assert l2.printed_norm_bound(PROBLEM, 0.6, t, eta) == pytest.approx(printed)
    assert l2.sharp_norm_bound(PROBLEM, t, eta) == pytest.approx(math.log((1 / first_loss + 44.9955) / 2) / 0.3)
    assert l2.norm_ceiling(PROBLEM, t, eta) == pytest.approx(1 + math.sqrt(1999.8 * first_loss))


def test_a_tiny_alpha_does_not_overflow():
    assert np.isfinite(l2.printed_norm_bound(PROBLEM, 1e-8, np.array(10), ETA))


def test_each_hypothesis_counts():
    assert l2.meets_hypotheses(PROBLEM, ETA * 0.999)
    assert not l2.meets_hypotheses(PROBLEM, ETA * 1.001)
    for problem in (Problem(PAIR, 0.6), Problem(2 * PAIR, 0.3), Problem(PAIR, 0.3, q=3)):
        assert not l2.meets_hypotheses(problem, 1e-3)


def test_a_diverging_run_is_cut_short():
    record = np.arange(1, 101)
    assert l2.run_while_finite(PROBLEM, ETA, record).t[-1] == 100
    run = l2.run_while_finite(Problem(PAIR, 0.7), 1e4, record)
    assert run.t[-1] < 100 and np.isfinite(run.theta).all()


def test_the_cost_of_straying_is_met_far_from_the_axis_and_allows_no_larger_alpha():
    theta = np.array([[30.0, 1e5]])  # The sample at -0.6 alone makes the loss, and ‖θ‖ is nearly θ_2.
    check = l2.straying_costs_margin(PROBLEM, SHAPE, theta)
    assert check.holds and check.tightness > 0.999
    assert not l2.straying_costs_margin(PROBLEM, replace(SHAPE, alpha=0.61), theta).holds
