"""A notebook's `.py` and `.ipynb`, when they differ. No kernel starts."""

import shlex

import jupytext
import nbformat
import pytest
from click.testing import CliRunner
from jupytext.cli import jupytext as jupytext_command

from advbias.cli import pairs


@pytest.fixture
def script(project, monkeypatch):
    monkeypatch.setattr(pairs.NotebookClient, "execute", lambda client: None)
    made = project.notebook("01_a", "x = 1", "y = 1")
    pairs.rebuild(made)
    return made


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def rebuilt(*arguments):
    return CliRunner().invoke(pairs.main, list(map(str, arguments)))


def test_an_edit_to_the_script_alone_runs_and_rebuilds(project, started, script):
    edit(script, "x = 1", "x = 2")
    assert project.advbias("run 01").exit_code == 0
    assert "cell 4" in project.advbias("run notebooks/01_a.ipynb").stderr
    assert rebuilt(script).exit_code == 0 and pairs.differing_cells(script) == []


@pytest.mark.parametrize("name", ["", "01", "notebooks/01_a.py", "notebooks/01_a.ipynb"])
def test_an_edit_to_the_ipynb_alone_is_neither_ignored_nor_overwritten(project, started, script, name):
    edit(executed := script.with_suffix(".ipynb"), "y = 1", "y = 2")
    script.touch()
    before, results = executed.read_bytes(), (project.advbias(f"run {name}"), rebuilt(script))
    assert all(each.exit_code and "in cell 5." in each.stderr for each in results)
    assert not started and executed.read_bytes() == before
    assert rebuilt("--force", script).exit_code == 0 and "y = 1" in executed.read_text()


@pytest.mark.parametrize(("line", "kept"), [(1, "y = 2"), (2, "y = 1")])
def test_each_command_in_the_refusal_mends_the_pair(project, started, script, line, kept):
    edit(script.with_suffix(".ipynb"), "y = 1", "y = 2")
    jupytext_command(shlex.split(project.advbias("run").stderr.splitlines()[line].partition("jupytext")[2]))
    assert kept in script.read_text() and "advbias_cells" not in script.read_text()
    assert pairs.differing_cells(script) == [] and project.advbias("run").exit_code == 0


def test_an_unmarked_ipynb_counts_as_edited_unless_git_knows_better(project, started, script):
    nbformat.write(jupytext.read(script), executed := script.with_suffix(".ipynb"))
    edit(script, "x = 1", "x = 2")
    assert project.advbias("run").exit_code == 2 and rebuilt(script).exit_code == 1
    edit(script, "x = 2", "x = 1")
    project.commit()
    edit(script, "x = 1", "x = 2")
    project.commit()
    assert project.advbias("run").exit_code == 0
    edit(executed, "y = 1", "y = 2")
    assert rebuilt(script).exit_code == 1
    project.commit()
    assert project.advbias("run").exit_code == 2 and rebuilt(script).exit_code == 0


def test_only_the_cells_that_differ_are_named(script):
    notebook = jupytext.read(executed := script.with_suffix(".ipynb"))
    notebook.cells.insert(1, nbformat.v4.new_code_cell("z = 1"))
    notebook.cells.append(nbformat.v4.new_code_cell(""))
    nbformat.write(notebook, executed)
    assert pairs.differing_cells(script) == [2]
    edit(script, 'tags=["parameters"]', "")
    assert pairs.differing_cells(script) == [2, 4]


def test_a_file_is_never_taken_for_its_namesake(project, started, script):
    project.write("mine/01_a.ipynb", script.with_suffix(".ipynb").read_text().replace("= 0.5", "= 0.75"))
    assert project.advbias("run mine/01_a.ipynb").exit_code == 0 and started["01_a"]["eps"] == 0.75
    assert project.advbias("run nowhere/01_a.ipynb").exit_code == 2
