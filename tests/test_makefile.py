"""The Makefile's commands, with stand-ins for the programs that they call."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TARGETS = [
    "figures",
    "all-figures",
    "test",
    "wheel-test",
    "lint",
    "lab",
    "site",
    "results",
    "notebooks",
    "benchmark",
    "benchmark-test",
]
STAND_IN = '#!/bin/sh\nprintf "%s\\n" "$@" >> "$CALLS"\n'


@pytest.mark.parametrize("venv", [".venv", "{home}/my env"])
def test_every_target_works_under_a_path_with_spaces(tmp_path, monkeypatch, venv):
    checkout, venv = tmp_path / "my checkout", venv.format(home=tmp_path)
    for folder in ("notebooks", "docs", f"{venv}/bin", ".venv-peers/pytorch", ".venv-peers/old-jax"):
        (checkout / folder).mkdir(parents=True)
    for name in (
        "notebooks/01_a.py",
        "requirements.lock",
        *(f".venv-peers/{p}/.installed" for p in ("pytorch", "old-jax")),
    ):
        (checkout / name).touch()
    for program in ("python", "pip", "advbias", "ruff", "mypy", "jupyter"):
        (checkout / venv / "bin" / program).write_text(STAND_IN)
        (checkout / venv / "bin" / program).chmod(0o755)
    shutil.copy(ROOT / "Makefile", checkout)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    monkeypatch.delenv("MAKEFLAGS", raising=False)  # Those of the make that runs these tests.
    for targets in (TARGETS, ["figures"]):
        command = ["make", *targets, f"VENV={venv}", "DATA_DIR=my data"]
        done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
    arguments = (tmp_path / "calls").read_text().splitlines()
    assert "my data" in arguments and "--nbval" in arguments
    assert arguments.count("-e") == 1  # The second make finds the set-up done.
