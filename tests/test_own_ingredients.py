"""The network notebooks as a reader edits them, at a tiny size."""

import re
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import jupytext
import pandas as pd
import pytest
from distributed import LocalCluster

from advbias.nets.loop import Loop
from advbias.notebook import Store
from advbias.notebook.edits import EDITED
from advbias.notebook.report.records import read_records

ROOT = Path(__file__).parents[1]
(CELL,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ingredients.md").read_text(encoding="utf-8"), re.DOTALL)
TINY = {"train_size": 128, "test_size": 32, "epochs": 2, "second_epochs": 2, "attack_steps": 1, "test_attack_steps": 2}
TINY |= {"kernel_size": 6, "queries": 3, "targets": 1, "line_points": 32, "pooling": 4, "width": 4, "stages": 1}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def run(store, tmp_path, without_rendering):
    def execute(number, ingredients=None, edit=("", ""), **given):
        """The record and the variables of a copy of the notebook, run as a script."""
        (original,) = ROOT.glob(f"notebooks/{number}_*.py")
        notebook, script, namespace = jupytext.read(original), tmp_path / original.name, {"__name__": "__main__"}
        cells = [each for each in notebook.cells if each.cell_type == "code"]
        for cell in cells:
            is_replaced = ingredients and "ingredients" in cell.metadata.get("tags", [])
            cell.source = ingredients.strip() if is_replaced else cell.source.replace(*edit)
        jupytext.write(notebook, script)
        for cell in cells:
            exec(compile(f"from __future__ import annotations\n{cell.source}", script, "exec"), namespace)
            if "parameters" in cell.metadata.get("tags", []):
                namespace |= {name: value for name, value in TINY.items() if name in namespace}
                namespace |= {"out": tmp_path, "store": store, **given}
        (record,) = (each for each in read_records(tmp_path) if each.notebook == script.stem)
        return record, namespace

    return execute


def test_one_changed_word_changes_the_table_and_its_caption(run, store):
    run = partial(run, "15", train_size=512, width=8)  # Large enough to learn.
    record, page = run()
    study, runs, stored = page["study"], page["runs"], len(Store(store).entries())
    assert {row["item"] for row in record.artifacts} >= {"Table 2"} and EDITED not in str(record)

    by_methods = study.accuracy(study.child(study.anchor("benign", 0), "centered", "adversarial"))
    assert len(Store(store).entries()) == stored, "the study's methods must find what the page stored"
    assert 100 * by_methods["robust"].mean() == runs.query("kernel == 'benign'").robust.iloc[1]

    record, page = run(edit=("advbias.centered(", "advbias.linearized("))
    assert all(EDITED in row["data"] and not row["item"] + row["paper"] for row in record.artifacts)
    assert page["caption"].startswith(EDITED)
    assert page["runs"].clean[0] == runs.clean[0] and page["runs"].clean.tolist() != runs.clean.tolist()
    expected = study.accuracy(study.child(study.anchor("benign", 0), "linearized", "adversarial"))
    assert 100 * expected["clean"].mean() == page["runs"].query("kernel == 'benign'").clean.iloc[1]


def check(record):
    assert record.setting == "own_eps0.1" and record.claims and record.artifacts
    assert all("My digits" in row["data"] and "your own network" in row["data"] for row in record.artifacts)
    assert not any(row["item"] for row in record.artifacts)


def test_a_notebook_runs_on_a_flax_network_adam_and_other_images(run):
    check(run("11", CELL)[0])


def test_the_audit_does_too_and_the_best_recipe_alone_is_part_of_the_whole(run):
    (record, whole), (_, alone) = run("20", CELL), run("20", CELL, headline_only=True)
    check(record)
    first, every = (page["audits"].drop(columns="arrays") for page in (alone, whole))
    assert first[["kernel", "training"]].to_numpy().tolist() == [["benign", "PGD"]] and len(first.merge(every)) == 1

    # The measures of saturation, on the logits ±s·x/2, whose margin is s·x.
    x, y = jnp.float32(1), jnp.array(0)
    found = [alone["one_image"](lambda x, s=s: x[:, None] * jnp.array([s, -s]) / 2, x, y) for s in (16, 17.5, 86, 88)]
    assert [each["margin"] for each in found] == [16, 17.5, 86, 88]
    assert [each["saturated"] for each in found] == [False, True, True, True]
    assert [each["zero gradient"] for each in found] == [False, False, False, True]


@pytest.mark.parametrize("number", ["11", "25"])
def test_without_an_adversarial_parent_none_is_trained(run, number, tmp_path):
    brief = {"widths": None, "followed": ["headline"], "stops": [2], "parent_epochs": [3]} if number == "25" else {}
    record, _ = run(number, adversarial_parent=False, store=tmp_path / "store", **brief)
    labels = Store(tmp_path / "store").entries().label
    assert record.claims and labels.str.contains("benign parent").any()
    assert not labels.str.contains("adversarial parent|control").any()


def test_the_table_is_stored_and_an_edit_is_computed_anew_on_dask(run, monkeypatch):
    record, page = run("15", CELL)
    check(record)
    first = page["runs"].drop(columns="arrays")
    assert first.clean.min() > 50  # Chance is a third.
    with monkeypatch.context() as stored:
        stored.setattr(Loop, "run", lambda *args: pytest.fail("it was trained again"))
        pd.testing.assert_frame_equal(
            run("15", CELL.replace("CNN", "Renamed"))[1]["runs"].drop(columns="arrays"), first
        )

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        uphill = CELL.replace("optax.adam(1e-3)", "optax.adam(-1e-3)")
        second = run("15", uphill, scheduler=cluster.scheduler_address)[1]["runs"].drop(columns="arrays")
    children = first.kernel != "none"
    assert second[children].clean.max() < 50 and second[~children].equals(first[~children])
