"""The two margin problems of Li et al.: the widest separator, and the robust SVM."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from advbias import checks
from advbias.linear.certified import Margin, MarginProgram, least_margin
from advbias.linear.samples import label_signs, signed_samples


class NoMargin(ValueError):
    """No separator leaves a margin that the solver can tell from 0."""


def max_margin(X: ArrayLike, y: ArrayLike, q: float = 2, *, intercept: bool = False) -> Margin:
    """γ_q = max over ‖θ‖_p = 1 of min_i y_i·x_i·θ: the largest l_q distance from a separator to the nearest sample.

    For q = 1 or inf, several directions may attain the margin.

    Args:
        X: Samples, of shape (n, d).
        y: Labels ±1 or 0/1, of shape (n,).
        q: Any number in [1, inf], with 1/p + 1/q = 1.
        intercept: Score x·θ + b, with any b. Otherwise separators pass through the origin.

    Returns:
        `.margin`, `.direction` of shape (d,) and unit p-norm, `.intercept`, and `.weights` a of shape (n,), with
        γ_q = ‖Σ_i a_i·y_i·x_i‖_q. That norm is `.ceiling`. If it and `.margin` differ before the sixth digit,
        `UncertifiedMarginWarning` says so.

    Example:
        >>> import advbias
        >>> best = advbias.max_margin([[3, 4], [-3, -4]], [1, -1])
        >>> print(f"{best.margin:.3f}", best.direction.round(3))
        5.000 [0.6 0.8]
    """
    Z = signed_samples(X, y)
    if not intercept:
        return widest_separator(Z, q)
    # The intercept absorbs any shift, and a large one would cost the solver its digits.
    # One huge sample would drag the mean away from all the others.
    signs = label_signs(y)
    centre = np.median(signs[:, None] * Z, axis=0)
    best = widest_separator(Z - np.outer(signs, centre), q, signs)
    return replace(best, intercept=float(best.intercept - centre @ best.direction))


def robust_svm(X: ArrayLike, y: ArrayLike, *, c: float, q: float, intercept: bool = False) -> Margin:
    """γ_{2,q} = max over ‖θ‖_2 = 1 of min_i y_i·x_i·θ - c‖θ‖_p: the SVM of the samples blown up into l_q balls.

    Args:
        X: Samples, of shape (n, d).
        y: Labels ±1 or 0/1, of shape (n,).
        c: Radius of the balls, below the margin γ_q.
        q: Any number in [1, inf], with 1/p + 1/q = 1.
        intercept: Score x·θ + b. As in `gdat`, b is the weight of a constant feature 1 that is never perturbed.
            So it counts in the 2-norm, ‖θ‖² + b² = 1, and not in ‖θ‖_p.

    Returns:
        `.margin`, and `.direction` of shape (d,) and `.intercept`, which together have unit 2-norm and are the limit of
        GDAT. `.ceiling` is the dual bound on the margin, which is checked as in `max_margin`.

    Example:
        >>> import advbias, numpy as np
        >>> best = advbias.robust_svm([[4, 5], [-4, -5]], [1, -1], c=1, q=np.inf)
        >>> print(f"{best.margin:.3f}", best.direction.round(3))  # The square's nearest corner is (3, 4).
        5.000 [0.6 0.8]
    """
    if not intercept:
        return robust_separator(signed_samples(X, y), c=c, q=q)
    widest = max_margin(X, y, q, intercept=True)
    return robust_separator(signed_samples(X, y), c=c, q=q, widest=widest, signs=label_signs(y))


def widest_separator(Z: np.ndarray, q: float, signs: np.ndarray | None = None) -> Margin:
    """`max_margin` on the signed samples. For an intercept, pass the labels ±1 as `signs`."""
    program = MarginProgram(Z, signs, c=0.0, q=q, robust=False)
    best = program.best()
    if not program.separates(best):
        where, hint = " by a hyperplane through the origin", "; intercept=True frees it from the origin"
        raise NoMargin(
            f"the data is not linearly separable{where * (signs is None)} "
            f"(or its margin is at most {best.ceiling:.2g}, too small for the solver to find){hint * (signs is None)}"
        )
    return best


def robust_separator(
    Z: np.ndarray, *, c: float, q: float, widest: Margin | None = None, signs: np.ndarray | None = None
) -> Margin:
    """`robust_svm` on the signed samples. Passing their `max_margin` saves solving for it again.

    For an intercept, pass the labels ±1 as `signs`, and the `max_margin` with an intercept.
    """
    c = checks.non_negative("the radius c", c)
    widest = widest or widest_separator(Z, q)
    if c >= widest.margin - least_margin(Z, widest.direction):
        raise NoMargin(f"c = {c:.9g} is at or above the l_{q:g} margin {widest.margin:.9g}: no separator is robust")
    if q == 2 and signs is None:
        # Round balls take the same c off every direction's margin, so the best one stays.
        return replace(widest, margin=widest.margin - c, ceiling=widest.ceiling - c)
    program = MarginProgram(Z, signs, c=c, q=q, robust=True)
    best = program.best()
    if not program.separates(best):
        raise NoMargin(
            f"c = {c:.9g} is at or above the l_{q:g} margin {widest.margin:.9g}, as far as the solver can tell: "
            f"the robust margin is at most {best.ceiling:.2g}"
        )
    return best
