import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from advbias.notebook.work import machine


def test_hardware_and_versions_describe_this_machine():
    hardware = machine.hardware()
    assert hardware["cores"] >= 1 and hardware["memory_gb"] >= 1 and isinstance(hardware["gpus"], list)
    assert machine.versions()["numpy"] == np.__version__


@pytest.mark.parametrize(("stats", "expected"), [(None, 2), ({"bytes_limit": 60e9}, 30), ({"bytes_limit": 3e9}, 1.5)])
def test_a_kernels_budget_follows_the_device(monkeypatch, stats, expected):
    device = SimpleNamespace(memory_stats=lambda: stats)
    monkeypatch.setattr(machine, "jax", SimpleNamespace(local_devices=lambda: [device]))
    assert machine.kernel_memory_gb(2) == expected


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_commit_is_marked_when_sources_change_but_not_when_outputs_do(tmp_path):
    def git(*arguments):
        command = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
        return subprocess.check_output(command, text=True).strip()

    files = [tmp_path / folder / "file" for folder in ("notebooks", "outputs", "lib")]
    for path in files:
        path.parent.mkdir()
        path.touch()
    git("init", "-q")
    assert machine.commit(files[0]) is None
    git("add", ".")
    git("commit", "-qm", "Start", "--no-gpg-sign")
    files[1].write_text("changed")
    assert machine.commit(files[0]) == git("rev-parse", "HEAD")
    files[2].write_text("changed")
    assert machine.commit(files[0]) == git("rev-parse", "HEAD") + "-modified"
