"""Labelled samples (x_i, y_i) and their signed form z_i = y_i·x_i, which is all that a linear classifier sees."""

import numpy as np
from numpy.typing import ArrayLike

from advbias import checks


def signed_samples(X: ArrayLike, y: ArrayLike) -> np.ndarray:
    """The (n, d) float64 matrix with rows z_i = y_i·x_i, from labels ±1 or 0/1."""
    X, y = np.asarray(checks.dense("X", X), dtype=np.float64), np.asarray(checks.dense("y", y))
    if X.ndim != 2 or X.size == 0:
        raise ValueError(f"X must have shape (samples, features) and not be empty, got shape {X.shape}")
    if y.shape != X.shape[:1]:
        raise ValueError(f"y must have shape {X.shape[:1]}, one label for each row of X, got shape {y.shape}")
    checks.finite("X", X)
    if y.dtype.kind == "f":
        checks.finite("y", y)
    labels = set(y.tolist())
    if labels not in ({-1, 1}, {0, 1}):
        shown = ", ".join(sorted(map(repr, labels))[:6])
        raise ValueError(f"y must hold two classes, with labels -1 and 1 or 0 and 1; it holds {len(labels)}: {shown}")
    return label_signs(y)[:, None] * X


def label_signs(y: ArrayLike) -> np.ndarray:
    return np.where(np.asarray(y) == 1, 1.0, -1.0)
