"""`python picture.py docs/masking.png` draws the README's picture, from the published run on the paper's network."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from advbias.notebook import interval, published
from advbias.notebook.draw import COLOURS
from advbias.notebook.report.showing import use_style

JUMPS = Path(__file__).parents[2] / "outputs/published/full_size/figures/audit_jumps_cifar10_eps4of255.csv"
STOPS = published("25_scale", "longer", setting="cifar10_eps4of255", run="full_size")
FIRST, LAST = STOPS.iloc[0], STOPS.iloc[-1]  # The jumps were measured at the first.
CURVES = {"clean": ("no attack", "clean"), "robust": ("PGD", "pgd"), "worst": ("worst case", "surrogate")}
SHOWS = (
    f"Under PGD our headline child gets {FIRST.robust:.1f}% right, and later {LAST.robust:.1f}%. Its worst case is "
    "near zero, because its output falls in many small jumps that its gradient does not show."
)


def draw_accuracies(ax: Axes) -> None:
    for measure, (label, colour) in CURVES.items():
        ax.plot(STOPS.epoch, STOPS[measure], "o-", color=COLOURS[colour], ms=3.5, clip_on=False)
        for epoch, percent in zip(STOPS.epoch, STOPS[measure], strict=True):
            ax.vlines(epoch, *interval(percent, len(LAST.arrays[measure])), color=COLOURS[colour], lw=0.9)
        ax.text(1.04 * LAST.epoch, LAST[measure], f"{label}: {LAST[measure]:.1f}", size=9)
    for name, percent in {"child": 76.1, "adversarial parent": 51.8}.items():
        ax.axhline(percent, color=COLOURS["bound"], ls=":", lw=1)
        ax.text(1.48 * LAST.epoch, percent - 1.5, f"paper's {name}, PGD: {percent}", ha="right", va="top", size=8)
    ax.set_xticks(STOPS.epoch, [f"{epoch:g}" for epoch in STOPS.epoch])
    ax.set(title="Our headline child on CIFAR-10", xlabel="child's epochs", ylabel="% right, with a 95% interval")
    ax.set(xlim=(0, 1.5 * LAST.epoch), ylim=(-2, 100))


def draw_jumps(ax: Axes) -> None:
    walk = pd.read_csv(JUMPS)
    start, end = walk.iloc[0], walk.iloc[-1]
    ax.axhline(0, color=COLOURS["guide"], lw=0.6)
    ax.text(0, -1, "below 0, the\nanswer is wrong", va="top", color="0.35")
    ax.plot(walk.share, walk.margin, ".", color=COLOURS["centered"], ms=2.5)
    ax.text(0.4, 1.2, "the true margin", ha="right", color=COLOURS["centered"])
    ax.plot(walk.share, walk.model, "--", color=COLOURS["bound"], lw=1.2)
    ax.text(0.5, start.model + 1, "what the gradient predicts", ha="center")
    ax.annotate("", (1, end.margin + 1), (1, end.model), arrowprops={"arrowstyle": "->", "color": COLOURS["bound"]})
    ax.text(0.98, 7, "the sum of many\ntiny jumps, which\nPGD misses", ha="right", va="center")
    title = f"Why PGD fails: one image, {FIRST.epoch:g} epochs"
    ax.set(title=title, ylabel="margin: right score − wrong score", ylim=(None, start.model + 5))
    ax.set_xticks([0, 1], ["the image", "a changed image\nthat fools the child"])


if __name__ == "__main__":
    use_style()
    fig, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.3))
    draw_accuracies(left)
    draw_jumps(right)
    fig.savefig(sys.argv[1], metadata={"Description": SHOWS})
