"""Asking for results: what is computed, and what survives kills, damage, full disks and other runs."""

import errno
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client

from advbias.nets.loop import Loop
from advbias.notebook.data.splits import Source
from advbias.notebook.work import execution
from advbias.notebook.work.execution import in_rounds, missing, results
from advbias.notebook.work.store import Store, digest
from advbias.papers.loo.checkpoints import Checkpoint
from advbias.papers.loo.kernels import Evolution

QUICK_JAX = {**os.environ, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # As in this process, so that all round alike.


@pytest.fixture
def batches(monkeypatch):
    """The number of each batch that is trained on."""
    seen, run = [], Loop.run

    def watched(*args):
        for now in run(*args):
            seen.extend([now.done] if now.score else [])
            yield now

    monkeypatch.setattr(Loop, "run", watched)
    return seen


def fingerprints(found):
    return {key: {name: digest(array) for name, array in result.items()} for key, result in found.items()}


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_parent_is_trained_once_for_all_its_checkpoints_and_goes_on_when_asked_for_more(tiny, tmp_path, batches):
    results({t: tiny.parent("benign", 0, t) for t in (2, 0.5, 1.2, 1)}, tmp_path)
    results({t: tiny.parent("benign", 0, t) for t in (0, 0.25, 1.5)}, tmp_path)
    assert batches == list(range(1, 9))
    longer = results({3: tiny.parent("benign", 0, 3)}, tmp_path)
    assert batches == list(range(1, 13))
    assert fingerprints(longer) == fingerprints(results({3: tiny.parent("benign", 0, 3)}, tmp_path / "other"))


def test_a_child_is_trained_once_for_all_the_stops_before_and_after_its_usual_end(tiny, tmp_path, batches):
    s = replace(tiny, second_epochs=2)
    start = s.parent("benign", 0, 0)
    found = results({t: s.child(start, "centered", epoch=t) for t in (2, 0.5, 3, 1.2, 1)}, tmp_path)
    assert batches == list(range(1, 13))
    alone = {t: replace(s, second_epochs=t).child(start, "centered") for t in found}
    assert fingerprints(found) == fingerprints(results(alone, tmp_path / "other"))


def test_going_back_to_an_earlier_epoch_keeps_the_parents_progress(tiny, tmp_path, batches):
    for epoch in (2, 1.2, 3):
        results({epoch: tiny.parent("benign", 0, epoch)}, tmp_path)
    assert batches[-4:] == [9, 10, 11, 12] and batches.count(8) == 1


def test_rounds_go_from_parents_to_children_to_measurements(tiny):
    wanted = [tiny.accuracy(tiny.child(tiny.parent("benign", seed, t), "centered")) for seed in (0, 1) for t in (1, 2)]
    rounds = in_rounds(missing(wanted, lambda _: False))
    assert [[(job[0].kind, len(job)) for job in jobs] for jobs in rounds] == [
        [("checkpoint", 2)] * 2,
        [("checkpoint", 1)] * 4,
        [("examples", 1)] * 4,
        [("accuracy", 1)] * 4,
    ]


def test_small_results_are_read_without_what_is_behind_them(tiny, tmp_path, batches):
    parent = tiny.parent("benign", 0)
    wanted = {"accuracy": tiny.accuracy(parent), "curves": Evolution(parent.run, (0, 1, 2), tiny.sample)}
    before = results(wanted, tmp_path)
    for folder in set(tmp_path.iterdir()) - {tmp_path / "accuracy", tmp_path / "evolution"}:
        shutil.rmtree(folder)
    batches.clear()
    assert fingerprints(results(wanted, tmp_path)) == fingerprints(before) and not batches


def test_a_key_covers_the_images_content_and_not_their_place(tiny, tmp_path):
    def parent_on(folder, brightest):
        folder.mkdir()
        pixels = np.random.default_rng(0).integers(0, 200, (64, 3073), np.uint8)
        pixels[:, 0], pixels[5, 100] = np.arange(64) % 10, brightest
        for name in ("data_batch_1.bin", "test_batch.bin"):
            pixels.tofile(folder / name)
        return replace(tiny, source=Source("cifar10", 1, folder)).parent("benign", 0).spec()

    assert parent_on(tmp_path / "a", 255) == parent_on(tmp_path / "b", 255) != parent_on(tmp_path / "c", 254)


def test_a_new_revision_outdates_all_that_is_built_on_it(tiny):
    assert tiny.accuracy(tiny.parent("benign", 0)).spec()["revisions"].keys() == {"accuracy", "examples", "checkpoint"}


def test_a_killed_run_resumes_from_its_last_epoch_and_ends_with_the_same_numbers(tiny, tmp_path, batches):
    parent, store = replace(tiny, epochs=40).parent("adversarial", 0), Store(tmp_path / "killed")
    code = "import pickle, sys; task, store = pickle.load(sys.stdin.buffer); task.get(store)"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, env=QUICK_JAX) as process:
        process.stdin.write(pickle.dumps((parent, store)))
        process.stdin.close()
        wait_for(lambda: process.poll() is not None or parent.progress(store) >= 3)
        process.kill()
    reached = parent.progress(store)
    resumed = results({0: parent}, store.folder)
    assert 3 <= reached < 40 and batches == list(range(int(4 * reached) + 1, 161))
    assert fingerprints(resumed) == fingerprints(results({0: parent}, tmp_path / "whole"))


