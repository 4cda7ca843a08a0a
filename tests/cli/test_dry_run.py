"""The project's own notebooks and profiles, planned but not executed."""

import re
import shutil
from functools import cache
from pathlib import Path

import jupytext
import pytest

from advbias.cli import catalogue, dry_run
from advbias.cli.plan import plan
from advbias.nets.resnet import ResNet
from advbias.notebook.data import splits
from advbias.notebook.report.writer import Report
from advbias.notebook.work.execution import missing, results
from advbias.notebook.work.store import Store
from advbias.papers.li import two_digits
from advbias.papers.loo.checkpoints import Checkpoint
from advbias.papers.loo.runs import PGD, Adversary

ROOT = Path(__file__).parents[2]
TINY = "-p train_size 64 -p batch_size 16 -p pooling 4 -p width 4 -p stages 1 -p epochs 2 -p test_size 16"
# Parsing the notebooks, and tracing the paper's optimizers, take seconds. No test here edits a notebook or a profile.
PLANS, parsed = {}, cache(lambda text: jupytext.reads(text, "py:percent"))


@pytest.fixture
def real(project, monkeypatch):
    for folder in ("notebooks", "params"):
        shutil.copytree(ROOT / folder, project.root / folder)
    monkeypatch.setattr(splits, "cache_folder", lambda: project.root / "empty")
    monkeypatch.setattr(jupytext, "read", lambda path: parsed(path.read_text(encoding="utf-8")))
    return project


def planned(profile, numbers, given=()):
    notebooks = catalogue.all_notebooks()
    jobs = plan(notebooks, catalogue.select(notebooks, numbers), catalogue.read_profile(profile)[1], dict(given))
    keyed = {(job.notebook.name, profile, str(given)): job for job in jobs}
    PLANS.update({key: dry_run.wanted_tasks(job) for key, job in keyed.items() if key not in PLANS})
    return [task for key in keyed for task in PLANS[key]]


def test_the_paper_profile_is_the_protocol(real):
    tasks = missing(planned("paper", ["11", "12", "13", "14", "15", "16"]), lambda _: False)
    kinds = {kind: [task for task in tasks if task.kind == kind] for kind in {task.kind for task in tasks}}
    runs = {task.run for task in kinds["checkpoint"]}
    parents = {run for run in runs if run.spawn is None}
    children, radii = runs - parents, (4 / 255, 8 / 255)
    assert {run.net for run in runs} == {ResNet(10, 64, 4, 2), ResNet(100, 64, 4, 2)}
    assert {(run.data.size, run.data.source.shape, run.batch_size, run.per_epoch) for run in runs} == {
        (50_000, (32, 32, 3), 128, 391)
    }
    assert all(run.data.source.complete for run in runs) and {run.seed for run in runs} == {0, 1, 2}
    assert {run.adversary for run in runs if not run.order} == {None, *(Adversary(PGD(eps, 20)) for eps in radii)}
    assert {run.learning_rate for run in parents} == {0.1} and sum(not run.order for run in parents) == 2 * 3 * 3
    assert {(run.dynamics, run.learning_rate) for run in children} == {
        *((name, 0.01) for name in ("standard", "linearized", "centered", "centered_sgd")),
        *((name, 0.0001) for name in ("standard", "centered_sgd")),
    }
    assert {run.spawn[1] for run in children if run.batch_norm == "standard"} == {10, 100}
    assert {task.epoch for task in kinds["checkpoint"] if task.run.spawn} == {100}
    assert {(len(task.epochs), task.epochs[-1]) for task in kinds["evolution"]} == {(108, 100)}
    assert {task.sample.size for task in kinds["kernel"]} == {500}
    assert {(task.data.size, task.attack) for task in kinds["examples"]} == {
        *((10_000, PGD(eps, 100)) for eps in radii),
        (100, PGD(0.3, 100)),
    }
    assert {(task.count, task.steps, task.step_size) for task in kinds["eigenvectors"]} == {(3, 600, 0.001)}
    assert PGD(4 / 255, 100).step_size == pytest.approx(4 / 255 / 50)


