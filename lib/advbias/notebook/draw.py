"""What several notebooks draw with: colours that colour-blind readers can tell apart, the plane, curves and images.

Keyword options go to Matplotlib. In the plane, call `frame` first: right angles look right only at equal scales.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from advbias import norms

__all__ = [
    "COLOURS",
    "Curve",
    "balls",
    "degrees",
    "direction",
    "epoch_axis",
    "family",
    "frame",
    "mean",
    "mosaic",
    "norm_colour",
    "norm_label",
    "picture",
    "points",
    "samples",
    "separator",
    "shades",
    "sphere",
]

_BLUE, _ORANGE, _GREEN, _VERMILION, _PURPLE, _SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
_WINE, _OLIVE = "#882255", "#999933"

# Okabe and Ito's colours, and two of Paul Tol's. Each stands for one thing within a paper.
COLOURS = {
    "benign": _BLUE,  # Benign training, and the l_2 max-margin direction that it finds.
    "adversarial": _VERMILION,
    "bound": "#222222",  # What theory predicts; draw it dashed.
    "guide": "#8C8C8C",  # Looser bounds, reference slopes, background curves.
    "positive": "#222222",  # Samples with label +1.
    "negative": "#8C8C8C",
    "standard": _PURPLE,  # The three dynamics of Loo et al.
    "linearized": _ORANGE,
    "centered": _GREEN,
    "centered_sgd": _OLIVE,
    "clean": "#BBBBBB",  # Accuracy with no attack.
    "pgd": "#555555",  # Accuracy under the paper's attack.
    "surrogate": _WINE,  # The worst case: what survives every attack of the audit.
}
_NORM_COLOURS = {1: _GREEN, 2: _VERMILION, 3: _ORANGE, 10: _WINE, math.inf: _PURPLE}
_POINTS_A_DECADE = 16
_MOST_TICKS = 10


def norm_colour(q: float) -> str:
    """The colour of adversarial training in the l_q ball, wherever several q share a figure."""
    return _NORM_COLOURS.get(q, _SKY)


def norm_label(q: float) -> str:
    return r"$\ell_\infty$" if q == math.inf else rf"$\ell_{{{q:g}}}$"


def shades(count: int) -> list[tuple[float, float, float]]:
    """Light to dark, for a quantity that grows, such as the radius."""
    return list(sns.color_palette("flare", count))


def epoch_axis(ax: Axes, label: str, last: float) -> None:
    """Linear up to the first epoch and logarithmic beyond, as most happens early."""
    ax.set_xscale("symlog", linthresh=1, linscale=0.6)
    ticks = [t for t in (0, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500) if t <= last] if last >= 0.5 else [0, last]
    ax.set_xticks(ticks, [f"{t:g}" for t in ticks])
    ax.set(xlabel=label, xlim=(-0.04 * min(last, 1), 1.08 * last or 1))
    ax.tick_params(axis="x", which="minor", bottom=False)


def frame(ax: Axes, xlim: tuple[float, float], ylim: tuple[float, float], symbol: str = "x") -> None:
    """Fixed limits, equal scales, faint lines through the origin, and axes labelled with the symbol's coordinates."""
    ax.set(xlim=xlim, ylim=ylim, aspect="equal", xlabel=f"${symbol}_1$", ylabel=f"${symbol}_2$")
    for line in (ax.axhline, ax.axvline):
        line(0, color=COLOURS["guide"], linewidth=0.5, alpha=0.5, zorder=0)


def degrees(theta: np.ndarray, near: float = 0.0) -> np.ndarray:
    """The angle of θ, or of each of its rows, from the first axis. It is given within half a turn of `near`."""
    angle = np.degrees(np.arctan2(theta[..., 1], theta[..., 0]))
    return angle - 360 * np.round((angle - near) / 360)


def sphere(q: float) -> np.ndarray:
    """A closed curve of shape (361, 2) around the unit l_q ball. It hits the corners for q = 1 and inf."""
    angle = np.radians(np.arange(361))
    circle = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    return circle / norms.norm(circle, q)[:, None]


def samples(ax: Axes, X: np.ndarray, y: np.ndarray | None = None, **options: Any) -> None:
    """Dark discs for label 1, grey squares for the other. Without labels, as for signed samples, all are discs."""
    positive = np.ones(len(X), bool) if y is None else np.asarray(y) == 1
    for rows, kind, marker in ((positive, "positive", "o"), (~positive, "negative", "s")):
        look = {"color": COLOURS[kind], "marker": marker, "s": 22, "zorder": 4, **options}
        ax.scatter(*np.asarray(X)[rows].T, **look)


def balls(ax: Axes, X: np.ndarray, c: float, q: float, **options: Any) -> None:
    """The l_q ball of radius c around each row of X, translucent and in the norm's colour."""
    look = {"color": norm_colour(q), "alpha": 0.25, "linewidth": 0.8, **options}
    for x in X:
        ax.add_patch(Polygon(x + c * sphere(q), **look))


