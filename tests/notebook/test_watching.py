"""Cells run again and out of order, in a real IPython shell."""

import ast
import math
import sys
from pathlib import Path

import jupytext
import matplotlib
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from advbias.notebook.parameters import declared
from advbias.notebook.report.records import read_records
from advbias.notebook.watching import Watcher, misspelt_lately

ROOT = Path(__file__).parents[2]
IMPORTS = "from __future__ import annotations\nfrom advbias.notebook import Report, check_parameters"
PARAMETERS = """# Change these first.
qs: Several[Exponent] = [2, "inf"]  # the norms
eps: Positive = "1/4"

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


def test_a_cell_that_sets_parameters_converts_them(run, shell):
    run(PARAMETERS, CHECK, "later: list[Nothing] = []", PARAMETERS)
    assert [shell.user_ns[name] for name in ("qs", "eps", "out")] == [[2, math.inf], 0.25, Path.cwd() / "out"]
    run("qs = 'inf'")
    assert shell.user_ns["qs"] == [math.inf]
    assert shell.run_cell(f"{PARAMETERS}added: Count = '1e3'\nadded").result == 1000
    with pytest.raises(ValueError, match="parameter eps = -1"):
        run("eps = -1")


@pytest.mark.parametrize(
    "cells",
    [
        [f"{PARAMETERS}epz = 3", CHECK],
        [PARAMETERS, "epz = 3", "other = 1", CHECK],
        [PARAMETERS, f"epz = 3\n{CHECK}"],
        [PARAMETERS, f"{CHECK}\nepz = 8 / 255"],
        [PARAMETERS, CHECK, f"{PARAMETERS}epz = 3"],
        [PARAMETERS, CHECK, PARAMETERS.replace("eps", "epz")],
        [PARAMETERS, CHECK, "epz = 3", CHECK],
    ],
)
def test_a_misspelt_parameter_is_refused_until_it_is_corrected(run, cells):
    run(*cells[:-1])
    with pytest.raises(ValueError, match="unknown parameter epz; valid: eps, out, qs"):
        run(cells[-1])
    run(*(cell.replace("epz", "eps") for cell in cells))


def test_after_the_check_a_misspelt_parameter_is_queried_at_once(run, capsys):
    run(PARAMETERS, CHECK, "esp = 3")
    assert capsys.readouterr().err == "esp is not a parameter. Did you mean eps?\n"
    run("eps = 3", CHECK)


def test_ordinary_variables_raise_no_alarm(run, capsys):
    run("reps = 1", PARAMETERS, "radius = 3", CHECK, "EPS = 1\nps = 2", "outs = [out]", "eps2 = 2\nprint(eps2)")
    run("for qs in [[1]]:\n    pass", "%time n = 1", CHECK, "%reset -f", IMPORTS, PARAMETERS, CHECK)
    assert not capsys.readouterr().err


def test_no_notebook_of_ours_raises_an_alarm(capsys):
    texts = [path.read_text(encoding="utf-8") for path in ROOT.glob("notebooks/*.py")]
    for text in texts:
        code = [cell for cell in jupytext.reads(text, "py:percent").cells if cell.cell_type == "code"]
        sources = [cell.source for cell in code]
        at = next(k for k, cell in enumerate(code) if "parameters" in cell.metadata.get("tags", []))
        watcher = Watcher(declared(sources[at]))
        for end, source in enumerate(sources, 1):
            watcher.visit(ast.parse(source))
            assert end <= at or not misspelt_lately([*sources[:end], sources[at + 1]], watcher.names), source
    assert not capsys.readouterr().err


def test_verdicts_outlive_a_rerun_of_the_report_but_not_of_the_notebook(run):
    run(PARAMETERS, CHECK, REPORT, finding("one"), REPORT, PARAMETERS, CHECK, REPORT, finding("two"))
    assert claims() == ["one", "two"]
    run(IMPORTS, finding("three"))
    assert claims() == ["one", "two", "three"]
    run(IMPORTS, PARAMETERS, CHECK, REPORT)
    assert claims() == []


@pytest.mark.parametrize("change", [["eps = 3"], [PARAMETERS.replace("1/4", "3")], ["eps = 3", CHECK, REPORT]])
def test_a_changed_parameter_withdraws_the_old_verdicts(run, capsys, change):
    run(PARAMETERS, CHECK, REPORT, finding("old"), *change, finding("new"), finding("newer"), REPORT)
    assert claims() == ["new", "newer"]
    assert capsys.readouterr().err.count("withdrawn") == (REPORT not in change)
