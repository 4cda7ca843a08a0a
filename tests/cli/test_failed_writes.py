"""A full or read-only disk, at each of the runner's writes. A stand-in for papermill saves the notebook unexecuted."""

import errno
import os
import shutil
import tempfile
from itertools import count

import papermill
import pytest

FULL = "No space left on device"
SUMMARIES = ["run.json", "index.csv", "claims.csv", "figures.html"]


def full(*_, **__):
    raise OSError(errno.ENOSPC, FULL)


@pytest.fixture(autouse=True)
def notebook(project, monkeypatch):
    monkeypatch.setattr(papermill, "execute_notebook", lambda source, result, **_: shutil.copy(source, result))
    project.notebook("01_a")


def causes(result):
    assert "Traceback" not in result.output
    return [line for line in result.stderr.splitlines() if "a write failed" in line]


@pytest.mark.parametrize(
    ("write", "name", "code"),
    [
        *((k, name, 2) for k, name in enumerate(SUMMARIES)),
        *((k, name, 1) for k, name in enumerate(["01_a.ipynb", *SUMMARIES], len(SUMMARIES))),
    ],
)
def test_a_failed_write_is_one_line_and_recorded(project, monkeypatch, write, name, code):
    writes = count()
    monkeypatch.setattr(os, "fsync", lambda file: next(writes) == write and full())
    result = project.advbias("run")
    (line,), run = causes(result), project.runs()["01_a"]
    assert result.exit_code == code and FULL in line and name in line
    assert run["status"] == "failed" and name in run["error"] and not list(project.out.rglob("*.partial*"))


def test_a_folder_that_takes_no_write_is_refused_in_one_line_and_keeps_its_record(project, monkeypatch):
    project.advbias("run")
    before = project.runs()
    monkeypatch.setattr(os, "fsync", full)
    result = project.advbias("run")
    assert result.exit_code == 2 and result.output.splitlines() == causes(result) and "--out" in result.output
    assert project.runs() == before


def test_a_notebook_that_papermill_saves_by_half_replaces_no_whole_one(project, monkeypatch):
    project.advbias("run")
    before = (project.out / "notebooks/01_a.ipynb").read_bytes()
    monkeypatch.setattr(papermill, "execute_notebook", lambda source, result, **_: full(result.write_text('{"cel')))
    result = project.advbias("run")
    assert result.exit_code == 1 and len(causes(result)) == 1 and FULL in project.runs()["01_a"]["error"]
    assert (project.out / "notebooks/01_a.ipynb").read_bytes() == before


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_no_room_for_a_temporary_folder_is_one_line(project, monkeypatch, allowed):
    calls, mkdtemp = count(), tempfile.mkdtemp
    monkeypatch.setattr(tempfile, "mkdtemp", lambda *args: mkdtemp(*args) if next(calls) < allowed else full())
    result = project.advbias("run")
    assert result.exit_code and result.stderr.count("\n") == 1 and FULL in result.stderr
