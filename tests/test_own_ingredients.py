"""Notebooks 11, 15 and 20 with the cell of `docs/ingredients.md` in place of theirs, at a tiny size."""

import re
from contextlib import nullcontext
from pathlib import Path

import jupytext
import matplotlib.pyplot as plt
import pandas as pd
import pytest
from advbias.notebook.work.tasks import Task
from distributed import LocalCluster
from matplotlib.figure import Figure

from advbias.notebook.report import writer
from advbias.notebook.report.records import read_records

ROOT = Path(__file__).parents[1]
(CELL,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ingredients.md").read_text(encoding="utf-8"), re.DOTALL)
TINY = {"train_size": 128, "test_size": 32, "epochs": 2, "second_epochs": 2, "attack_steps": 1, "test_attack_steps": 2}
TINY |= {"kernel_size": 6, "queries": 3, "targets": 1, "line_points": 32}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def run(store, tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: path.touch())
    monkeypatch.setattr(writer, "laid_out", lambda figure: nullcontext())
    monkeypatch.setattr(writer, "with_palette", lambda png: png)

    def execute(number, ingredients=CELL, skip=(), **given):
        (script,) = ROOT.glob(f"notebooks/{number}_*.py")
        namespace = {"__name__": "__main__"}
        for cell in (each for each in jupytext.read(script).cells if each.cell_type == "code"):
            tags = set(cell.metadata.get("tags", []))
            source = "" if tags & set(skip) else ingredients if "ingredients" in tags else cell.source
            exec(compile(f"from __future__ import annotations\n{source}", script, "exec"), namespace)
            if "parameters" in tags:
                namespace |= {name: value for name, value in TINY.items() if name in namespace}
                namespace |= {"out": tmp_path, "store": store, **given}
        (record,) = (each for each in read_records(tmp_path) if each.notebook == script.stem)
        return record

    with plt.rc_context():
        yield execute
    plt.close("all")


def test_a_notebook_runs_on_a_flax_network_adam_and_other_images(run):
    check(run("11"))


def test_the_audit_does_too_and_its_headline_is_part_of_the_whole(run, tmp_path):
    check(run("20", headline_first=True))
    first, whole = (pd.read_csv(tmp_path / f"tables/audit_{name}_own_eps0.1.csv") for name in ("headline", "runs"))
    whole = whole.rename(columns={"fixed kernel": "kernel", "trained against": "training"})
    assert first.kernel.tolist() == ["benign", "none", "adversarial"] and len(first.merge(whole)) == 3


@pytest.mark.filterwarnings("ignore")
def test_a_case_that_diverges_stops_nothing(run, tmp_path, capsys):
    run("15", CELL.replace("optax.adam(1e-3)", "optax.adam(3e38)"))
    runs = pd.read_csv(tmp_path / "tables/loo_fixed_kernels_runs_own_eps0.1.csv")
    assert "UNTRAINED" in capsys.readouterr().out
    assert runs.diverged.tolist() == (runs["fixed kernel"] != "none").tolist()


def check(record):
    assert record.setting == "own_eps0.1" and record.claims and record.artifacts
    assert all("My digits" in row["data"] and "your own network" in row["data"] for row in record.artifacts)
    assert not any(row["item"] for row in record.artifacts)


def test_the_table_is_stored_and_an_edit_is_computed_anew_on_dask(run, tmp_path, monkeypatch):
    def table():
        return pd.read_csv(tmp_path / "tables/loo_fixed_kernels_runs_own_eps0.1.csv")

    check(run("15"))
    first = table()
    assert first.clean.min() > 50  # Chance is a third.
    with monkeypatch.context() as stored:
        stored.setattr(Task, "_outcome", lambda task, store: pytest.fail("it was computed again"))
        run("15", CELL.replace("CNN", "Renamed"), skip=["case"])
    pd.testing.assert_frame_equal(table(), first)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster, monkeypatch.context() as here:
        here.setattr(Task, "_outcome", lambda task, store: pytest.fail("it was computed in this process"))
        uphill = CELL.replace("optax.adam(1e-3)", "optax.adam(-1e-3)")
        run("15", uphill, skip=["case"], scheduler=cluster.scheduler_address)
    children = first["fixed kernel"] != "none"
    assert table()[children].clean.max() < 50 and table()[~children].equals(first[~children])
