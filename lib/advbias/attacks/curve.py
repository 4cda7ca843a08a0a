"""Robust accuracy against the radius."""

import reprlib
import warnings
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from advbias import checks
from advbias.attacks import extra
from advbias.attacks.arguments import Bounds, check_values, limits
from advbias.attacks.audit import Audit, robust_accuracy
from advbias.attacks.masking import GradientMaskingWarning, ranking_signs
from advbias.models import Model


@dataclass(frozen=True)
class RobustnessCurve:
    """Accuracies are fractions of all the examples, and a clean error counts as broken.

    Attributes:
        radii: The radii in increasing order, each once.
        worst_case: For each radius, the share that survives every attack up to it. It never rises.
        clean: The accuracy with no attack.
        warnings: The audits' warnings, each with the first radius that gave it.
        broken_at: The first of the radii at which each example is broken, or inf if it survives them all.
        examples: For each input, the worst point found at that radius, or else at the largest.
    """

    radii: np.ndarray
    worst_case: np.ndarray
    clean: float
    warnings: tuple[str, ...]
    broken_at: np.ndarray = field(repr=False)
    examples: np.ndarray = field(repr=False)


def robustness_curve(
    model: Model, x: Any, y: Any, *, radii: Any, norm: float, key: jax.Array, bounds: Bounds = (0, 1), **options: Any
) -> RobustnessCurve:
    """Audit at each radius, from the smallest up. An example broken at one radius is not attacked at a larger one.

    `radii` may come in any order, and may repeat. At 0 the accuracy is the clean one. The other arguments, and any
    `options`, are those of `robust_accuracy`. One of its `extra_attacks` gets the examples that are left, and learns
    the radius through a parameter `eps`, even if that has a default or is bound: `attack(model, x, y, key, eps)`.

    Example:
        >>> import advbias, jax, numpy as np
        >>> model, x = lambda x: x[:, 0] - 0.5, np.array([[0.1], [0.55]])  # 0.4 and 0.05 from the boundary.
        >>> options = {"norm": 2, "key": jax.random.key(0), "queries": 10}
        >>> print(advbias.robustness_curve(model, x, [0, 1], radii=[0, 0.1, 0.45], **options).worst_case)
        [1.  0.5 0. ]
    """
    if "eps" in options or not np.iterable(radii) or not len(radii := list(radii)):
        raise ValueError(f"radii must list one radius or more, and takes the place of eps; got {reprlib.repr(radii)}")
    radii = np.unique([checks.non_negative("each of the radii", radius) for radius in radii])
    check_values(x, 0, 0, bounds)
    x, y = np.asarray(x), np.asarray(y)
    broken_at, signs = np.full(len(x), np.inf), dict[str, str]()
    for radius in radii:
        left = np.isinf(broken_at)
        if not left.any():
            break
        rows: Any = slice(None) if left.all() else left
        low, high = (np.broadcast_to(each, x.shape)[rows] if np.ndim(each) else each for each in limits(bounds))
        options["extra_attacks"] = extra.at_radius(options.get("extra_attacks"), radius)
        with warnings.catch_warnings(action="ignore", category=GradientMaskingWarning):
            audit = robust_accuracy(
                model, x[rows], y[rows], eps=radius, norm=norm, key=key, bounds=(low, high), **options
            )
        if radius == radii[0]:
            clean, examples = audit.clean, audit.examples
        examples[left], broken_at[left] = audit.examples, np.where(audit.robust, np.inf, radius)
        for sign in _signs(audit, len(x)):
            signs.setdefault(sign, f"At radius {radius:g}: {sign}")
    for message in signs.values():
        warnings.warn(message, GradientMaskingWarning, stacklevel=2)
    worst_case = (broken_at > radii[:, None]).mean(axis=1)
    return RobustnessCurve(radii, worst_case, clean, tuple(signs.values()), broken_at, examples)


def _signs(audit: Audit, examples: int) -> list[str]:
    """The attacks are ranked by shares of all the examples. Among the few that are left, one would be a clear lead."""
    among_all = {name: np.pad(each, (0, examples - len(each))) for name, each in audit.survived.items()}
    return [sign for sign in audit.warnings if sign not in ranking_signs(audit.survived)] + ranking_signs(among_all)
