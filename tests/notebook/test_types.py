from pathlib import Path

import pytest

from advbias.notebook import read_table
from advbias.notebook.parameters import ParameterError, convert


def as_type(annotation, value):
    return convert({"x": value}, {"x": annotation})["x"]


def test_a_radius_lies_within_the_range_of_pixels():
    assert as_type("Several[Radius]", "8/255, 1") == [8 / 255, 1]
    with pytest.raises(ParameterError, match=r"pixels lie in \[0, 1\], so write a radius as 8/255 rather than 8"):
        as_type("Radius", 8)
    with pytest.raises(ParameterError, match="greater than 0"):
        as_type("Radius", 0)


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        ("Name | None", 1, "1"),
        ("Name | None", True, "True"),
        ("Name | None", 0.5, "0.5"),
        ("Names | None", 3, ["3"]),
        ("Names | None", "id, mass [kg]", ["id", "mass [kg]"]),
        ("Names | None", '"mass, dry", id', ["mass, dry", "id"]),
        ("Names | None", "['a', b]", ["a", "b"]),
        ("Names | None", ["a, b", 2], ["a, b", "2"]),
        ("Maybe[DecimalMark]", ",", ","),
        ("Maybe[ExistingFile]", "None", None),
        ("Encoding", 1252, "1252"),
        ("Tag", 2024, "2024"),
    ],
)
def test_a_name_is_text_whatever_papermill_made_of_it(annotation, given, expected):
    assert as_type(annotation, given) == expected == as_type(annotation, expected)


@pytest.mark.parametrize(
    ("annotation", "given", "cause"),
    [
        ("Name", " ", "expected a name"),
        ("Encoding", "utf-9", "no such text encoding"),
        ("Tag", "a/b", "file names"),
        ("ExistingFile", "no such.csv", "no such file"),
        ("ExistingFile", ".", "a folder"),
    ],
)
def test_a_name_that_does_not_fit_is_refused(annotation, given, cause):
    with pytest.raises(ParameterError, match=cause):
        as_type(annotation, given)


@pytest.mark.parametrize(("name", "value"), [("decimal", ";"), ("encoding", "utf-9")])
def test_the_reader_of_tables_refuses_a_bad_option_by_name(name, value):
    with pytest.raises(ParameterError, match=f"parameter {name} = '{value}'"):
        read_table("a.csv", "y", **{name: value})


@pytest.mark.parametrize("start", [".", "notebooks"])
def test_a_file_means_the_same_in_jupyter_and_on_the_command_line(tmp_path, monkeypatch, start):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "a.csv").touch()
    monkeypatch.chdir(tmp_path / start)
    assert as_type("ExistingFile | None", "a.csv") == tmp_path / "a.csv"


@pytest.mark.parametrize("start", [".", "notebooks"])
@pytest.mark.parametrize(("annotation", "make"), [("ExistingFile", Path.touch), ("ExistingFolder", Path.mkdir)])
def test_an_upload_is_found_beside_the_notebook_unless_the_project_has_one(
    tmp_path, monkeypatch, capsys, start, annotation, make
):
    beside, above = tmp_path / "notebooks/a", tmp_path / "a"
    beside.parent.mkdir()
    monkeypatch.chdir(tmp_path / start)
    with pytest.raises(ParameterError) as refusal:
        as_type(annotation, "a")
    assert f"{above} or {beside}" in str(refusal.value)
    make(beside)
    assert as_type(annotation, "a") == beside == as_type(annotation, beside) and not capsys.readouterr().err
    make(above)
    assert as_type(annotation, "a") == above and f"Both {above} and {beside} exist" in capsys.readouterr().err
    assert as_type(annotation, "notebooks/a") == beside and not capsys.readouterr().err
