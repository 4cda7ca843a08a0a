"""One adversarial training problem, with the quantities that the theorems speak of, in NumPy float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from advbias import norms
from advbias.linear.descent import Trajectory, descend
from advbias.linear.margins import Margin, robust_separator, widest_separator


@dataclass(frozen=True, eq=False)
class Problem:
    """Signed samples z_i, the rows of Z of shape (n, d), each perturbed in an l_q ball of radius c.

    The methods take one θ of shape (d,), or a stack (..., d). They do not use GDAT's loop, so they can judge it.
    L and A are those of the exponential loss.
    """

    Z: np.ndarray
    c: float
    q: float = 2

    @classmethod
    def at_fraction(cls, Z: np.ndarray, fraction: float, q: float = 2) -> "Problem":
        """The problem whose radius is this fraction of the margin γ_q."""
        clean = cls(Z, 0.0, q)
        return clean.with_radius(fraction * clean.gamma)

    def with_radius(self, c: float) -> "Problem":
        """The same samples and norm. The margin is not solved for again."""
        problem = Problem(self.Z, c, self.q)
        vars(problem)["widest"] = self.widest
        return problem

    @property
    def n(self) -> int:
        return self.Z.shape[0]

    @property
    def d(self) -> int:
        return self.Z.shape[1]

    @property
    def p(self) -> float:
        return norms.dual_exponent(self.q)

    @cached_property
    def widest(self) -> Margin:
        """What `max_margin` gives: γ_q and its direction u_q."""
        return widest_separator(self.Z, self.q)

    @property
    def gamma(self) -> float:
        """The l_q margin γ_q."""
        return self.widest.margin

    @cached_property
    def _robust(self) -> Margin:
        return robust_separator(self.Z, c=self.c, q=self.q, widest=self.widest)

    @property
    def g(self) -> float:
        """The robust margin γ_{2,q}, which is γ_2 - c for q = 2. Needs c < γ_q."""
        return self._robust.margin

    @property
    def u(self) -> np.ndarray:
        """The robust SVM's unit direction u_{2,q}. Needs c < γ_q."""
        return self._robust.direction

    @property
    def first_loss(self) -> float:
        """A_1, the loss after a first step of size 1, which leads to the mean of the z_i."""
        return float(np.exp(self.log_adv_loss(self.Z.mean(axis=0))))

    def log_clean_loss(self, theta: np.ndarray) -> np.ndarray:
        """log L(θ), with L(θ) = mean_i exp(-z_i·θ)."""
        return logsumexp(-theta @ self.Z.T, axis=-1) - np.log(self.n)

    def log_adv_loss(self, theta: np.ndarray) -> np.ndarray:
        """log A(θ), with A(θ) = L(θ)·exp(c‖θ‖_p)."""
        return self.log_clean_loss(theta) + self.c * norms.norm(theta, self.p)

    def pull(self, theta: np.ndarray) -> np.ndarray:
        """-∇A(θ)/A(θ): a weighted mean of the perturbed samples. It stays finite where A underflows."""
        return softmax(-theta @ self.Z.T, axis=-1) @ self.Z - self.c * norms.steepest(theta, self.q)

    def robust_margin(self, theta: np.ndarray) -> np.ndarray:
        """m(θ) = min_i z_i·θ - c‖θ‖_p, not normalised."""
        return (theta @ self.Z.T).min(axis=-1) - self.c * norms.norm(theta, self.p)

    def run(self, step_size: float, steps: int, *, first_step_size: float = 1.0, **options: Any) -> Trajectory:
        """GDAT with the theorems' first step of size 1. The options are those of `gdat`."""
        return descend(
            self.Z, c=self.c, q=self.q, step_size=step_size, steps=steps, first_step_size=first_step_size, **options
        )


def direction_error(theta: np.ndarray, u: np.ndarray) -> np.ndarray:
    """1 - cos of the angle between θ and u, as half a squared distance: the subtraction would lose every digit.

    Example:
        >>> import numpy as np
        >>> from advbias.papers import li
        >>> print(li.direction_error(np.array([3.0, 4.0]), np.array([0.0, 1.0])).round(3))  # 1 - 4/5
        0.2
    """
    gap = theta / norms.norm(theta, 2)[..., None] - u / norms.norm(u, 2)[..., None]
    return (gap**2).sum(axis=-1) / 2
