"""Executing one notebook with papermill."""

import asyncio
import logging
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, ClassVar
from unittest import mock

import jupytext
import nbformat
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from papermill.exceptions import PapermillExecutionError

from advbias.cli.plan import Job
from advbias.cli.redraw import reporting_cells
from advbias.notebook.files import WRITER, atomic
from advbias.notebook.report.records import STAGE

INTERRUPTED = "interrupted"
# After a cell ends, nbclient waits 4 s for the rest of its output. A busy machine needs longer, and none may be lost.
PATIENCE: dict[str, Any] = {"iopub_timeout": 600, "raise_on_iopub_timeout": True}
_EXTRA_OF = {"neural_tangents": "all", "flax": "models", "equinox": "models", "huggingface_hub": "models"}


@dataclass(frozen=True)
class Failure:
    cause: str
    lacks_extra: bool = False


class ThisInterpreter(AsyncKernelManager):
    """Whatever `python3` names on this machine, the kernel runs in the environment that runs advbias."""

    variables: ClassVar[dict[str, str]] = {}

    @property
    def kernel_spec(self) -> KernelSpec:
        # A kernel that is interrupted and shut down at once logs an error about its own sockets.
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
        command += [
            "--IPKernelApp.capture_fd_output=False"
        ]  # Its thread can outlive the kernel's loop, and then fails.
        return KernelSpec(argv=command, language="python", display_name="advbias", env=self.variables)


@contextmanager
def shared_compilation() -> Iterator[None]:
    """Notebooks started in this block reuse what the others compiled, through JAX's cache in a private folder."""
    with tempfile.TemporaryDirectory() as folder:
        wanted = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        # JAX compiles for itself what another kernel is still writing, and would warn of that.
        quiet = f"ignore:Error reading persistent compilation cache entry,{os.environ.get('PYTHONWARNINGS', '')}"
        # JAX 0.10 logs a false alarm about the processor for each cached program. Importing it has set a lower level.
        silence = {"PYTHONWARNINGS": quiet.rstrip(","), "TF_CPP_MIN_LOG_LEVEL": "3"}
        with mock.patch.dict(os.environ, wanted | dict(os.environ) | silence):
            yield


def execute(job: Job, out: Path, stage: Path, stop: Event) -> Failure | None:
    """Run the notebook until it ends or `stop` is set. Its results go to `stage`, and itself, however far, to `out`."""
    notebook, mark = jupytext.read(job.notebook.path), uuid.uuid4().hex
    notebook.metadata.pop("jupytext", None)  # The executed copy is paired with nothing.
    variables = {STAGE: str(stage), WRITER: mark}
    if job.redraws:
        notebook.cells = reporting_cells(notebook.cells)
        variables["ADVBIAS_REDRAW"] = str(job.redraws)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "source.ipynb"), Path(folder, "result.ipynb")
        nbformat.write(notebook, source)
        failure = _run(job, source, result, variables, stop)
        with suppress(FileNotFoundError, ValueError):  # Papermill saved none of it, or half, and the failure says why.
            executed = nbformat.read(result, as_version=4)
            with atomic(out / "notebooks" / f"{job.name}.ipynb") as scratch:
                nbformat.write(executed, scratch)
    for scratch in list(Path(job.parameters.get("store") or out / "store").rglob(f".{mark}*")):  # Left by a kill.
        scratch.unlink(missing_ok=True)
    return failure


def _run(job: Job, source: Path, result: Path, variables: dict[str, str], stop: Event) -> Failure | None:
    def watch() -> None:
        """Only the main thread hears Ctrl-C. With its tasks cancelled, papermill ends the kernel and saves."""
        if ended.is_set():  # The thread's event loop outlasts the notebook.
            return
        if stop.is_set():
            for task in asyncio.all_tasks():
                task.cancel()
        else:
            asyncio.get_running_loop().call_later(0.1, watch)

    ended = Event()
    # The parameters are checked already, and papermill calls those unknown whose types it cannot parse.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        papermill.execute_notebook(
            source,
            result,
            parameters=job.parameters,
            kernel_name="python3",
            language="python",
            kernel_manager_class=type("Kernel", (ThisInterpreter,), {"variables": variables}),
            on_notebook_start=lambda **_: asyncio.get_running_loop().call_later(0.1, watch),
            progress_bar={"desc": job.name, "leave": False, "disable": None},
            stderr_file=sys.stderr,  # Downloads and training draw their progress there.
            **PATIENCE,
        )
    except PapermillExecutionError as failure:
        lacking = next((name for name in _EXTRA_OF if f"'{name}" in failure.evalue), None)
        if failure.ename != "ModuleNotFoundError" or not lacking:
            return Failure(f"{failure.ename}: {failure.evalue}")
        extra = _EXTRA_OF[lacking]
        return Failure(f'it needs {lacking}: pip install "advbias[{extra}]", or in the checkout ".[{extra}]"', True)
    except CellTimeoutError:
        return Failure(f"a cell ended, but its output had not all arrived {PATIENCE['iopub_timeout']} s later")
    except (DeadKernelError, asyncio.CancelledError):
        return Failure(INTERRUPTED if stop.is_set() else "the kernel died, most likely for lack of memory")
    except RuntimeError as failure:
        return Failure(f"the kernel did not run: {failure}")
    finally:
        ended.set()
    return None
