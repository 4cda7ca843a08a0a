"""A statement of a theorem, evaluated at many points."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

ROUNDING = 1e-12  # What float64 may lose in a few operations on numbers near 1.
SOLVER = 1e-6  # What a margin from the cone solver may be off by.
SOLVER_DIRECTION = 1e-3  # A margin is flat at its best direction, so directions keep half the digits.
SHARP = 0.25  # A check that is less tight would pass a result that is wrong by a factor of four.


@dataclass(frozen=True, eq=False)
class Inequality:
    """`lhs ≤ rhs + tolerance` at every point. `name` says in a few words what is compared.

    Example:
        >>> from advbias import notebook
        >>> notebook.Inequality("2x ≤ x² + 2", lhs=[2, 4], rhs=[3, 6])
        2x ≤ x² + 2: true at 2 points, tightness 0.67
    """

    name: str
    lhs: ArrayLike
    rhs: ArrayLike
    tolerance: float = ROUNDING

    def __post_init__(self) -> None:
        if self.slack.size == 0 or np.isnan(self.slack).any():
            raise ValueError(f"{self.name}: nothing to check, as there are no points or some are NaN")

    @classmethod
    def equal(cls, name: str, a: ArrayLike, b: ArrayLike, tolerance: float = ROUNDING) -> "Inequality":
        """|a - b| ≤ tolerance."""
        return cls(name, np.abs(np.subtract(a, b)), 0.0, tolerance)

    @property
    def slack(self) -> np.ndarray:
        return np.ravel(np.subtract(self.rhs, self.lhs))

    @property
    def holds(self) -> bool:
        return bool(self.slack.min() >= -self.tolerance)

    @property
    def tightness(self) -> float:
        """The smaller side over the larger in size, where they are closest: 1 if they meet, and 0 if signs differ.

        The tolerance counts as room, except in a check that a difference is zero.
        """
        lhs, rhs = _flat_sides(self)
        if not rhs.any() and (abs(lhs) <= self.tolerance).all():
            return 1.0
        sizes = np.sort(abs(np.stack([lhs, rhs])), axis=0)[:, np.sign(lhs) * np.sign(rhs) > 0]
        return float((sizes[0] / (sizes[1] + self.tolerance)).max(initial=0))

    @property
    def sharp(self) -> bool:
        """Whether passing it is evidence."""
        return self.tightness >= SHARP

    def __repr__(self) -> str:
        lhs, rhs = _flat_sides(self)
        points = f"{lhs.size:,} point{'s' * (lhs.size != 1)}"
        if not self.holds:
            failures, worst = (self.slack < -self.tolerance).sum(), self.slack.argmin()
            return f"{self.name}: fails at {failures:,} of {points}, at worst {lhs[worst]:.4g} > {rhs[worst]:.4g}"
        if not self.sharp:
            return f"{self.name}: true at {points}, tightness {self.tightness:.2g}, too loose to count"
        # Digits inside the tolerance differ between machines, so they are not shown.
        if self.slack.max() <= self.tolerance:
            return f"{self.name}: equal within {self.tolerance:g} at {points}"
        shown = f"{self.tightness:.2f}" if self.tightness < 0.99 else "above 0.99"
        return f"{self.name}: true at {points}, tightness {shown}"


def _flat_sides(inequality: Inequality) -> np.ndarray:
    return np.array(np.broadcast_arrays(inequality.lhs, inequality.rhs), dtype=float).reshape(2, -1)


def pooled(inequalities: Iterable[Inequality]) -> list[Inequality]:
    """One inequality for each name and tolerance, over the points of all that share them."""
    groups: dict[tuple[str, float], list[np.ndarray]] = {}
    for each in inequalities:
        groups.setdefault((each.name, each.tolerance), []).append(_flat_sides(each))
    joined = {key: np.concatenate(sides, axis=1) for key, sides in groups.items()}
    return [Inequality(name, lhs, rhs, tolerance) for (name, tolerance), (lhs, rhs) in joined.items()]