@pytest.mark.parametrize("writes", range(6))
def test_a_full_disk_at_any_write_loses_nothing(tiny, shared, tmp_path, monkeypatch, batches, writes):
    s = replace(tiny, second_epochs=3)
    child = s.child(s.parent("benign", 0), "centered")
    wanted = {"accuracy": s.accuracy(child), "child": child}
    expected = fingerprints(results(wanted, shared.folder))
    results({0: s.parent("benign", 0)}, tmp_path)
    batches.clear()
    allowed, fsync = iter(range(writes)), os.fsync

    def filling(file):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(os, "fsync", filling)
        results(wanted, tmp_path)
    assert not list(tmp_path.rglob(".*"))
    assert fingerprints(results(wanted, tmp_path)) == expected
    assert len(batches) <= 12 + 4 and len(list((tmp_path / "progress").iterdir())) == 1  # The parent's.


@pytest.mark.parametrize("kinds", [["accuracy"], ["accuracy", "examples", "checkpoint", "progress"]])
def test_damaged_entries_are_reported_and_computed_again(tiny, tmp_path, kinds):
    wanted = {0: tiny.accuracy(tiny.parent("benign", 0))}
    before = results(wanted, tmp_path)
    for path in (path for kind in kinds for path in (tmp_path / kind).iterdir()):
        path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="damaged") as reports:
        assert fingerprints(results(wanted, tmp_path)) == fingerprints(before)
    assert all(any(str(tmp_path / kind) in str(report.message) for report in reports) for kind in kinds)


def test_two_runs_on_one_store_share_the_work(tiny, shared, tmp_path, batches):
    wanted = {0: tiny.accuracy(tiny.parent("benign", 0))}
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fingerprints(results(wanted, tmp_path)), range(2))
    assert batches == list(range(1, 9))
    assert first == second == fingerprints(results(wanted, shared.folder))


