"""How runs add up in one output folder, and are published. A stand-in for the kernel writes the records."""

import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from advbias.cli import schedule
from advbias.cli.runner import Failure
from advbias.notebook.report.records import Record

PARAMETERS = 'dataset: Dataset = "mnist"\nn: Count = 1\nfail: str = ""\nfigure: str = ""'


def execute(job, out, stage, stop):
    setting = job.parameters["dataset"] if job.notebook.name == "02_b" else ""
    item = f"{job.notebook.name} {setting}{job.parameters['n']}"
    record = Record(job.notebook.name, setting, [], [{"item": item, "claim": 'γ, "c"\nand more'}])
    name = job.parameters["figure"] or record.name
    record.artifacts = [{"artifact": f"figures/{name}.{suffix}", "item": item} for suffix in ("png", "pdf")]
    record.write(stage)
    for path in (*(stage / row["artifact"] for row in record.artifacts), record.grids(stage) / f"{item}.npz"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(item)
    return Failure("ZeroDivisionError") if job.parameters["fail"] == job.parameters["dataset"] else None


@pytest.fixture(autouse=True)
def notebooks(project, monkeypatch):
    monkeypatch.setattr(schedule, "execute", execute)
    project.notebook("01_a", parameters=PARAMETERS)
    project.notebook("02_b", parameters=PARAMETERS)


def items(project):
    index, claims = ([row["item"] for row in project.rows(name)] for name in ("index.csv", "claims.csv"))
    assert index[::2] == claims
    return claims


def test_a_run_replaces_its_own_rows_and_keeps_the_others(project):
    project.advbias("run")
    other = project.runs()["02_b"]
    project.advbias("run 01 -p n 2")
    assert items(project) == ["01_a 2", "02_b mnist1"]
    assert project.runs()["02_b"] == other and project.runs()["01_a"]["parameters"]["n"] == 2
    assert project.rows("claims.csv")[0]["claim"] == 'γ, "c"\nand more'


def sizes(project, name):
    return {setting: run["parameters"]["n"] for setting, run in project.settings()[name].items()}


def test_a_failure_leaves_the_earlier_results_and_their_labels(project):
    project.advbias("run")
    before = project.results()
    assert project.advbias("run -p n 2 -p fail mnist").exit_code == 1 and project.results() == before
    assert (sizes(project, "01_a"), sizes(project, "02_b")) == ({"": 1}, {"mnist": 1})


def test_each_setting_keeps_its_own_run_and_grids(project):
    for line in ("run 02", "run 02 -p dataset cifar10 -p n 2", "run 02 -p n 3"):
        project.advbias(line)
    assert sizes(project, "02_b") == {"cifar10": 2, "mnist": 3}
    assert sorted(path.stem for path in project.out.glob("grids/*/*")) == ["02_b cifar102", "02_b mnist3"]


def test_one_settings_success_hides_no_others_failure(project):
    assert project.advbias("run 02 -p datasets mnist,cifar10 -p fail mnist").exit_code == 1
    assert items(project) == ["02_b cifar101"] and project.runs()["02_b"]["status"] == "failed"


def test_two_data_sets_never_share_one_record(project):
    result = project.advbias("run 01 -p datasets mnist,cifar10")
    assert result.exit_code == 1 and "give the Report a setting" in result.stderr
    assert project.settings()["01_a"][""]["parameters"]["dataset"] == "mnist"


def test_overlapping_runs_never_label_each_others_files(project, monkeypatch):
    def overlapped(job, *others):
        execute(job, *others)
        if job.parameters["n"] == 1:
            project.advbias("run 01 -p n 2")
            assert items(project) == ["01_a 2"] and sizes(project, "01_a") == {"": 2}

    monkeypatch.setattr(schedule, "execute", overlapped)
    project.advbias("run 01")
    assert items(project) == ["01_a 1"] and sizes(project, "01_a") == {"": 1}
    assert project.results()["figures/01_a.png"] == b"01_a 1"


def test_a_file_that_another_notebook_overwrites_loses_its_old_caption(project):
    project.advbias("run -p figure same")
    assert {row["notebook"] for row in project.rows("index.csv")} == {"02_b"}


def test_a_run_that_never_returns_is_marked_and_harms_nothing(project, monkeypatch):
    project.advbias("run")
    monkeypatch.setattr(schedule, "execute", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.advbias("run 01")
    assert items(project) == ["01_a 1", "02_b mnist1"] and project.runs()["01_a"]["status"] == "unfinished"


def test_publishing_merges_by_setting_and_takes_only_the_small_files(project):
    project.commit()
    project.write("outputs/quick/store/weights.npz", "")
    project.advbias("run 02 -p datasets mnist,cifar10")
    assert project.advbias("publish outputs/quick").exit_code == 0
    project.advbias("run 02 -p n 2 -p figure new --out elsewhere")
    assert project.advbias("publish elsewhere --run quick").exit_code == 0
    project.out = project.root / "outputs/published/quick"
    assert set(project.results()) == {
        *("records/02_b-cifar10.json", "figures/02_b-cifar10.png", "grids/02_b-cifar10/02_b cifar101.npz"),
        *("records/02_b-mnist.json", "figures/new.png", "grids/02_b-mnist/02_b mnist2.npz"),
    }
    assert items(project) == ["02_b cifar101", "02_b mnist2"] and sizes(project, "02_b") == {"cifar10": 1, "mnist": 2}
    run = project.settings()["02_b"]["mnist"]
    assert len(run["commit"]) == 40 and run["hardware"] == {"cpu": "test"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: p.advbias("run 01 -p fail mnist"), "01_a: its latest run is failed"),
        (lambda p: (p.notebook("01_a", "1", parameters=PARAMETERS), p.advbias("run 01")), "01_a: its code was not"),
        (lambda p: (p.notebook("03_new", parameters=PARAMETERS), p.advbias("run 03")), "03_new: its code was not"),
        (lambda p: p.write("outputs/quick/figures/01_a.png", "from Jupyter"), "01_a: its files are not as"),
        (lambda p: Record("02_b", "other").write(p.out), "02_b-other: its files are not as"),
        (lambda p: shutil.rmtree(p.out / "records"), "no records"),
    ],
)
def test_only_a_finished_run_from_a_clean_commit_is_published(project, spoil, cause):
    project.commit()
    project.advbias("run")
    spoil(project)
    result = project.advbias("publish outputs/quick")
    assert result.exit_code == 2 and cause in result.stderr and not (project.root / "outputs/published").exists()


