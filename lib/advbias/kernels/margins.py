"""Classifiers of widest margin on features that are known through their kernel. Labels are ±1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from advbias import checks

_NEW_SAMPLES = 256  # Added to the working set in each pass.


@dataclass(frozen=True)
class KernelMargin:
    """The unit classifier Σ_i coefficients[i]·φ(x_i), and its margin. Both are 0 if no classifier separates."""

    margin: float
    coefficients: np.ndarray


def kernel_margin(k: ArrayLike, y: ArrayLike) -> KernelMargin:
    """γ = max over ‖θ‖ = 1 of min_i y_i·φ(x_i)·θ, from K_ij = φ(x_i)·φ(x_j).

    γ is the distance from 0 to the hull of the y_i·φ(x_i). Only samples that fall inside the margin join the search
    for the nearest point, so ten thousand samples are within reach.
    `k` has the shape (n, n), and `y` and the result's `.coefficients` have (n,).

    Example:
        >>> from advbias.papers import li
        >>> print(f"{li.kernel_margin([[25, -25], [-25, 25]], [1, -1]).margin:.3f}")  # The kernel of ±(3, 4).
        5.000
    """
    kernel = _square(k)
    signs = _signs(y, len(kernel))
    noise = 10 * np.finfo(np.result_type(kernel, np.float32)).eps * kernel.diagonal().max()
    working = np.arange(min(len(kernel), _NEW_SAMPLES))
    while True:
        weights = nearest_point(signs[working, None] * _factor(kernel[np.ix_(working, working)]))
        scores = signs * ((weights * signs[working]) @ kernel[working])
        squared_norm = weights @ scores[working]
        if squared_norm <= noise or scores[working].min() <= 0:
            return KernelMargin(0.0, np.zeros(len(kernel)))
        inside = np.argsort(scores)[: min(_NEW_SAMPLES, (scores < scores[working].min()).sum())]
        if not inside.size:
            coefficients = signs * np.bincount(working, weights, len(kernel))
            return KernelMargin(float(scores.min() / np.sqrt(squared_norm)), coefficients / np.sqrt(squared_norm))
        working = np.concatenate([working, inside])


def nearest_point(Z: np.ndarray) -> np.ndarray:
    """The weights (n,), with sum 1, of the shortest mean of the rows of Z, which is (n, d).

    ‖Zᵀa‖² + (Σa - 1)² is least, over a ≥ 0, at a multiple of them.
    """
    system = np.vstack([Z.T / (np.abs(Z).max() or 1.0), np.ones(len(Z))])
    weights, _ = nnls(system, np.append(np.zeros(Z.shape[1]), 1.0), maxiter=30 * len(Z))
    return weights / weights.sum()


def _factor(k: np.ndarray) -> np.ndarray:
    """An (n, n) float64 matrix F with F·Fᵀ = K. Its rows are the features, in an orthonormal basis of their span.

    Eigenvalues that rounding has pushed below zero count as zero.
    """
    kernel = k.astype(np.float64)
    eigenvalues, vectors = np.linalg.eigh((kernel + kernel.T) / 2)
    if np.abs(kernel - kernel.T).max() > 1e-3 * np.abs(kernel).max() or eigenvalues[0] < -1e-3 * eigenvalues[-1]:
        raise ValueError("k must be symmetric and positive semi-definite, as a kernel of inputs with themselves is")
    return vectors * np.sqrt(eigenvalues.clip(0))


def _square(k: ArrayLike) -> np.ndarray:
    kernel = np.asarray(checks.dense("k", k))
    if kernel.ndim != 2 or kernel.shape[0] != kernel.shape[1] or kernel.size == 0:
        raise ValueError(f"k must be a square matrix that is not empty, got shape {kernel.shape}")
    checks.finite("k", kernel)
    return kernel


def _signs(y: ArrayLike, samples: int) -> np.ndarray:
    signs = np.asarray(y, dtype=np.float64)
    if signs.shape != (samples,) or not (np.abs(signs) == 1).all():
        raise ValueError(f"y must hold a label, -1 or 1, for each of the {samples} samples")
    return signs
