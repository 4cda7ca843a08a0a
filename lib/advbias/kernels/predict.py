"""What a kernel predicts: ridge regression, and gradient flow on the squared loss at any time."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from advbias import checks
from advbias._engine import xla
from advbias.norms import Array

_FLAW = 1e-4  # Asymmetry or a negative eigenvalue above this share of the kernel's norm is no matter of rounding.


def kernel_predict(
    k_train: ArrayLike, targets: ArrayLike, k_test: ArrayLike, *, ridge: float = 0.0, time: ArrayLike = math.inf
) -> Array:
    """k_test·K⁻¹·(I - exp(-time·K))·targets, with K = k_train + ridge·I, in float64.

    Without a ridge these are the test outputs of a linear model that starts at zero, as `centered` does, and follows
    the gradient of ½·Σ_i (output_i - target_i)². So s steps of size η on ½ the mean square take the time s·η/n.
    For a model that starts at f₀, pass targets - f₀(x_train), and add f₀(x_test) to the result.

    K may be singular. Directions whose eigenvalue is at the rounding level of `k_train` are left out, as a
    pseudo-inverse leaves them, once `time` exceeds the inverse of that level. Before then they magnify no error.
    That level follows from the type of `k_train`, so keep a kernel in the type in which it was computed.

    Inside `jit`, `grad` or `vmap` the result is a JAX array, and is differentiable in every argument. The system is
    still solved in float64 unless `k_train`, `ridge` or `time` is traced. Then it is solved in JAX's precision, has no
    second derivative in those three, and gives NaN for a `k_train` that is not symmetric and positive semi-definite.

    Args:
        k_train: The kernel of the training inputs with themselves, (n, n).
        targets: (n,), or (n, C) for C outputs that share the kernel. Encode classes as ±1 or one-hot rows.
            For a "full" kernel, pass `targets.ravel()`, and kernels as `k.transpose(0, 2, 1, 3).reshape(-1, n * C)`.
        k_test: The kernel of the test inputs with the training inputs, (m, n).
        ridge: Added to the diagonal as it is, with no factor of n or of the kernel's size.
        time: Infinity gives ridge regression. A list of T times costs little more than one, and adds a first axis.

    Returns:
        The predictions, (m,) or (m, C).

    Example:
        >>> import advbias
        >>> print(advbias.kernel_predict([[3.0]], [8.0], [[1.0]], ridge=1).round(3))  # 1·8/(3 + 1)
        [2.]
    """
    kernel, y, across = _real("k_train", k_train), _real("targets", targets), _real("k_test", k_test)
    _check_shapes(kernel, y, across)
    times, dtype = _times(time), (jnp if checks.is_traced(k_train) else np).asarray(k_train).dtype
    if not checks.is_traced(ridge) or jnp.ndim(ridge):
        ridge = checks.non_negative("ridge", ridge)
    columns = y.reshape(len(y), -1)
    with jax.default_matmul_precision("highest"):
        if checks.is_traced(kernel, ridge, times):
            weights = _traced_inverses(jnp.asarray(kernel), dtype, ridge, jnp.asarray(times)) @ columns
        elif checks.is_traced(y):
            weights = _weights(kernel, dtype, ridge, times, np.eye(len(y))) @ columns
        else:
            weights = _weights(kernel, dtype, ridge, times, columns)
        return xla.for_the_caller((across @ weights).reshape(*times.shape, len(across), *y.shape[1:]))


def _weights(kernel: np.ndarray, dtype: np.dtype, ridge: float, times: np.ndarray, y: np.ndarray) -> np.ndarray:
    """K⁻¹·(I - exp(-time·K))·y, as (times, n, C)."""
    level = _rounding_level(kernel, dtype)
    if _is_asymmetric(kernel, level):
        raise ValueError("k_train must be symmetric, as the kernel of the training inputs with themselves is")
    kernel = _shifted((kernel + kernel.T) / 2, ridge)
    if times.ndim == 0 and times == math.inf and _is_definite(_shifted(kernel, -level)):
        return np.linalg.solve(kernel, y)[None]  # Several times quicker than the eigenvectors.
    eigenvalues, vectors = np.linalg.eigh(kernel)
    if _is_indefinite(eigenvalues, level):
        raise ValueError(
            f"k_train must be positive semi-definite, but its eigenvalues, with the ridge, run from "
            f"{eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}"
        )
    gains = _gains(eigenvalues, times.reshape(-1, 1), _raised(level, eigenvalues))
    return vectors @ (gains[..., None] * (vectors.T @ y))


def _traced_inverses(kernel: jax.Array, dtype: np.dtype, ridge: Any, times: jax.Array) -> jax.Array:
    """K⁻¹·(I - exp(-time·K)), as (times, n, n)."""
    level = _rounding_level(jax.lax.stop_gradient(kernel), dtype)
    shifted = (kernel + kernel.T) / 2 + ridge * jnp.eye(len(kernel), dtype=kernel.dtype)
    is_flawed = _is_asymmetric(kernel, level) | (ridge < 0) | (times < 0).any()
    return _inverses(shifted, times.reshape(-1, 1).astype(kernel.dtype), level) * jnp.where(is_flawed, jnp.nan, 1)


@jax.custom_jvp
def _inverses(kernel: jax.Array, times: jax.Array, level: jax.Array) -> jax.Array:
    eigenvalues, vectors = _spectrum(kernel, level)
    return vectors * _gains(eigenvalues, times, _raised(level, eigenvalues))[:, None] @ vectors.T


@_inverses.defjvp
def _inverses_jvp(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    """Daleckii and Krein's formula. The eigenvectors' own derivative is infinite where two eigenvalues are equal."""
    (kernel, times, level), (change, later, _) = primals, tangents
    values, vectors = _spectrum(kernel, level)
    cut = _raised(level, values)
    gains, slopes = jax.jvp(lambda values: _gains(values, times, cut), [values], [jnp.ones_like(values)])
    gaps, scale = values[:, None] - values, jnp.maximum(jnp.maximum(values[:, None], values), 1 / times[..., None])
    is_near = abs(gaps) <= jnp.finfo(gaps.dtype).eps ** (1 / 3) * scale  # There the quotient would round badly.
    quotients = (gains[..., None] - gains[:, None]) / jnp.where(is_near, 1, gaps)
    inner = jnp.where(is_near, (slopes[..., None] + slopes[:, None]) / 2, quotients) * (vectors.T @ change @ vectors)
    in_time = jax.jvp(lambda times: _gains(values, times, cut), [times], [later])[1]
    return vectors * gains[:, None] @ vectors.T, vectors @ (inner + jax.vmap(jnp.diag)(in_time)) @ vectors.T


@jax.custom_jvp
def _spectrum(kernel: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
    eigenvalues, vectors = jnp.linalg.eigh(kernel)
    return eigenvalues, vectors * jnp.where(_is_indefinite(eigenvalues, level), jnp.nan, 1)


@_spectrum.defjvp
def _refuse_second_derivative(*_: Any) -> Any:
    """The eigenvectors' own derivative would give a wrong one without an error, wherever eigenvalues are close."""
    raise NotImplementedError(
        "kernel_predict has only a first derivative in k_train, ridge and time. For a second, write ridge regression "
        "as k_test @ jnp.linalg.solve(k_train + ridge * jnp.eye(n), targets)"
    )


