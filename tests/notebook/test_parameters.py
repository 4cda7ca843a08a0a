import math
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from papermill.translators import PythonTranslator

from advbias.notebook.parameters import Parameter, ParameterError, check_parameters, convert, declared


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        ("Positive", "8/255", 8 / 255),
        ("Positive", "1e-5", 1e-5),
        ("NonNegative", 0, 0.0),
        ("Exponent", "inf", math.inf),
        ("Exponent", ".inf", math.inf),
        ("Count", "1e6", 10**6),
        ("Count", "25_000", 25_000),
        ("bool", "false", False),
        ("bool", "no", False),
        ("Several[Exponent]", "1, 2,inf", [1.0, 2.0, math.inf]),
        ("Several[Exponent]", "[1, 'inf']", [1.0, math.inf]),
        ("Several[Seed]", 3, [3]),
        ("Several[Dataset]", "mnist,cifar10", ["mnist", "cifar10"]),
        ("Count | None", "None", None),
        ("Count | None", "5", 5),
        ("Literal['none', 'pgd']", "none", "none"),
        ("Literal[2, 'inf']", "2", 2),
        ("Literal[2, 'inf']", "inf", "inf"),
        ("Literal['2', 'inf']", "2", "2"),
    ],
)
def test_a_value_becomes_its_type_and_then_stays(annotation, given, expected):
    once = convert({"x": given}, {"x": annotation})
    assert repr(once["x"]) == repr(expected) and convert(once, {"x": annotation}) == once


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        ("Positive", ["abc", 0, "inf", "nan", "1/0", "0,5", True, None, "none", [1]]),
        ("NonNegative", ["-1e-9"]),
        ("Exponent", [0.5, "nan", "-inf"]),
        ("Count", [0, "2.5", "inf", "25,000", True]),
        ("Seed", [-1, 2**31]),
        ("bool", ["maybe", ""]),
        ("Several[Seed]", ["", [], "1,1", "1,x", "1 2", [[1]], {"a": 1}]),
        ("Dataset", ["svhn"]),
        ("Folder", ["", None, __file__, f"{__file__}/inside", "outputs/published/mine"]),
        ("ExistingFolder | None", ["", "no/such/folder"]),
        ("Postive", [1]),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(annotation, values):
    for value in values:
        with pytest.raises(ParameterError, match="parameter eps"):
            convert({"eps": value}, {"eps": annotation})


def test_one_error_names_every_bad_value():
    with pytest.raises(ParameterError, match=r"parameter a .*\nparameter c "):
        convert({"a": 0, "b": 1, "c": "x"}, dict.fromkeys("abc", "Count"))


def test_jupyter_shows_a_wrong_parameters_message_and_no_frames():
    cell = "from advbias.notebook.parameters import convert; convert({'steps': 0}, {'steps': 'Count'})"
    shown = subprocess.run([sys.executable, "-m", "IPython", "-c", cell], capture_output=True, text=True).stdout
    (line,) = shown.strip().splitlines()
    assert "ParameterError: parameter steps" in line


@pytest.mark.parametrize("start", [".", "notebooks"])
def test_folders_mean_the_same_in_jupyter_and_on_the_command_line(tmp_path, monkeypatch, start):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / start)
    namespace = {"__annotations__": {"out": "Folder", "store": "Folder | None"}, "out": 2024, "store": None}
    check_parameters(namespace)
    assert (namespace["out"], namespace["store"]) == (tmp_path / "2024", tmp_path / "2024" / "store")


def test_a_notebook_refuses_a_cpu_unless_told(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    check_parameters({"__annotations__": {"allow_cpu": "bool"}, "allow_cpu": "true"})
    with pytest.raises(ParameterError, match="need a GPU"):
        check_parameters({"__annotations__": {"allow_cpu": "bool"}, "allow_cpu": "false"})


def test_a_parameters_cell_gives_types_defaults_and_help():
    assert declared('# A note\nqs: Several[Exponent] = [1, "inf"]  # the norms\n\nc: float = -1') == {
        "qs": Parameter("Several[Exponent]", [1, "inf"], "the norms"),
        "c": Parameter("float", -1, ""),
    }


def test_a_default_may_be_a_constant_expression_and_papermill_still_sees_it():
    cell = 'eps: Radius = 8 / 255\nqs: Several[Exponent] = [2, math.inf]\nout: Folder = Path("a/b")  # where'
    assert [each.default for each in declared(cell).values()] == [8 / 255, [2, math.inf], Path("a/b")]
    assert [each.name for each in PythonTranslator.inspect({"source": cell})] == ["eps", "qs", "out"]


@pytest.mark.parametrize(
    "line",
    [
        *("c: float = 0.5  # c = radius", "step: float = eps / 4", "c: float = 1 / 0", "c = 1", "c: float"),
        *("out: Folder = Path.cwd()", 'c: str = Path("a").read_text()'),
    ],
)
def test_a_parameters_cell_holds_constants_only(line):
    with pytest.raises(ParameterError, match="name: Type = constant"):
        declared(line)