def separator(ax: Axes, theta: np.ndarray, level: float = 0.0, **options: Any) -> None:
    """The line θ·x = level, across the whole axes. For a unit θ, a level of ± the margin gives the margin's edges."""
    foot = level * theta / (theta @ theta)
    ax.axline(tuple(foot), (foot[0] - theta[1], foot[1] + theta[0]), **options)


def direction(ax: Axes, theta: np.ndarray, length: float = 1.0, **options: Any) -> None:
    """An arrow of this Euclidean length from the origin along θ."""
    tip = length * theta / norms.norm(theta, 2)
    arrow = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "linewidth": 1.5, "color": COLOURS["bound"], **options}
    ax.annotate("", tuple(tip), (0, 0), arrowprops=arrow, annotation_clip=False)


class Curve(NamedTuple):
    t: np.ndarray
    values: np.ndarray
    columns: Mapping[str, Any]  # What tells this run from the others in the figure's CSV file.
    style: Mapping[str, Any]


def family(ax: Axes, curves: Iterable[Curve], ylabel: str) -> pd.DataFrame:
    """One quantity along many runs of GDAT, against the logarithm of the step. Returns the points that it drew.

    Their values are in a column named `ylabel`. The eye needs far fewer steps than a theorem, so lines are thinned.
    """
    drawn = []
    for t, values, columns, style in curves:
        shown = _evenly_on_a_log_axis(t)
        ax.plot(t[shown], values[shown], **style)
        drawn.append(pd.DataFrame({**columns, "t": t[shown], ylabel: values[shown]}))
    ax.set(xscale="log", xlabel="step $t$", ylabel=ylabel)
    ax.minorticks_off()
    return pd.concat(drawn) if drawn else pd.DataFrame({"t": [], ylabel: []})


def _evenly_on_a_log_axis(t: np.ndarray) -> np.ndarray:
    on_the_axis = np.flatnonzero(t > 0)
    _, first_in_each_bin = np.unique(np.floor(_POINTS_A_DECADE * np.log10(t[on_the_axis])), return_index=True)
    return np.union1d(on_the_axis[first_in_each_bin], on_the_axis[-1:])


def mean(ax: Axes, runs: pd.DataFrame, x: str, y: str, **look: Any) -> None:
    """The mean over seeds, with a band of one standard deviation. A cross at the top marks a divergence."""
    over_seeds = runs.groupby(x)[y]
    middle, std = over_seeds.mean(), over_seeds.std()
    (line,) = ax.plot(middle.index, middle, **{"marker": "o", "markersize": 3.5, **look})
    ax.fill_between(middle.index, middle - std, middle + std, color=line.get_color(), alpha=0.2, linewidth=0)
    for lost in runs[x][runs.diverged].unique():
        ax.plot(lost, 1, "x", color=line.get_color(), transform=ax.get_xaxis_transform(), clip_on=False)


def points(ax: Axes, runs: pd.DataFrame, x: str, y: str, by: str, labels: Mapping[str, str]) -> None:
    """As `mean`, for an x that was measured at a few values only. They are evenly spaced, and no line joins them.

    Each value of x has a point for each value of `by`, side by side. `labels` names those in the legend.
    """
    measured, groups = np.unique(runs[x]), runs.groupby(by, sort=False)
    for k, ((name, own), marker) in enumerate(zip(groups, cycle("osD^v"))):
        over_seeds, shift = own.groupby(x)[y], 0.75 * ((k + 0.5) / len(groups) - 0.5)
        middle, std = over_seeds.mean(), over_seeds.std().fillna(0)
        look: dict[str, Any] = {
            "color": COLOURS.get(name),
            "label": labels.get(name, name),
            "markersize": 5,
            "elinewidth": 1.2,
        }
        bars = ax.errorbar(np.searchsorted(measured, middle.index) + shift, middle, std, fmt=marker, **look)
        for lost in np.searchsorted(measured, own[x][own.diverged].unique()):
            ax.plot(lost + shift, 1, "x", color=bars[0].get_color(), transform=ax.get_xaxis_transform(), clip_on=False)
    for place in range(0, len(measured), 2):
        ax.axvspan(place - 0.5, place + 0.5, color=COLOURS["guide"], alpha=0.08, linewidth=0)
    ticks = np.arange(0, len(measured), math.ceil(len(measured) / _MOST_TICKS))
    ax.set_xticks(ticks, [f"{value:g}" for value in measured[ticks]])
    ax.set_xlim(-0.5, len(measured) - 0.5)


def mosaic(images: np.ndarray, columns: int) -> np.ndarray:
    """Images (n, height, width, channels) in [0, 1] as one, row by row, with white lines between them."""
    rows = math.ceil(len(images) / columns)
    tiles = np.pad(images, ((0, rows * columns - len(images)), (0, 1), (0, 1), (0, 0)), constant_values=1)
    _, height, width, channels = tiles.shape
    grid = tiles.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(rows * height, columns * width, channels)[:-1, :-1]


def picture(ax: Axes, image: np.ndarray | None, title: str) -> None:
    """Pixels as they are, with no stretching of the contrast. None stands for a run that diverged."""
    if image is None:
        ax.text(0.5, 0.5, "diverged", ha="center", transform=ax.transAxes)
    else:
        ax.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    ax.set_title(title)
    ax.set_axis_off()
