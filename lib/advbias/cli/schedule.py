"""Running several notebooks: how many at once, in which order, and what the terminal shows of it."""

import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

import click
import psutil
from tqdm import tqdm

from advbias._engine.threads import cores
from advbias.cli import overview, summary
from advbias.cli.plan import Job
from advbias.cli.runner import INTERRUPTED, Failure, execute, shared_compilation
from advbias.notebook.report.records import read_records
from advbias.notebook.work import machine

_BYTES_EACH = 3e9  # With room to spare: at the quick profile the audit takes about a third of it.
_MOST = 4  # With more, the longest notebook would decide the time all the same.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def room() -> int:
    """How many notebooks at the quick profile this machine takes at once. Each would claim most of a GPU."""
    if machine.gpus() and machine.jax_backend() != "cpu":
        return 1
    memory = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # Without a limit it reads "max".
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    return max(1, min(cores(), int(memory / _BYTES_EACH), _MOST))


def run_all(jobs: list[Job], at_once: int, out: Path, profile: str, *, may_skip: bool) -> int:
    """Execute and record the jobs, and return the exit code. Each runs in a kernel, on which a thread waits."""
    about = {"profile": profile, "versions": machine.versions(), "hardware": machine.hardware()}
    stop, numbers = Event(), count(1)
    ends: dict[str, Failure | None] = {}
    failed: dict[str, summary.Run] = {}  # By notebook, so that one setting's success hides no other's failure.
    written: set[str] = set()

    def attempt(job: Job) -> None:
        if stop.is_set():
            return
        name, run, started = job.notebook.name, summary.begun(job) | about, time.perf_counter()
        try:
            summary.update(out, name, run)
            _say(f"[{next(numbers)}/{len(jobs)}] {job.name}")
            ends[job.name] = None
            with tempfile.TemporaryDirectory(prefix=".running-", dir=out) as folder:
                if job.redraws:
                    shutil.copytree(job.redraws, Path(folder, "grids", job.redraws.name))
                failure = execute(job, out, Path(folder), stop) or _misplaced(job, Path(folder), out, written)
                ends[job.name], run = failure, run | _ended(failure, started)
                if failure:
                    summary.update(out, name, failed.setdefault(name, run))
                else:
                    run = job.made_by | {"redrawn": run["commit"]} if job.made_by else run
                    run |= {"executed": job.name}
                    summary.update(out, name, failed.get(name, run), (Path(folder), run))
        except OSError as error:
            stop.set()  # If `out` cannot take one run, it would not take the next.
            causes = [each.cause for each in (ends.get(job.name), Failure(f"a write failed: {error}")) if each]
            with suppress(OSError):
                summary.update(out, name, run | _ended(Failure("; then ".join(causes)), started))
            return _say(f"error: {job.name}: {'; then '.join(causes)}; correct that, or give another --out", err=True)
        ending = _ending(failure, time.perf_counter() - started, out, may_skip)
        _say(f"      {f'{job.name} ' * (at_once > 1)}{ending}", err=bool(failure))

    if len(jobs) > 1:
        _say(f"Each notebook's figures appear in {out / overview.NAME} as soon as it ends.")
    try:
        with shared_compilation(), ThreadPoolExecutor(at_once) as pool:
            try:
                # The first gives an early result. The later are the longer, so the short ones fill the end.
                list(pool.map(attempt, jobs if at_once == 1 else [jobs[0], *jobs[:0:-1]]))
            except BaseException:
                stop.set()  # The pool then waits until each kernel has ended, and its output is saved.
                raise
    except KeyboardInterrupt:
        return 130
    if stop.is_set():
        return 1 if ends else 2
    faults = sorted(name for name, each in ends.items() if each and not (each.lacks_extra and may_skip))
    _say(f"{list(ends.values()).count(None)} of {len(jobs)} notebooks finished. Open {out / overview.NAME}")
    if faults:
        _say(f"failed, with partial output in {out / 'notebooks'}: {', '.join(faults)}", err=True)
    return 1 if faults else 0


def _misplaced(job: Job, stage: Path, out: Path, written: set[str]) -> Failure | None:
    """Why a finished run's records may not be kept, if so."""
    names = {record.name for record in read_records(stage)}
    if job.redraws and names != {job.redraws.name}:
        return Failure(f"it was to record {job.redraws.name}, and recorded {', '.join(names) or 'nothing'}")
    if taken := names & written:
        return Failure(f"this command has recorded {', '.join(taken)} already; give the Report a setting, or run apart")
    for record in (each for each in read_records(out) if each.name in names):
        if (run := summary.made_by(out, record)) and (file := run.get("file", record.notebook)) != job.notebook.name:
            remedy = f"give this notebook's Report another name, or delete {record.path(out)}"
            return Failure(f"it would replace the results of {file}; {remedy}")
    written |= names
    return None


def _ended(failure: Failure | None, started: float) -> dict[str, Any]:
    return {
        "status": "ok" if not failure else "skipped" if failure.lacks_extra else "failed",
        "error": failure and failure.cause,
        "seconds": round(time.perf_counter() - started, 1),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _ending(failure: Failure | None, seconds: float, out: Path, may_skip: bool) -> str:
    if not failure:
        return f"done in {seconds:.0f} s"
    if failure.cause == INTERRUPTED:
        return f"interrupted, with partial output in {out / 'notebooks'}"
    return f"{'skipped' if failure.lacks_extra and may_skip else f'failed after {seconds:.0f} s'}: {failure.cause}"


def _say(line: str, err: bool = False) -> None:
    """On a line of its own, above the progress bars."""
    with tqdm.external_write_mode():
        click.echo(line, err=err)
