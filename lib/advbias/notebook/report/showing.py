"""Figures on the page, each with its caption as text below: a notebook's own, and those of the published run."""

import logging
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython import get_ipython
from IPython.display import Image, display
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from advbias.notebook.draw import COLOURS
from advbias.notebook.report.claims import FINDING_VERDICTS
from advbias.notebook.report.records import Record, read_record
from advbias.notebook.work.tables import read_table

_SHIPPED = Path(__file__).resolve().parents[2] / "shipped"  # A wheel has the records and the grids, and no figures.
_PUBLISHED = (_SHIPPED if _SHIPPED.is_dir() else _SHIPPED.parents[2]) / "outputs" / "published"


def use_style() -> None:
    """One look for all figures."""
    # Embedding Matplotlib's own mathematics fonts in a PDF warns of their dates.
    logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)
    sns.set_theme(
        context="paper",
        style="ticks",
        palette=[COLOURS[k] for k in ("benign", "adversarial", "centered", "linearized", "standard", "centered_sgd")],
        font_scale=1.1,
        rc={
            "axes.spines.right": False,
            "axes.spines.top": False,
            "figure.constrained_layout.use": True,
            "figure.dpi": 90,
            "figure.max_open_warning": 0,  # A cell may draw dozens, and Jupyter closes them when it ends.
            "legend.frameon": False,
            "lines.linewidth": 1.7,
            "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
            "savefig.dpi": 150,
        },
    )


@contextmanager
def laid_out(fig: Figure) -> Iterator[Bbox]:
    """Fixes the layout, and gives the box around the figure. Else Matplotlib finds both anew for each format."""
    fig.draw_without_rendering()
    engine = fig.get_layout_engine()
    try:
        with plt.rc_context({"figure.constrained_layout.use": False}):
            fig.set_layout_engine(None)
            yield fig.get_tightbbox().padded(0.1)
    finally:
        fig.set_layout_engine(engine or "none")


def show_with_caption(picture: Figure | Image, shows: str, caption: str, end: str = "\n") -> None:
    """A figure that is closed already has been shown, as under sliders."""
    if get_ipython() and (isinstance(picture, Image) or plt.fignum_exists(getattr(picture, "number", -1))):
        display(picture, metadata={"image/png": {"alt": shows or caption}})
        if isinstance(picture, Figure):
            plt.close(picture)  # Else the end of the cell shows it again.
    print(*(textwrap.fill(each, 110) for each in (shows, caption) if each), sep="\n", end=end)


def published(notebook: str, grid: str, *, setting: str = "", run: str = "laptop") -> pd.DataFrame:
    """A grid's table from a run in `outputs/published`, as `Report.grid` returned it, with its per-image outcomes.

    Example:
        >>> from advbias import notebook
        >>> runs = notebook.published("15_fixed_kernel_training", "runs", setting="cifar10_eps4of255")
        >>> sorted(set(runs.seed)), runs.arrays[0]["robust"].shape
        ([0, 1, 2], (512,))
    """
    path = Record(notebook, setting).grids(_PUBLISHED / run) / f"{grid}.npz"
    if not path.exists():
        there = ", ".join(f"{each.parent.name}/{each.stem}" for each in sorted(path.parents[1].glob(f"{notebook}*/*")))
        raise ValueError(f"the published run {run} has no grid {path.parent.name}/{grid}; it has: {there or 'none'}")
    return read_table(path)


def show_published(
    notebook: str, *figures: str, setting: str = "", run: str = "laptop", drawn: Figure | None = None
) -> None:
    """Show these figures of a run in `outputs/published`, and its verdicts on the notebook's findings.

    Args:
        notebook: Its full name, such as "15_fixed_kernel_training".
        figures: Their names, as the notebook gives them to `Report.figure`.
        setting: The one to show, such as "cifar10_eps4of255", if the notebook has several.
        run: "laptop" or "full_size".
        drawn: The last of the figures, as the page has just drawn it from `published`. It gets that one's caption.
    """
    out = _PUBLISHED / run
    record = read_record(Record(notebook, setting).path(out))
    rows = {row["artifact"]: row for row in record.artifacts}
    for figure in figures:
        name = f"figures/{'_'.join(filter(None, (figure, setting)))}.png"
        words = rows[name].get("shows", ""), f"Published run. {rows[name]['data']}"
        if drawn is not None and figure == figures[-1]:
            show_with_caption(drawn, *words, end="\n\n")
        elif (out / name).exists():
            show_with_caption(Image((out / name).read_bytes(), width=760), *words, end="\n\n")
        else:
            print(f"The figure is outputs/published/{run}/{name} in the project's repository.", end="\n\n")
    for row in (each for each in record.claims if each["verdict"] in FINDING_VERDICTS):
        evidence = row["evidence"].removesuffix(row.get("data", ""))
        print(textwrap.fill(f"[{row['verdict']}] {row['claim']} {evidence}", 110, subsequent_indent="    "))
