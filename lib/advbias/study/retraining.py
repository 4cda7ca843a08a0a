"""Noticing that a parent must be trained anew, while results from its lost weights are still stored.

Another processor rounds differently, and training amplifies that into another network. A table that took some cells
from each would pair two networks as if they were one.
"""

from collections.abc import Iterable
from typing import Any

from advbias.study.checkpoints import Checkpoint
from advbias.study.store import Store
from advbias.study.tasks import Task, describe


def warn_of_retraining(to_compute: Iterable[Task], store: Store) -> None:
    parents = [task for task in to_compute if isinstance(task, Checkpoint) and task.epoch and not task.run.spawn]
    anew = dict.fromkeys(task.run for task in parents if not task.has_begun(store))
    stored = store.specs() if anew else []
    current = [spec for spec in stored if spec.get("revisions", {}).get(Checkpoint.kind) == Checkpoint.revision]
    for run in anew:
        described = describe(run)
        if count := sum(_rests_on(spec, described) for spec in current if spec.get("type") != Checkpoint.__name__):
            store.warn(
                f"{run} is trained again, and {store.folder} has {count} result(s) from its earlier weights. "
                "With other hardware or another JAX it becomes another network, and a table would mix the two. "
                "In that case, use an empty --store."
            )


def _rests_on(spec: Any, run: dict[str, Any]) -> bool:
    """Whether `spec` names the run anywhere, other than untrained."""
    if spec in ([run, 0], {"type": Checkpoint.__name__, "run": run, "epoch": 0}):
        return False
    parts = spec.values() if isinstance(spec, dict) else spec if isinstance(spec, list) else ()
    return spec == run or any(_rests_on(part, run) for part in parts)
