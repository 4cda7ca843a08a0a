"""Notebooks 01 to 06, run at a tiny size with a reader's points, or with another loss."""

import re
from types import SimpleNamespace

import jupytext
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.text import Text
from tests.papers.li.pages import NOTEBOOKS

from advbias.linear import descent
from advbias.notebook import edits
from advbias.notebook.report import writer
from advbias.notebook.report.records import read_records

TINY = {"steps": 300, "max_steps": 10**4, "sets": 1, "qs": [3, "inf"], "smoothings": [0.01]}
LABELS = [1, 1, -1, -1]
PLAIN = [[1, 2], [2, 1], [-1, -1.5], [-2, -2]]
# Far from the default points, with best directions that reach 180°.
WIDE = [[-4, 2], [-3, -1], [5, -1], [3.5, 2]]
# The separators fill a wedge of a quarter of a degree.
THIN = [[5, 0.01], [-5, 0.01], [1, -0.02], [2, -3]]
# The margin is below notebook 05's radius, and its three directions differ.
NARROW = [[-0.1, 0.08], [-0.18, 0.07], [0.1, -0.08], [0.14, -0.14]]
POINTS = {
    "lists": f"{PLAIN}, {LABELS}",
    "small margin": "np.array([[1, 0.02], [-0.5, 0.03], [0.3, -0.02]]), np.array([1, 1, 0])",
    "far to the left": f"[[-4, 2], [-3, -1], [4, 1], [2, -2]], {LABELS}",
    "symmetric": "[[1, -1], [-1, 1]], [1, -1]",
}


@pytest.fixture
def execute(monkeypatch, tmp_path, capsys):
    """Runs a copy of a notebook. Gives its names, its record, its figures by name, and what it printed."""
    figures, save = {}, writer.Report.figure

    def figure(report, fig, name, *args, **options):
        assert options["shows"].endswith(".") and not re.search(r"[$\\]|\. ", options["shows"])
        figures[name] = fig
        save(report, fig, name, *args, **options)

    def run(number, points=None, **parameters):
        (script,) = NOTEBOOKS.glob(f"{number}_*.py")
        edits.bless([script])
        notebook, names = jupytext.read(script), {}
        cells = [(each, each.metadata.get("tags", [])) for each in notebook.cells if each.cell_type == "code"]
        for cell, tags in cells if points else []:
            # Two fixed lengths, of runs whose results these tests do not read.
            shortened = re.sub(r"3 \* 10\*\*6|(?<=far = )10\*\*7", "10**4", cell.source)
            cell.source = f"X, y = {points}" if "points" in tags else shortened
        jupytext.write(notebook, copy := tmp_path / script.name)
        for cell, tags in cells:
            exec(compile(f"from __future__ import annotations\n{cell.source}", copy, "exec"), names)
            if "parameters" in tags:
                names |= {name: value for name, value in TINY.items() if name in names} | parameters | {"out": tmp_path}
        (record,) = read_records(tmp_path)
        return SimpleNamespace(names=names, record=record, figures=figures, printed=capsys.readouterr().out)

    plt.switch_backend("agg")
    monkeypatch.setattr(edits, "DIGESTS", tmp_path / "digests")
    monkeypatch.setattr(writer.Report, "figure", figure)
    # Rendering would take most of the time.
    monkeypatch.setattr(Figure, "savefig", lambda fig, path, **options: path.touch())
    monkeypatch.setattr(writer, "with_palette", lambda png: png)
    with plt.rc_context():
        yield run
    plt.close("all")


def dots(ax):
    return np.vstack([np.empty((0, 2)), *(c.get_offsets() for c in ax.collections if isinstance(c, PathCollection))])


def in_view(ax, points):
    low, high = ax.viewLim.get_points()
    return len(points) and (low < points).all() and (points < high).all()


def assert_all_is_in_view(run):
    planes = [ax for fig in run.figures.values() for ax in fig.axes if ax.get_aspect() == 1]
    assert planes
    for ax in planes:
        balls = [patch.get_xy() for patch in ax.patches]
        paths = [line.get_xydata() for line in ax.lines if line.get_label().startswith("GDAT")]
        assert in_view(ax, np.vstack([dots(ax), *balls, *paths]))


def assert_is_not_called_the_papers(run):
    # Appendix C's example has its own two points, whatever the reader's are.
    rows = [row for row in run.record.artifacts if "appendix_c" not in row["artifact"]] + run.record.claims
    drawn = [text.get_text() for fig in run.figures.values() for text in fig.findobj(Text)]
    texts = [text for row in rows for key, text in row.items() if key != "artifact"] + drawn
    assert any(f"Your own {len(run.names['X'])} points" in text for text in texts)
    assert {(row["paper"], row["item"]) for row in rows} == {("", "")} and "reproduced" not in run.printed
    assert [text for text in texts if re.search(r"Li et al|paper's|Figure \d|Six fixed", text)] == []


