"""Numbers that compare or sum up kernel matrices, in NumPy float64."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from advbias import checks, norms
from advbias.models import check_labels


def kernel_distance(k1: ArrayLike, k2: ArrayLike) -> float:
    """1 - ⟨K1, K2⟩ / (‖K1‖·‖K2‖) in the Frobenius product: 0 between positive multiples of one kernel.

    The kernels have any one shape, such as (n, n). It is at most 1 between positive semi-definite ones, as those of
    inputs with themselves are. Between other matrices, such as kernels of two sets of inputs, it can reach 2.

    Example:
        >>> import advbias, numpy as np
        >>> round(advbias.kernel_distance(np.eye(4), np.ones((4, 4))), 3)  # 1 - 4/(2·4)
        0.5
    """
    first, second = _nonzero("k1", k1), _nonzero("k2", k2)
    if first.shape != second.shape:
        raise ValueError(f"k1 and k2 must have one shape, got {first.shape} and {second.shape}")
    # Half a squared distance between unit vectors is the same number, and keeps its digits when it is small.
    gap = norms.steepest(first.ravel(), 2) - norms.steepest(second.ravel(), 2)
    return float(gap @ gap / 2)


def kernel_velocity(kernels: Any, epochs: ArrayLike) -> np.ndarray:
    """kernel_distance(K_k, K_{k+1}) / (t_{k+1} - t_k) for kernels measured at rising `epochs`: one number fewer.

    `kernels` is (T, n, n) or a list of T kernels, `epochs` is (T,), and the result is (T - 1,). The distance is
    quadratic in small changes, so velocities can be compared only on one grid of epochs.

    Example:
        >>> import advbias, numpy as np
        >>> print(advbias.kernel_velocity([np.eye(4), np.ones((4, 4))], epochs=[0, 2]).round(3))  # 0.5 in 2 epochs.
        [0.25]
    """
    checks.dense("kernels", kernels)
    times = np.asarray(epochs, dtype=np.float64)
    if times.shape != (len(kernels),) or len(times) < 2:
        raise ValueError(f"two or more kernels and one epoch for each are needed, got {len(kernels)} and {times.size}")
    checks.finite("epochs", times)
    if (np.diff(times) <= 0).any():
        raise ValueError(f"epochs must rise, got {times.tolist()}")
    return np.array([kernel_distance(before, after) for before, after in pairwise(kernels)]) / np.diff(times)


def kernel_specialization(class_kernels: ArrayLike, y: ArrayLike) -> np.ndarray:
    """M[c, d] = A(K^c, y_d·y_dᵀ) / mean_e A(K^e, y_d·y_dᵀ), with A the cosine and y_d the 0/1 vector of class d.

    `class_kernels` is (C, n, n), from `empirical_ntk(..., outputs="per_class")`, and `y` holds the n class indices.
    M is (C, C). Each column has mean 1, and M is all ones if the classes' kernels are positive multiples of one. A
    column is NaN if `y` lacks its class, or no kernel aligns with it, so the mean specialization is
    `numpy.nanmean(M.diagonal())`.

    Example:
        >>> import advbias, numpy as np
        >>> own_class_only = np.array([np.diag([1.0, 0.0]), np.diag([0.0, 1.0])])
        >>> advbias.kernel_specialization(own_class_only, [0, 1]).round(3).tolist()
        [[2.0, 0.0], [0.0, 2.0]]
    """
    for k in class_kernels if isinstance(class_kernels, list | tuple) else [class_kernels]:
        checks.dense("class_kernels", k)
    kernels = np.asarray(checks.untraced("class_kernels", class_kernels))
    if kernels.ndim != 3 or kernels.shape[1] != kernels.shape[2] or len(kernels) < 2:
        raise ValueError(
            f"class_kernels must have shape (C, n, n) with C ≥ 2, as 'per_class' gives, got {kernels.shape}"
        )
    check_labels(y, kernels.shape[1], len(kernels))
    members = (np.asarray(y)[:, None] == np.arange(len(kernels))).astype(np.float64)
    units = (norms.steepest(_nonzero(f"the kernel of class {c}", k).ravel(), 2) for c, k in enumerate(kernels))
    # ‖y_d·y_dᵀ‖ cancels between the numerator and the denominator.
    alignments = np.array([(members * (unit.reshape(kernels.shape[1:]) @ members)).sum(axis=0) for unit in units])
    means = alignments.mean(axis=0)
    return alignments / np.where(means != 0, means, np.nan)


def effective_rank(k: ArrayLike) -> float:
    """exp(-Σ p_i·log p_i), with p the eigenvalues divided by their sum: from 1 to n for an (n, n) kernel.

    Eigenvalues that rounding has pushed below zero count as zero.

    Example:
        >>> import advbias, numpy as np
        >>> round(advbias.effective_rank(np.diag([5.0, 5.0, 0.0])), 3)
        2.0
    """
    kernel = _nonzero("k", k)
    if kernel.ndim != 2 or kernel.shape[0] != kernel.shape[1]:
        raise ValueError(f"k must be a square matrix, got shape {kernel.shape}")
    kernel = kernel / np.abs(kernel).max()
    eigenvalues = np.linalg.eigvalsh((kernel + kernel.T) / 2)
    if np.abs(kernel - kernel.T).max() > 1e-2 or eigenvalues[0] < -1e-2 * eigenvalues[-1]:
        raise ValueError("k must be symmetric and positive semi-definite, as a kernel of inputs with themselves is")
    shares = eigenvalues[eigenvalues > 0] / eigenvalues[eigenvalues > 0].sum()
    return float(np.exp(-shares @ np.log(shares)))


def _nonzero(name: str, k: ArrayLike) -> np.ndarray:
    if np.iscomplexobj(checks.dense(name, k)):
        raise ValueError(f"{name} must be real, got complex numbers")
    kernel = np.asarray(checks.untraced(name, k), dtype=np.float64)
    checks.finite(name, kernel)
    if not kernel.any():
        raise ValueError(f"{name} is all zero, so it has neither a direction nor a spectrum")
    return kernel
