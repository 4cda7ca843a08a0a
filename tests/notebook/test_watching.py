"""Cells run again and out of order, in a real IPython shell."""

import math
import runpy
import sys
from pathlib import Path

import jupytext
import matplotlib
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from advbias.notebook import Report, edits
from advbias.notebook.parameters import declared
from advbias.notebook.report.records import read_records
from advbias.notebook.watching import misspelt_lately

SCRIPTS = sorted(Path(__file__).parents[2].glob("notebooks/[0-9][0-9]_*.py"))
IMPORTS = "from __future__ import annotations\nimport math\nfrom advbias.notebook import Report, check_parameters"
PARAMETERS = """# Change these first.
qs: Several[Exponent] = [2, math.inf]  # the norms
eps: Positive = 1 / 4

# Where things are.
out: Folder = "out"
"""
CHECK, REPORT = "check_parameters(globals())", "report = Report('01_a', out)"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell puts its own there.
    with matplotlib.rc_context():
        made = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        made.showtraceback = lambda *args, **kwargs: None  # It takes seconds.
        yield made
    InteractiveShell.clear_instance()


@pytest.fixture
def run(shell):
    def cells(*sources):
        for source in sources:
            shell.run_cell(source, store_history=True).raise_error()

    cells(IMPORTS)
    return cells


def finding(claim):
    return f"report.finding('Item', '{claim}', supported=True, contradicted=False, evidence='')"


def claims():
    return [row["claim"] for record in read_records(Path("out")) for row in record.claims]


def test_a_later_check_takes_in_an_added_parameter_and_no_other_variable(run, shell):
    run(PARAMETERS, CHECK, "later: list[Nothing] = []", f"{PARAMETERS}added: Count = '1e3'", "qs = 'inf'", CHECK)
    assert [shell.user_ns[name] for name in ("qs", "added", "out")] == [[math.inf], 1000, Path.cwd() / "out"]


def test_nothing_is_recorded_under_a_value_that_does_not_fit(run):
    with pytest.raises(ValueError, match="parameter eps = -1"):
        run(PARAMETERS, CHECK, REPORT, "eps = -1", finding("one"))


def test_a_report_finds_its_folder_from_notebooks_too_and_never_among_the_published(run, monkeypatch, tmp_path):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    run(PARAMETERS, CHECK, PARAMETERS, REPORT)
    assert (tmp_path / "out/records/01_a.json").exists()
    with pytest.raises(ValueError, match="no run writes in outputs/published"):
        Report("01_a", tmp_path / "outputs/published/laptop")


@pytest.mark.parametrize(
    "cells",
    [
        [f"{PARAMETERS}epz = 3", CHECK],
        [PARAMETERS, "epz = 3", "other = 1", CHECK],
        [PARAMETERS, f"epz = 3\n{CHECK}"],
        [PARAMETERS, f"{CHECK}\nepz = 8 / 255"],
        [PARAMETERS, CHECK, f"{PARAMETERS}epz = 3", CHECK],
        [PARAMETERS, CHECK, PARAMETERS.replace("eps", "epz"), CHECK],
        [PARAMETERS, CHECK, "epz = 3", CHECK],
    ],
)
def test_a_misspelt_parameter_is_refused_until_it_is_corrected(run, cells):
    run(*cells[:-1])
    with pytest.raises(ValueError, match="unknown parameter epz; valid: eps, out, qs"):
        run(cells[-1])
    run(*(cell.replace("epz", "eps") for cell in cells))


def test_ordinary_variables_raise_no_alarm(run, capsys):
    run("reps = 1", PARAMETERS, "radius = 3", CHECK, "EPS = 1\nps = 2", "outs = [out]", "eps2 = 2\nprint(eps2)")
    run("for qs in [[1]]:\n    pass", "%time n = 1", CHECK, "%reset -f", IMPORTS, PARAMETERS, CHECK)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_no_notebook_of_ours_raises_an_alarm(script):
    code = [cell for cell in jupytext.read(script).cells if cell.cell_type == "code"]
    sources = [cell.source for cell in code]
    at = next(k for k, cell in enumerate(code) if "parameters" in cell.metadata.get("tags", []))
    for end in range(at + 1, len(sources) + 1):
        assert not misspelt_lately([*sources[:end], sources[at + 1]], set(declared(sources[at]))), sources[end - 1]


def test_verdicts_outlive_a_rerun_of_the_report_but_not_of_the_notebook(run):
    run(PARAMETERS, CHECK, REPORT, finding("one"), REPORT, PARAMETERS, CHECK, REPORT, finding("two"))
    assert claims() == ["one", "two"]
    run(IMPORTS, finding("three"))
    assert claims() == ["one", "two", "three"]
    run(IMPORTS, PARAMETERS, CHECK, REPORT)
    assert claims() == []


