"""Letting a step that is repeated work in the last step's memory.

XLA allocates a call's temporaries as one block. From 32 MB on, glibc maps that afresh for each call, and page faults
then take a quarter of the step. Arrays that are returned, and donated to the next call, stay out of the block. XLA also
keeps earlier temporaries in them, so it is enough to return the last of the values that can take turns in one array.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax.core import Tracer

from advbias._engine import xla
from advbias._engine.program import Program, Slot

_LARGE = 2**16  # Numbers. Smaller arrays can stay in the block.
_WORTHWHILE = 2**22  # With fewer numbers in all, the whole block is small enough to be used again.
_UNFUSED = {"scan", "dot_general", "conv_general_dilated"}


def spares(program: Program) -> list[Slot]:
    """The values to return, if they are large."""
    ends: dict[Slot, int] = {}
    for slot, (first, last) in sorted(_lifetimes(program).items(), key=lambda item: item[1]):
        size = program.types[slot].size
        if free := [other for other, end in ends.items() if end < first and program.types[other].size == size]:
            del ends[free[0]]
        ends[slot] = last
    return list(ends) if sum(program.types[slot].size for slot in ends) >= _WORTHWHILE else []


def _lifetimes(program: Program) -> dict[Slot, tuple[int, int]]:
    """When each large value that XLA writes out is made, and last read. It fuses the other values into their uses.

    It also starts all work as early as it can, so time is the depth in the program.
    """
    written = {slot for op in program.ops if op.primitive.name in _UNFUSED for slot in (*op.inputs, *op.outputs)}
    depths: dict[Slot, int] = {}
    sources: dict[Slot, set[Slot]] = {}
    spans: dict[Slot, tuple[int, int]] = {}
    for op in program.ops:
        now = max((depths.get(slot, 0) for slot in op.inputs), default=0) + (not written.isdisjoint(op.outputs))
        read = set[Slot]().union(*(sources.get(slot, ()) for slot in op.inputs))
        depths |= dict.fromkeys(op.outputs, now)
        spans |= {slot: (spans[slot][0], max(spans[slot][1], now)) for slot in read}
        for slot in (slot for slot in op.outputs if program.types[slot].size >= _LARGE):
            sources[slot] = {slot} if slot in written else read
            spans |= {slot: (now, now)} if slot in written else {}
    return spans


def runner(
    program: Program, kept: list[Slot], plain: Callable[..., list[Any]]
) -> Callable[[], Callable[..., list[Any]]]:
    """Each call of the result gives a `program.run` with spare arrays of its own, which are freed with it."""
    whole, count = replace(program, outputs=program.outputs + kept), len(program.outputs)
    step = xla.jit(lambda *inputs: whole.run(*inputs[:2]), donate_argnums=2, keep_unused=True)
    new = xla.jit(lambda: [jnp.zeros_like(program.types[slot]) for slot in kept])

    def run(idle: list[Any], closure: list[Any], arguments: list[Any]) -> list[Any]:
        if any(isinstance(each, Tracer) for each in (*closure, *arguments)):  # As under vmap. None may outlive it.
            return plain(closure, arguments)
        try:
            spare = idle.pop()
        except IndexError:  # Each thread needs its own.
            spare = new()
        outputs = step(closure, arguments, spare)
        idle.append(outputs[count:])
        return outputs[:count]

    return lambda: partial(run, [])
