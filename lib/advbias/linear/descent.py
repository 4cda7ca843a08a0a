"""Gradient descent based adversarial training (GDAT): Algorithm 1 of Li et al."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from advbias import checks, norms
from advbias.linear.samples import label_signs, signed_samples

Loss = Literal["exponential", "logistic"]
Descent = Literal["gradient", "sign", "coordinate"]
_STEP_NORMS = {"gradient": 2, "sign": math.inf, "coordinate": 1}  # Each is steepest descent in this norm.


@dataclass(frozen=True)
class Trajectory:
    """Row k of each array is the state after `t[k]` updates. The losses are natural logs of means.

    `intercept` is None for a run without one.
    """

    t: np.ndarray
    theta: np.ndarray
    log_clean_loss: np.ndarray
    log_adv_loss: np.ndarray
    intercept: np.ndarray | None = None


def gdat(
    X: ArrayLike,
    y: ArrayLike,
    *,
    c: float,
    q: float = 2,
    step_size: float,
    steps: int,
    first_step_size: float | None = None,
    record: ArrayLike | None = None,
    smoothing: float = 0.0,
    sign_of_zero: int = 0,
    intercept: bool = False,
    loss: Loss = "exponential",
    descent: Descent = "gradient",
) -> Trajectory:
    """Gradient descent from θ = 0 on the adversarial loss mean_i ℓ(y_i·x_i·θ - c‖θ‖_p), with 1/p + 1/q = 1.

    It runs in float64 on the CPU, in one compiled loop that keeps only the recorded iterates. The data need not be
    separable, and c may exceed the margin. Steps so large that the loss overflows, or ends above its start, raise a
    `FloatingPointError`.

    Args:
        X: Samples, of shape (n, d).
        y: Labels ±1 or 0/1, of shape (n,).
        c: Radius of the l_q ball in which each sample is perturbed. 0 gives plain gradient descent.
        q: Any number in [1, inf].
        step_size: The step size after the first update.
        steps: The number of updates.
        first_step_size: The size of the first update, which sees clean samples. Defaults to `step_size`.
        record: The iterations to keep, from 0 to `steps`; they come back sorted, each once.
            Defaults to about 200 log-spaced ones from 1 to `steps`.
        smoothing: For q = inf, a λ > 0 replaces ‖θ‖_1 by Σ_j √(θ_j² + λ), as in the paper's Appendix D.
        sign_of_zero: For q = inf, 1 selects the paper's sign(0) = +1, which also perturbs the first update.
        intercept: Score x·θ + b, and return b as `.intercept`. It is the weight of a constant feature 1 that is never
            perturbed, so it is no part of ‖θ‖_p.
        loss: "exponential", the paper's ℓ(m) = exp(-m), or "logistic", ℓ(m) = log(1 + exp(-m)). The logged losses
            are of the same ℓ.
        descent: With g the gradient and η the step size, "gradient" steps by -η·g, "sign" by -η·‖g‖₁·sign(g), and
            "coordinate" by -η·g_j in the first coordinate j with the largest |g_j|. These are steepest descent in the
            l_2, l_inf and l_1 norm. An intercept is one more coordinate. With c > 0, coordinate descent can stall at a
            kink of ‖θ‖_p, where no single coordinate lowers the loss; `.log_adv_loss` then stops falling.

    Returns:
        For k recorded iterations, `.theta` of shape (k, d), and `.t`, `.log_clean_loss`, `.log_adv_loss` and
        `.intercept` of shape (k,).

    Example:
        >>> import advbias, numpy as np
        >>> theta = advbias.gdat([[4, 5], [-4, -5]], [1, -1], c=1, q=np.inf, step_size=0.001, steps=1000).theta[-1]
        >>> print((theta / np.linalg.norm(theta)).round(2))  # Along (4, 5) - (1, 1), as the robust SVM is.
        [0.6 0.8]
    """
    Z = signed_samples(X, y)
    run = descend(
        Z,
        c=c,
        q=q,
        step_size=step_size,
        steps=steps,
        first_step_size=first_step_size,
        record=record,
        smoothing=smoothing,
        sign_of_zero=sign_of_zero,
        signs=label_signs(y) if intercept else None,
        loss=loss,
        descent=descent,
    )
    # A step below 2/curvature lowers the loss of the samples as it perturbs them. If the loss still ends higher, the
    # cause is the kink of ‖θ‖_p or the chosen first step, and both belong to the algorithm.
    d, at_zero = Z.shape[1], c * Z.shape[1] * math.sqrt(smoothing)
    dual = norms.dual_exponent(_STEP_NORMS[descent])
    longest = norms.norm(Z, dual).max() + c * d ** max(0, 1 / dual - 1 / q)
    longest_squared = norms.norm(np.array([longest, intercept]), dual) ** 2
    curvature = longest_squared if loss == "exponential" else longest_squared / 4
    log_start = at_zero if loss == "exponential" else math.log(np.logaddexp(0, at_zero))
    # At the kink even a long step leaves θ near 0, and then the attack explains more of the rise than the clean loss.
    rise, by_attack = run.log_adv_loss[-1] - log_start, run.log_adv_loss[-1] - run.log_clean_loss[-1]
    if rise > 2 * by_attack + 1e-9 and step_size * curvature > 2:
        raise FloatingPointError(
            f"GDAT diverged: by iteration {run.t[-1]} the log of the loss rose from {log_start:.3g} to "
            f"{run.log_adv_loss[-1]:.3g}. Lower step_size to {1 / curvature:.2g}, or scale X into the unit ball"
        )
    return run


def descend(
    Z: np.ndarray,
    *,
    c: float,
    q: float,
    step_size: float,
    steps: int,
    first_step_size: float | None = None,
    record: ArrayLike | None = None,
    smoothing: float = 0.0,
    sign_of_zero: int = 0,
    signs: np.ndarray | None = None,
    loss: Loss = "exponential",
    descent: Descent = "gradient",
) -> Trajectory:
    """`gdat` on the signed samples z_i = y_i·x_i. For an intercept, pass the labels ±1 as `signs`.

    It also returns a run whose loss rose, to show what too large a step does.
    """
    norms.dual_exponent(q)
    c, smoothing = checks.non_negative("the radius c", c), checks.non_negative("smoothing", smoothing)
    eta = checks.positive("step_size", step_size)
    eta0 = eta if first_step_size is None else checks.positive("first_step_size", first_step_size)
    if loss not in ("exponential", "logistic"):
        raise ValueError(f'loss must be "exponential" or "logistic", got {loss!r}')
    if descent not in list(_STEP_NORMS):
        raise ValueError(f'descent must be "gradient", "sign" or "coordinate", got {descent!r}')
    if sign_of_zero not in (0, 1):
        raise ValueError(f"sign_of_zero must be 0 or 1, got {sign_of_zero}")
    if (smoothing or sign_of_zero) and q != math.inf:
        raise ValueError(f"smoothing and sign_of_zero apply only to q = inf, got q = {q}")
    t = _iterations_to_keep(record, checks.count("steps", steps))
    # A few lengths of the schedule then serve all runs, and each length compiles once.
    stops = np.pad(t, (0, max(256, 1 << (len(t) - 1).bit_length()) - len(t)), mode="edge")
    d = Z.shape[1]
    Z = np.asarray(Z) if signs is None else np.column_stack([Z, signs])
    with jax.enable_x64(True), jax.default_device(_cpu()):
        rows = _run(Z, stops, c, eta0, eta, smoothing or None, float(q), sign_of_zero, d, loss, descent)
        theta, log_clean, log_adv = (np.array(column)[: len(t)] for column in rows)
    overflowed = ~np.isfinite(log_adv)
    if overflowed.any():
        raise FloatingPointError(
            f"GDAT diverged by iteration {t[overflowed][0]}: lower the step size, or scale X into the unit ball"
        )
    return Trajectory(t, theta[:, :d], log_clean, log_adv, None if signs is None else theta[:, d])


def log_spaced(steps: int, points: int = 200) -> np.ndarray:
    """At most `points` iterations from 1 to `steps`, evenly spread on a log axis.

    Example:
        >>> from advbias.papers import li
        >>> print(li.log_spaced(1000, points=4))
        [   1   10  100 1000]
    """
    return np.unique(np.geomspace(1, steps, points).round().astype(np.int64))


def _cpu() -> jax.Device | None:
    """A GPU would launch kernels for each of millions of tiny float64 steps. None if JAX_PLATFORMS leaves no CPU."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def _iterations_to_keep(record: ArrayLike | None, steps: int) -> np.ndarray:
    if record is None:
        return log_spaced(steps) if steps else np.zeros(1, np.int64)
    t = np.unique(np.asarray(record))
    if t.size == 0 or not np.all((t >= 0) & (t <= steps) & (t == np.round(t))):
        raise ValueError(f"record must list whole iterations from 0 to steps = {steps}, got {t}")
    return t.astype(np.int64)


