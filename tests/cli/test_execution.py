"""Tiny notebooks in real kernels: through `advbias run`, plain papermill and nbval."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import jupytext
import nbformat
import psutil
import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner
from nbclient.exceptions import CellTimeoutError
from papermill.cli import papermill

from advbias.cli import pairs, runner
from advbias.cli.runner import ThisInterpreter
from advbias.notebook import edits
from advbias.notebook.files import WRITER
from advbias.notebook.report.records import Record

SHOW = "print([eps, rate, q, augment])"
AS_TEXT = "-p eps 8/255 -p rate 1e-5 -p q inf -p augment false"
TYPED = f"[{8 / 255}, 1e-05, inf, False]"
STORED = 'n: Count = 1\nstore: Folder | None = None\nout: Folder = Path("outputs/quick")'
HALF_WRITE = """from advbias.notebook.files import atomic
with atomic(Path(out, "store/half.npz")) as scratch:
    scratch.write_text("half")
"""


def nbval(path):
    command = [sys.executable, "-m", "pytest", "-p", "nbval.plugin", "--nbval", "--nbval-current-env", "-v", path]
    variables = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    return re.findall(r"Cell \d (PASSED|FAILED)", done.stdout)


def install_kernelspec(project, monkeypatch, argv):
    project.write("jupyter/kernels/python3/kernel.json", json.dumps({"argv": argv, "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(project.root / "jupyter"))


def test_a_program_that_another_notebook_compiled_is_loaded_in_silence(project, monkeypatch, capfd):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")  # As importing JAX leaves it.
    for name in ("01_a", "02_b"):
        project.notebook(name, "import jax\nprint(jax.jit(lambda x: jax.numpy.tanh(x).sum())(jax.numpy.ones(9)))")
    result = project.advbias("run -j 1")
    assert result.exit_code == 0 and "machine feature" not in result.stderr + capfd.readouterr().err


def test_the_kernel_is_this_interpreter_whatever_python3_names(project, monkeypatch, caplog):
    install_kernelspec(project, monkeypatch, [str(project.root / "other/bin/python"), "{connection_file}"])
    monkeypatch.setenv("PATH", os.defpath)
    cells = ("print(sys.prefix)", "print('50% fetched', file=sys.stderr)")
    path = project.notebook("01_a", *cells, parameters="data_dir: ExistingFolder | None = None")
    before = path.read_bytes()
    result = project.advbias("run")
    assert result.exit_code == 0 and project.printed("01_a").startswith(f"{sys.prefix}\n")
    assert "50% fetched" in result.stderr and "unknown parameter" not in caplog.text
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_a_failure_or_a_killed_kernel_keeps_its_output_and_stops_no_other_notebook(project):
    project.notebook("01_raises", "print('so far')", "1 / 0", "print('never')")
    project.notebook("02_killed", "print('so far')", HALF_WRITE + "    os.kill(os.getpid(), 9)")
    project.notebook("03_fine", "print(eps)")
    of_another_run = project.write("outputs/quick/store/.123.partial.csv", "")
    result = project.advbias(f"run {AS_TEXT}")
    assert result.exit_code == 1 and "1 of 3 notebooks finished" in result.stdout
    assert project.printed("01_raises") == project.printed("02_killed") == "so far\n"
    assert project.printed("03_fine") == f"{8 / 255}\n"
    runs = project.runs()
    assert [run["status"] for run in runs.values()] == ["failed", "failed", "ok"]
    assert "ZeroDivisionError" in runs["01_raises"]["error"] and "kernel died" in runs["02_killed"]["error"]
    assert list((project.out / "store").iterdir()) == [of_another_run]


def test_a_failed_run_replaces_nothing_and_the_store_is_the_real_one(project):
    report = "from advbias.notebook import Report\nimport pandas as pd\nreport = Report('01_a', out, setting='γ')"
    table = "report.table(pd.DataFrame({'n': [n]}), 't', caption='')\nprint(store)"
    project.notebook("01_a", report, table, "1 / (2 - n);", parameters=STORED, checked=True)
    assert project.advbias("run").exit_code == 0 and project.printed("01_a") == f"{project.out / 'store'}\n"
    before = project.results()
    assert set(before) == {"records/01_a-γ.json", "tables/t_γ.csv", "tables/t_γ.tex"}
    assert project.advbias("run -p n 2").exit_code == 1 and project.results() == before
    assert project.settings()["01_a"]["γ"]["parameters"] == {"n": 1} and project.runs()["01_a"]["status"] == "failed"


def test_a_rebuilt_notebook_keeps_each_caption_below_its_figure(project):
    script = project.notebook("01_a", "for k in 1, 2:\n    display(k)\n    print(k, flush=True)\n    print('more')")
    pairs.rebuild(script)
    outputs = nbformat.read(script.with_suffix(".ipynb"), 4).cells[-1].outputs
    assert [each.get("text") for each in outputs] == [None, "1\nmore\n", None, "2\nmore\n"]


def test_a_kernel_that_cannot_start_is_a_failure_of_its_notebook(project):
    project.notebook("01_a")
    project.write("ipykernel_launcher.py", "raise SystemExit(1)")  # The current folder comes first on the path.
    assert project.advbias("run").exit_code == 1
    assert "the kernel did not run" in project.runs()["01_a"]["error"]


# The kernel replies that the cell has ended, and never says that its output is complete.
STALL = "get_ipython().kernel._publish_status = lambda *args, **kwargs: None"


def test_output_that_never_ends_fails_its_own_notebook_alone(project, monkeypatch):
    monkeypatch.setitem(runner.PATIENCE, "iopub_timeout", 1)
    script = project.notebook("01_stalls", STALL)
    with pytest.raises(CellTimeoutError):
        pairs.rebuild(script)
    assert not script.with_suffix(".ipynb").exists()

    def execute(job, *others):
        return runner.execute(job, *others) if job.notebook.path.name == script.name else None

    monkeypatch.setattr("advbias.cli.schedule.execute", execute)
    project.notebook("02_fine")
    assert project.advbias("run").exit_code == 1
    stalled, fine = project.runs().values()
    assert "had not all arrived 1 s later" in stalled["error"] and fine["status"] == "ok"


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(
    ("stop", "at_once", "running"), [(signal.SIGTERM, "1", ["01_a"]), (signal.SIGINT, "2", ["01_a", "03_c"])]
)
def test_an_interrupt_ends_the_run_with_whole_files_and_no_kernel_left(project, stop, at_once, running):
    half = f"Path(out, 'store', '.' + os.environ[{WRITER!r}] + '.partial.png').touch()"
    waits = "Path(f'{os.getpid()}.waiting').touch()\ntime.sleep(600)"
    (project.out / "store").mkdir(parents=True)
    for name in ("01_a", "02_b", "03_c"):
        project.notebook(name, "print('so far')", half, waits)
    project.write("params/quick.yaml", "")
    Record("01_a", "", [], [{"claim": "earlier"}]).write(project.out)
    before = project.results()
    # A shell's background job inherits an ignored SIGINT, which a terminal's job does not.
    code = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); from advbias.cli.main import main; main()"
    with subprocess.Popen([sys.executable, "-c", code, "run", "-j", at_once], stderr=subprocess.PIPE) as process:
        while len(list(Path().glob("*.waiting"))) < len(running) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop)
        complaints = process.stderr.read().decode().splitlines()
    assert process.returncode == 130 and len(complaints) == len(running), "\n".join(complaints)
    assert {name: run["error"] for name, run in project.runs().items()} == dict.fromkeys(running, "interrupted")
    assert {project.printed(name) for name in running} == {"so far\n"} and project.results() == before
    assert not any(psutil.pid_exists(int(path.stem)) for path in Path().glob("*.waiting"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (AS_TEXT.split(), TYPED),
        (["-y", "{eps: 8/255, rate: 1e-5, q: inf, augment: false}"], TYPED),
        (["-p", "eps", "abc"], "parameter eps = 'abc'"),
        (["-p", "epz", "3"], "unknown parameter epz; valid: augment, eps, out, q, rate"),
    ],
)
def test_plain_papermill_converts_and_refuses_as_advbias_does(project, monkeypatch, arguments, expected):
    install_kernelspec(project, monkeypatch, ThisInterpreter().kernel_spec.argv)
    nbformat.write(jupytext.read(project.notebook("01_a", SHOW, checked=True)), "in.ipynb")
    project.out.joinpath("notebooks").mkdir(parents=True)
    result = CliRunner().invoke(papermill, ["in.ipynb", str(project.out / "notebooks/01_a.ipynb"), *arguments])
    if expected == TYPED:
        assert result.exit_code == 0 and project.printed("01_a").strip() == TYPED
    else:
        assert result.exit_code != 0 and expected in result.exception.evalue and project.printed("01_a") == ""


def test_nbval_fails_on_an_altered_result_and_passes_on_a_tagged_timing(project):
    script = project.notebook("01_a", "print(6 * 7)", "print(2 * 3)")
    script.write_text(script.read_text() + '\n# %% tags=["nbval-ignore-output"]\nprint(time.time_ns())\n')
    pairs.rebuild(script)
    assert pairs.differing_cells(script) == []
    executed = script.with_suffix(".ipynb")
    executed.write_text(executed.read_text().replace('"42\\n"', '"43\\n"'))
    assert nbval(executed) == ["PASSED", "PASSED", "FAILED", "PASSED", "PASSED"]


def test_the_skeleton_in_the_docs_runs(project):
    page = (Path(__file__).parents[2] / "docs/notebooks.md").read_text(encoding="utf-8")
    project.write("notebooks/99_example.py", re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    result = project.advbias("run 99")
    assert result.exit_code == 0, result.output
    assert [row["verdict"] for row in project.rows("claims.csv")] == ["holds"]
    assert [(project.out / row["artifact"]).is_file() for row in project.rows("index.csv")] == [True] * 3


def test_a_first_notebook_on_networks_runs_in_a_new_project_and_stays_small(project):
    page = (Path(__file__).parents[2] / "docs/notebooks.md").read_text(encoding="utf-8")
    skeleton, cells = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert project.advbias("init .").exit_code == 0
    project.write("notebooks/99_example.py", skeleton.rsplit("# %%", 2)[0] + cells)
    result = project.advbias("run 99")
    assert result.exit_code == 0, result.output
    assert all("; 2,048 training images" in row["data"] for row in project.rows("index.csv"))
    benign, adversarial = project.rows("tables/my_table.csv")
    assert float(benign["clean"]) > 50 and float(adversarial["robust"]) > float(benign["robust"])


def test_a_copy_of_a_notebook_does_not_replace_its_results(project):
    for name in ("01_a", "02_copy", "03_copy"):
        record = f"Record('01_a', '', [], [dict(claim='{name}')]).write(staged(Path(out)))"
        project.notebook(name, f"from advbias.notebook.report.records import Record, staged\n{record}")
    assert project.advbias("run 01").exit_code == 0
    assert "would replace the results of 01_a" in project.advbias("run 02").stderr
    assert [row["claim"] for row in project.rows("claims.csv")] == ["01_a"]
    (project.out / "records/01_a.json").unlink()
    assert [project.advbias(f"run {number}").exit_code for number in ("02", "02", "03")] == [0, 0, 1]


def test_a_run_of_everything_skips_a_notebook_whose_extra_is_missing(project):
    project.notebook("01_wide", "sys.modules['flax'] = None\nimport flax.linen")
    everything, named = project.advbias("run"), project.advbias("run 01")
    assert (everything.exit_code, named.exit_code) == (0, 1) and project.runs()["01_wide"]["status"] == "skipped"
    assert all('it needs flax: pip install "advbias[models]"' in result.stderr for result in (everything, named))


def test_papermill_and_nbval_tell_an_edit_alike(project):
    here = "from advbias.notebook import edits\nedits.DIGESTS = Path(os.environ['DIGESTS'])"
    ask = "print(edits.unedited('01_a'), {})"
    with mock.patch.object(edits, "DIGESTS", project.root), mock.patch.dict(os.environ, DIGESTS=str(project.root)):
        edits.bless([project.notebook("01_a", here, ask.format(1), "x = 1", ask.format(2), checked=True)])
        project.notebook("01_a", here, ask.format(1), "x = 2", ask.format(2), checked=True)
        assert project.advbias("run").exit_code == 0 and project.printed("01_a") == "True 1\nFalse 2\n"
        assert set(nbval(project.out / "notebooks/01_a.ipynb")) == {"PASSED"}


def test_a_figures_sentence_is_its_caption_and_alt_text_and_the_page_links_to_its_own_execution(project):
    imports = "import matplotlib.pyplot as plt, pandas as pd\nfrom advbias.notebook import Report"
    draws = "report.figure(plt.subplots()[0], 'f', pd.DataFrame(), shows='<b>', caption='c')"
    project.notebook(
        "03_c",
        imports,
        "report = Report('03_c', out, setting=dataset)",
        draws,
        parameters='dataset: Dataset = "mnist"\nout: Folder = Path("o")',
    )
    assert project.advbias("run 03 -p dataset cifar10,mnist").exit_code == 0
    figures = BeautifulSoup((project.out / "figures.html").read_bytes(), "html.parser")("figure")
    for figure, dataset in zip(figures, ("cifar10", "mnist"), strict=True):
        assert figure.img["alt"] == "<b>" and "<b>" in figure.figcaption.text
        assert figure.figcaption.a["href"] == f"notebooks/03_c-{dataset}.ipynb"
        assert '"alt": "<b>"' in (project.out / figure.figcaption.a["href"]).read_text(encoding="utf-8")
    assert {row["shows"] for row in project.rows("index.csv")} == {"<b>"}
