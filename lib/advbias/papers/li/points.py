"""Small separable data sets."""

import numpy as np
from numpy.typing import ArrayLike

from advbias import norms
from advbias.linear.margins import NoMargin, widest_separator
from advbias.linear.samples import signed_samples

# Each new shape compiles GDAT again, so the random sets share a few.
_SHAPES = ((3, 2), (8, 2), (6, 3), (13, 5))


def four_points() -> tuple[np.ndarray, np.ndarray]:
    """X and y of the experiments in Section 4 of Li et al.

    Example:
        >>> import advbias
        >>> from advbias.papers import li
        >>> print(f"{advbias.max_margin(*li.four_points()).margin:.3f}")  # Each y·x lies at height 1.
        1.000
    """
    return np.array([[-0.5, 1], [-0.5, -1], [-0.75, -1], [2, 1]]), np.array([1, -1, -1, 1])


def describe(X: ArrayLike, y: ArrayLike) -> str:
    """The points' name in a caption. Any edit, even of their scale, makes them "Your own N points"."""
    six = [[1, 0.5], [2.1, -0.2], [1.9, 1.3], [-1, -0.5], [-0.85, -1.7], [-2, -0.6]]
    named: dict[str, tuple[ArrayLike, ArrayLike]] = {
        "The four points of Li et al.": four_points(),
        "The two points of Appendix C of Li et al.": ([[10, 1], [-10, -1]], [1, -1]),
        "Six fixed points in the plane": (six, [1, 1, 1, -1, -1, -1]),
    }
    Z = signed_samples(X, y)
    same = (name for name, to in named.items() if np.array_equal(X, to[0]) and np.array_equal(Z, signed_samples(*to)))
    return next(same, f"Your own {len(Z)} points")


def signed(X: ArrayLike, y: ArrayLike) -> np.ndarray:
    """The rows z_i = y_i·x_i, for points in the plane that a line through the origin separates. Others are refused."""
    Z = signed_samples(X, y)
    if Z.shape[1] != 2:
        raise ValueError(f"X needs 2 columns to be drawn in the plane, not {Z.shape[1]}; notebook 22 takes any number")
    try:
        widest_separator(Z, 2)
    except NoMargin:
        raise NoMargin(
            "no line through the origin separates the two classes, which every theorem here assumes: "
            "move a point or change a label"
        ) from None
    return Z


def into_unit_ball(Z: np.ndarray) -> np.ndarray:
    """Z divided by its longest row, as the theorems assume."""
    return Z / norms.norm(Z, 2).max()


def random_separable_sets(count: int, seed: int) -> list[np.ndarray]:
    """Signed samples in the unit ball: Gaussian points, reflected and pushed to one side of a random hyperplane."""
    rng = np.random.default_rng(seed)
    sets = []
    for k in range(count):
        n, d = _SHAPES[k % len(_SHAPES)]
        normal = norms.steepest(rng.normal(size=d), 2)
        Z = rng.normal(size=(n, d))
        heights = Z @ normal
        sets.append(into_unit_ball(Z + np.outer(abs(heights) + rng.uniform(0.2, 1.5) - heights, normal)))
    return sets
