"""Badly scaled data: each answer is right by an independent measure, or comes with a warning."""

import math
import warnings
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

import advbias
from advbias import norms
from advbias.linear import certified, cones, margins

pytestmark = pytest.mark.filterwarnings("error::advbias.linear.certified.UncertifiedMarginWarning")
QS = [1, 1.5, 2, 3, math.inf]


def separable(seed):
    rng = np.random.default_rng(seed)
    X, normal = rng.normal(size=(20, 3)), norms.steepest(rng.normal(size=3), 2)
    y = np.where(X @ normal > 0, 1, -1)
    return X + 0.1 * np.outer(y, normal), y, rng


SPOILED = {
    "huge noise": lambda X, rng: np.column_stack([X, 1e8 * rng.normal(size=20)]),
    "tiny signal": lambda X, rng: np.column_stack([1e-10 * X, rng.normal(size=20)]),
    "mixed units": lambda X, rng: X * 10 ** rng.uniform(-6, 6, size=3),
    "one huge sample": lambda X, rng: X * np.r_[1e9, np.ones(19)][:, None],
}


def exact_mean(weights, X, y, balanced):
    """Σ a_i·y_i·x_i in rational arithmetic, with the weights scaled to be exactly feasible."""
    a, exact = np.array([Fraction(each) for each in weights]), np.vectorize(Fraction, otypes=[object])(X)
    totals = np.where(y > 0, 2 * a[y > 0].sum(), 2 * a[y < 0].sum()) if balanced else a.sum()
    return ((a / totals * y) @ exact).astype(float)


@pytest.mark.parametrize("kind", SPOILED)
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("q", QS)
def test_classifier_and_weights_pin_the_margin_from_both_sides(kind, intercept, q):
    for seed in range(3):
        X, y, rng = separable(seed)
        X = SPOILED[kind](X, rng)
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always")
            best = advbias.max_margin(X, y, q, intercept=intercept)
        length = np.linalg.norm(best.direction, norms.dual_exponent(q))
        attained = (y * (X @ best.direction + best.intercept)).min() / length
        ceiling = np.linalg.norm(exact_mean(best.weights, X, y, intercept), q)
        # Weights in float64 cancel a huge feature no better than this. Only that may excuse a warning.
        rounding = np.finfo(float).eps * (best.weights @ abs(X)).sum()
        assert best.weights.min() >= 0 and attained == pytest.approx(best.margin, rel=1e-9, abs=rounding)
        assert ceiling - attained <= certified.GAP * attained + rounding
        assert abs(best.ceiling - ceiling) <= 1e-9 * ceiling + rounding
        assert not doubts or rounding > certified.GAP * attained


@pytest.mark.parametrize("q", QS)
@pytest.mark.parametrize("seed", range(3))
def test_a_huge_feature_acts_as_one_that_costs_nothing(q, seed):
    """A weight of 1e-8 takes no share of a norm, so the margin grows to a limit, which 1e4 has all but reached."""
    X, y, rng = separable(seed)
    noise = rng.normal(size=20)
    sets = [X, *(np.column_stack([X, size * noise]) for size in (1e4, 1e8))]
    c = 0.6 * advbias.max_margin(X, y, q).margin
    for solved in (lambda X: advbias.max_margin(X, y, q), lambda X: advbias.robust_svm(X, y, c=c, q=q)):
        without, large, huge = (solved(each).margin for each in sets)
        assert without <= huge and huge == pytest.approx(large, rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_l_inf_margin_beside_huge_noise_matches_the_simplex_method(seed):
    X, y, rng = separable(seed)
    Z = y[:, None] * np.column_stack([X, rng.normal(size=20)])
    # The least ‖θ‖_1 with all scores at least 1. Scaling a feature up makes its weight cheap.
    cheapest = linprog(np.tile([1, 1, 1, 1e-8], 2), A_ub=np.hstack([-Z, Z]), b_ub=-np.ones(20)).fun
    best = advbias.max_margin(y[:, None] * Z * [1, 1, 1, 1e8], y, math.inf)
    assert best.margin == pytest.approx(1 / cheapest, rel=1e-6)


@pytest.mark.parametrize(("q", "seed"), [(1, 0), (2, 0), *((math.inf, seed) for seed in range(3))])
@pytest.mark.parametrize("intercept", [False, True])
def test_repeating_every_feature_k_times_multiplies_the_margin_by_the_qth_root_of_k(q, seed, intercept):
    X, y, _ = separable(seed)
    once, repeated = (advbias.max_margin(each, y, q, intercept=intercept) for each in (X, X.repeat(1000, axis=1)))
    assert repeated.margin == pytest.approx(1000 ** (1 / q) * once.margin, rel=1e-6)


@pytest.mark.parametrize("kind", SPOILED)
@pytest.mark.parametrize("q", [1, 2, math.inf])
def test_no_scaling_makes_conflicting_samples_separable(kind, q):
    X, y, rng = separable(0)
    X = SPOILED[kind](X, rng)
    with pytest.raises(margins.NoMargin, match="not linearly separable"):
        advbias.max_margin(np.vstack([X, X[3]]), [*y, -y[3]], q)


@pytest.mark.parametrize(("q", "intercept"), [(1, True), (2, False), (3, True), (math.inf, False)])
@pytest.mark.parametrize("robust", [False, True])
def test_a_solver_that_stops_short_is_noticed(q, intercept, robust, monkeypatch):
    X, y, _ = separable(0)
    problem, options = (advbias.robust_svm, {"c": 0.01}) if robust else (advbias.max_margin, {})
    right, solved = problem(X, y, q=q, intercept=intercept, **options), certified.MarginProgram._solved

    def short(program):
        found = solved(program)
        return replace(found, direction=0.999 * found.direction, intercept=0.999 * found.intercept)

    monkeypatch.setattr(certified.MarginProgram, "_solved", short)
    with pytest.warns(certified.UncertifiedMarginWarning, match="between"):
        found = problem(X, y, q=q, intercept=intercept, **options)
    assert found.margin < 0.9995 * right.margin and right.margin <= found.ceiling * (1 + 1e-9)


def test_a_solver_that_never_answers_is_named(monkeypatch):
    def stalled(*_, **__):
        raise cones.SolverFailed

    monkeypatch.setattr(certified, "solve", stalled)
    with pytest.raises(cones.SolverFailed, match="standardise"):
        advbias.max_margin(*separable(0)[:2])
