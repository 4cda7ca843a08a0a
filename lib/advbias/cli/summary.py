"""An output folder as a whole: `run.json`, taking in a finished run, and the lists and the page that sum it up."""

import hashlib
import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from advbias.cli import overview
from advbias.cli.plan import LOCATIONS, Job
from advbias.notebook.files import atomic, locked, read_json, read_versioned
from advbias.notebook.report.records import CLAIM_COLUMNS, INDEX_COLUMNS, Record, read_records
from advbias.notebook.work import machine

FORMAT = 1
Run = dict[str, Any]  # An entry of `run.json`.
_FOLDERS = (*LOCATIONS, "peers")  # Paths of this machine, which a published record should not hold.


def read_runs(out: Path) -> dict[str, Run]:
    """Each notebook's latest run in this folder, finished or not."""
    path = out / "run.json"
    return read_versioned(path, FORMAT, "notebooks")["notebooks"] if path.exists() else {}


def read_settings(out: Path) -> dict[str, dict[str, Run]]:
    """By notebook and setting, the run that made each record."""
    return read_json(out / "run.json").get("settings", {}) if read_runs(out) else {}


def made_by(out: Path, record: Record) -> Run:
    """Where `settings` lacks the record, the notebook's latest run stands for it. Empty if there is none."""
    return read_settings(out).get(record.notebook, {}).get(record.setting) or read_runs(out).get(record.notebook, {})


def begun(job: Job) -> Run:
    parameters = {name: _for_json(value) for name, value in job.parameters.items() if name not in _FOLDERS}
    run = {"status": "unfinished", "error": None, "seconds": None, "finished": None}
    return run | {"parameters": parameters, "commit": machine.commit(job.notebook.path)}


def published_files(out: Path, record: Record) -> list[Path]:
    """Those of its files that `advbias publish` copies, relative to `out`."""
    listed = {Path(row["artifact"]) for row in record.artifacts}
    inside = (each for each in listed if each.parts[0] in ("figures", "tables") and ".." not in each.parts)
    small = (out / each for each in inside if each.suffix in (".png", ".csv"))
    paths = (record.path(out), *small, *record.grids(out).glob("[!.]*.npz"))
    return sorted({each.relative_to(out) for each in paths if each.is_file()})


def digest(out: Path, record: Record) -> str:
    """Ties a run's entry to its files, which a later run in Jupyter would replace without a word."""
    return hashlib.sha256(b"".join((out / each).read_bytes() for each in published_files(out, record))).hexdigest()[:16]


def update(out: Path, notebook: str, latest: Run, finished: tuple[Path, Run] | None = None) -> None:
    """Note a notebook's latest run, and take in the folder of one that has finished."""
    with locked(out / ".lock"):  # Two runs may share the folder.
        stage, run = finished or (None, {})
        made = {}
        for each in read_records(stage) if stage else ():
            file = {"file": notebook} if each.notebook != notebook else {}
            made[each.name] = run | {"digest": digest(stage or out, each)} | file
        merge(out, {notebook: latest}, stage, made)
        unfinished = {name for name, each in read_runs(out).items() if each["status"] != "ok"}
        sections = [(each, _executed(out, each)) for each in read_records(out)]
        with atomic(out / overview.NAME) as scratch:
            scratch.write_text(overview.page(sections, unfinished), encoding="utf-8")


def _executed(out: Path, record: Record) -> str:
    """The path in `out` of the notebook that made the record. A run in Jupyter leaves none."""
    path = f"notebooks/{made_by(out, record).get('executed', record.notebook)}.ipynb"
    return path if (out / path).exists() else ""


def merge(out: Path, latest: Mapping[str, Run], stage: Path | None, made: Mapping[str, Run]) -> None:
    """Move the stage's files into `out`, with the runs that `made` its records. Other records stay."""
    runs, settings = read_runs(out), read_settings(out)
    old, new = read_records(out), read_records(stage) if stage else []
    for record in (each for each in old if each.notebook in latest and each.notebook not in read_settings(out)):
        if runs.get(record.notebook, {}).get("status") == "ok":  # Its only label is about to go.
            settings.setdefault(record.notebook, {})[record.setting] = runs[record.notebook]
    for record in new:
        settings.setdefault(record.notebook, {})[record.setting] = made[record.name]
    settings = {name: dict(sorted(each.items())) for name, each in sorted(settings.items())}
    content = {"format": FORMAT, "notebooks": dict(sorted({**runs, **latest}.items())), "settings": settings}
    with atomic(out / "run.json") as scratch:  # Written first, so that a full disk replaces nothing.
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")
        if stage:
            _move(stage, out, new, [each for each in old if each.name not in made])
    records = read_records(out)
    index = [{**row, "notebook": each.notebook} for each in records for row in each.artifacts]
    claims = [{**row, "notebook": each.notebook} for each in records for row in each.claims]
    for name, rows, columns in (("index.csv", index, INDEX_COLUMNS), ("claims.csv", claims, CLAIM_COLUMNS)):
        with atomic(out / name) as scratch:
            pd.DataFrame(rows, columns=columns).to_csv(scratch, index=False)


def _move(stage: Path, out: Path, new: list[Record], others: list[Record]) -> None:
    files = [each.relative_to(stage) for each in stage.rglob("*") if each.is_file()]
    for record in others:  # One that lists a file of the same name would put its caption on the new one.
        kept = [row for row in record.artifacts if Path(row["artifact"]) not in files]
        if kept != record.artifacts:
            Record(record.notebook, record.setting, kept, record.claims).write(out)
    for record in new:
        shutil.rmtree(record.grids(out), ignore_errors=True)
    for each in files:
        (out / each).parent.mkdir(parents=True, exist_ok=True)
    for each in files:
        shutil.move(stage / each, out / each)


def _for_json(value: Any) -> Any:
    """JSON has no infinity. The text `inf` reads back as the same parameter."""
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    return "inf" if value == math.inf else value
