"""All that `advbias run` and `advbias list` do before a kernel starts."""

import math
import re
from pathlib import Path

import pytest

from advbias.cli import catalogue
from advbias.cli import commands as cli

GPU_ONLY = "allow_cpu: bool = True\ncomplete_data: bool = False"


def test_list_shows_titles_defaults_and_help(project):
    project.notebook("01_a")
    project.notebook("02_b")
    everything = " ".join(project.advbias("list").output.split())
    assert "01_a: Title of 01_a eps = 0.5 the radius" in everything and "02_b" in everything
    assert "01_a" not in project.advbias("list 02").output
    assert project.advbias("list 03").exit_code == 2


@pytest.mark.parametrize("name", ["02", "02_b", "notebooks/02_b.py", "notebooks/02_b.ipynb", "02 02_b"])
def test_a_notebook_is_chosen_by_number_name_or_file(project, started, name):
    project.notebook("01_a")
    project.notebook("02_b")
    assert project.advbias(f"run {name}").exit_code == 0
    assert list(started) == ["02_b"]


def test_shipped_notebooks_serve_only_where_there_is_no_folder(project, started):
    project.notebook("01_shipped", folder="wheel/notebooks")
    project.advbias("run")
    assert list(started) == ["01_shipped"]
    project.notebook("02_mine")
    assert [each.name for each in catalogue.all_notebooks()] == ["02_mine"]


def test_default_yields_to_all_then_section_then_command_line(project, started):
    parameters = "\n".join(f"{name}: Count = 1" for name in "abcd")
    project.notebook("01_a", parameters=parameters)
    project.notebook("02_b", parameters=parameters)
    project.write("mine.yaml", "01_a: {c: 3, d: 3}\nall: {b: 2, c: 2, d: 2}")
    project.advbias("run --profile mine.yaml -p d 4")
    assert started == {"01_a": {"a": 1, "b": 2, "c": 3, "d": 4}, "02_b": {"a": 1, "b": 2, "c": 2, "d": 4}}
    assert (project.root / "outputs/mine/run.json").exists()


def test_a_local_profile_hides_the_shipped_one(project, started):
    project.notebook("01_a")
    project.write("params/laptop.yaml", "all: {eps: 3}")
    project.advbias("run --profile laptop")
    assert started["01_a"]["eps"] == 3


def test_locations_reach_the_notebooks_that_declare_them_and_stay_out_of_run_json(project, started):
    located = 'out: Folder = "x"\nstore: Folder | None = None\ndata_dir: ExistingFolder | None = None'
    project.notebook("01_a", parameters=located)
    project.notebook("02_b", parameters="n: Count = 1")
    project.write("my data/file", "")
    project.advbias("run --store kept --data-dir 'my data'")
    expected = {"out": project.out, "store": project.root / "kept", "data_dir": project.root / "my data"}
    assert started == {"01_a": {name: str(path) for name, path in expected.items()}, "02_b": {"n": 1}}
    assert project.runs()["01_a"]["parameters"] == {}


@pytest.mark.parametrize("route", ["--profile mine.yaml", "-p eps 8/255 -p rate 1e-5 -p q inf -p augment false"])
def test_numbers_that_arrive_as_text_get_their_type(project, started, route):
    project.notebook("01_a")
    project.write("mine.yaml", "all:\n  eps: 8/255\n  rate: 1e-5\n  q: inf\n  augment: false")
    project.advbias(f"run {route} --out outputs/quick")
    assert [started["01_a"][name] for name in ("eps", "rate", "q", "augment")] == [8 / 255, 1e-5, math.inf, False]
    assert project.runs()["01_a"]["parameters"]["q"] == "inf"


@pytest.mark.parametrize(
    "text",
    [
        "all:\n  seed: 010\n  q: .inf\n  store: ~",
        "all:\n  seed: 1e1\n  q: .Inf\n  store:",
        "\ufeff---\r\nall:\r\n  seed: '10'  # ten\r\n  q: Infinity\r\n  store: null\r\n...\r\n",
        "all:\n  seed: 10\n  q: inf\n".encode("utf-16"),
        "all:\n\xa0\xa0seed:\xa010\n  q: inf",
        "all: &base\n  seed: 10\n01_a:\n  <<: *base\n  q: inf",
        '{"all": {"seed": 10, "q": "inf", "store": null}}',
    ],
)
def test_yaml_as_people_save_it(project, started, text):
    project.notebook("01_a", parameters="seed: Seed = 0\nq: Exponent = 2\nstore: Folder | None = None")
    project.write("mine.yaml", text)
    project.advbias("run --profile mine.yaml")
    assert started == {"01_a": {"seed": 10, "q": math.inf, "store": None}}


