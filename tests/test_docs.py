"""The examples and links in the docs. Other tests run the skeleton of a notebook, the ingredients and Dask."""

import re
import runpy
import shlex
import sys
import types
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from advbias.cli import commands as cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.py"))
TEXTS = {path.name: path.read_text(encoding="utf-8") for path in [*PAGES, *NOTEBOOKS]}
PROGRAMS = {
    f"{name} {number}": code
    for name, text in TEXTS.items()
    for number, code in enumerate(re.findall(r"^```python\n(.*?)```", text, re.DOTALL | re.MULTILINE), 1)
    if name not in ("notebooks.md", "ingredients.md", "pytorch.md")
}
SLURM = PROGRAMS.pop("clusters.md 1")
COMMANDS = sorted(
    {
        each.strip()
        for text in TEXTS.values()
        for each in re.findall(r"advbias (run [^`#\n\"]+)", text.replace("\\\n", ""))
        if not re.search(r"NOTEBOOK|NN|FILE", each)  # Patterns.
    }
)


@pytest.fixture
def accepted(tmp_path, monkeypatch):
    """Takes a command up to where its notebooks would start, in a folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    for name in ("patients.csv", "wdbc.data", "sonar.data"):
        (tmp_path / name).touch()
    (tmp_path / ".venv-peers").mkdir()
    started = []
    monkeypatch.setattr(cli, "_check_machines", lambda jobs: None)
    monkeypatch.setattr(cli.schedule, "run_all", lambda jobs, *others, **options: started.extend(jobs))

    def run(arguments):
        result = CliRunner().invoke(cli.app, arguments)
        assert result.exit_code == 0, result.output
        return started

    return run


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_and_its_assertions_hold(name):
    exec(PROGRAMS[name], {})


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_accepted(command, accepted):
    assert accepted(shlex.split(command))


def test_the_slurm_recipe_hands_its_scheduler_to_the_notebooks(accepted, monkeypatch):
    class Cluster:
        scheduler_address = "tcp://127.0.0.1:8786"

        def __init__(self, **job):
            self.adapt = lambda maximum_jobs: None

        def __enter__(self):
            return self

        def __exit__(self, *failure):
            pass

    jobs = []
    monkeypatch.setitem(sys.modules, "dask_jobqueue", types.SimpleNamespace(SLURMCluster=Cluster))
    launch = {"launch": lambda command, check: jobs.extend(accepted(command[1:]))}
    exec(SLURM.replace("dask.config.set", "dict").replace("subprocess.run", "launch"), launch)
    assert [job.parameters["scheduler"] for job in jobs] == 8 * [Cluster.scheduler_address]  # Four settings each.


def test_the_results_page_is_that_of_the_committed_runs():
    assert runpy.run_path(ROOT / "docs/site/findings.py")["page"](ROOT / "outputs") == TEXTS["results.md"], (
        "make results"
    )


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def test_the_readmes_findings_quote_only_numbers_of_the_results_page():
    findings = TEXTS["README.md"].partition("## What we found")[2].partition("\n## ")[0]
    quoted, computed = (set(re.findall(r"\d+(?:[.,/]\d+)+|\d\d+", each)) for each in (findings, TEXTS["results.md"]))
    assert set() < quoted <= computed


def test_the_readmes_picture_is_that_of_the_committed_run():
    shows = runpy.run_path(ROOT / "docs/site/picture.py")["SHOWS"]
    with Image.open(ROOT / "docs/masking.png") as picture:
        assert picture.info["Description"] == shows, "make results"
    assert f"![{shows}](docs/masking.png)" in TEXTS["README.md"]


def test_the_readmes_speed_is_that_of_the_committed_benchmark():
    rows = pd.read_csv(ROOT / "outputs/published/benchmark/tables/benchmarks.csv").query(
        "job.str.contains('ResNet-18 of width 64, 500')"
    )
    ours, peer = (
        rows.seconds[rows.who == "advbias"].item(),
        rows.seconds[rows.who.str.contains("neural-tangents")].min(),
    )
    assert f"the kernel is {peer / ours:.0f} times as fast" in TEXTS["README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", TEXTS[page.name])
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", [*PAGES, *NOTEBOOKS], ids=lambda path: path.name)
def test_links_to_a_section_find_its_heading(path):
    for page, section in re.findall(r"\]\(([\w./]+\.md)?#([^)]+)\)", TEXTS[path.name]):
        text = (path.parent / (page or path.name)).read_text(encoding="utf-8")
        assert section in map(anchor, re.findall(r"^(?:# )?#+ (.*)", text, re.M)), page


@pytest.mark.parametrize(
    ("page", "module"),
    [
        ("api.md", "advbias"),
        *(("toolkit.md", f"advbias.{each}") for each in ("notebook", "notebook.draw", "papers.li", "papers.loo")),
    ],
)
def test_every_public_name_is_documented(page, module):
    assert [name for name in import_module(module).__all__ if not re.search(rf"`{name}\b", TEXTS[page])] == []
