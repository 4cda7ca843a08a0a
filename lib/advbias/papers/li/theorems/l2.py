"""Section 3.1 of Li et al., on l_2 balls: what notebooks 02, 03 and 21 share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import null_space
from scipy.spatial import ConvexHull

from advbias import norms
from advbias.kernels.margins import nearest_point
from advbias.linear.certified import RESOLUTION
from advbias.linear.descent import Trajectory
from advbias.notebook.report.inequality import ROUNDING, SOLVER, Inequality
from advbias.papers.li.problem import Problem
from advbias.papers.li.theorems.convergence import l2_step_size, sharp_loss_bound


@dataclass(frozen=True, eq=False)
class Geometry:
    """The l_2 margin γ, its unit direction u, the rows that attain it, and how well those rows surround u."""

    gamma: float
    u: np.ndarray
    support: np.ndarray
    alpha: float

    def off_axis(self, theta: np.ndarray) -> np.ndarray:
        """‖θ_⊥‖, the distance from the line through u, for one θ or a stack of them."""
        return norms.norm(theta - (theta @ self.u)[..., None] * self.u, 2)


def geometry(Z: np.ndarray) -> Geometry:
    """α = min over unit ξ ⊥ u of max over the support vectors of ξ·z_i, with what it is computed from.

    Seen along u, the support vectors' convex hull contains 0, and α is the distance from 0 to its boundary.
    """
    if Z.shape[1] < 2:
        raise ValueError("α needs at least two features: with one, no direction is orthogonal to u")
    scale = float(np.abs(Z).max()) or 1.0
    u = norms.steepest(nearest_point(Z) @ Z, 2)  # The cone solver's direction is too coarse to tell which rows tie.
    heights = Z @ u
    if not heights.min() > RESOLUTION * scale:
        raise ValueError("the data is not linearly separable by a hyperplane through the origin")
    support = np.flatnonzero(heights <= heights.min() + RESOLUTION * scale)
    depth = _depth_of_origin(Z[support] / scale @ null_space(u[None]))
    return Geometry(float(heights.min()), u, support, scale * depth if depth > RESOLUTION else 0.0)


def _depth_of_origin(points: np.ndarray) -> float:
    """The radius of the largest ball around 0 inside the points' convex hull."""
    dimension = points.shape[1]
    if np.linalg.matrix_rank(points - points[0], tol=RESOLUTION) < dimension:
        return 0.0
    if dimension == 1:  # Qhull starts at two dimensions.
        return float(min(points.max(), -points.min()))
    return float(-ConvexHull(points).equations[:, -1].max())


def below_margin(problem: Problem) -> bool:
    """c < γ, by more than the solver's error."""
    return problem.c < problem.gamma - SOLVER


def meets_hypotheses(problem: Problem, eta: float) -> bool:
    """Those of Theorem 3.1: q = 2, samples in the unit ball, c < γ and a small enough step."""
    in_ball = bool(norms.norm(problem.Z, 2).max() <= 1 + ROUNDING)
    return problem.q == 2 and in_ball and below_margin(problem) and eta <= l2_step_size(problem.gamma, problem.c)


def run_while_finite(problem: Problem, eta: float, record: np.ndarray, **options: Any) -> Trajectory:
    """GDAT at the iterations in `record`, cut short if it overflows, so that too large a step still gives a picture."""
    while len(record) > 1:
        try:
            return problem.run(eta, int(record[-1]), record=record, **options)
        except FloatingPointError:
            record = record[: len(record) // 2]
    return problem.run(eta, int(record[-1]), record=record, **options)


def turning_distance(n: int, alpha: float) -> float:
    """K' = (1 + log n)/α. Farther than this from the axis, the gradient points back to it."""
    return (1 + math.log(n)) / alpha


def straying_costs_margin(problem: Problem, shape: Geometry, theta: np.ndarray) -> Inequality:
    """Lemma 3.2 by way of the loss: some support vector loses α for each unit that θ lies off the axis."""
    excess = math.log(problem.n) + problem.log_adv_loss(theta) + problem.g * norms.norm(theta, 2)
    return Inequality("α‖θ_⊥‖ ≤ g‖θ‖ + log(nA)", shape.alpha * shape.off_axis(theta), excess, SOLVER)


def log_size_factor(n: int, alpha: float) -> float:
    """log N, with N = n^(1 + 1/α). N itself overflows for a small α."""
    return (1 + 1 / alpha) * math.log(n)


def printed_norm_bound(problem: Problem, alpha: float, t: np.ndarray, eta: float) -> np.ndarray:
    """Lemma 3.3: ‖θ^t‖ ≥ log(t·η·g² / (N·log²t)) / g, for t ≥ 2 and α > 0."""
    return (np.log(t * eta * problem.g**2 / np.log(t) ** 2) - log_size_factor(problem.n, alpha)) / problem.g


def sharp_norm_bound(problem: Problem, t: np.ndarray, eta: float) -> np.ndarray:
    """R, which is B2 at the loss B1: ‖θ^t‖ ≥ log((1/A_1 + η·g²·(t - 1)/2) / n) / g, for t ≥ 1 and any α."""
    return -np.log(problem.n * sharp_loss_bound(problem, t, eta)) / problem.g


def norm_ceiling(problem: Problem, t: np.ndarray, eta: float) -> np.ndarray:
    """‖θ^t‖ ≤ 1 + √(2η·A_1·(t - 1)): the squared steps sum to at most 2η·A_1, whatever the radius."""
    return 1 + np.sqrt(2 * eta * problem.first_loss * (t - 1))
