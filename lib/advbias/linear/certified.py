"""Finds a widest margin at any size and scale of the data, and checks it against its dual bound."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from advbias import norms
from advbias.linear.cones import SolverFailed, cone_norm, solve

# The solver cannot tell a smaller margin from 0. Relative to the size of the features that make it.
RESOLUTION = 1e-9
# An answer is certified if its dual bound exceeds it by at most this share of the margin, before c is taken off.
GAP = 1e-6
# Data with more entries than this is not given to the solver whole.
_LARGE = 50_000


class UncertifiedMarginWarning(UserWarning):
    """The classifier attains the margin that is reported, but a better one may exist."""


@dataclass(frozen=True)
class Margin:
    """A best classifier, x·direction + intercept, and the margin that this very classifier attains on the data.

    `weights` holds the dual solution: a weight for each sample, positive on the support vectors, with sum 1.
    They prove that no classifier has a margin above `ceiling`.
    """

    margin: float
    direction: np.ndarray
    intercept: float = 0.0
    weights: np.ndarray | None = None
    ceiling: float = math.inf


def least_margin(Z: np.ndarray, direction: np.ndarray) -> float:
    """The least margin that counts along this direction. A huge feature that it hardly uses does not raise it."""
    return RESOLUTION * float(min(abs(Z).max(), abs(Z[np.argmin(Z @ direction)]) @ abs(direction)))


@dataclass(frozen=True)
class MarginProgram:
    """Maximise min_i z_i·θ + signs_i·b - c‖θ‖_p, over ‖θ‖_p ≤ 1 or, in the robust problem, over ‖(θ, b)‖_2 ≤ 1.

    With no signs, b = 0. The solver's tolerances are absolute, so it is given the margin in units of `level`, a guess
    at its size, and every feature or sample that is larger than that is shrunk. None takes the largest entry.
    """

    Z: np.ndarray
    signs: np.ndarray | None
    c: float
    q: float
    robust: bool
    level: float | None = None

    @property
    def p(self) -> float:
        return norms.dual_exponent(self.q)

    @property
    def ball(self) -> float:
        return 2 if self.robust else self.p

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each feature's usual size where it is not 0. A median, so that one huge sample does not set it."""
        return np.ma.median(np.ma.masked_equal(abs(self.Z), 0), axis=0).filled(0)

    def separates(self, found: Margin) -> bool:
        return found.margin > least_margin(self.Z, found.direction)

    def best(self) -> Margin:
        """Solve, each time in better units, until the margin meets its ceiling or the weights show that it is 0."""
        best, level = None, None
        for _ in range(6):
            try:
                found = replace(self, level=level)._solved_any_size()
            except SolverFailed:
                guess = self.sizes[self.sizes > 0].min(initial=math.inf) if level is None else 30 * level
            else:
                best = self._judged([found] if best is None else [found, best])
                if self._settled(best):
                    return best
                guess = best.ceiling + self.c
            # The same units would give the same answer again.
            level = guess if level is None or not 0.5 < guess / level < 2 else level / 100
        if best is None:
            raise SolverFailed("the cone solver found no solution; drop features that repeat others, or standardise X")
        if self.separates(best):
            warnings.warn(
                f"the margin is certified only to lie between {best.margin:.9g} and {best.ceiling:.9g}; "
                "centring the features, or giving them more similar sizes, may help",
                UncertifiedMarginWarning,
                stacklevel=4,
            )
        return best

    def _settled(self, found: Margin) -> bool:
        if self.separates(found):
            return found.ceiling - found.margin <= GAP * (found.margin + self.c)
        if self.robust:
            return found.ceiling <= RESOLUTION * self.c
        # Feature by feature, since one small feature may be all that separates the classes.
        return bool((abs(found.weights @ self.Z) <= RESOLUTION * self.sizes).all())

    def _judged(self, answers: list[Margin]) -> Margin:
        """The best classifier and the best weights among these, each measured on the data as it was given."""
        best = max(answers, key=self._attained)
        margin, weights = self._attained(best), [self._balanced(each.weights) for each in answers]
        limits = (margin + self.c) * np.array([1e4, 1e7])
        weights += [self._polished(each, limit) for each in weights for limit in limits]
        distinct = list({each.tobytes(): each for each in weights}.values())  # A ceiling may need a search.
        ceiling, k = min((self._ceiling(each), k) for k, each in enumerate(distinct))
        return replace(best, margin=margin, weights=distinct[k], ceiling=max(ceiling, margin))

    def _attained(self, found: Margin) -> float:
        heights = self._heights(found.direction, found.intercept)
        return float(heights.min() - self.c * norms.norm(found.direction, self.p))

    def _heights(self, theta: np.ndarray, b: float) -> np.ndarray:
        return self.Z @ theta if self.signs is None else self.Z @ theta + b * self.signs

    def _balanced(self, weights: Any) -> np.ndarray:
        """With sum 1. A free intercept cancels only if each class has half of it."""
        if self.signs is None or self.robust:
            return weights / weights.sum()
        return weights / (2 * np.where(self.signs > 0, weights[self.signs > 0].sum(), weights[self.signs < 0].sum()))

    def _ceiling(self, weights: np.ndarray) -> float:
        """A minimum is at most any weighted mean. So no margin exceeds the distance from 0 to this mean's ball."""
        mean = weights @ self.Z
        if not self.robust:
            return float(norms.norm(mean, self.q))
        outside = norms.norm(mean - norms.project(mean, self.q, np.array(self.c)), 2)
        return math.hypot(outside, 0 if self.signs is None else weights @ self.signs)

    def _polished(self, weights: np.ndarray, limit: float) -> np.ndarray:
        """Features above the limit magnify the solver's error in the weights. A small change makes them cancel."""
        huge = abs(self.Z).max(axis=0) > limit
        if limit <= 0 or not huge.any():
            return weights
        rows = np.flatnonzero(weights > 0)
        columns = self.Z[:, huge] if self.signs is None else np.column_stack([self.Z[:, huge], self.signs])
        system = (weights[rows, None] * columns[rows]).T
        system /= np.maximum(abs(system).max(axis=1, keepdims=True), np.finfo(float).tiny)
        polished = weights.copy()
        polished[rows] *= np.maximum(1 - np.linalg.lstsq(system, system.sum(axis=1))[0], 0.5)
        return self._balanced(polished)

    def _solved_any_size(self) -> Margin:
        n, d = self.Z.shape
        if self.Z.size <= _LARGE:
            return self._solved()
        if self.p == self.ball == 2 and d > n and self.level is None:
            # No part of θ outside the span of the samples helps, and 2-norms are the same in any orthonormal basis.
            # The basis mixes large features with small ones, so a second attempt does without it.
            basis, coordinates = np.linalg.qr(self.Z.T)
            best = replace(self, Z=coordinates.T)._solved()
            return replace(best, direction=basis @ best.direction)
        return self._solved_in_parts()

    def _solved(self, **settings: Any) -> Margin:
        import cvxpy as cp

        d, level = self.Z.shape[1], self.level or abs(self.Z).max() or 1.0
        Z, units = self.Z, level / np.maximum(self.sizes, level) if self.level else np.ones(d)
        if self.signs is not None:
            Z, units = np.column_stack([Z, self.signs]), np.append(units, min(level, 1) if self.robust else level)
        scaled = Z * (units / level)
        shrink = 1 / np.maximum(abs(scaled).max(axis=1), 1)
        variable, shortfall = cp.Variable(len(units)), cp.Variable()
        fits = -(shrink[:, None] * scaled) @ variable <= shrink * shortfall
        whole = cp.multiply(units, variable)
        objective = -shortfall - self.c / level * cone_norm(whole[:d], self.p) if self.c else -shortfall
        limited = whole if self.robust else whole[:d]
        solve(cp.Problem(cp.Maximize(objective), [fits, cone_norm(limited, self.ball) <= 1]), **settings)
        found = np.asarray(whole.value) / (norms.norm(np.asarray(limited.value), self.ball) or 1.0)
        weights = shrink * np.maximum(np.ravel(fits.dual_value), np.finfo(float).tiny)
        best = Margin(0.0, found[:d], float(found[d:].sum()), weights / weights.sum())
        return replace(best, margin=self._attained(best))

    def _solved_in_parts(self) -> Margin:
        """Few samples are support vectors, and for p = 1 few features get a weight. Solve for a guess at both.

        Then add the samples that lie inside the margin and the features that would widen it. When there are none,
        the solution is that of the whole problem.
        """
        (n, d), mean = self.Z.shape, self.Z.mean(axis=0)
        rows = np.sort(np.argsort(self.Z @ mean)[: max(2 * d, 200)])
        if self.signs is not None:  # With one class alone, b would have no limit.
            rows = np.union1d(rows, [self.signs.argmin(), self.signs.argmax()])
        columns = np.sort(np.argsort(-abs(mean))[: max(2 * n, 200) if self.p == 1 else d])
        resolution = RESOLUTION * self.sizes
        while True:
            best = self._solved_on(rows, columns)
            heights = self._heights(best.direction, best.intercept)
            # More samples cannot repair a margin that is gone already.
            depths = (heights[rows].min() - heights) * self.separates(best)
            gains = abs(best.weights @ self.Z) - np.maximum(self.c if self.robust else best.margin, resolution)
            new_rows, new_columns = _largest(depths, rows), _largest(gains, columns)
            if not new_rows.size and not new_columns.size:
                return best
            rows, columns = np.union1d(rows, new_rows), np.union1d(columns, new_columns)

    def _solved_on(self, rows: np.ndarray, columns: np.ndarray) -> Margin:
        """The solution for these samples and features, with zeros for the others."""
        signs = None if self.signs is None else self.signs[rows]
        # On dense data this factorisation is several times as fast as Clarabel's default.
        part = replace(self, Z=self.Z[np.ix_(rows, columns)], signs=signs)._solved(direct_solve_method="faer")
        weights, direction = np.zeros(self.Z.shape[0]), np.zeros(self.Z.shape[1])
        weights[rows], direction[columns] = part.weights, part.direction
        return replace(part, direction=direction, weights=weights)


def _largest(scores: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The indices with the largest positive scores that are not taken yet, at most half as many as are."""
    candidates = np.setdiff1d(np.flatnonzero(scores > 0), taken)
    return candidates[np.argsort(-scores[candidates])[: len(taken) // 2]]
