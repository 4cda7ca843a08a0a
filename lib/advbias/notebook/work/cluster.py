"""A grid's cases on the workers of a Dask scheduler."""

import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

_ONE_AT_A_TIME = threading.Lock()  # A case learns of divergence through warnings, whose filters all threads share.
_CONNECT_SECONDS = 20
_HIDDEN_SECONDS = 90  # NFS remembers that a file was absent, by default for up to 60 s (acdirmax).


def connect(scheduler: str) -> Any:
    """A Dask client."""
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ValueError('a scheduler needs Dask: pip install "dask[distributed]"') from error
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {scheduler} ({error}); `dask scheduler` starts one") from error


def on_workers(run: Callable[..., Any], cell: Any, study: Any, cases: list[dict[str, Any]]) -> Iterator[Any]:
    """Each `run(cell, study, case)`, in order. Dask hands a dead worker's case to another, which resumes it.

    The page's functions and the study travel once, with any images that they hold. A task makes them, as data that is
    only scattered would be lost with a worker.
    """
    with connect(study.scheduler) as client:
        import cloudpickle  # It comes with Dask.

        marker = study.store.folder / "locks" / f"{uuid.uuid4().hex}.seen"
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                parcel = client.submit(partial(bytes, cloudpickle.dumps((run, cell, study))), pure=False)
            # One seed's cases wait for the same parents, so the seeds take turns.
            turns = [sum(each["seed"] == case["seed"] for each in cases[:k]) for k, case in enumerate(cases)]
            futures = [
                client.submit(partial(_work, marker, case), parcel, pure=False, priority=-turn)
                for case, turn in zip(cases, turns, strict=True)
            ]
            for future in futures:
                outcome, messages = future.result()
                for message in messages:
                    warnings.warn(message, stacklevel=2)
                yield outcome
        finally:
            marker.unlink(missing_ok=True)


def _work(marker: Path, case: dict[str, Any], parcel: bytes) -> tuple[Any, list[str]]:
    deadline = time.monotonic() + _HIDDEN_SECONDS
    while not marker.exists():  # With a store of its own, each worker would train another network as the same parent.
        if time.monotonic() > deadline:
            raise OSError(f"a worker does not see the store {marker.parents[1]}; all must share it, at that path")
        time.sleep(0.2)
    run, cell, study = _unpacked(parcel)
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as raised:
        return run(cell, study, case), [str(each.message) for each in raised]


@lru_cache(maxsize=1)
def _unpacked(parcel: bytes) -> Any:
    return pickle.loads(parcel)