@pytest.mark.parametrize("profile", ["quick", "laptop", "paper"])
def test_the_notebooks_of_a_profile_share_their_parents(real, profile):
    def parents(numbers):
        tasks = missing(planned(profile, numbers), lambda _: False)
        runs = {task.run for task in tasks if isinstance(task, Checkpoint)}
        return {run for run in runs if run.spawn is None and run.net.activation == "relu"}

    assert parents(["10", "12", "13", "14", "15", "16", "20"]) <= parents(["11"])


def test_a_dry_run_of_the_paper_needs_no_gpu_or_data_and_writes_nothing(real, monkeypatch):
    monkeypatch.setattr(dry_run, "seconds_here", lambda cost: cost.passes / 100)
    result = real.advbias("run 15 03 --profile paper --dry-run -p datasets cifar10 -p eps 4/255 -p seeds 0")
    assert result.exit_code == 0 and not (real.root / "outputs").exists()
    assert "8 of 8 training runs are still to do" in result.stdout and "not downloaded yet" in result.stdout
    assert "plan no shared runs: 03_l2_speedup" in result.stdout
    # The authors' hour, and 108 checkpoints of 11.2 million float32 numbers.
    assert re.search(r"to do +42 h +60 min +5 GB  cifar10, ResNet-18 of width 64, seed 0: benign parent", result.stdout)


def test_a_dry_run_tells_what_is_stored_and_how_far_a_run_has_got(real):
    given = dict(re.findall(r"-p (\w+) (\w+)", TINY))
    parents = {
        task.run for task in missing(planned("quick", ["15"], given), lambda _: False) if task.kind == "checkpoint"
    }
    wanted = {run: Checkpoint(run, 1 if run.adversary else 2) for run in parents if run.spawn is None}
    results(wanted, real.out / "store")
    lines = real.advbias(f"run 15 --dry-run {TINY}").stdout.splitlines()
    assert sorted(line[:14].strip() for line in lines if line.endswith("parent, 2 epochs")) == ["at epoch 1", "stored"]
    assert any("7 of 8 training runs" in line for line in lines)


def test_a_dry_run_lists_the_runs_on_two_digits_and_downloads_nothing(real, monkeypatch):
    monkeypatch.setattr(dry_run, "seconds_here", lambda cost: cost.passes / 100)
    monkeypatch.setattr(splits, "load_images", lambda *args, **options: pytest.fail("it loaded images"))
    result = real.advbias("run 07 --profile paper --dry-run -p linf_radii 0.1 -p widths 4096,65536")
    assert result.exit_code == 0 and not (real.root / "outputs").exists()
    assert f"{2 * 4 * 3} of 24 training runs are still to do" in result.stdout and "not downloaded yet" in result.stdout
    # 100 epochs of three passes over about 12,000 digits, and 17 looks at 14,000.
    assert re.search(r"to do +11 h .* mnist, width 4096, seed 0, epochs 100.0: benign", result.stdout)


def test_the_ingredients_of_notebook_07_have_the_keys_of_the_published_store(real, monkeypatch):
    published = Store(ROOT / "outputs/published/laptop/store")
    (data,) = {spec["data"] for spec in published.specs() if spec.get("width") == 512}
    monkeypatch.setattr(two_digits, "_load", lambda digits: (None, data))  # The official digits need a download.
    tasks = set(planned("laptop", ["07"]))
    assert len(tasks) == 201 and all(task.is_stored(published) for task in tasks)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-p eps 8", "8/255"),
        ("-p pooling 3", "must divide"),
        ("-p datasets svhn", "datasets"),
        ("--scheduler nonsense://", "no Dask scheduler"),
        ("--dry-run -p spawn_epochs 0,99", "spawn_epochs holds 99"),
    ],
)
def test_bad_settings_are_refused_before_any_work(real, started, options, cause):
    result = real.advbias(f"run 12 {options}")
    assert result.exit_code == 2 and cause in result.stderr and not started


def test_a_run_replaces_the_rows_of_its_own_settings_only(real, started):
    for setting in ("cifar10_eps4of255", "cifar10_eps8of255", "cifar100_eps8of255"):
        report = Report("15_fixed_kernel_training", real.out, setting=setting)
        report.finding("Item", setting, supported=True, contradicted=False, evidence="")
    assert real.advbias("run 15 -p datasets cifar10,cifar100 -p eps 8/255").exit_code == 0
    assert [row["claim"] for row in real.rows("claims.csv")] == ["cifar10_eps4of255"]
