"""Section 3.2 of Li et al., on l_q balls: what notebooks 05 and 06 share.

The checks from `any_q_step_size` on belong to a proof that needs only convexity, and so covers every q in [1, inf].
Notebook 05 gives that proof.
"""

import math

import numpy as np

from advbias import norms
from advbias.linear.descent import Trajectory
from advbias.notebook.report.inequality import SOLVER, Inequality
from advbias.papers.li.problem import Problem, direction_error
from advbias.papers.li.theorems.convergence import since, single_steps


def is_robustly_separable(problem: Problem) -> bool:
    """Whether c < γ_q by more than the solver resolves, so that g and u exist."""
    try:
        return problem.g > 0
    except ValueError:
        return False


def progress_floor(problem: Problem, t: np.ndarray, eta: float) -> np.ndarray:
    """P_t = log(1 + η·g²·(t - 1)/n)."""
    return np.log1p(eta * problem.g**2 * (t - 1) / problem.n)


def logarithmic_progress(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """g·⟨θ^t, u⟩ ≥ P_t for t ≥ 1, at any step size and any q."""
    t, theta = since(run, 1)
    return Inequality("P ≤ g⟨θ, u⟩", progress_floor(problem, t, eta), problem.g * theta @ problem.u, SOLVER)


def margin_deficit(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """g·‖θ‖ - m(θ): how much robust margin θ lacks, beside the best vector of its length."""
    return problem.g * norms.norm(theta, 2) - problem.robust_margin(theta)


def any_q_step_size(problem: Problem) -> float:
    """g / (e·A_1·R³), where R = 1 + c√d bounds the length of a perturbed sample."""
    return problem.g / (math.e * problem.first_loss * (1 + problem.c * math.sqrt(problem.d)) ** 3)


def convex_step(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """The inequality behind the proof for every q, at each recorded pair t, t + 1 and the point w = θ^t + u.

    With f = log A and α = η·A_t: f(θ^t) - f(w) ≤ (‖θ^t - w‖² - ‖θ^{t+1} - w‖²)/2α + α·R²/2.
    """
    theta, following = single_steps(run)
    step = following - theta
    alpha, reach = eta * np.exp(problem.log_adv_loss(theta)), 1 + problem.c * math.sqrt(problem.d)
    nearer = 2 * step @ problem.u - norms.norm(step, 2) ** 2  # Expanded, as the two squares agree in most digits.
    gain = problem.log_adv_loss(theta) - problem.log_adv_loss(theta + problem.u)
    return Inequality("(iii) at w = θ + u", gain, nearer / (2 * alpha) + alpha * reach**2 / 2, SOLVER)


def any_q_loss_checks(problem: Problem, run: Trajectory, eta: float) -> list[Inequality]:
    """Theorem 3.3 for every q: the loss never exceeds e times an earlier value, and falls like log²t/t."""
    t, theta = since(run, 1)
    log_loss = problem.log_adv_loss(theta)
    bound = math.e * (2 + (1 + np.log(t) ** 2 / problem.g**2) / eta) / t
    return [
        Inequality("log(A / least A so far) ≤ 1", log_loss - np.minimum.accumulate(log_loss), 1.0),
        Inequality("A ≤ bound for every q", np.exp(log_loss), bound),
    ]


def any_q_direction_checks(problem: Problem, run: Trajectory, eta: float) -> list[Inequality]:
    """Theorem 3.4 for every q: the part of θ across u grows at most like the root of the part along it."""
    t, theta = since(run, 1)
    along, room = theta @ problem.u, 1 + 2 * math.log(problem.n)
    across = norms.norm(theta - np.outer(along, problem.u), 2)
    scaled = direction_error(theta, problem.u) * progress_floor(problem, t, eta)
    return [
        Inequality("‖θ_⊥‖² ≤ (1 + 2 log n)⟨θ, u⟩/g", across**2, room * along / problem.g, SOLVER),
        Inequality("err·P ≤ 1/2 + log n", scaled, room / 2, SOLVER),
    ]
