import os
import re
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import psutil
import pytest
from distributed import Client

import advbias
from advbias.notebook import Store, grid
from advbias.notebook.work import cluster
from advbias.papers import loo

QUICK_JAX = {**os.environ, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # As in this process, so that all round alike.


@pytest.fixture
def processes(tmp_path):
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


def test_dask_gives_the_local_numbers_although_a_worker_is_killed(tmp_path, processes, batches):
    sizes = {"pooling": 4, "width": 4, "stages": 1, "train_size": 64, "test_size": 16, "epochs": 60, "seeds": [0, 1]}
    (address, workers), (study,) = processes, loo.studies(sizes | {"store": tmp_path / "shared"})
    page = {"__name__": "__main__"}  # A notebook's functions are in no module that a worker could import.
    exec("def cell(study, seed): return {'w': study.parent('adversarial', seed).params['head']['w']}", page)
    with ThreadPoolExecutor(1) as pool:
        remote = pool.submit(grid, page["cell"], [replace(study, scheduler=address)])
        while not (list(study.store.folder.glob("train/*-4.safetensors")) and (busy := [*filter(is_busy, workers)])):
            assert not remote.done(), remote.result()
            time.sleep(0.01)
        busy[0].kill()
        assert len(list(study.store.folder.glob("train/*-120.safetensors"))) < 2
        found = remote.result(timeout=900)
    assert not batches
    local = grid(page["cell"], [replace(study, store=Store(tmp_path / "local"))])
    np.testing.assert_equal(*([each["w"] for each in runs.arrays] for runs in (found, local)))


def is_busy(process):
    return any(re.search(r"locks/.*\.lock$", file.path) for file in psutil.Process(process.pid).open_files())


@pytest.fixture
def study(store):
    """With a scheduler whose worker runs in this process, and so sees its mocks."""
    local = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0, "threads_per_worker": 2}
    local |= {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, set_as_default=False, **local) as client:
        yield SimpleNamespace(name="toy", seeds=(0, 1), store=store, scheduler=client.scheduler.address)


def test_the_images_travel_once_and_a_workers_warning_comes_back(study, monkeypatch):
    images, sizes, submit = np.arange(10**5), [], Client.submit

    def measured(self, fn, *args, **options):
        sizes.append(len(cloudpickle.dumps(fn)))
        return submit(self, fn, *args, **options)

    def cell(study, seed, k):
        warnings.warn("from a worker", stacklevel=1)
        return {"value": images[k] + seed}

    monkeypatch.setattr(Client, "submit", measured)
    with pytest.warns(UserWarning, match="from a worker"):
        assert grid(cell, [study], k=[10, 20, 30]).value.tolist() == [10, 20, 30, 11, 21, 31]
    assert images.nbytes < sum(sizes) < 1.1 * images.nbytes and len(sizes) == 7


def test_a_worker_with_several_threads_still_sees_a_divergence(study):
    def cell(study, seed):
        time.sleep(0.2 + seed)  # The first case ends while the second could be running.
        if seed:
            warnings.warn("diverged", advbias.DivergenceWarning, stacklevel=1)
        return {"value": 1}

    assert grid(cell, [study]).diverged.tolist() == [False, True]


def test_a_worker_waits_for_a_hidden_store_and_refuses_another(study, monkeypatch):
    looks, exists = iter([False, False]), Path.exists
    monkeypatch.setattr(Path, "exists", lambda path: next(looks, True) if path.suffix == ".seen" else exists(path))
    assert len(grid(lambda study, seed: {"a": 1}, [study])) == 2 and next(looks, None) is None
    looks = iter(lambda: False, None)
    monkeypatch.setattr(cluster, "_HIDDEN_SECONDS", 0)
    with pytest.raises(OSError, match="does not see the store"):
        grid(lambda study, seed: {"a": 1}, [study])


def test_the_docs_keep_every_dask_process_on_the_loopback_address():
    page = (Path(__file__).parents[3] / "docs/clusters.md").read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"dask (?:scheduler|worker) [^`\n]*&", page)
    assert len(commands) == 2
    assert all("--host 127.0.0.1" in each and "--dashboard-address 127.0.0.1:" in each for each in commands)


def test_a_bad_address_or_a_missing_dask_is_named(monkeypatch):
    with pytest.raises(ValueError, match="no Dask scheduler answers at nonsense://"):
        cluster.connect("nonsense://")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match="pip install"):
        cluster.connect("nonsense://")