@pytest.mark.parametrize("change", [["eps = 3"], [PARAMETERS.replace("1 / 4", "3")], ["eps = 3", CHECK, REPORT]])
def test_a_changed_parameter_withdraws_the_old_verdicts(run, capsys, change):
    run(PARAMETERS, CHECK, REPORT, finding("old"), *change, finding("new"), finding("newer"), REPORT)
    assert claims() == ["new", "newer"]
    assert capsys.readouterr().err.count("withdrawn") == (REPORT not in change)


STEP = "losses = [1.0, 0.5]\nlabel = f'{losses[0]:.1f}'"
RECORDS = """import matplotlib.figure, pandas as pd
from advbias.notebook import Inequality
report = Report("01_a", out, paper="li")
report.table(pd.DataFrame({"loss": losses}), "t", caption="Two points.", item="Table 1")
report.figure(matplotlib.figure.Figure((1, 1)), "f", pd.DataFrame(), caption="Two points.", item="Figure 1", paper="li")
report.finding("Figure 1", "It falls.", supported=True, contradicted=False, evidence="")
report.theorem("Lemma 1", "It is small.", [Inequality("loss ≤ 1", max(losses), 1)])"""


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(edits, "DIGESTS", tmp_path / "digests")
    cells = [f"\n{IMPORTS}", f' tags=["parameters"]\n{PARAMETERS}', *(f"\n{each}" for each in (CHECK, STEP, RECORDS))]
    script = tmp_path / "01_a.py"
    script.write_text("".join(f"# %%{cell}\n\n" for cell in cells), encoding="utf-8")
    edits.bless([script])
    return script


def recorded():
    (record,) = read_records(Path("out"))
    owners = {(row["paper"], row["item"]) for row in (*record.artifacts, *record.claims)}
    return owners, [row["verdict"] for row in record.claims]


AS_THE_PAPERS = {("li", "Table 1"), ("li", "Figure 1"), ("li", "Lemma 1")}, ["reproduced", "holds"]
AS_OUR_OWN = {("", "")}, ["supported", "holds"]


def test_an_edit_takes_the_papers_items_from_what_is_recorded_again(shipped, run):
    run(PARAMETERS, CHECK, STEP, RECORDS)
    assert recorded() == AS_THE_PAPERS
    run(STEP.replace("0.5", "0.25"), RECORDS)
    assert recorded() == AS_OUR_OWN and not edits.is_as_shipped() and edits.unedited("99_mine")
    (record,) = read_records(Path("out"))
    assert all(row["data"].startswith(edits.EDITED) for row in (*record.artifacts, *record.claims))
    with pytest.raises(AssertionError, match="Lemma 1"):
        run(STEP.replace("0.5", "2"), RECORDS)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('# Mine.\nlosses = [\n  1.0,\n  0.50,\n]\nlabel = f"{losses[0]:.1f}"', True),
        ("# Parameters\neps = float('1')\nPAPERMILL_INPUT_PATH = 'a'", True),
        (f"{PARAMETERS.replace('1 / 4', '2')}added: Count = 1", True),
        ("print(len(losses))\nlosses[0] * 2", True),
        ("%who", True),
        ("losses = [1.0, 0.5]", False),
        ("losses: list = [1.0]", False),
        ("losses.append(0)", False),
        ("print(losses := [0])", False),
        ("eps = losses = 1", False),
        ("%time losses = [0]", False),
    ],
)
def test_layout_parameters_and_a_look_at_a_value_are_no_edit(shipped, run, cell, expected):
    run(PARAMETERS, CHECK, STEP, cell)
    assert edits.unedited("01_a") == expected


def test_a_plain_script_is_judged_by_its_own_cells(shipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for edit, expected in ((("1 / 4", "3"), AS_THE_PAPERS), (("0.5", "0.25"), AS_OUR_OWN)):
        shipped.write_text(shipped.read_text(encoding="utf-8").replace(*edit), encoding="utf-8")
        with matplotlib.rc_context():
            runpy.run_path(str(shipped))
        assert recorded() == expected


def test_the_digests_are_those_of_the_projects_notebooks():
    shipped = {path.stem: edits.read_json(path) for path in edits.DIGESTS.glob("*.json")}
    assert shipped == {each.stem: edits.digests(each) for each in SCRIPTS}, "python -m advbias.cli.pairs --bless"
