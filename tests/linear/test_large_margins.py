"""Large data is solved in parts. Lowering the threshold lets the solver judge that route on the whole problem."""

import math

import numpy as np
import pytest

import advbias
from advbias import norms
from advbias.linear import certified, margins


def separable(n, d):
    rng = np.random.default_rng(n)
    X, normal = rng.normal(size=(n, d)) * rng.uniform(0.5, 2, size=d), norms.steepest(rng.normal(size=d), 2)
    y = np.where(X @ normal > 0, 1, -1)
    return X + 0.05 * np.outer(y, normal), y


@pytest.mark.parametrize("shape", [(1500, 6), (12, 600)])
@pytest.mark.parametrize("q", [1, 2, math.inf])
@pytest.mark.parametrize("intercept", [False, True])
def test_solving_in_parts_gives_the_solution_of_the_whole(shape, q, intercept, monkeypatch):
    X, y = separable(*shape)
    whole = advbias.max_margin(X, y, q, intercept=intercept)
    robust = {"c": 0.2 * whole.margin, "q": q, "intercept": intercept}
    whole_svm = advbias.robust_svm(X, y, **robust)
    monkeypatch.setattr(certified, "_LARGE", 0)
    best, svm = advbias.max_margin(X, y, q, intercept=intercept), advbias.robust_svm(X, y, **robust)
    assert [best.margin, svm.margin] == pytest.approx([whole.margin, whole_svm.margin], rel=1e-6)
    np.testing.assert_allclose([*svm.direction, svm.intercept], [*whole_svm.direction, whole_svm.intercept], atol=1e-3)
    assert (y * (X @ best.direction + best.intercept)).min() == pytest.approx(best.margin, rel=1e-9)
    assert norms.norm((best.weights * y) @ X, q) == pytest.approx(best.margin, rel=1e-6)


@pytest.mark.parametrize("shape", [(1500, 6), (12, 600)])
@pytest.mark.parametrize("q", [2, math.inf])
def test_one_conflicting_sample_is_found(shape, q, monkeypatch):
    monkeypatch.setattr(certified, "_LARGE", 0)
    X, y = separable(*shape)
    with pytest.raises(margins.NoMargin):
        advbias.max_margin(np.vstack([X, X[3]]), [*y, -y[3]], q, intercept=True)


def test_features_outside_the_first_guess_can_be_the_ones_that_separate(monkeypatch):
    monkeypatch.setattr(certified, "_LARGE", 0)
    # The first 300 features have the largest means, and put the last sample on the wrong side.
    Z = np.column_stack([np.outer([1, 1, 1, -1], np.ones(300)), np.full(4, 0.1)])
    assert margins.widest_separator(Z, math.inf).margin == pytest.approx(0.1)
