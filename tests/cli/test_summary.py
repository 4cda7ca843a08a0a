"""How runs add up in one output folder. A stand-in for the kernel writes the records."""

import json
import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from advbias.cli import schedule
from advbias.cli.runner import Outcome
from advbias.notebook.report.records import Record

PARAMETERS = 'dataset: Dataset = "mnist"\nn: Count = 1\nfail: bool = False'


@pytest.fixture(autouse=True)
def notebooks(project, monkeypatch):
    def execute(job, out, stop):
        if job.parameters["fail"]:
            return Outcome(1.0, "ImportError: before the report was opened")
        setting = job.parameters["dataset"] if job.notebook.name == "02_b" else ""
        item = f"{job.notebook.name} {setting}{job.parameters['n']}"
        Record(job.notebook.name, setting, [{"item": item}], [{"item": item, "claim": 'γ, "c"\nand more'}]).write(out)
        return Outcome(1.0, settings=(setting,))

    monkeypatch.setattr(schedule, "execute", execute)
    project.notebook("01_a", parameters=PARAMETERS)
    project.notebook("02_b", parameters=PARAMETERS)


def items(project):
    index, claims = ([row["item"] for row in project.rows(name)] for name in ("index.csv", "claims.csv"))
    assert index == claims
    return index


def test_a_run_replaces_its_own_rows_and_keeps_the_others(project):
    project.advbias("run")
    other = project.runs()["02_b"]
    project.advbias("run 01 -p n 2")
    assert items(project) == ["01_a 2", "02_b mnist1"]
    assert project.runs()["02_b"] == other and project.runs()["01_a"]["parameters"]["n"] == 2
    assert project.rows("claims.csv")[0]["claim"] == 'γ, "c"\nand more'


def test_an_early_failure_withdraws_the_rows_of_its_own_setting_only(project):
    project.advbias("run")
    project.advbias("run 02 -p dataset cifar10")
    assert items(project) == ["01_a 1", "02_b cifar101", "02_b mnist1"]
    assert project.advbias("run -p dataset cifar10 -p fail true").exit_code == 1
    assert items(project) == ["02_b mnist1"]


def settings(project):
    return json.loads((project.out / "run.json").read_bytes())["settings"]


def test_each_setting_keeps_its_run_for_as_long_as_its_rows(project):
    for line in ("run", "run 02 -p dataset cifar10 -p n 2", "run 02 -p n 3"):
        project.advbias(line)
    ((name, runs),) = settings(project).items()
    assert {setting: run["parameters"]["n"] for setting, run in runs.items()} == {"cifar10": 2, "mnist": 3}
    assert name == "02_b" and runs["mnist"] == project.runs()["02_b"]
    project.advbias("run 02 -p fail true")
    assert settings(project) == {"02_b": {"cifar10": runs["cifar10"]}}


def test_a_run_that_never_returns_is_marked_and_has_no_stale_rows(project, monkeypatch):
    project.advbias("run")
    monkeypatch.setattr(schedule, "execute", lambda job, out, stop: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.advbias("run 01")
    assert items(project) == ["02_b mnist1"] and project.runs()["01_a"]["status"] == "unfinished"


def test_a_format_1_folder_opens(project):
    shutil.copytree(Path(__file__).with_name("format_1"), project.out)
    project.advbias("run 01")
    assert project.runs()["03_old"]["seconds"] == 12.5 and settings(project) == {}
    about = {"paper": "li", "notebook": "03_old"}
    figure = {"artifact": "figures/loss.png", "item": "Figure 1a", "data": "Four points"}
    claim = {"item": "Lemma 3.1", "claim": "γ > 0", "verdict": "holds", "evidence": "true at 4 points"}
    assert project.rows("index.csv")[-1] == about | figure and project.rows("claims.csv")[-1] == about | claim
    assert (project.out / "index.csv").read_text().startswith("artifact,paper,item,notebook,data\n")
    assert (project.out / "claims.csv").read_text().startswith("paper,item,claim,verdict,evidence,notebook\n")


@pytest.mark.parametrize("name", ["run.json", "records/05_x.json"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 2}', "newer advbias"),
        ('{"format": 1}', "not written by advbias"),
        ("[]", "not written by advbias"),
        ('{"form', "not valid JSON"),
    ],
)
def test_a_file_that_could_not_be_merged_is_refused_first_and_kept(project, name, text, cause):
    path = project.write(f"outputs/quick/{name}", text)
    result = project.advbias("run")
    assert result.exit_code == 2 and cause in result.stderr and path.name in result.stderr
    assert path.read_text() == text and not (project.out / "index.csv").exists()


def test_one_page_shows_each_figure_once_and_keeps_a_users_text_as_text(project):
    name = '<b>"dose" & age</b>'
    rows = [{"artifact": f"figures/a #1.{suffix}", "item": k, "data": name} for suffix in ("png", "csv") for k in "12"]
    rows[0] |= {"paper": "li", "item": "Figure 1a"}
    claim = {"item": "Figure 1", "claim": name, "verdict": "inconclusive", "evidence": name}
    Record("03_c", "", rows, [claim]).write(project.out)
    lines = project.advbias("run").stdout.splitlines()
    assert "figures.html" in lines[0] and lines[-1].endswith(f"Open {project.out / 'figures.html'}")
    page = BeautifulSoup((project.out / "figures.html").read_bytes(), "html.parser")
    assert [(each["src"], each["alt"]) for each in page("img")] == [("figures/a%20%231.png", name)]
    assert page.figcaption.text.startswith(f"Li et al., Figure 1a. {name}")
    assert page("summary")[-1].text == f"Our own, Figure 1: inconclusive. {name}"
    assert "did not finish" not in page.text


def test_the_page_marks_what_a_failed_run_left_of_a_notebook(project):
    project.advbias("run 02 -p dataset cifar10")
    project.advbias("run 02 -p fail true")
    assert "did not finish" in (project.out / "figures.html").read_text(encoding="utf-8")
