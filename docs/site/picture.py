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
LAST = published("25_scale", "longer", setting="cifar10_eps4of255", run="full_size").iloc[-1]
BARS = {"clean": ("no attack", "clean"), "robust": ("PGD", "pgd"), "worst": ("worst case", "surrogate")}
SHOWS = (
    f"The headline child gets {LAST.robust:.1f}% right under PGD and {LAST.worst:.1f}% in the worst case, "
    "because its output falls in many small jumps that its gradient does not show."
)


def draw_accuracies(ax: Axes) -> None:
    for place, (measure, (label, colour)) in enumerate(BARS.items()):
        low, high = interval(LAST[measure], len(LAST.arrays[measure]))
        ax.bar(label, LAST[measure], 0.7, color=COLOURS[colour])
        ax.vlines(place, low, high, color="black", lw=0.9)
        ax.text(place, high + 2, f"{LAST[measure]:.1f}%", ha="center")
    ax.hlines(76.1, 0.55, 1.55, color=COLOURS["bound"], ls=":", lw=1)
    ax.text(1.6, 76.1, "the paper:\n76.1%", va="center")
    ax.set(title="The headline child on CIFAR-10", ylabel="% right, with a 95% interval", ylim=(0, 100))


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
    ax.set(
        title="Why PGD fails, on one image", ylabel="margin: right score − wrong score", ylim=(None, start.model + 5)
    )
    ax.set_xticks([0, 1], ["the image", "a changed image\nthat fools the child"])


if __name__ == "__main__":
    use_style()
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.6, 3.2), width_ratios=(4, 5))
    draw_accuracies(left)
    draw_jumps(right)
    fig.savefig(sys.argv[1], metadata={"Description": SHOWS})
