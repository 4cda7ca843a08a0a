"""Profiles that were written for a release's notebooks."""

import json
from pathlib import Path

import pytest

from advbias.cli import catalogue
from advbias.cli.plan import LOCATIONS, plan
from advbias.notebook.parameters import ParameterError

ROOT, RELEASED = Path(__file__).parents[2], Path(__file__).parent / "format_1/params"


@pytest.fixture(scope="module")
def notebooks():
    return [catalogue.read_notebook(path) for path in sorted(ROOT.glob("notebooks/*.py"))]


@pytest.fixture
def planned(notebooks):
    def parameters(profile, number="25"):
        sections = profile if isinstance(profile, dict) else catalogue.read_profile(str(profile))[1]
        return {
            job.name: job.parameters for job in plan(notebooks, catalogue.select(notebooks, [number]), sections, {})
        }

    return parameters


@pytest.mark.parametrize("name", ["laptop.yaml", "paper.yaml"])
def test_a_released_profile_asks_for_the_same_runs_as_ours(planned, name, capsys):
    released = planned(RELEASED / name)
    assert released == planned(ROOT / "params" / name) and set(released) == {"25_scale", "25_scale-pretrained"}
    assert "27_longer_and_wider runs as 25_scale\n" in capsys.readouterr().err


def test_the_laptop_profile_has_the_parameters_of_both_published_runs(planned):
    published = json.loads((ROOT / "outputs/published/laptop/run.json").read_bytes())["settings"]["25_scale"]
    ours = planned(ROOT / "params/laptop.yaml").values()
    ours = [{name: value for name, value in each.items() if name not in LOCATIONS} for each in ours]
    assert ours == [run["parameters"] for run in published.values()]


def test_the_old_defaults_and_the_section_all_keep_their_meaning(planned):
    shared = {"pretrained": "true", "second_epochs": "8", "widths": ["16"]}
    runs = planned({"all": shared, "25_pretrained_audit": {}, "27_longer_and_wider": {}})
    tuned, scratch = runs["25_scale-pretrained"], runs["25_scale"]
    assert [tuned[name] for name in ("pretrained", "stops", "fine_tuning_rate", "widths")] == [True, [2, 16], 0.1, None]
    assert [scratch[name] for name in ("pretrained", "stops", "widths")] == [False, [0.5], [16]]


def test_an_audit_that_was_not_pretrained_keeps_its_rate_and_its_own_files(planned):
    (run,) = planned({"25_pretrained_audit": {"learning_rate": "0.3"}}).values()
    assert (run["pretrained"], run["learning_rate"], run["run_name"]) == (False, 0.3, "from_scratch")


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"27_longer_and_wider": {}, "25_scale": {}}, "stands for 25_scale, which it has too"),
        ({"25_pretrained_audit": {"stops": "soon"}}, "section 25_pretrained_audit: parameter stops"),
        ({"27_longer_and_wider": {"widhts": "8"}}, "unknown parameter widhts"),
    ],
)
def test_a_fault_in_an_old_section_is_refused(planned, profile, cause):
    with pytest.raises(ParameterError, match=cause):
        planned(profile)


def test_a_user_who_has_kept_the_old_notebooks_keeps_their_sections(project, started):
    for name in ("21_wide_networks", "25_scale", "27_longer_and_wider"):
        project.notebook(name, parameters="widths: Count = 1")
    project.write("mine.yaml", "21_wide_networks: {widths: 2}\n27_longer_and_wider: {widths: 3}")
    assert "note" not in project.advbias("run --profile mine.yaml").stderr
    assert [each["widths"] for each in started.values()] == [2, 1, 3]


def test_a_retired_parameter_is_ignored_with_a_note_unless_another_notebook_takes_it(project, started):
    project.notebook("21_wide_networks", parameters="rounds: Count = 1")
    project.notebook("26_other", parameters="widths: Count = 1")
    project.write("mine.yaml", "all: {widths: 5, max_steps: 9}\n21_wide_networks: {widths: 2, rounds: 3}")
    notes = project.advbias("run --profile mine.yaml").stderr
    assert "section all sets max_steps," in notes and "section 21_wide_networks sets widths," in notes
    assert started == {"21_wide_networks": {"rounds": 3}, "26_other": {"widths": 5}}
