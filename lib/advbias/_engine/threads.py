"""Independent pieces of work, one on each CPU core. Small pieces side by side beat large ones spread over the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

# JAX keeps these for each thread. A worker without them would compute other numbers, or compile again.
SETTINGS = (jax.enable_x64, jax.default_device, jax.default_matmul_precision, jax.threefry_partitionable)


def on_cpu() -> bool:
    """Whether JAX computes on the CPU here, `jax.default_device` considered."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(
    fn: Callable[[Item], Result], items: Iterable[Item], workers: int, pool: ThreadPoolExecutor | None = None
) -> Iterator[Result]:
    """The results in order, so that sums of them do not depend on timing. At most 2·workers wait to be taken.

    Starting threads takes about a millisecond, so a caller with many short jobs keeps a `pool` of its own.
    """
    if workers == 1:
        yield from map(fn, items)
        return
    settings = [(setting, setting.value) for setting in SETTINGS]

    def call(item: Item) -> Result:
        with ExitStack() as scope:
            for setting, value in settings:
                scope.enter_context(setting(value))
            return jax.block_until_ready(fn(item))

    with nullcontext(pool) if pool else ThreadPoolExecutor(workers) as running:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(running.submit(call, item))
            if len(pending) == 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
