"""Repeating a step on parts of a batch side by side. On a CPU, convolutions then keep every core busy."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from advbias._engine import threads
from advbias._engine.compiling import occasion, staged
from advbias._engine.padding import with_safe_padding
from advbias._engine.program import Op, trace

_FEWEST, _MOST = 32, 64  # Examples in a part.


def part_size(count: int) -> int:
    """How many of so many examples to take at a time: all of them on an accelerator."""
    cores = threads.cores()
    parts = min(cores * math.ceil(count / (cores * _MOST)), count // _FEWEST)
    return math.ceil(count / parts) if parts > 1 and threads.on_cpu() else count


def repeated(
    step: Callable[..., Any], weights: Any, times: int, batch: Sequence[Any], settings: Any, size: int, notes: dict
) -> Any:
    """Apply `z, _ = step(weights, z, *rest, *settings)` so many times, with `z, *rest = batch`, `size` rows at a time.

    The step's second result holds the model's answers, which the engine then takes care not to change. Calls that share
    their `notes` must have the same step, which is then traced only once.
    """
    if isinstance(jax.numpy.zeros(()), Tracer):  # Under jit, a Python loop would be compiled step by step.
        return _in_a_loop(partial(step, weights), times, batch[0], [*batch[1:], *settings])
    count = len(batch[0])

    def part(start: int) -> Sequence[Any]:
        rows = np.arange(start, start + size) % count  # The last part wraps around, so that all have one shape.
        return batch if size == count else jax.tree.map(lambda each: np.asarray(each)[rows], batch)

    arguments = weights, *part(0), *settings
    if (key := occasion(arguments)) not in notes:
        notes[key] = staged(step, *arguments, recycle=True)
    advance = notes[key](weights)

    def finish(start: int) -> Any:
        z, *rest = part(start)
        for _ in range(times):
            z, _ = advance(z, *rest, *settings)
        return z

    if size == count:
        return finish(0)
    results = threads.map_in_threads(finish, range(0, count, size), threads.cores())
    return jax.device_put(np.concatenate(list(results))[:count])


def _in_a_loop(step: Callable[..., Any], times: int, z: Any, rest: Sequence[Any]) -> Any:
    program, closure, _ = trace(step, z, *rest)
    closure, z, rest = jax.lax.stop_gradient((closure, z, jax.tree.leaves(rest)))
    apply = with_safe_padding if threads.on_cpu() else Op.__call__
    return jax.lax.fori_loop(0, times, lambda _, z: program.run(closure, [z, *rest], apply)[0], z)
