"""Section 3.1 of Li et al., on l_2 balls, beyond what `convergence` shares with the l_q analysis."""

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
from advbias.papers.li.problem import Problem, direction_error
from advbias.papers.li.theorems.convergence import l2_step_size, norm_needed, sharp_loss_bound, since, single_steps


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


def safe_start(problem: Problem, run: Trajectory) -> Inequality:
    """A_1 ≤ exp(c), which is what makes the step size of Theorem 3.1 small enough."""
    return Inequality("A_1 ≤ exp(c)", np.exp(problem.log_adv_loss(run.theta[run.t == 1])), math.exp(problem.c))


def steps_are_paid_for(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """Inequality (22) in terms of the step taken, divided by A_t: ‖θ^{t+1} - θ^t‖²/(2η) ≤ A_t - A_{t+1}.

    `convergence.descent` notices steps that are too short. This form notices steps that are too long.
    """
    theta, following = single_steps(run)
    before, after = problem.log_adv_loss(theta), problem.log_adv_loss(following)
    price = norms.norm(following - theta, 2) ** 2 / (2 * eta) * np.exp(-before)
    return Inequality("‖step‖²/2η ≤ fall of A", price, -np.expm1(after - before))


def turning_distance(n: int, alpha: float) -> float:
    """K' = (1 + log n)/α. Farther than this from the axis, the gradient points back to it."""
    return (1 + math.log(n)) / alpha


def stays_near_axis(problem: Problem, shape: Geometry, run: Trajectory, *, allowance: float) -> Inequality:
    """Lemma 3.2, for α > 0: ‖θ_⊥‖ ≤ K' + allowance. The paper allows 20, and 2 is enough."""
    bound = turning_distance(problem.n, shape.alpha) + allowance
    return Inequality(f"‖θ_⊥‖ ≤ K' + {allowance:g}", shape.off_axis(run.theta), bound)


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
    return norm_needed(problem, np.log(sharp_loss_bound(problem, t, eta)))


def norm_ceiling(problem: Problem, t: np.ndarray, eta: float) -> np.ndarray:
    """‖θ^t‖ ≤ 1 + √(2η·A_1·(t - 1)): the squared steps sum to at most 2η·A_1, whatever the radius."""
    return 1 + np.sqrt(2 * eta * np.exp(problem.log_adv_loss(problem.Z.mean(axis=0))) * (t - 1))


def printed_growth(problem: Problem, alpha: float, run: Trajectory, eta: float) -> Inequality:
    """Lemma 3.3, from t = 2."""
    t, theta = since(run, 2)
    return Inequality("printed bound ≤ ‖θ‖", printed_norm_bound(problem, alpha, t, eta), norms.norm(theta, 2))


def sharp_growth(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """Lemma 3.3 without α, from B1 and B2."""
    t, theta = since(run, 1)
    return Inequality("R ≤ ‖θ‖", sharp_norm_bound(problem, t, eta), norms.norm(theta, 2), SOLVER)


def limited_growth(problem: Problem, run: Trajectory, eta: float) -> Inequality:
    """The norm grows no faster than √t."""
    t, theta = since(run, 1)
    return Inequality("‖θ‖ ≤ ceiling", norms.norm(theta, 2), norm_ceiling(problem, t, eta))


@dataclass(frozen=True, eq=False)
class Schedule:
    """Theorem 3.2 and Corollary 3.2: a problem whose radius suits T steps of size η, with the bounds on θ^T."""

    problem: Problem
    shape: Geometry
    eta: float
    T: int

    def last_iterate(self) -> np.ndarray:
        return self.problem.run(self.eta, self.T, record=[self.T]).theta[0]

    @property
    def norm_bound(self) -> float:
        """R, a lower bound on ‖θ^T‖."""
        return float(sharp_norm_bound(self.problem, np.array(self.T), self.eta))

    @property
    def printed_error_bound(self) -> float:
        """Equation (7) with constant 1: K·√N·log T / √(ηT), where K = K' + 20."""
        return (turning_distance(self.problem.n, self.shape.alpha) + 20) / self._printed_norm

    @property
    def sharp_error_bound(self) -> float:
        """((K' + 2)/R)²."""
        return ((turning_distance(self.problem.n, self.shape.alpha) + 2) / self.norm_bound) ** 2

    @property
    def printed_log_loss_bound(self) -> float:
        """Corollary 3.2 with constant 1: -μ√T / log T, where μ = c·√(η/N)."""
        return -self.problem.c * self._printed_norm

    @property
    def sharp_log_loss_bound(self) -> float:
        """log B1 - c·R."""
        adversarial = sharp_loss_bound(self.problem, np.array(self.T), self.eta)
        return math.log(adversarial) - self.problem.c * self.norm_bound

    @property
    def _printed_norm(self) -> float:
        """√(ηT/N) / log T, the norm that both printed rates rest on."""
        size_factor = math.exp(log_size_factor(self.problem.n, self.shape.alpha))
        return math.sqrt(self.eta * self.T / size_factor) / math.log(self.T)


def schedule(Z: np.ndarray, T: int) -> Schedule | None:
    """The radius of Theorem 3.2, c = γ - √(N·log T / (ηT)), with a step that Theorem 3.1 allows at every c < γ.

    None outside the hypotheses: if α = 0, if T is so small that c would be negative, or if Z leaves the unit ball.
    """
    shape = geometry(Z)
    if shape.alpha == 0 or T < 2:
        return None
    eta = l2_step_size(shape.gamma, shape.gamma)
    log_gap = (log_size_factor(len(Z), shape.alpha) + math.log(math.log(T) / (eta * T))) / 2
    if log_gap >= math.log(shape.gamma):
        return None
    problem = Problem(Z, shape.gamma - math.exp(log_gap))
    return Schedule(problem, shape, eta, T) if meets_hypotheses(problem, eta) else None


def printed_direction_rate(plan: Schedule, theta: np.ndarray) -> Inequality:
    """Theorem 3.2."""
    return Inequality("err ≤ printed bound", direction_error(theta, plan.shape.u), plan.printed_error_bound)


def sharp_direction_rate(plan: Schedule, theta: np.ndarray) -> list[Inequality]:
    """Each link of the chain 1/g ≤ R ≤ ‖θ^T‖, and the error bound that it gives."""
    return [
        Inequality("1/g ≤ R", 1 / plan.problem.g, plan.norm_bound),
        Inequality("R ≤ ‖θ‖", plan.norm_bound, norms.norm(theta, 2)),
        Inequality("err ≤ ((K' + 2)/R)²", direction_error(theta, plan.shape.u), plan.sharp_error_bound),
    ]


def printed_clean_rate(plan: Schedule, theta: np.ndarray) -> Inequality:
    """Corollary 3.2. Both sides are negated, so that their ratio shows how tight it is."""
    return Inequality("μ√T/log T ≤ -log L", -plan.printed_log_loss_bound, -plan.problem.log_clean_loss(theta))


def sharp_clean_rate(plan: Schedule, theta: np.ndarray) -> Inequality:
    """log L = log A - c‖θ‖, with B1 for A and R for the norm."""
    return Inequality("cR - log B1 ≤ -log L", -plan.sharp_log_loss_bound, -plan.problem.log_clean_loss(theta))
