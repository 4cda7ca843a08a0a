"""Several notebooks at once. Only the first test starts kernels."""

import threading
from types import SimpleNamespace

import pytest

from advbias.cli import schedule
from advbias.notebook.report.records import Record

MEETS_THE_OTHER = """from advbias.notebook import Report
report = Report(NAME, Path(out), setting=NAME[-1])
Path(f"{NAME}.ready").touch()
deadline = time.monotonic() + 300
while len(list(Path().glob("*.ready"))) < 2:
    assert time.monotonic() < deadline, "the other notebook never started"
    time.sleep(0.02)
report.finding("", NAME, supported=True, contradicted=False, evidence="")"""


def test_two_kernels_run_at_once_and_each_keeps_its_own_record(project):
    for name in ("01_a", "02_b"):
        project.notebook(name, f"NAME = {name!r}", MEETS_THE_OTHER)
    result = project.advbias("run --jobs 2")
    assert result.exit_code == 0 and "01_a done in" in result.stdout and "02_b done in" in result.stdout
    assert [(row["notebook"], row["claim"]) for row in project.rows("claims.csv")] == [("01_a",) * 2, ("02_b",) * 2]
    assert {name: list(runs) for name, runs in project.settings().items()} == {"01_a": ["a"], "02_b": ["b"]}


def test_many_that_end_together_lose_no_row_and_the_longest_start_early(project, monkeypatch):
    names, together, order = [f"0{k}_n" for k in range(8)], threading.Barrier(4), []

    def execute(job, out, stage, stop):
        order.append(job.name)
        together.wait(60)
        Record(job.name, "", [], [{"item": job.name}]).write(stage)

    monkeypatch.setattr(schedule, "execute", execute)
    for name in names:
        project.notebook(name)
    assert project.advbias("run -j 4").exit_code == 0 and sorted(order[:4]) == ["00_n", "05_n", "06_n", "07_n"]
    assert {name: run["status"] for name, run in project.runs().items()} == dict.fromkeys(names, "ok")
    assert [row["item"] for row in project.rows("claims.csv")] == names


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("01 02 03", 2),
        ("01 02 03 --out elsewhere", 2),
        ("01", 1),
        ("", 1),
        ("01 02 03 -p eps 1", 1),
        ("01 02 03 --profile laptop", 1),
        ("--profile laptop -j 3", 3),
    ],
)
def test_only_the_projects_notebooks_at_quick_run_side_by_side_unasked(project, monkeypatch, line, expected):
    asked = []
    monkeypatch.setattr(schedule, "room", lambda: 2)
    monkeypatch.setattr(schedule, "run_all", lambda jobs, at_once, *_, **__: asked.append(at_once))
    for name in ("01_a", "02_b", "03_c"):
        project.notebook(name)
        project.notebook(name, folder="wheel/notebooks")
    project.notebook("99_mine")
    project.advbias(f"run {line}")
    assert asked == [expected]


@pytest.mark.parametrize(
    ("cores", "free_gb", "limit", "backend", "expected"),
    [
        (2, 20, "max", "cpu", 2),
        (64, 500, "max", "cpu", 4),
        (8, 7, "max", "cpu", 2),
        (8, 500, "2000000000\n", "cpu", 1),
        (8, 500, "max", "gpu", 1),
    ],
)
def test_the_room_follows_the_cores_the_memory_and_a_gpu(
    project, monkeypatch, cores, free_gb, limit, backend, expected
):
    monkeypatch.setattr(schedule, "cores", lambda: cores)
    monkeypatch.setattr(schedule.psutil, "virtual_memory", lambda: SimpleNamespace(available=free_gb * 1e9))
    monkeypatch.setattr(schedule, "_CONTAINER_LIMIT", project.write("memory.max", limit))
    monkeypatch.setattr(schedule, "machine", SimpleNamespace(gpus=lambda: ["a card"], jax_backend=lambda: backend))
    assert schedule.room() == expected
