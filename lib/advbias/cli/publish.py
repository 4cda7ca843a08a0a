"""Copying a finished run into the published results, where nothing else writes."""

import shutil
import tempfile
from pathlib import Path

from advbias.cli import summary
from advbias.notebook.files import locked
from advbias.notebook.report.records import Record, read_records
from advbias.notebook.types import output_folder


def publish(source: Path, target: Path) -> list[str]:
    """Replace in `target` the records that `source` has, with their files, and return their names."""
    with locked(output_folder(source.absolute()) / ".lock"):
        records, runs = read_records(source), summary.read_runs(source)
        faults = [f"{name}: its latest run is {run['status']}" for name, run in runs.items() if _is_cut_short(run)]
        faults += [f"{each.name}: {fault}" for each in records if (fault := _fault(source, each))]
        if faults or not records:
            raise ValueError("\n  ".join([f"{source} cannot be published:", *(faults or ["it has no records"])]))
        made = {each.name: summary.made_by(source, each) for each in records}
        files = {path for each in records for path in summary.published_files(source, each)}
        replaced = {
            path for each in read_records(target) if each.name in made for path in summary.published_files(target, each)
        }
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".running-", dir=target) as stage:
            for path in files:
                (stage / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / path, stage / path)
            summary.merge(target, {each.notebook: made[each.name] for each in records}, Path(stage), made)
    for path in replaced - {path for each in read_records(target) for path in summary.published_files(target, each)}:
        (target / path).unlink(missing_ok=True)
    return list(made)


def _is_cut_short(run: summary.Run) -> bool:
    return run["status"] not in ("ok", "skipped")


def _fault(source: Path, record: Record) -> str:
    run = summary.made_by(source, record)
    if run.get("digest") != summary.digest(source, record):
        return "its files are not as a finished `advbias run` left them"
    commit = run.get("redrawn", run["commit"])  # A redrawn run's numbers are published already.
    if not commit or commit.endswith("-modified"):
        return "its code was not that of a commit; commit, and run it again"
    return ""
