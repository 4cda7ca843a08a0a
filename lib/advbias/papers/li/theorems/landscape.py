"""Definition 3.1 and Proposition 3.1: the margin, and the adversarial loss on either side of it.

CVXPY is imported where it is used, because it takes a second to load.
"""

import math

import numpy as np

from advbias import norms
from advbias.linear.certified import Margin
from advbias.linear.cones import cone_norm, solve
from advbias.notebook.report.inequality import SOLVER, SOLVER_DIRECTION, Inequality
from advbias.papers.li.problem import Problem


def nearest_hull_point(Z: np.ndarray, q: float) -> np.ndarray:
    """A point of the convex hull of the z_i with the least q-norm."""
    import cvxpy as cp

    a = cp.Variable(len(Z), nonneg=True)
    solve(cp.Problem(cp.Minimize(cone_norm(a @ Z, q)), [cp.sum(a) == 1]))
    return a.value @ Z


def collapse_radius(Z: np.ndarray, q: float) -> float:
    """‖mean_i z_i‖_q, the least radius at which θ = 0 minimises A."""
    return float(norms.norm(Z.mean(axis=0), q))


def minimiser(problem: Problem) -> np.ndarray:
    """A θ that minimises A. Needs c > γ_q."""
    import cvxpy as cp

    _require_minimum(problem)
    theta = cp.Variable(problem.d)
    solve(cp.Problem(cp.Minimize(cp.log_sum_exp(-problem.Z @ theta) + problem.c * cone_norm(theta, problem.p))))
    return np.asarray(theta.value)


def log_least_loss(problem: Problem) -> float:
    """log min A by duality: the largest entropy of weights a with ‖Σ a_i·z_i‖_q ≤ c, less log n. Needs c > γ_q."""
    import cvxpy as cp

    _require_minimum(problem)
    a = cp.Variable(problem.n)
    within_reach = cone_norm(a @ problem.Z, problem.q) <= problem.c
    program = cp.Problem(cp.Maximize(cp.sum(cp.entr(a))), [cp.sum(a) == 1, within_reach])
    solve(program)
    return float(program.solution.opt_val) - math.log(problem.n)


def regularised_minimiser(Z: np.ndarray, weight: float, p: float) -> np.ndarray:
    """A θ that minimises L(θ) + weight·‖θ‖_p."""
    import cvxpy as cp

    theta = cp.Variable(Z.shape[1])
    # Divided by the weight, which is tiny near the margin, since the solver's tolerances are absolute.
    loss = cp.sum(cp.exp(-Z @ theta - math.log(len(Z) * weight)))
    solve(cp.Problem(cp.Minimize(loss + cone_norm(theta, p))))
    return np.asarray(theta.value)


def _require_minimum(problem: Problem) -> None:
    if not problem.c > problem.gamma:
        raise ValueError(f"c = {problem.c:.9g} is not above the margin {problem.gamma:.9g}: A may have no minimiser")


def margin_duality(Z: np.ndarray, q: float, widest: Margin) -> list[Inequality]:
    """Definition 3.1: the direction attains the margin, and a point of the hull shows that none does better."""
    distance = norms.norm(nearest_hull_point(Z, q), q)
    return [
        Inequality.equal("‖u_q‖_p and 1", norms.norm(widest.direction, norms.dual_exponent(q)), 1),
        Inequality.equal("γ_q and min z·u_q", widest.margin, (Z @ widest.direction).min()),
        Inequality.equal("γ_q and the l_q distance to the hull", widest.margin, distance, SOLVER),
    ]


def endless_descent(problem: Problem, theta: np.ndarray, widest: Margin) -> Inequality:
    """Proposition 3.1 below the margin: A(θ + u_q) ≤ exp(c - γ_q)·A(θ) at every θ."""
    fall = problem.log_adv_loss(theta) - problem.log_adv_loss(theta + widest.direction)
    return Inequality("γ_q - c ≤ log A(θ) - log A(θ + u_q)", widest.margin - problem.c, fall)


def loss_floor(problem: Problem, theta: np.ndarray) -> Inequality:
    """Proposition 3.1 above the margin: A(θ) ≥ exp((c - γ_q)·‖θ‖_p)/n at every θ."""
    floor = (problem.c - problem.gamma) * norms.norm(theta, problem.p) - math.log(problem.n)
    return Inequality("(c - γ_q)‖θ‖_p - log n ≤ log A", floor, problem.log_adv_loss(theta), SOLVER)


def attains_minimum(problem: Problem, theta: np.ndarray) -> Inequality:
    """Each θ minimises A, as its loss meets the dual problem's lower bound."""
    return Inequality.equal("log A and its dual bound", problem.log_adv_loss(theta), log_least_loss(problem), SOLVER)


def solves_regularised(problem: Problem, theta: np.ndarray, weight: float) -> Inequality:
    """θ minimises R = L + weight·‖·‖_p. Values are compared, since R may have several minimisers."""
    both = np.stack([theta, regularised_minimiser(problem.Z, weight, problem.p)])
    ours, least = np.exp(problem.log_clean_loss(both)) + weight * norms.norm(both, problem.p)
    return Inequality("R(θ)/min R and 1", ours / least, 1.0, SOLVER)


def same_minimiser(one: np.ndarray, other: np.ndarray) -> Inequality:
    """Uniqueness: two minimisers, not both 0, are one point."""
    gap = norms.norm(one - other, 2) / max(norms.norm(one, 2), norms.norm(other, 2))
    return Inequality("relative distance between two minimisers and 0", gap, 0.0, SOLVER_DIRECTION)
