"""What all workers share. A worker is a script, since a peer's environment has no advbias: `python WORKER FOLDER`.

The folder holds `settings.json` and `arrays.npz`. The worker adds `answer.npy` and `measured.json`.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

Timed = Callable[[], Any]
COMPILING: list[float] = []


@cache  # A second listener would count everything twice.
def count_compilation() -> None:
    """Have JAX report the seconds that it spends on lowering and compiling."""
    import jax.monitoring

    def note(event: str, duration_secs: float, **kwargs: Any) -> None:
        if event.endswith(("/backend_compile_duration", "/jaxpr_to_mlir_module_duration")):
            COMPILING.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note)


def nested(arrays: dict[str, np.ndarray], root: str) -> dict[str, Any]:
    """The tree whose leaves are named `root/layer/name`."""
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        first, *rest = path.split("/")
        if first == root and len(rest) == 2:
            tree.setdefault(rest[0], {})[rest[1]] = array
    return tree


def peak_gb() -> float:
    """This process's largest resident memory. Linux's getrusage would report the parent's, if that is larger."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def serve(jobs: dict[str, Callable[..., Timed]], packages: list[str]) -> None:
    """Call the job once to compile it, then time it `repeats` times. With `lengths`, once at each number of steps."""
    folder = Path(sys.argv[1])
    settings, arrays = json.loads((folder / "settings.json").read_text()), dict(np.load(folder / "arrays.npz"))
    repeats, lengths, job = settings.pop("repeats"), settings.pop("lengths", None), jobs[settings.pop("job")]
    same = None if lengths else job(arrays, **settings)
    before, seconds = peak_gb(), []
    COMPILING.clear()
    for steps in lengths or [None] * (1 + repeats):
        run = same or job(arrays, steps=steps, **settings)
        started = time.perf_counter()
        answer = np.asarray(run())
        seconds.append(time.perf_counter() - started)
        np.save(folder / "answer.npy", answer)
        del answer, run
    measured = {
        "seconds": seconds,
        "compiling": sum(COMPILING),
        "gb_before": before,
        "gb_peak": peak_gb(),
        "versions": ", ".join(f"{name} {metadata.version(name)}" for name in packages),
    }
    (folder / "measured.json").write_text(json.dumps(measured))
