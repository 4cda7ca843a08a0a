import math

import numpy as np
import pandas as pd
import pytest
from tests.papers.li.pages import held, page

from advbias.papers.li.points import random_separable_sets
from advbias.papers.li.problem import Problem

svm = page("04")
Z = random_separable_sets(3, seed=5)[2]
# The nearest point of the square around (10, 1) is V.
SQUARE, V = Problem(np.array([[10.0, 1]]), 0.5, math.inf), np.array([9.5, 0.5])


def test_the_three_programs_match_the_closed_form():
    (theta, alpha), g = svm.least_norm(SQUARE), math.hypot(*V)
    np.testing.assert_allclose(theta, V / g**2, atol=1e-6)
    np.testing.assert_allclose(alpha, [1 / g**2], rtol=1e-5)
    np.testing.assert_allclose(svm.least_mixed_norm(SQUARE.Z, 0.5 / g, 1), V / 95.5, atol=1e-6)
    assert SQUARE.g == pytest.approx(g) and all(held(svm.lemma_3_4(SQUARE, V / g**2)).values())


def test_the_margins_along_the_path_match_the_closed_form(monkeypatch):
    monkeypatch.setattr(svm, "angle", svm.draw.degrees, raising=False)
    (row,) = svm.follow(SQUARE.Z, math.inf, [0.05]).itertuples()
    assert (row.c, row.lq_margin, row.l2_margin) == pytest.approx((0.5, 9.55, 95.5 / math.hypot(*V)), abs=1e-3)


@pytest.mark.parametrize("q", [1, 1.001, 1.5, 2, 3, math.inf])
@pytest.mark.parametrize("fraction", [0, 0.5, 0.99])
def test_the_statements_hold(q, fraction):
    problem = Problem.at_fraction(Z, fraction, q)
    theta, alpha = svm.least_norm(problem)
    checks = [
        *svm.definition_3_2(problem, theta, alpha),
        *svm.lemma_3_4(problem, theta),
        *svm.remark_3_1(problem, problem.c / problem.g),
    ]
    assert [check for check in checks if not check.holds] == []


def test_no_solution_is_sought_above_the_margin():
    with pytest.raises(AssertionError, match="infeasible"):
        svm.least_norm(Problem(SQUARE.Z, 11, math.inf))


def test_a_stretched_solution_is_not_certified():
    theta, alpha = svm.least_norm(SQUARE)
    assert not any(check.holds for check in svm.definition_3_2(SQUARE, 1.01 * theta, alpha))


def test_lemma_3_4_fails_for_the_svm_of_the_dual_ball():
    class Swapped(Problem):
        g, u = Problem(SQUARE.Z, 0.5, 1).g, Problem(SQUARE.Z, 0.5, 1).u

    checks = svm.lemma_3_4(Swapped(SQUARE.Z, 0.5, math.inf), V / (V @ V))
    assert not any(check.holds for check in checks)


def test_remark_3_1_fails_with_the_radius_as_the_weight():
    assert not any(check.holds for check in svm.remark_3_1(SQUARE, SQUARE.c))


def test_the_trade_off_holds_along_the_path_and_fails_against_it():
    path = pd.DataFrame({"c": [0, 0.5, 9.5], "lq_margin": [9.2, 9.55, 10], "l2_margin": [10.05, 10.04, 10]})
    assert all(check.holds for check in svm.trade_off(path))
    assert not any(check.holds for check in svm.trade_off(path[::-1].assign(c=[0, 0.5, 9.9])))