@pytest.mark.parametrize(
    ("arguments", "profile", "cause"),
    [
        ("-p eps abc", "", "parameter eps = 'abc'"),
        ("", "all: {eps: abc}", "parameter eps = 'abc'"),
        ("", "02_b: {eps: -1}", "02_b: parameter eps"),
        ("", "all:\n  eps:", "parameter eps"),
        ("-p epz 3", "", "unknown parameter epz; valid: augment, data_dir, eps,"),
        ("", "all: {epz: 3}", "section all: unknown parameter epz"),
        ("01", "02_b: {epz: 3}", "section 02_b: unknown parameter epz"),
        ("", "02_bb: {eps: 3}", "section 02_bb is none of: 01_a, 02_b, all"),
        ("", "al: {eps: 3}", "section al"),
        ("", "02_b/big: {eps: 3}", "needs a notebook with `run_name`"),
        ("", "eps: 3", "indented under"),
        ("", "- 3", "indented under"),
        ("", "all:\n  eps: 1\n  eps: 2", "eps is set twice"),
        ("", "all:\n\teps: 1", "not valid YAML"),
        ("--profile laptpo", "", "one of: laptop, paper, quick"),
        ("01 09", "", "no notebook 09; there are: 01_a, 02_b"),
        ("--out mine.yaml", "", "a file is in the way"),
        ("--out outputs/published/laptop", "", "no run writes in outputs/published"),
        ("02", "all: {out: outputs/x/../published}", "no run writes in outputs/published"),
        ("--data-dir nowhere", "", "no such folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(project, started, arguments, profile, cause):
    project.notebook("01_a")
    project.notebook("02_b", parameters="eps: Positive = 1\ndata_dir: ExistingFolder | None = None")
    project.write("mine.yaml", profile)
    result = project.advbias(f"run --profile mine.yaml {arguments}")
    assert result.exit_code == 2 and cause in result.stderr
    assert not started and not (project.root / "outputs").exists()


@pytest.mark.parametrize("cell", ["c: Positive = 0.5  # c = radius", "eps: Positive = 1\nstep: Positive = eps / 4"])
def test_a_parameter_that_papermill_would_mishandle_is_refused(project, started, cell):
    project.notebook("01_a", parameters=cell)
    result = project.advbias("run")
    assert result.exit_code == 2 and "01_a.py" in result.stderr and cell.splitlines()[-1] in result.stderr


def test_a_section_for_a_shipped_notebook_that_the_user_did_not_keep_is_skipped(project, started):
    project.notebook("01_a")
    project.notebook("10_kernel", folder="wheel/notebooks")
    project.write("mine.yaml", "all: {bundled_digits: false}\n10_kernel: {width: 8}\n01_a: {eps: 2}")
    result = project.advbias("run --profile mine.yaml")
    assert started["01_a"]["eps"] == 2 and "10_kernel is skipped" in result.stderr


@pytest.mark.parametrize(
    ("section", "code"), [("10_deleted", 0), ("10_deleted/big", 0), ("25_scael", 2), ("26_scale", 2), ("25_s", 2)]
)
def test_a_profile_outlives_a_notebook_but_not_a_misspelling(project, started, section, code):
    project.notebook("24_pretrained_model")
    project.notebook("25_scale")
    project.write("mine.yaml", f"{section}: {{eps: 8}}")
    result = project.advbias("run --profile mine.yaml")
    assert result.exit_code == code and ("is skipped" in result.stderr) == (code == 0)


def test_a_notebook_runs_once_for_each_of_its_sections(project, started):
    project.notebook("01_a", parameters="n: Count = 1\nm: Count = 1\nrun_name: Tag | None = None")
    project.write("mine.yaml", "all: {m: 2}\n01_a: {n: 3}\n01_a/big: {m: 4}")
    project.advbias("run --profile mine.yaml")
    assert started == {"01_a": {"n": 3, "m": 2, "run_name": None}, "01_a-big": {"n": 1, "m": 4, "run_name": "big"}}
    project.write("mine.yaml", "01_a/../up: {m: 4}")
    assert "it goes into file names" in project.advbias("run --profile mine.yaml").stderr


def test_a_notebook_run_by_path_gets_its_section(project, started):
    project.notebook("01_a")
    project.notebook("30_timed", folder="benchmarks")
    project.write("mine.yaml", "30_timed: {eps: 8}")
    project.advbias("run benchmarks/30_timed.py --profile mine.yaml")
    assert started["30_timed"]["eps"] == 8


@pytest.mark.parametrize("profile", sorted(Path(__file__).parent.glob("format_1/params/*.yaml")), ids=lambda p: p.stem)
def test_a_format_1_profile_opens_whole_on_the_projects_notebooks(project, started, monkeypatch, profile):
    monkeypatch.setattr(catalogue, "_shipped", lambda folder: Path(__file__).parents[2] / folder)
    monkeypatch.setattr(cli.machine, "jax_backend", lambda: "gpu")
    jobs = []
    monkeypatch.setattr(cli.schedule, "run_all", lambda planned, *_, **__: jobs.extend(planned))
    (project.root / ".venv-peers").mkdir()
    result = project.advbias(f"run --profile '{profile}'")
    assert result.exit_code == 0 and jobs and not re.search(r"section 2\w+ is skipped", result.stderr), result.stderr
    sections = catalogue.read_profile(str(profile))[1]
    for job in (each for each in jobs if "epochs" in sections.get(each.notebook.name, {})):
        assert job.parameters["epochs"] == float(sections[job.notebook.name]["epochs"])


ONE_SETTING = 'dataset: Dataset = "mnist"\neps: Radius | None = None\nseeds: Several[Seed] = [0, 1, 2]'
FOUR, EIGHT = 4 / 255, 8 / 255


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", [("cifar10", FOUR, 3), ("cifar10", EIGHT, 1), ("cifar100", FOUR, 1), ("cifar100", EIGHT, 1)]),
        ("-p dataset cifar10 -p eps none", [("cifar10", None, 3)]),
        ("-p datasets mnist,cifar10 -p eps none -p seeds_elsewhere 2", [("mnist", None, 2), ("cifar10", None, 3)]),
        ("-p dataset mnist -p eps 0.1,0.2 -p seeds_elsewhere none", [("mnist", 0.1, 3), ("mnist", 0.2, 3)]),
    ],
)
def test_a_notebook_runs_once_for_each_data_set_and_radius(project, started, line, expected):
    project.notebook("01_a", parameters=ONE_SETTING)
    project.write("mine.yaml", "01_a: {datasets: [cifar10, cifar100], eps: [4/255, 8/255], seeds_elsewhere: 1}")
    assert project.advbias(f"run --profile mine.yaml {line}").exit_code == 0
    assert list(started.values()) == [{"dataset": d, "eps": eps, "seeds": [0, 1, 2][:n]} for d, eps, n in expected]


def test_a_notebook_that_declares_lists_gets_them(project, started):
    project.notebook("01_a", parameters='datasets: Several[Dataset] = ["mnist"]\neps: Several[Radius] = [0.1]')
    project.advbias("run -p datasets mnist,cifar10 -p eps 0.1,0.2")
    assert started == {"01_a": {"datasets": ["mnist", "cifar10"], "eps": [0.1, 0.2]}}


def test_paper_refuses_a_cpu_unless_told_and_asks_for_complete_data(project, started, real_profiles, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    project.write("wheel/params/paper.yaml", (real_profiles / "paper.yaml").read_bytes())
    project.notebook("97_linear")
    project.notebook("98_network", parameters=GPU_ONLY)
    refused = project.advbias("run --profile paper")
    assert refused.exit_code == 2 and "need a GPU" in refused.stderr and not started
    assert project.advbias("run 97 --profile paper").exit_code == 0
    assert project.advbias("run 97 --profile paper -p allow_cpu true").exit_code == 0
    assert project.advbias("run --profile paper -p allow_cpu true").exit_code == 0
    assert started["98_network"] == {"allow_cpu": True, "complete_data": True}
    monkeypatch.setattr(cli.machine, "jax_backend", lambda: "gpu")
    assert project.advbias("run --profile paper").exit_code == 0
