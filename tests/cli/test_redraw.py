"""Drawing a published run again. Only the last test starts a kernel."""

import json

import pytest
from nbformat.v4 import new_code_cell

from advbias.cli.redraw import reporting_cells
from advbias.notebook.report.records import Record

PARAMETERS = """dataset: Dataset = "mnist"
eps: Radius | None = None
seeds: Several[Seed] = [0]
allow_cpu: bool = True
out: Folder = Path("outputs/quick")"""
MADE_BY = {
    "status": "ok",
    "commit": "abc-modified",
    "hardware": {"cpu": "theirs"},
    "parameters": {
        **{"datasets": ["cifar10", "cifar100"], "eps": [4 / 255, 8 / 255], "seeds": [0, 1], "seeds_elsewhere": 1},
        **{"allow_cpu": False, "no_longer_declared": 1},
    },
}


def publish(project, *settings):
    folder = project.root / "outputs/published/laptop"
    for setting in settings:
        Record("01_a", setting).write(folder)
        project.write(f"{folder}/grids/01_a-{setting}/runs.npz", "42")
    project.write(f"{folder}/run.json", json.dumps({"format": 1, "notebooks": {"01_a": MADE_BY}}))
    return folder


@pytest.mark.parametrize(
    "cells",
    [
        ["+def f():\n    return scale", "+scale = 2", "tried = f()", "+report.table(f())", "later = 1"],
        ["+runs = 1", "for k in runs:\n    fig = k", "+fig = 1\nfor k in runs:\n    report.figure(fig, k)"],
        ["+runs = {}", "+runs['gap'] = 1", "+runs.update(a=1)", "runs.keys()", "+report.table(runs)"],
        ["+def draw():\n    report.figure()", "+def both():\n    draw()", "+both()", "%time 1"],
    ],
)
def test_only_the_cells_that_lead_to_a_record_are_kept(cells):
    kept = reporting_cells([new_code_cell(each.lstrip("+")) for each in cells])
    assert [cell.source for cell in kept] == [each[1:] for each in cells if each.startswith("+")]


def test_each_setting_gets_its_own_part_of_the_runs_parameters(project, started):
    project.notebook("01_a", parameters=PARAMETERS)
    assert "holds no grids" in project.advbias("redraw").stderr
    Record("01_a", "mnist_eps0.1").write(publish(project, "cifar10_eps4of255", "cifar100_eps8of255_madry"))
    result = project.advbias("redraw")
    assert [(each["dataset"], each["eps"], each["seeds"]) for each in started.values()] == [
        ("cifar100", 8 / 255, [0]),
        ("cifar10", 4 / 255, [0, 1]),
    ]
    assert result.exit_code == 1 and "recorded nothing" in result.stderr


def test_a_redrawn_run_keeps_its_origin_and_can_be_published_back(project):
    report = "import pandas as pd\nfrom advbias.notebook import Report\n"
    report += "report = Report('01_a', out, setting=f'{dataset}_eps{round(255 * eps)}of255')"
    runs = "runs = Path(os.environ['ADVBIAS_REDRAW'], 'runs.npz').read_text()"
    table = "report.table(pd.DataFrame({'n': [runs]}), 't', caption='')"
    project.notebook("01_a", report, "tried = 1 / 0", runs, table, parameters=PARAMETERS, checked=True)
    project.commit()
    project.out = publish(project, "cifar10_eps4of255")
    result = project.advbias("redraw 01")
    assert result.exit_code == 0 and project.advbias("publish outputs/redrawn/laptop").exit_code == 0, result.output
    results = project.results()
    assert results["tables/t_cifar10_eps4of255.csv"].split() == [b"n", b"42"]
    assert results["grids/01_a-cifar10_eps4of255/runs.npz"] == b"42"
    assert project.settings()["01_a"]["cifar10_eps4of255"].items() >= MADE_BY.items()