@pytest.mark.parametrize("training", ["benign", "adversarial"])
def test_divergence_is_recorded_and_passed_on(tiny, tmp_path, batches, training):
    s = replace(tiny, learning_rate=1e30)
    parent = s.parent(training, 0)
    wanted = {"child": s.accuracy(s.child(parent, "centered")), "kernel": s.kernel(parent), "parent": parent}
    assert list(results(wanted, tmp_path).values()) == [{"diverged": True}] * 3
    batches.clear()
    assert results(wanted, tmp_path)["child"]["diverged"] and not batches
    assert not s.parent(training, 0, 0).get(Store(tmp_path))["diverged"]


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two worker processes, started as the docs say."""
    meeting = ["--scheduler-file", str(tmp_path / "scheduler.json"), "--host", "127.0.0.1", "--no-dashboard"]
    meeting += ["--dashboard-address", "127.0.0.1:0"]  # Without it, each serves HTTP on every interface.
    worker = ["worker", *meeting, "--nthreads", "1", "--no-nanny", "--local-directory", str(tmp_path)]
    commands = [["scheduler", *meeting, "--port", "0"], worker, worker]
    processes = [subprocess.Popen([sys.executable, "-m", "dask", *each], env=QUICK_JAX) for each in commands]
    try:
        with Client(scheduler_file=meeting[1], timeout=300, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
            sockets = [each for process in processes for each in psutil.Process(process.pid).net_connections()]
            assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
            yield client.scheduler.address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_dask_gives_the_local_numbers_although_a_worker_is_killed(tiny, tmp_path, cluster, batches):
    (address, workers), s, store = cluster, replace(tiny, epochs=60), Store(tmp_path / "shared")
    parents = [s.parent("adversarial", seed) for seed in (0, 1)]
    children = [s.child(parent, "standard", batch_norm="standard") for parent in parents]
    wanted = dict(enumerate([*parents, *children, *map(s.accuracy, children)]))
    with ThreadPoolExecutor(1) as pool:
        remote = pool.submit(results, wanted, store.folder, address)
        wait_for(lambda: remote.done() or all(each.progress(store) > 0 for each in parents))
        unfinished = [k for k, each in enumerate(parents) if each.progress(store) < 60]
        # Each worker holds one parent. One that has finished its own is idle, so the busy one is found by its lock.
        holder = next(each for each in workers if holds_a_lock(each))
        holder.kill()
        found = remote.result(timeout=900)
    assert unfinished and not batches
    assert fingerprints(found) == fingerprints(results(wanted, tmp_path / "local"))


def holds_a_lock(process):
    return any(
        file.path.endswith(".lock") and "locks" in file.path for file in psutil.Process(process.pid).open_files()
    )


@pytest.fixture
def threads():
    """The address of a scheduler whose worker runs in this process, and so sees its mocks."""
    local = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0}
    local |= {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, set_as_default=False, **local) as client:
        yield client.scheduler.address


def test_workers_that_write_elsewhere_are_noticed(tiny, tmp_path, monkeypatch, threads):
    monkeypatch.setattr(Checkpoint, "get", lambda self, store: {})
    monkeypatch.setattr(execution, "_HIDDEN_SECONDS", 0)
    with pytest.raises(OSError, match="must see that folder"):
        results({0: tiny.parent("benign", 0)}, tmp_path, threads)


def test_a_result_that_a_shared_folder_hides_for_a_while_is_awaited(tiny, tmp_path, monkeypatch, threads):
    looks = iter([False, False, True])
    monkeypatch.setattr(Checkpoint, "get", lambda self, store: {"found": True})
    monkeypatch.setattr(Checkpoint, "is_stored", lambda self, store: next(looks))
    assert results({0: tiny.parent("benign", 0)}, tmp_path, threads) == {0: {"found": True}}


def test_the_docs_keep_every_dask_process_on_the_loopback_address():
    page = (Path(__file__).parents[2] / "docs/clusters.md").read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"dask (?:scheduler|worker) [^`\n]*&", page)
    assert len(commands) == 2
    assert all("--host 127.0.0.1" in each and "--dashboard-address 127.0.0.1:" in each for each in commands)


def test_a_bad_address_or_a_missing_dask_is_named(monkeypatch):
    with pytest.raises(ValueError, match="no Dask scheduler answers at nonsense://"):
        execution.connect("nonsense://")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match="pip install"):
        execution.connect("nonsense://")
