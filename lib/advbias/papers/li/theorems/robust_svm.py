"""Definition 3.2, Lemma 3.4 and Remark 3.1: three problems with one direction.

`Problem` solves (10). Problems (8) and (9) are solved here on their own, so that each can judge the others.
CVXPY is imported where it is used, because it takes a second to load.
"""

from dataclasses import dataclass

import numpy as np

from advbias import norms
from advbias.linear.cones import cone_norm, solve
from advbias.notebook.report.inequality import SOLVER, SOLVER_DIRECTION, Inequality
from advbias.papers.li.problem import Problem


@dataclass(frozen=True)
class Solution:
    """The minimiser θ* of (8), and the Lagrange multiplier of each sample's constraint."""

    theta: np.ndarray
    multipliers: np.ndarray


def least_norm_solution(problem: Problem) -> Solution:
    """Problem (8): minimise ½‖θ‖² subject to z_i·θ ≥ c‖θ‖_p + 1. Needs c < γ_q."""
    import cvxpy as cp

    room = problem.gamma - problem.c
    if not room > 0:
        raise ValueError(f"c = {problem.c:.9g} is at or above the margin {problem.gamma:.9g}: (8) is infeasible")
    # θ* grows like 1/room, so the solver is given room·θ, which stays near 1.
    scaled = cp.Variable(problem.d)
    robust = problem.Z @ scaled >= problem.c * cone_norm(scaled, problem.p) + room
    # The multipliers grow too. This objective has the minimiser of ½‖θ‖², and multipliers smaller by ‖θ*‖/room.
    solve(cp.Problem(cp.Minimize(room * cp.norm(scaled, 2)), [robust]))
    theta = np.asarray(scaled.value) / room
    return Solution(theta, np.asarray(robust.dual_value) * norms.norm(theta, 2) / room)


def mixed_norm_solution(Z: np.ndarray, weight: float, p: float) -> np.ndarray:
    """Problem (9): minimise ‖θ‖_2 + weight·‖θ‖_p subject to z_i·θ ≥ 1."""
    import cvxpy as cp

    theta = cp.Variable(Z.shape[1])
    # Normalised, because the weight grows without bound near the margin.
    mixed = (cp.norm(theta, 2) + weight * cone_norm(theta, p)) / (1 + weight)
    solve(cp.Problem(cp.Minimize(mixed), [Z @ theta >= 1]))
    return np.asarray(theta.value)


def distance_to_blown_up_hull(problem: Problem) -> float:
    """The least ‖Σ a_i·z_i + δ‖_2 over weights a and ‖δ‖_q ≤ c: the plain SVM margin of the balls, by its dual."""
    import cvxpy as cp

    a, delta = cp.Variable(problem.n, nonneg=True), cp.Variable(problem.d)
    nearest = a @ problem.Z + problem.c * delta
    solve(cp.Problem(cp.Minimize(cp.norm(nearest, 2)), [cp.sum(a) == 1, cone_norm(delta, problem.q) <= 1]))
    return float(norms.norm(nearest.value, 2))


def lq_margin(Z: np.ndarray, theta: np.ndarray, q: float) -> np.ndarray:
    """min_i z_i·θ / ‖θ‖_p: the l_q distance from the separator θ to the nearest sample."""
    return (theta @ Z.T).min(axis=-1) / norms.norm(theta, norms.dual_exponent(q))


def certified(problem: Problem, solution: Solution) -> list[Inequality]:
    """Definition 3.2: the tightest constraint of (8) is met exactly, and the multipliers sum to ‖θ*‖².

    Both sides are scaled to be margins, the unit in which the solver is accurate.
    """
    size = norms.norm(solution.theta, 2)
    return [
        Inequality.equal("m(θ*)/‖θ*‖ and 1/‖θ*‖", problem.robust_margin(solution.theta) / size, 1 / size, SOLVER),
        Inequality.equal("(Σ multipliers)^(-1/2) and 1/‖θ*‖", solution.multipliers.sum() ** -0.5, 1 / size, SOLVER),
    ]


def same_as_max_margin(problem: Problem, theta: np.ndarray) -> list[Inequality]:
    """Lemma 3.4: the solution θ of (8) is u/g, and g is the plain SVM margin of the balls."""
    return [
        Inequality.equal("1/‖θ*‖ and g", 1 / norms.norm(theta, 2), problem.g, SOLVER),
        same_direction("θ*/‖θ*‖ and u", theta, problem.u),
        Inequality.equal(
            "distance to the hull of the balls and g", distance_to_blown_up_hull(problem), problem.g, SOLVER
        ),
    ]


def same_as_mixed_norm(problem: Problem, weight: float) -> list[Inequality]:
    """Remark 3.1: with the weight c/g, problem (9) has the direction u and the value 1/g."""
    theta = mixed_norm_solution(problem.Z, weight, problem.p)
    value = norms.norm(theta, 2) + weight * norms.norm(theta, problem.p)
    return [
        same_direction("direction of (9) and u", theta, problem.u),
        Inequality.equal("1/(value of (9)) and g", 1 / value, problem.g, SOLVER),
    ]


def trade_off(Z: np.ndarray, q: float, radii: np.ndarray, directions: np.ndarray) -> list[Inequality]:
    """Along u(c), for rising radii: the l_q margin is at least c and never falls, and the l_2 margin never rises."""
    own, euclidean = lq_margin(Z, directions, q), lq_margin(Z, directions, 2)
    return [
        Inequality("c ≤ l_q margin of u", radii, own),
        Inequality("l_q margin never falls", own[:-1], own[1:], SOLVER_DIRECTION),
        Inequality("l_2 margin never rises", euclidean[1:], euclidean[:-1], SOLVER_DIRECTION),
    ]


def same_direction(name: str, one: np.ndarray, other: np.ndarray) -> Inequality:
    """The unit vectors along `one` and `other` agree, to the solver's precision."""
    return Inequality(name, norms.norm(norms.steepest(one, 2) - norms.steepest(other, 2), 2), 0.0, SOLVER_DIRECTION)
