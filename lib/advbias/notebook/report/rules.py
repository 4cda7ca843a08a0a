"""The rules that turn measurements into the verdict on a finding. `docs/verdicts.md` gives their error rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from advbias.attacks.audit import clopper_pearson

Finding = dict[str, Any]  # Arguments for `Report.finding`.
FIRM_SEEDS = 3  # One seed says nothing of the luck of training, and two say little.
TOO_FEW = f"A verdict needs {FIRM_SEEDS} seeds that did not diverge"


def over_seeds(seeds: int, supported: Any, contradicted: Any, evidence: str, caption: str = "") -> Finding:
    """A finding about training. Each flag may be an array, such as one for each seed, and counts if all of it holds."""
    firm = seeds >= FIRM_SEEDS
    if not firm:
        evidence += f" {TOO_FEW}, and this has {seeds}."
    flags = {"supported": supported, "contradicted": contradicted}
    return {name: firm and bool(np.all(flag)) for name, flag in flags.items()} | {
        "evidence": evidence,
        "caption": caption,
    }


def sign_beyond_spread(differences: Any, least: float) -> int:
    """The sign of the mean of paired differences, if it exceeds both their range and `least` in size, and else 0.

    There is one difference for each seed, and a NaN stands for a diverged run. That decides nothing, nor do too few.

    Example:
        >>> from advbias import notebook
        >>> notebook.sign_beyond_spread([4, 5, 6], least=1), notebook.sign_beyond_spread([1, 5, 9], least=1)
        (1, 0)
    """
    differences = np.asarray(differences, float)
    if len(differences) < FIRM_SEEDS or not np.isfinite(differences).all():
        return 0
    mean = differences.mean()
    return int(np.sign(mean)) if abs(mean) > max(np.ptp(differences), least) else 0


@dataclass(frozen=True)
class Contrast:
    """A difference of accuracies in points, and the half-width of its 95% interval. NaN if no seed is left.

    `published` is the same difference in the paper, or NaN.
    """

    mean: float
    margin: float
    seeds: int
    published: float = math.nan

    def __str__(self) -> str:
        if not self.seeds:
            return "diverged"
        covers = f"95%, {self.seeds} seeds" if self.seeds > 1 else "1 seed: over the test images alone"
        paper = "" if math.isnan(self.published) else f", where the paper has {self.published:+.1f}"
        short = f", so {'the same sign but ' * (self.sign > 0)}under half of that"
        return (
            f"{self.mean:+.1f} ± {self.margin:.1f} points ({covers}){paper}{short * bool(paper and self.falls_short)}"
        )

    @property
    def sign(self) -> int:
        """0 if the interval holds 0."""
        return int(np.sign(self.mean)) if abs(self.mean) > self.margin else 0

    @property
    def falls_short(self) -> bool:
        """Whether enough seeds put the whole interval below half the published size, or below 0 where there is none.

        Half, since our networks are smaller than the paper's, and its numbers have errors of their own.
        """
        least = self.published / 2 if self.published > 0 else 0
        return self.seeds >= FIRM_SEEDS and self.mean + self.margin < least


def contrast(points: Any, published: float = math.nan) -> Contrast:
    """The mean and the 95% interval of a difference of `scores`, and beside it the paper's own difference.

    `points` has a row for each seed and a column for each test image. A row with NaN, as a diverged run leaves in a
    difference, is dropped.

    The variance adds that from the choice of images and, with several seeds, that from the choice of seeds. Few seeds
    estimate theirs poorly, so the interval is Student's, with Welch and Satterthwaite's degrees of freedom. So do a few
    images that differ, so their variance is taken with one more win and one more loss, after Bonett and Price.

    Example:
        >>> import numpy as np
        >>> from advbias import notebook
        >>> lead = notebook.contrast(np.tile([100, 0, 0, 0], (3, 50)))  # Three seeds win one image in four.
        >>> lead.mean, lead.sign
        (25.0, 1)
    """
    sound = np.array([row for row in np.asarray(points, float) if not np.isnan(row).any()])
    if not sound.size:
        return Contrast(math.nan, math.nan, 0)
    by_image, by_seed = np.append(sound.mean(axis=0), [100, -100]), sound.mean(axis=1)
    samples = [by_image, by_seed] if len(sound) > 1 else [by_image]
    return Contrast(float(sound.mean()), _half_width(samples), len(sound), published)


def _half_width(samples: list[np.ndarray]) -> float:
    variances = np.array([each.var(ddof=1) / len(each) for each in samples])
    freedom = variances.sum() ** 2 / (variances**2 / [len(each) - 1 for each in samples]).sum()
    return float(stdtrit(freedom, 0.975) * math.sqrt(variances.sum()))


def interval(percent: float, images: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval of an accuracy in percent, for the choice of so many test images.

    Example:
        >>> from advbias import notebook
        >>> print("{:.1f} to {:.1f}".format(*notebook.interval(0, 100)))
        0.0 to 3.6
    """
    low, high = clopper_pearson(round(percent * images / 100), images)
    return 100 * low, 100 * high


def in_each_model(points: pd.DataFrame) -> Finding:
    """For `Report.finding`: that a difference of one model's `scores` is positive, in the model of every seed.

    It compares no two trainings, so one seed will do. It speaks only of the models that were trained.
    """
    each = {f"seed {seed}": contrast([row]) for seed, row in points.dropna().iterrows()}
    signs, listed = {one.sign for one in each.values()}, _listed(each) or "none that did not diverge"
    return {"supported": signs == {1}, "contradicted": signs == {-1}, "evidence": f"Within each model, {listed}."}


def all_positive(contrasts: Mapping[str, Contrast], caption: str, note: str = "") -> Finding:
    """Contradicted if a contrast falls short, and else supported if all are clearly positive. `note` is evidence."""
    each = list(contrasts.values())
    short = any(one.falls_short for one in each)
    evidence = f"{_listed(contrasts) or 'Nothing to compare'}. {note}".strip()
    seeds = min((one.seeds for one in each), default=0)
    return over_seeds(seeds, not short and all(one.sign > 0 for one in each), short, evidence, caption)


def sanity_check(claim: str, contrasts: Mapping[str, Contrast]) -> None:
    """Print a comparison that any working run should win. It is no finding, and is not recorded."""
    outcome = "passed" if all(each.sign > 0 for each in contrasts.values()) else "NOT passed"
    print(f"Sanity check, {outcome}: {claim}\n  {_listed(contrasts)}.")


def _listed(contrasts: Mapping[str, Contrast]) -> str:
    return "; ".join(f"{name}: {each}" for name, each in contrasts.items())
