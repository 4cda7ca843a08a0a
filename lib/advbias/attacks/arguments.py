"""The arguments that every attack takes: the inputs, the ball and the bounds."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.core import Tracer

from advbias import checks

Bounds = tuple[Any, Any] | None


def checked_norm(norm: Any) -> float:
    if np.ndim(norm) or norm not in (2, math.inf):
        raise ValueError(f"norm must be 2 or inf (math.inf), got {norm!r}")
    return 2 if norm == 2 else math.inf


def limits(bounds: Bounds) -> tuple[Any, Any]:
    """The lowest and the highest valid value. None leaves a side open."""
    try:
        low, high = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a pair (low, high) or None, got {reprlib.repr(bounds)}") from None
    return -math.inf if low is None else low, math.inf if high is None else high


def check_values(x: Any, eps: Any, step_size: Any, bounds: Bounds) -> None:
    checks.dense("x", x)
    parts = [getattr(each, "shape", ()) for each in x] if isinstance(x, tuple) else []
    if isinstance(x, Mapping) or len(set(parts) - {()}) > 1:
        raise ValueError(
            f"an attack moves one array of real numbers, but x is a {type(x).__name__} of several; "
            "pass that array as x, and keep the rest inside the model"
        )
    shape, (low, high) = np.shape(x), limits(bounds)
    if not shape or shape[0] == 0:
        raise ValueError(f"x must be a batch of at least one input, got shape {shape}")
    if np.iscomplexobj(x):
        raise ValueError("x must be real; stack its real and imaginary parts, and join them inside the model")
    flat = (shape[0], math.prod(shape[1:]))
    for name, value, target in (("the radius eps", eps, flat), ("step_size", step_size, shape)):
        if not (isinstance(value, Tracer) and _fits(value, target)):
            checks.non_negative(name, value)
    if not (_fits(low, shape) and _fits(high, shape)):
        raise ValueError(
            f"each of the bounds must be None, a number or an array that broadcasts to x's shape {shape}, "
            f"got {reprlib.repr(bounds)}"
        )
    if any(isinstance(value, Tracer) for value in (x, low, high)):
        return
    x = np.asarray(x)
    checks.finite("x", x)
    slack = 4 * np.finfo(np.float32).eps * np.abs(x)  # Normalised data and its bounds round differently.
    if not np.all((x + slack >= np.asarray(low)) & (x - slack <= np.asarray(high))):
        raise ValueError(
            f"x ranges from {x.min():.6g} to {x.max():.6g}, outside bounds {bounds}; "
            "pass the data's own range as bounds, or bounds=None"
        )


def _fits(value: Any, shape: tuple[int, ...]) -> bool:
    try:
        return not isinstance(value, str) and np.broadcast_shapes(np.shape(value), shape) == shape
    except ValueError:
        return False
