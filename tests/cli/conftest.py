"""A project of tiny notebooks in a scratch folder."""

import csv
import json
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from advbias.cli import catalogue, schedule
from advbias.cli import commands as cli

OUT = 'out: Folder = "outputs/quick"'
TYPED = f"""eps: Positive = 0.5  # the radius
rate: Positive = 0.1
q: Exponent = 2
augment: bool = True
{OUT}"""


class Project:
    def __init__(self, root):
        self.root, self.out = root, root / "outputs" / "quick"

    def notebook(self, name, *cells, parameters=TYPED, checked=False, folder="notebooks"):
        """Only a `checked` notebook imports advbias, which takes a kernel seconds."""
        header = "# ---\n# jupyter:\n#   kernelspec:\n#     display_name: P\n#     language: python\n"
        header += "#     name: python3\n# ---"
        imports = "from __future__ import annotations\nimport json, os, sys, time\nfrom pathlib import Path"
        if checked:
            imports += "\nfrom advbias.notebook.parameters import check_parameters"
            cells = ("check_parameters(globals())", *cells)
        parts = [header, f"# %% [markdown]\n# # Title of {name}", f"# %%\n{imports}"]
        parts += [f'# %% tags=["parameters"]\n{parameters}', *(f"# %%\n{cell}" for cell in cells)]
        return self.write(f"{folder}/{name}.py", "\n\n".join(parts) + "\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def advbias(self, line):
        return CliRunner().invoke(cli.app, shlex.split(line), catch_exceptions=False)

    def commit(self):
        git = ["git", "-C", self.root, "-c", "user.name=A", "-c", "user.email=a@example.org"]
        for arguments in ("init -q", "add notebooks", "commit -qm Work --no-gpg-sign --allow-empty"):
            subprocess.run([*git, *arguments.split()], check=True)

    def rows(self, name):
        with (self.out / name).open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def runs(self):
        return json.loads((self.out / "run.json").read_bytes())["notebooks"]

    def settings(self):
        return json.loads((self.out / "run.json").read_bytes())["settings"]

    def results(self, folder=None):
        """The records, figures, tables and grids, by path."""
        folder = folder or self.out
        paths = (path for path in folder.glob("*/**/*") if path.is_file())
        found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        return {name: content for name, content in found.items() if not name.startswith("notebooks/")}

    def printed(self, name):
        cells = json.loads((self.out / "notebooks" / f"{name}.ipynb").read_bytes())["cells"]
        return "".join("".join(each.get("text", "")) for cell in cells for each in cell.get("outputs", []))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """What the wheel would ship lies in `wheel/`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "_shipped", lambda folder: tmp_path / "wheel" / folder)
    monkeypatch.setattr(cli.machine, "hardware", lambda: {"cpu": "test"})
    made = Project(tmp_path)
    for profile in ("quick", "laptop", "paper"):
        made.write(f"wheel/params/{profile}.yaml", "all:\n")
    return made


@pytest.fixture
def real_profiles():
    return Path(__file__).parents[2] / "params"


@pytest.fixture
def started(monkeypatch):
    """No kernel starts. The parameters that each notebook would have got collect here."""
    jobs = {}

    def execute(job, out, stage, stop):
        jobs[job.name] = job.parameters

    monkeypatch.setattr(schedule, "execute", execute)
    return jobs
