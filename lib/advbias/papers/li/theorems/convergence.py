"""The step sizes, bounds and statements that the l_2 and l_q analyses share.

All assume ‖z_i‖ ≤ 1, c < γ_q and a first step of size 1. Losses are computed afresh from a run's iterates.
"""

import math

import numpy as np

from advbias import norms
from advbias.linear.descent import Trajectory, log_spaced
from advbias.notebook.report.inequality import SOLVER, Inequality
from advbias.papers.li.problem import Problem


def l2_step_size(gamma: float, c: float) -> float:
    """The largest step of Theorem 3.1: 1 / (e·(1 + c)·M), with M = (1 + c)² + 2c/γ_2."""
    return 1 / (math.e * (1 + c) * ((1 + c) ** 2 + 2 * c / gamma))


def printed_loss_bound(problem: Problem, t: np.ndarray, eta: float) -> np.ndarray:
    """A_t ≤ 1/t + (log²t/g² + (1 + r)²)/(tη) for t ≥ 2: r = c in Theorem 3.1 (q = 2), and c√d in Theorem 3.3."""
    reach = problem.c * (1 if problem.q == 2 else math.sqrt(problem.d))
    return 1 / t + (np.log(t) ** 2 / problem.g**2 + (1 + reach) ** 2) / (t * eta)


def sharp_loss_bound(problem: Problem, t: np.ndarray, eta: float) -> np.ndarray:
    """B1: A_t ≤ 1 / (1/A_1 + η·g²·(t - 1)/2), for as long as every step descends."""
    return 1 / (1 / problem.first_loss + eta * problem.g**2 * (t - 1) / 2)


def with_successors(steps: int) -> np.ndarray:
    """Iterations to record: the first 200, then log-spaced ones, each with the next, so that single steps show."""
    t = np.union1d(np.arange(1, min(steps, 200) + 1), log_spaced(steps, 150))
    return np.union1d(t, np.minimum(t + 1, steps))


def since(run: Trajectory, first: int) -> tuple[np.ndarray, np.ndarray]:
    """The recorded t from `first` on, and their θ^t."""
    return run.t[run.t >= first], run.theta[run.t >= first]


def single_steps(run: Trajectory, first: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """θ^t and θ^{t+1}, for each t from `first` on at which both were recorded."""
    k = np.flatnonzero((np.diff(run.t) == 1) & (run.t[:-1] >= first))
    return run.theta[k], run.theta[k + 1]


def acute_angle(problem: Problem, theta: np.ndarray) -> Inequality:
    """Lemmas 3.1 and C.1: ⟨-∇A(θ), u⟩ ≥ g·A(θ) at every θ."""
    return Inequality("g ≤ ⟨-∇A, u⟩/A", problem.g, problem.pull(theta) @ problem.u)


def steady_progress(problem: Problem, run: Trajectory) -> Inequality:
    """Corollaries 3.1 and C.1: ⟨θ^t, u⟩ never falls."""
    along = run.theta @ problem.u
    return Inequality("⟨θ, u⟩ never falls", along[:-1], along[1:])


def away_from_origin(run: Trajectory, floor: float) -> Inequality:
    """Corollaries 3.1 and C.1: ‖θ^t‖ ≥ floor for t ≥ 1, with the floor η⁰·γ_2 or η⁰·g."""
    return Inequality("floor ≤ ‖θ‖", floor, norms.norm(run.theta[run.t >= 1], 2), SOLVER)


def descent(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """Inequalities (22) and (37), divided by A_t: A_{t+1} ≤ A_t - (η/2)‖∇A‖², at each recorded pair t, t + 1."""
    theta, following = single_steps(run)
    before, after = problem.log_adv_loss(theta), problem.log_adv_loss(following)
    promised = eta / 2 * np.exp(before) * norms.norm(problem.pull(theta), 2) ** 2
    return Inequality("promised ≤ actual fall of A in one step", promised, -np.expm1(after - before))


def printed_rate(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """Theorems 3.1 and 3.3, with the constants of their proofs."""
    t, theta = since(run, 2)
    loss = np.exp(problem.log_adv_loss(theta))
    return Inequality("A ≤ printed bound", loss, printed_loss_bound(problem, t, eta))


def sharp_rate(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """B1, which follows from descent and the acute angle."""
    t, theta = since(run, 2)
    return Inequality("A ≤ B1", np.exp(problem.log_adv_loss(theta)), sharp_loss_bound(problem, t, eta))


def distance_is_paid_for(problem: Problem, theta: np.ndarray) -> Inequality:
    """The sharp core of Theorem 3.4, for iterates after θ¹: while steps descend, distance costs g in log A a unit."""
    first = problem.Z.mean(axis=0)
    fall = problem.log_adv_loss(first) - problem.log_adv_loss(theta)
    paid = 1 + problem.g * norms.norm(first, 2) + fall
    return Inequality("g‖θ‖ ≤ 1 + g‖θ¹‖ + log(A_1/A)", problem.g * norms.norm(theta, 2), paid, SOLVER)