@pytest.mark.parametrize("points", POINTS.values(), ids=list(POINTS))
@pytest.mark.parametrize("number", ["01", "02", "03"])
def test_own_points_run_and_are_not_called_the_papers(execute, number, points):
    run = execute(number, points)
    assert_is_not_called_the_papers(run)
    if number == "01":
        assert in_view(run.figures["li_proposition_3_1"].axes[2], np.array([(0, 0), *run.names["stars"].values()]))
        skipped = "li_proposition_3_1_penalty" not in run.figures
        assert ("Skipped" in run.printed) == (points == POINTS["symmetric"]) == skipped
    if number == "02":
        assert in_view(run.figures["li_lemma_3_1"].axes[0], np.array([(0, 0), run.names["Z"].mean(axis=0)]))
    if number == "03":
        assert ("are skipped" in run.printed) == (run.names["own"] is None)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_points_too_long_for_the_step_size_say_so(execute):
    run = execute("03", "[[30, 1], [10, -1]], [1, -1]")
    assert "gradient descent overflows" in run.printed
    run.figures["li_figure_1a"].canvas.draw()


@pytest.mark.parametrize("X", [PLAIN, WIDE, THIN], ids=["plain", "wide", "thin"])
def test_04_draws_the_readers_points(execute, X):
    run = execute("04", f"{X}, {LABELS}")
    assert_is_not_called_the_papers(run)
    assert_all_is_in_view(run)
    assert all(dots(ax).tolist() == X for ax in run.figures["li_lemma_3_4"].axes)
    assert {row["verdict"] for row in run.record.claims} == {"holds"}
    angles = np.concatenate([line.get_ydata() for line in run.figures["li_robust_svm_path"].axes[0].lines])
    assert np.ptp(angles) < 90


@pytest.mark.parametrize(("number", "X"), [("05", PLAIN), ("06", WIDE)])
def test_05_and_06_check_their_theorems_on_the_readers_points(execute, number, X):
    run = execute(number, f"{X}, {LABELS}")
    assert_is_not_called_the_papers(run)
    if number == "05":
        assert_all_is_in_view(run)


def test_05_shows_narrow_points_three_directions_and_skips_a_limit_that_they_lack(execute):
    run = execute("05", f"{NARROW}, {LABELS}")
    assert_is_not_called_the_papers(run)
    assert_all_is_in_view(run)
    assert "err is skipped" in run.printed and len(run.figures["li_figure_1b"].axes) == 3
    np.testing.assert_allclose(dots(run.figures["li_three_directions"].axes[0]), NARROW / np.hypot(0.14, 0.14))
    assert not [row for row in run.record.claims if "four points of our own" in row["evidence"]]


@pytest.mark.parametrize("number", ["01", "02", "03", "04", "05", "06"])
def test_points_that_no_line_separates_get_one_message(execute, number):
    with pytest.raises(ValueError, match="no line through the origin separates the two classes"):
        execute(number, f"{PLAIN}, [1, -1, 1, -1]")


def test_03_judges_the_papers_figure_and_gives_the_lead_in_both_measures(execute):
    run = execute("03", steps=25_000)
    figure = [row for row in run.record.claims if row["item"] == "Figure 1a"]
    assert [(row["paper"], row["verdict"]) for row in figure] == [("li", "reproduced")] * 4
    slow, fast = (run.names[name].err.iloc[-1] for name in ("gd", "gdat"))
    in_angle = np.arccos(1 - slow) / np.arccos(1 - fast)
    assert f"{slow / fast:.3g} in 1 - cos, or {in_angle:.2g} in angle" in figure[1]["evidence"]


@pytest.mark.parametrize("number", ["03", "05"])
def test_the_logistic_loss_reaches_every_run_and_claims_nothing_of_the_paper(execute, monkeypatch, number):
    losses, loop = [], descent._run
    monkeypatch.setattr(descent, "_run", lambda *args: losses.append(args[-2]) or loop(*args))
    record = execute(number, loss="logistic").record
    assert set(losses) == {"logistic"}
    assert {(row["paper"], row["item"]) for row in record.artifacts} == {("", "")}
    assert {row["paper"] for row in record.claims} == {""}
    assert {row["verdict"] for row in record.claims if row["item"]} == {"hypotheses not met"}
    assert {row["verdict"] for row in record.claims if not row["item"]} <= {
        "supported",
        "not supported",
        "inconclusive",
    }
    # That table holds formulas, and no run.
    assert all("logistic loss" in row["data"] for row in record.artifacts if "step_sizes" not in row["artifact"])
