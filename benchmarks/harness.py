"""Running one worker, and the inputs that all workers share."""

import json
import math
import os
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from advbias.nets.resnet import ResNet

_WORKERS = Path(__file__).parent / "workers"


@dataclass(frozen=True)
class Measurement:
    """`seconds` is the median of the calls after the first. With no repeats, it is the first less its compilation."""

    seconds: float
    calls: list[float]  # The seconds of each.
    compile_seconds: float
    gb_peak: float
    gb_added: float  # By the calls, to the process's peak before them.
    versions: str
    answer: np.ndarray


def measure(
    worker: str,
    job: str,
    arrays: dict[str, Any],
    *,
    repeats: int,
    python: Path | None = None,
    own_process: bool = True,
    **settings: Any,
) -> Measurement:
    """Time a job in a new process, of this interpreter or of `python`, so that its peak memory is its own.

    Without `own_process`, a job for this interpreter runs here. That saves the imports, and its memory is unknown.
    """
    script, is_apart = str(_WORKERS / f"{worker}.py"), own_process or python is not None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "arrays.npz", **arrays)
        (folder / "settings.json").write_text(json.dumps({"job": job, "repeats": repeats, **settings}))
        if is_apart:
            command = [python or sys.executable, script, name]
            sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}  # The caller uses the same GPU.
            done = subprocess.run(command, capture_output=True, text=True, check=False, env=sharing)
            if done.returncode:
                raise RuntimeError(f"{worker} failed at {job}, with code {done.returncode}:\n{done.stderr[-2000:]}")
        else:
            with mock.patch.multiple(sys, argv=[script, name], path=[str(_WORKERS), *sys.path]):
                runpy.run_path(script, run_name="__main__")
        found, answer = json.loads((folder / "measured.json").read_text()), np.load(folder / "answer.npy")
    (first, *others), compiling, peak = found["seconds"], found["compiling"], found["gb_peak"] if is_apart else math.nan
    seconds = float(np.median(others)) if others else first - compiling
    return Measurement(seconds, found["seconds"], compiling, peak, peak - found["gb_before"], found["versions"], answer)


def resnet_inputs(net: ResNet, x: np.ndarray, y: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The images and a network, as named arrays. Its head is random, since a zero one stops most gradients."""
    init_key, head_key = jax.random.split(jax.random.key(seed))
    params, state = net.init(init_key, x[:128])
    shape = params["head"]["w"].shape
    params["head"]["w"] = jax.random.normal(head_key, shape) / np.sqrt(shape[0])
    return named_arrays(params=params, state=state, x=x, y=y)


def named_arrays(**trees: Any) -> dict[str, np.ndarray]:
    """The leaves under their paths, as the workers read them."""
    leaves = jax.tree.leaves_with_path(trees)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf) for path, leaf in leaves}


def relative_difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference between entries, as a share of the largest entry."""
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())
