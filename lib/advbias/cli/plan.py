"""From a profile and the command line to each execution's checked parameters, before any work."""

import math
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from advbias.cli.catalogue import Notebook
from advbias.cli.migration import Profile, migrated
from advbias.notebook.parameters import ParameterError, convert, refuse_unknown

# Every notebook gets these, if it declares them. They say where files lie or work runs, and affect no result.
LOCATIONS = ("out", "store", "data_dir", "scheduler")
# What the project's profiles set for all notebooks. That must stay valid when none of those at hand reads images.
SWITCHES = ("bundled_digits", "complete_data", "allow_cpu")


@dataclass(frozen=True)
class Job:
    """One execution of a notebook."""

    notebook: Notebook
    parameters: dict[str, Any]
    name: str  # The notebook's, and what tells this from its other executions.
    redraws: Path | None = None  # The published grids that it draws again,
    made_by: dict[str, Any] | None = None  # and the run that computed them.


def plan(notebooks: list[Notebook], chosen: list[Notebook], profile: Profile, given: dict[str, Any]) -> list[Job]:
    """A notebook's default yields to the profile's `all`, that to its own section, and that to the command line."""
    profile = migrated(profile, {each.name: each.parameters for each in [*notebooks, *chosen]})
    _check_profile([*notebooks, *chosen], profile)
    switches = profile.get("all", {}).keys() & SWITCHES
    refuse_unknown(given, {*LOCATIONS, *switches, *(name for each in chosen for name in _keys(each))})
    return [job for each in chosen for job in _runs_of(each, profile, given)]


def _runs_of(notebook: Notebook, profile: Profile, given: dict[str, Any]) -> list[Job]:
    """A notebook runs once for each of its sections. One called NOTEBOOK/NAME has that `run_name`."""
    jobs = []
    for section in [each for each in profile if each.partition("/")[0] == notebook.name] or [notebook.name]:
        named = {"run_name": section.partition("/")[2]} if "/" in section else {}
        own = jobs_of(notebook, profile.get("all", {}), profile.get(section, {}), given, named)
        jobs += [replace(job, name="-".join([job.name, *named.values()])) for job in own]
    return jobs


def jobs_of(notebook: Notebook, *layers: dict[str, Any]) -> list[Job]:
    """One for each data set and radius. Each layer of overrides outranks those before it."""
    values = {name: each.default for name, each in notebook.parameters.items()}
    types = {name: each.annotation for name, each in notebook.parameters.items()}
    axes = _axes(notebook)
    for layer in layers:
        plural = {"dataset": layer["datasets"]} if axes and "datasets" in layer else {}
        values |= {name: value for name, value in (plural | layer).items() if name in _keys(notebook)}
    if axes:
        values.pop("datasets", None)
        types = {"seeds_elsewhere": "Count | None", **types, **{name: f"Several[{types[name]}]" for name in axes}}
    try:
        values = {name: str(v) if isinstance(v, Path) else v for name, v in convert(values, types).items()}
    except ValueError as error:
        raise ParameterError(f"{notebook.name}: {error}") from None
    jobs, settings = [], [dict(zip(axes, each, strict=True)) for each in product(*(values[name] for name in axes))]
    for setting in settings:
        chosen = values | setting
        if axes and values.get("seeds_elsewhere") and "seeds" in chosen and not _is_main(setting):
            chosen["seeds"] = chosen["seeds"][: values["seeds_elsewhere"]]
        label = [f"{v:g}" if isinstance(v, float) else str(v) for name, v in setting.items() if len(values[name]) > 1]
        parameters = {name: chosen[name] for name in notebook.parameters}
        jobs.append(Job(notebook, parameters, "-".join([notebook.name, *label])))
    return jobs


def _axes(notebook: Notebook) -> list[str]:
    """The parameters of which a notebook on images takes one value, and the runner several."""
    declared = notebook.parameters
    if "datasets" in declared or "dataset" not in declared or declared["dataset"].annotation != "Dataset":
        return []
    return [name for name in ("dataset", "eps") if name in declared and "Several" not in declared[name].annotation]


def _keys(notebook: Notebook) -> set[str]:
    return {*notebook.parameters, *(("datasets", "seeds_elsewhere") if _axes(notebook) else ())}


def _is_main(setting: dict[str, Any]) -> bool:
    return setting["dataset"] == "cifar10" and math.isclose(setting.get("eps") or 4 / 255, 4 / 255)


def _check_profile(notebooks: list[Notebook], profile: Profile) -> None:
    valid = {each.name: _keys(each) - {"out"} for each in notebooks}
    valid["all"] = {*LOCATIONS, *SWITCHES, *(name for each in notebooks for name in _keys(each))}
    for section, values in profile.items():
        name, is_named, _ = section.partition("/")
        if name not in valid:
            raise ParameterError(f"the profile's section {section} is none of: {', '.join(sorted(valid))}")
        if is_named and (name == "all" or "run_name" not in valid[name]):
            raise ParameterError(f"the profile's section {section} names a run, which needs a notebook with `run_name`")
        try:
            refuse_unknown(values, valid[name])
        except ParameterError as error:
            raise ParameterError(f"the profile's section {section}: {error}") from None
