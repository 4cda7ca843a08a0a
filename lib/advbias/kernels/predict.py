"""What a kernel predicts: ridge regression, and gradient flow on the squared loss at any time."""

import math

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from advbias import checks

_FLAW = 1e-4  # Asymmetry or a negative eigenvalue above this share of the kernel's norm is no matter of rounding.


def kernel_predict(
    k_train: ArrayLike, targets: ArrayLike, k_test: ArrayLike, *, ridge: float = 0.0, time: ArrayLike = math.inf
) -> np.ndarray:
    """k_test·K⁻¹·(I - exp(-time·K))·targets, with K = k_train + ridge·I, in float64.

    Without a ridge these are the test outputs of a linear model that starts at zero, as `centered` does, and follows
    the gradient of ½·Σ_i (output_i - target_i)². So s steps of size η on ½ the mean square take the time s·η/n.
    For a model that starts at f₀, pass targets - f₀(x_train), and add f₀(x_test) to the result.

    K may be singular. Directions whose eigenvalue is at the rounding level of `k_train` are left out, as a
    pseudo-inverse leaves them, once `time` exceeds the inverse of that level. Before then they magnify no error.
    That level follows from the type of `k_train`, so keep a kernel in the type in which it was computed.

    Args:
        k_train: The kernel of the training inputs with themselves, (n, n).
        targets: (n,), or (n, C) for C outputs that share the kernel. Encode classes as ±1 or one-hot rows.
        k_test: The kernel of the test inputs with the training inputs, (m, n).
        ridge: Added to the diagonal as it is, with no factor of n or of the kernel's size.
        time: Infinity gives ridge regression. A list of T times costs little more than one, and adds a first axis.

    Returns:
        The predictions, (m,) or (m, C).

    Example:
        >>> print(advbias.kernel_predict([[3.0]], [8.0], [[1.0]], ridge=1).round(3))  # 1·8/(3 + 1)
        [2.]
    """
    kernel, y, across = _real("k_train", k_train), _real("targets", targets), _real("k_test", k_test)
    _check_shapes(kernel, y, across)
    times, level = _times(time), _rounding_level(kernel, np.asarray(k_train).dtype)
    if np.abs(kernel - kernel.T).max() > max(level, _FLAW * np.abs(kernel).max()):
        raise ValueError("k_train must be symmetric, as the kernel of the training inputs with themselves is")
    kernel = _shifted((kernel + kernel.T) / 2, checks.non_negative("ridge", ridge))
    if times.ndim == 0 and times == math.inf and _is_definite(_shifted(kernel, -level)):
        return across @ np.linalg.solve(kernel, y)  # Several times quicker than the eigenvectors.
    eigenvalues, vectors = np.linalg.eigh(kernel)
    if -eigenvalues[0] > max(level, _FLAW * eigenvalues[-1]):
        raise ValueError(
            f"k_train must be positive semi-definite, but its eigenvalues, with the ridge, run from "
            f"{eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}"
        )
    level = max(level, -2 * eigenvalues[0])  # Rounding moves a zero up about as far as it moves another down.
    shares = vectors.T @ y
    weights = [vectors @ (_gains(eigenvalues.clip(min=0), t, level) * shares.T).T for t in times.ravel().tolist()]
    return np.reshape([across @ each for each in weights], (*times.shape, len(across), *y.shape[1:]))


def _gains(eigenvalues: np.ndarray, time: float, level: float) -> np.ndarray:
    """(1 - exp(-time·λ)) / λ, which is `time` at λ = 0; but 0 where it would magnify rounding."""
    is_early = time * float(level) < 1
    gains, kept = np.full_like(eigenvalues, time if is_early else 0), eigenvalues > (0 if is_early else level)
    with np.errstate(over="ignore"):
        gains[kept] = -np.expm1(-time * eigenvalues[kept]) / eigenvalues[kept]
    return gains


def _rounding_level(kernel: np.ndarray, dtype: np.dtype) -> float:
    """How far rounding may have moved an eigenvalue.

    The usual n·ε·‖K‖ suits the solver's float64, but in float32 it would discard most of a large kernel's spectrum.
    There, storing the entries costs at most ε·‖K‖, and the errors of their sums, being independent, add up as a row's.
    """
    double = np.finfo(np.float64).eps
    own = float(jnp.finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8 else double
    size = np.abs(kernel).max() or 1  # Squares of the entries themselves might overflow.
    rows = np.linalg.norm(kernel / size, axis=1)
    return float(size * (max(own, len(kernel) * double) * np.linalg.norm(rows) + 8 * own * rows.max()))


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


def _real(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(checks.dense(name, values))
    if array.dtype.kind in "cOSU":
        raise ValueError(f"{name} must be an array of real numbers, got a {type(values).__name__} of {array.dtype}")
    array = array.astype(np.float64, copy=False)
    checks.finite(name, array)
    return array


def _times(time: ArrayLike) -> np.ndarray:
    times = np.asarray(time)
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not (times >= 0).all():
        raise ValueError(f"time must be a number from 0 to infinity, or a list of them, got {time!r}")
    return times.astype(np.float64)


def _check_shapes(kernel: np.ndarray, y: np.ndarray, across: np.ndarray) -> None:
    if kernel.ndim != 2 or kernel.shape[0] != kernel.shape[1] or not kernel.size:
        raise ValueError(f"k_train must have shape (n, n), as outputs='mean' gives, got {kernel.shape}")
    n = len(kernel)
    if y.ndim not in (1, 2) or len(y) != n:
        raise ValueError(f"targets must have shape ({n},) or ({n}, C), a row for each of k_train's, got {y.shape}")
    if across.ndim != 2 or across.shape[1] != n:
        raise ValueError(
            f"k_test must have shape (m, {n}), as empirical_ntk(f, params, x_test, x_train) gives, got {across.shape}"
        )