def test_a_format_1_record_keeps_its_label_when_the_next_run_fails(project):
    shutil.copytree(Path(__file__).with_name("format_1"), project.out)
    project.notebook("03_old", parameters=PARAMETERS)
    project.advbias("run 03 -p fail mnist")
    assert project.settings()["03_old"][""]["seconds"] == 12.5


def test_a_format_1_folder_opens(project):
    shutil.copytree(Path(__file__).with_name("format_1"), project.out)
    project.advbias("run 01")
    assert project.runs()["03_old"]["seconds"] == 12.5
    about = {"paper": "li", "notebook": "03_old"}
    figure = {"artifact": "figures/loss.png", "item": "Figure 1a", "data": "Four points", "shows": ""}
    claim = {"item": "Lemma 3.1", "claim": "γ > 0", "verdict": "holds", "evidence": "true at 4 points"}
    assert project.rows("index.csv")[-1] == about | figure and project.rows("claims.csv")[-1] == about | claim
    assert (project.out / "index.csv").read_text().startswith("artifact,paper,item,notebook,data,shows\n")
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


def test_one_page_shows_each_figure_once_and_keeps_a_users_text_as_text(project, monkeypatch):
    name = '<b>"dose" & age</b>'
    rows = [{"artifact": f"figures/a #1.{suffix}", "item": k, "data": name} for suffix in ("png", "csv") for k in "12"]
    rows[0] |= {"paper": "li", "item": "Figure 1a"}
    claim = {"item": "Figure 1", "claim": name, "verdict": "inconclusive", "evidence": name}
    Record("03_c", "", rows, [claim]).write(project.out)
    monkeypatch.setattr(schedule, "execute", lambda *_: None)
    lines = project.advbias("run").stdout.splitlines()
    assert "figures.html" in lines[0] and lines[-1].endswith(f"Open {project.out / 'figures.html'}")
    page = BeautifulSoup((project.out / "figures.html").read_bytes(), "html.parser")
    assert [(each["src"], each["alt"]) for each in page("img")] == [("figures/a%20%231.png", name)]
    assert page.figcaption.text.startswith("Li et al., Figure 1a.") and name in page.figcaption.text
    assert page("summary")[-1].text == f"Our own, Figure 1: inconclusive. {name}"
    assert "did not finish" not in page.text


def test_the_page_marks_results_that_are_older_than_a_failed_run(project):
    project.advbias("run 02 -p dataset cifar10")
    project.advbias("run 02 -p fail mnist")
    assert "did not finish" in (project.out / "figures.html").read_text(encoding="utf-8")