def _is_asymmetric(kernel: Array, level: Array) -> Array:
    gap = abs(kernel - kernel.T).max()
    return (gap > level) & (gap > _FLAW * abs(kernel).max())


def _is_indefinite(eigenvalues: Array, level: Array) -> Array:
    return (-eigenvalues[0] > level) & (-eigenvalues[0] > _FLAW * eigenvalues[-1])


def _raised(level: Array, eigenvalues: Array) -> Array:
    """Rounding moves a zero up about as far as it moves another down."""
    return eigenvalues.__array_namespace__().maximum(level, -2 * eigenvalues[0])


def _gains(eigenvalues: Array, times: Array, level: Array) -> Array:
    """(1 - exp(-time·λ)) / λ, which is `time` at λ = 0; but 0 where it would magnify rounding. `times` is a column.

    Each branch gets only harmless numbers where it is not taken, or its derivative would be NaN.
    """
    xp = eigenvalues.__array_namespace__()
    values, is_finite = xp.where(eigenvalues < 0, 0, eigenvalues), xp.isfinite(times)
    finite = xp.where(is_finite, times, 0)
    with np.errstate(over="ignore"):
        kept = (values > level) | (is_finite & (finite * level < 1))
        z = xp.where(is_finite, xp.minimum(finite * values, 800), 800)  # exp(-800) is 0.
    is_small = z < xp.finfo(z.dtype).eps ** (1 / 4)
    series = finite * (1 - z / 2 + z**2 / 6 - z**3 / 24)
    return xp.where(kept, xp.where(is_small, series, -xp.expm1(-z) / xp.where(is_small | ~kept, 1, values)), 0)