@partial(jax.jit, static_argnames=("q", "sign_of_zero", "perturbed", "loss", "descent"))
def _run(
    Z: jax.Array,
    stops: jax.Array,
    c: float,
    eta0: float,
    eta: float,
    smoothing: float | None,
    q: float,
    sign_of_zero: int,
    perturbed: int,
    loss: Loss,
    descent: Descent,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    def penalty_and_gradient(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        if len(theta) > perturbed:
            penalty, s = penalty_and_gradient(theta[:perturbed])
            return penalty, jnp.pad(s, (0, len(theta) - perturbed))
        if smoothing is not None:
            h = jnp.sqrt(theta**2 + smoothing)
            return h.sum(), theta / h
        s = jnp.where(theta == 0, sign_of_zero, norms.steepest(theta, q))
        return (s * theta).sum(), s

    def update(t: jax.Array, theta: jax.Array) -> jax.Array:
        penalty, s = penalty_and_gradient(theta)
        # Each is -ℓ' at an attacked margin. Split into exp(-z·θ)·exp(c‖θ‖), it would soon be 0·inf.
        weights = (jnp.exp if loss == "exponential" else jax.nn.sigmoid)(c * penalty - Z @ theta)
        downhill = weights @ Z - c * weights.sum() * s
        if descent != "gradient":
            direction = norms.steepest(downhill, _STEP_NORMS[descent])
            downhill = (direction @ downhill) * direction
        return theta + jnp.where(t == 0, eta0, eta) / len(Z) * downhill

    def log_mean_loss(margins: jax.Array, shift: jax.Array | float) -> jax.Array:
        if loss == "exponential":
            return jax.nn.logsumexp(-margins) - math.log(len(Z)) + shift
        # Below -37, log(1 + exp(a)) equals exp(a) in float64, and its log must outlive its underflow.
        a = shift - margins
        return jax.nn.logsumexp(jnp.where(a < -37, a, jnp.log(jax.nn.softplus(a)))) - math.log(len(Z))

    def advance(state: tuple[jax.Array, jax.Array], stop: jax.Array) -> tuple[tuple, tuple]:
        t, theta = state
        theta = jax.lax.fori_loop(t, stop, update, theta)
        margins, shift = Z @ theta, c * penalty_and_gradient(theta)[0]
        return (stop, theta), (theta, log_mean_loss(margins, 0.0), log_mean_loss(margins, shift))

    return jax.lax.scan(advance, (jnp.zeros((), stops.dtype), jnp.zeros(Z.shape[1])), stops)[1]
