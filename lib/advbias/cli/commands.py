"""The commands of `advbias`. They use Click, as Typer cannot declare a repeated `-p NAME VALUE`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from advbias.cli import catalogue, scaffold, schedule, summary
from advbias.cli.pairs import refuse_edits
from advbias.cli.plan import Job, plan
from advbias.cli.publish import publish
from advbias.cli.redraw import redrawing
from advbias.notebook.parameters import convert, needs_gpu_here, refuse_cpu
from advbias.notebook.report.records import read_records
from advbias.notebook.types import PUBLISHED, project_path
from advbias.notebook.work import machine
from advbias.notebook.work.cluster import connect


@contextmanager
def _refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        click.echo(f"error: {error}", err=True)
        raise SystemExit(2) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="advbias")
def app() -> None:
    """Regenerate the figures, tables and verdicts of the advbias notebooks."""


@app.command()
@click.argument("names", metavar="[NOTEBOOK]...", nargs=-1)
@click.option(
    "--profile",
    default="quick",
    metavar="NAME_OR_FILE",
    help="quick (default), laptop, full_size, gpu, paper or a file.",
)
@click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter. Lists read 0,1,2.")
@click.option("--data-dir", metavar="DIR", help="Read the data sets from here, and download nothing.")
@click.option("--out", metavar="DIR", help="Where to write. Default: outputs/<profile>.")
@click.option("--store", metavar="DIR", help="Where to keep costly results. Default: <out>/store.")
@click.option("--scheduler", metavar="ADDRESS", help="Train and measure on this Dask scheduler's workers.")
@click.option(
    "-j",
    "--jobs",
    "at_once",
    type=click.IntRange(1),
    metavar="N",
    help="Run N notebooks at once. Default: what the machine holds, for the project's notebooks at quick; else 1.",
)
def run(
    names: tuple[str, ...],
    profile: str,
    pairs: tuple[tuple[str, str], ...],
    scheduler: str | None,
    at_once: int | None,
    **locations: str | None,
) -> None:
    """Execute notebooks headless: those given by name or number, or else all.

    Exits with 1 if any of them failed, with 130 if interrupted, and with 2, before any work, on bad input or
    a folder that cannot be written.
    """
    given = dict(pairs) | ({} if scheduler is None else {"scheduler": scheduler})
    given |= {name: str(Path(path).expanduser().absolute()) for name, path in locations.items() if path is not None}
    with _refusing_bad_input():
        notebooks = catalogue.all_notebooks()
        chosen, (profile_name, overrides) = catalogue.select(notebooks, list(names)), catalogue.read_profile(profile)
        for section in [each for each in overrides if catalogue.absent(each, [*notebooks, *chosen])]:
            click.echo(f"note: the profile's section {section} is skipped, as that notebook is not here", err=True)
            del overrides[section]
        given = {"out": overrides.get("all", {}).get("out", f"outputs/{profile_name}"), **given}
        jobs = plan(notebooks, chosen, overrides, given)
        _check_machines(jobs)
        out = _ready(jobs, names, given["out"])
        # Other sizes may fill the memory, and a user's own notebook may read what an earlier one wrote.
        is_light = profile == "quick" and not pairs and all(catalogue.is_shipped(job.notebook.name) for job in jobs)
        at_once = min(at_once or (schedule.room() if is_light else 1), len(jobs))
        raise SystemExit(schedule.run_all(jobs, at_once, out, profile_name, may_skip=not names))


def _ready(jobs: list[Job], names: tuple[str, ...], folder: str) -> Path:
    """The output folder, after refusing what would run other code than was meant, or could not be merged there."""
    for job in jobs:
        refuse_edits(job.notebook.path, even_stale=f"{job.notebook.name}.ipynb" in {Path(each).name for each in names})
    out = convert({"out": folder}, {"out": "Folder"})["out"]
    out.mkdir(parents=True, exist_ok=True)
    summary.read_runs(out)
    read_records(out)
    return out


def _check_machines(jobs: list[Job]) -> None:
    if any(needs_gpu_here(job.parameters) for job in jobs):
        refuse_cpu(machine.jax_backend())
    for address in {job.parameters.get("scheduler") for job in jobs} - {None}:
        connect(str(address)).close()


@app.command("publish")
@click.argument("folder", default="outputs/laptop", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--run", "name", metavar="NAME", help="Its name in outputs/published. Default: the folder's.")
def publish_run(folder: Path, name: str | None) -> None:
    """Copy a finished run from a clean commit into outputs/published. FOLDER defaults to outputs/laptop."""
    with _refusing_bad_input():
        target = _published(name or folder.resolve().name)
        click.echo(f"Published in {target}: {', '.join(publish(folder, target))}")


@app.command()
@click.argument("names", metavar="[NOTEBOOK]...", nargs=-1)
@click.option("--run", "name", default="laptop", metavar="NAME", help="The published run. Default: laptop.")
@click.option("--out", metavar="DIR", help="Where to write. Default: outputs/redrawn/<run>.")
def redraw(names: tuple[str, ...], name: str, out: str | None) -> None:
    """Draw published figures, tables and verdicts again from their grids, with no training and no data."""
    given = str(Path(out).expanduser().absolute()) if out else f"outputs/redrawn/{name}"
    with _refusing_bad_input():
        jobs = redrawing(catalogue.select(catalogue.all_notebooks(), list(names)), _published(name), given)
        raise SystemExit(schedule.run_all(jobs, 1, _ready(jobs, names, given), name, may_skip=not names))


def _published(run: str) -> Path:
    return project_path(PUBLISHED) / convert({"run": run}, {"run": "Tag"})["run"]


@app.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def init(folder: Path) -> None:
    """Copy the notebooks and profiles into DIR, to edit. Nothing there is overwritten."""
    with _refusing_bad_input():
        lines = scaffold.init(folder.expanduser())
    click.echo("\n".join(lines))


@app.command("list")
@click.argument("names", metavar="[NOTEBOOK]...", nargs=-1)
def list_notebooks(names: tuple[str, ...]) -> None:
    """Show the notebooks, their parameters and their defaults."""
    with _refusing_bad_input():
        notebooks = catalogue.select(catalogue.all_notebooks(), list(names))
    for notebook in notebooks:
        click.echo(f"{notebook.name}: {notebook.title}")
        for name, parameter in notebook.parameters.items():
            click.echo(f"    {f'{name} = {parameter.default}':<38}  {parameter.help}".rstrip())
        click.echo()