def _rounding_level(kernel: Array, dtype: np.dtype) -> Array:
    """How far rounding may have moved an eigenvalue.

    The usual n·ε·‖K‖ suits the solver's float64, but in float32 it would discard most of a large kernel's spectrum.
    There, storing the entries costs at most ε·‖K‖, and the errors of their sums, being independent, add up as a row's.
    """
    xp, double = kernel.__array_namespace__(), float(np.finfo(np.float64).eps)
    own = float(jnp.finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8 else double
    own = max(own, float(xp.finfo(kernel.dtype).eps))
    size = xp.where(kernel.any(), abs(kernel).max(), 1)  # Squares of the entries themselves might overflow.
    rows = xp.linalg.norm(kernel / size, axis=1)
    return size * (max(own, len(kernel) * double) * xp.linalg.norm(rows) + 8 * own * rows.max())


def _shifted(kernel: np.ndarray, by: float) -> np.ndarray:
    kernel = kernel.copy()
    np.fill_diagonal(kernel, kernel.diagonal() + by)
    return kernel


def _is_definite(kernel: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(kernel)
    except np.linalg.LinAlgError:
        return False
    return True


def _real(name: str, values: Any) -> Array:
    array = jnp.asarray(values) if checks.is_traced(values) else np.asarray(checks.dense(name, values))
    if array.dtype.kind in "cOSU":
        raise ValueError(f"{name} must be an array of real numbers, got a {type(values).__name__} of {array.dtype}")
    array = array.astype(float, copy=False)
    checks.finite(name, array)
    return array


def _times(time: Any) -> Array:
    times = jnp.asarray(time) if checks.is_traced(time) else np.asarray(time)
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not (checks.is_traced(time) or (times >= 0).all()):
        raise ValueError(f"time must be a number from 0 to infinity, or a list of them, got {time!r}")
    return times.astype(float)


def _check_shapes(kernel: Array, y: Array, across: Array) -> None:
    if kernel.ndim != 2 or kernel.shape[0] != kernel.shape[1] or not kernel.size:
        raise ValueError(f"k_train must have shape (n, n), as outputs='mean' gives, got {kernel.shape}")
    n = len(kernel)
    if y.ndim not in (1, 2) or len(y) != n:
        raise ValueError(f"targets must have shape ({n},) or ({n}, C), a row for each of k_train's, got {y.shape}")
    if across.ndim != 2 or across.shape[1] != n:
        raise ValueError(
            f"k_test must have shape (m, {n}), as empirical_ntk(f, params, x_test, x_train) gives, got {across.shape}"
        )
