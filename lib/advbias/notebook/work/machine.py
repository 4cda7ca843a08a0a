"""What a result is computed on."""

import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import cpuinfo
import jax
import psutil

_PACKAGES = ("advbias", "jax", "jaxlib", "numpy", "scipy", "optax", "cvxpy", "clarabel", "matplotlib", "papermill")


def hardware() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", "unknown"),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "gpus": gpus(),
    }


def gpus() -> list[str]:
    """Named by the driver, since asking JAX would claim their memory in this process."""
    return _output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()


def jax_backend() -> str:
    """Asked in another process, which gives the GPU's memory back when it ends."""
    return _output_of(sys.executable, "-c", "import jax; print(jax.default_backend())")


def kernel_memory_gb(on_cpu: float) -> float:
    """A budget for a kernel's working arrays: half of what JAX may take of an accelerator.

    The host's memory is no such guide, as other workers share it, and a container or a job may get only a part.
    """
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit / 2e9 if limit else on_cpu


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in _PACKAGES}}


def commit(path: Path) -> str | None:
    """The commit of the checkout that tracks this file, marked if anything but its outputs has changed since."""
    if not git(folder := path.parent, "ls-files", "--", path.name):
        return None
    changes = git(folder, "status", "--porcelain", "--untracked-files=no", "--", ":/", ":/!outputs")
    return git(folder, "rev-parse", "HEAD") + ("-modified" if changes else "")


def git(folder: Path, *arguments: str) -> str:
    """What Git prints there, or nothing if it fails or is not installed."""
    return _output_of("git", "--no-optional-locks", "-C", str(folder), *arguments)


def _output_of(*command: str) -> str:
    if shutil.which(command[0]) is None:
        return ""
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    return done.stdout.strip() if done.returncode == 0 else ""
