from pathlib import Path

import jupytext
import pytest
from jupytext.config import load_jupytext_config
from jupytext.paired_paths import paired_paths

from advbias.cli import catalogue, scaffold
from advbias.cli.pairs import differing_cells

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def shipped(tmp_path_factory, monkeypatch):
    """Two of the project's notebooks and its profiles, as converting them all for each test would take seconds."""
    folder = tmp_path_factory.mktemp("shipped")
    for path in [*ROOT.glob("notebooks/0[34]_*.py"), ROOT / "notebooks/jupytext.toml", *ROOT.glob("params/*.yaml")]:
        (folder / path.parent.name).mkdir(exist_ok=True)
        (folder / path.relative_to(ROOT)).write_bytes(path.read_bytes())
    monkeypatch.setattr(scaffold, "_shipped", lambda name: folder / name)
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_copies_notebooks_and_profiles_which_runs_then_use(tmp_path, shipped, monkeypatch):
    folder = tmp_path / "my études" / "new"
    lines = scaffold.init(folder)
    assert contents(folder).items() >= contents(shipped).items()
    assert all(name in "\n".join(lines) for name in contents(folder))
    monkeypatch.chdir(folder)
    assert [each.path.resolve() for each in catalogue.all_notebooks()] == sorted(folder.glob("notebooks/*.py"))


def test_the_copies_are_paired_as_in_the_checkout(tmp_path):
    scaffold.init(tmp_path)
    script = tmp_path / "notebooks" / "04_robust_svm.py"
    formats = load_jupytext_config(str(script)).default_formats(str(script))
    assert [Path(path) for path, _ in paired_paths(str(script), "py", formats)] == [
        script.with_suffix(".ipynb"),
        script,
    ]
    assert differing_cells(script) == []
    assert jupytext.read(script.with_suffix(".ipynb")).metadata.kernelspec.name == "python3"


def test_a_second_call_keeps_every_edit_and_restores_what_is_missing(tmp_path):
    scaffold.init(tmp_path)
    for name in contents(tmp_path):
        (tmp_path / name).write_text("# mine")
    (tmp_path / "params/quick.yaml").unlink()
    before, lines = contents(tmp_path), scaffold.init(tmp_path)
    assert contents(tmp_path) == {**before, "params/quick.yaml": (ROOT / "params/quick.yaml").read_bytes()}
    assert [line for line in lines if line.startswith("created")] == ["created  params/quick.yaml"]


@pytest.mark.parametrize("suffix", [".py", ".ipynb"])
def test_a_users_half_of_a_pair_gets_no_other_half(tmp_path, suffix):
    mine = tmp_path / "notebooks" / f"04_robust_svm{suffix}"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert f"kept     notebooks/{mine.name}" in scaffold.init(tmp_path)
    assert list(mine.parent.glob("04_*")) == [mine] and mine.read_text() == "mine"


def test_a_link_to_nowhere_is_kept(tmp_path):
    link = tmp_path / "params" / "quick.yaml"
    link.parent.mkdir()
    link.symlink_to(tmp_path / "unmounted.yaml")
    scaffold.init(tmp_path)
    assert link.is_symlink() and not link.exists()


def test_a_projects_own_pairing_is_not_shadowed(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.jupytext]\nformats = "ipynb,md"\n')
    assert any(line.startswith("kept     pyproject.toml") for line in scaffold.init(tmp_path))
    assert not list(tmp_path.rglob("jupytext.toml"))


@pytest.mark.parametrize("name", ["new", "new/notebooks", "new/params"])
def test_a_file_in_a_folders_place_is_refused_before_anything_is_written(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(OSError, match=f"{name} is not a folder"):
        scaffold.init(tmp_path / "new")
    assert contents(tmp_path) == {name: b"mine"}
