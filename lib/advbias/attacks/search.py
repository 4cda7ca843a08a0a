"""What every attack shares: each point that it tries is scored on the true model, and the worst is kept."""

import numpy as np

from advbias.attacks.classifier import Classifier
from advbias.attacks.region import Region

_DECISIVE = 1e-4  # A margin above this share of the logits' size is no accident of rounding.


def margins(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The best other logit less the true one, positive exactly where the example is misclassified.

    As with argmax, the lower class wins a tie. Logits that hold NaN, or whose margin is NaN, give infinity.
    """
    is_true = y[:, None] == np.arange(logits.shape[1])
    with np.errstate(invalid="ignore"):
        lead = np.where(is_true, -np.inf, logits).max(axis=1) - logits[is_true]
    lead = np.where(logits.argmax(axis=1) == y, lead, np.maximum(lead, np.finfo(lead.dtype).tiny))
    return np.where(np.isnan(lead), np.inf, lead)


class Search:
    """One attack on a group of examples. `region` and `y` hold only those that it has not broken yet."""

    def __init__(self, model: Classifier, region: Region, y: np.ndarray, logits: np.ndarray) -> None:
        self.model, self.region, self.y, self.clean_logits = model, region, y, logits
        self.points, self._margins, self._rows = region.x.copy(), margins(logits, y), np.arange(len(y))
        self.felt_a_slope = False  # Whether any margin changed without its example breaking.
        self._keep((self._margins <= 0) & (region.eps > 0))

    @property
    def finished(self) -> bool:
        return len(self.y) == 0

    def score(self, z: np.ndarray, logits: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The margins at z, and which examples stay in the search. `logits` are the true model's, if already known."""
        logits = self.model.logits(z) if logits is None else logits
        found = margins(logits, self.y)
        self.felt_a_slope = self.felt_a_slope or bool((logits != self.clean_logits)[found <= 0].any())
        is_worse = found > self._margins[self._rows]
        self.points[self._rows[is_worse]], self._margins[self._rows[is_worse]] = z[is_worse], found[is_worse]
        stays = found <= _DECISIVE * np.abs(logits).max(axis=1, where=np.isfinite(logits), initial=0)
        self._keep(stays)
        return found, stays

    def offer(self, _: np.random.Generator, *, z: np.ndarray) -> None:
        """The attack that only scores z, which has a point for each example of the whole group."""
        if not self.finished:
            self.score(z[self._rows])

    def _keep(self, stays: np.ndarray) -> None:
        if not stays.all():
            self.region = self.region[stays]
            self.y, self.clean_logits, self._rows = kept(stays, self.y, self.clean_logits, self._rows)


def kept(stays: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rows of an attack's own state that stay in the search."""
    return arrays if stays.all() else tuple(array[stays] for array in arrays)
