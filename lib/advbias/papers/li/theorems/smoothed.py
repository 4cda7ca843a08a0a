"""Appendix D of Li et al.: gradient descent on the l_inf adversarial loss, with ‖θ‖_1 smoothed."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from advbias import checks, norms
from advbias.linear.certified import Margin
from advbias.linear.cones import solve
from advbias.linear.descent import Trajectory
from advbias.notebook.report.inequality import SOLVER, Inequality
from advbias.papers.li.problem import Problem
from advbias.papers.li.theorems.convergence import since, single_steps, with_successors
from advbias.papers.li.theorems.lq import margin_deficit


@dataclass(frozen=True, eq=False)
class Smoothed:
    """A problem with q = inf, in which H_λ(θ) = Σ_j √(θ_j² + λ) stands for ‖θ‖_1. Methods take one θ or a stack."""

    problem: Problem
    lam: float

    def __post_init__(self) -> None:
        checks.positive("the smoothing λ", self.lam)
        if self.problem.q != math.inf:
            raise ValueError(f"smoothing applies only to q = inf, got q = {self.problem.q}")

    def penalty(self, theta: np.ndarray) -> np.ndarray:
        """H_λ(θ)."""
        return np.sqrt(theta**2 + self.lam).sum(axis=-1)

    def log_loss(self, theta: np.ndarray) -> np.ndarray:
        """log A_λ(θ), with A_λ(θ) = L(θ)·exp(c·H_λ(θ))."""
        return self.problem.log_clean_loss(theta) + self.problem.c * self.penalty(theta)

    def pull(self, theta: np.ndarray) -> np.ndarray:
        """-∇A_λ(θ)/A_λ(θ)."""
        Z, c = self.problem.Z, self.problem.c
        return softmax(-theta @ Z.T, axis=-1) @ Z - c * theta / np.sqrt(theta**2 + self.lam)

    @property
    def log_first_loss(self) -> float:
        """log A_0 = c·d·√λ, the loss at θ = 0."""
        return self.problem.c * self.problem.d * math.sqrt(self.lam)

    @property
    def printed_step_size(self) -> float:
        """(1 + 2c/√λ)⁻², which can diverge."""
        return (1 + 2 * self.problem.c / math.sqrt(self.lam)) ** -2

    @property
    def step_size(self) -> float:
        """The corrected step, 1 / (A_0·((1 + c√d)² + c/√λ))."""
        c, d = self.problem.c, self.problem.d
        return math.exp(-self.log_first_loss) / ((1 + c * math.sqrt(d)) ** 2 + c / math.sqrt(self.lam))

    def run(self, eta: float, steps: int) -> Trajectory:
        """Gradient descent on A_λ from θ = 0 with one step size, recorded from t = 0 so that single steps show."""
        record = np.append(0, with_successors(steps))
        return self.problem.run(eta, steps, first_step_size=eta, smoothing=self.lam, record=record)


def unit_sphere_optimum(smoothed: Smoothed) -> Margin:
    """Problem (49): the maximum of min_i z_i·θ - c·H_λ(θ) over ‖θ‖_2 = 1, which must be positive."""
    import cvxpy as cp

    Z, c, d = smoothed.problem.Z, smoothed.problem.c, smoothed.problem.d
    theta = cp.Variable(d)
    penalty = cp.sum(cp.norm(cp.vstack([theta, np.full(d, math.sqrt(smoothed.lam))]), 2, axis=0))
    # Lengthening θ raises a positive objective, so the best point of the ball is on the sphere.
    program = cp.Problem(cp.Maximize(cp.min(Z @ theta) - c * penalty), [cp.norm(theta) <= 1])
    solve(program)
    if program.value <= 0:
        raise ValueError(f"no unit vector has a positive smoothed margin at c = {c:g}, λ = {smoothed.lam:g}")
    direction = np.asarray(theta.value) / norms.norm(np.asarray(theta.value), 2)
    return Margin(float((Z @ direction).min() - c * smoothed.penalty(direction)), direction)


def steep_gradient(smoothed: Smoothed, theta: np.ndarray) -> Inequality:
    """Lemma D.1: ‖∇A_λ(θ)‖ ≥ g·A_λ(θ) at every θ."""
    return Inequality("g ≤ ‖∇A_λ‖/A_λ", smoothed.problem.g, norms.norm(smoothed.pull(theta), 2))


def descent(smoothed: Smoothed, run: Trajectory, eta: float) -> Inequality:
    """Inequality (51), divided by the loss: a step lowers A_λ by (η/2)‖∇A_λ‖² or more."""
    theta, following = single_steps(run, first=0)
    before, after = smoothed.log_loss(theta), smoothed.log_loss(following)
    promised = np.exp(math.log(eta / 2) + before) * norms.norm(smoothed.pull(theta), 2) ** 2
    return Inequality("promised ≤ actual fall of A_λ in one step", promised, -np.expm1(after - before))


def printed_loss_bound(smoothed: Smoothed, t: np.ndarray, eta: float) -> np.ndarray:
    """The last line of the proof of Theorem D.1: 1/t + log²t/(t·η·g), for t ≥ 1. The value of (48) is g."""
    return 1 / t + np.log(t) ** 2 / (t * eta * smoothed.problem.g)


def log_loss_bound(smoothed: Smoothed, t: np.ndarray, eta: float) -> np.ndarray:
    """The log of the corrected bound 1 / (1/A_0 + η·g²·t/2)."""
    return -np.log(math.exp(-smoothed.log_first_loss) + eta * smoothed.problem.g**2 * t / 2)


def rate(smoothed: Smoothed, run: Trajectory, eta: float) -> Inequality:
    """Theorem D.1, corrected, for t ≥ 1."""
    t, theta = since(run, 1)
    return Inequality("A_λ / bound ≤ 1", np.exp(smoothed.log_loss(theta) - log_loss_bound(smoothed, t, eta)), 1.0)


def distance_is_paid_for(smoothed: Smoothed, run: Trajectory) -> Inequality:
    """The sharp core of Theorem D.2: while steps descend, distance costs g in log A_λ a unit."""
    paid = 1 + smoothed.log_first_loss - smoothed.log_loss(run.theta)
    return Inequality("g‖θ‖ ≤ 1 + log(A_0/A_λ)", smoothed.problem.g * norms.norm(run.theta, 2), paid, SOLVER)


def bounded_deficit(smoothed: Smoothed, run: Trajectory) -> Inequality:
    """Theorem D.2, corrected: g·‖θ^t‖ - m(θ^t) ≤ 1 + log(n·A_0), with g and m of the problem without smoothing."""
    allowed = 1 + math.log(smoothed.problem.n) + smoothed.log_first_loss
    return Inequality("g‖θ‖ - m(θ) ≤ 1 + log(n·A_0)", margin_deficit(smoothed.problem, run.theta), allowed, SOLVER)
