"""Letting a training step write its activations into the last step's arrays.

XLA allocates a step's temporaries as one block. From 32 MB on, glibc maps that afresh for each call, and page faults
then take a quarter of the step. Arrays that are returned, and donated to the next call, stay out of the block.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from advbias._engine import xla
from advbias._engine.program import Program, Slot

_WORTHWHILE = 2**24  # Bytes. With fewer activations, the whole block is small enough to be used again.
_NHWC = (0, 3, 1, 2)


def activations(program: Program) -> list[Slot]:
    """The inputs and results of convolutions that wait for the filter gradients, if they are large.

    In another layout than NHWC, returning them would cost a transposition.
    """
    found: set[Slot] = set()
    for k, op in enumerate(program.ops):
        if op.primitive.name != "conv_general_dilated":
            continue
        (batch, channel, *_), _, _ = axes = op.params["dimension_numbers"]
        if batch > channel:
            waiting = found.intersection(slot for later in program.ops[k:] for slot in later.inputs)
            slots = sorted(waiting.difference(program.closure, program.arguments))
            size = sum(program.types[slot].size * program.types[slot].dtype.itemsize for slot in slots)
            return slots if size >= _WORTHWHILE else []
        if axes[0] == axes[2] == _NHWC:
            found |= {op.inputs[0], *op.outputs}
    return []


def executables(early: Program, late: Program, count: int) -> tuple[Callable[..., Any], Callable[..., list[Any]]]:
    """To prepare and to run a program whose last `count` outputs are only there to be recycled.

    They belong to what is prepared, so they are freed with the job.
    """
    prepare = xla.jit(early.run)
    step = xla.jit(lambda closure, arguments, _: late.run(closure, arguments), donate_argnums=2, keep_unused=True)

    def run(prepared: tuple[list[Any], list[Any]], arguments: list[Any]) -> list[Any]:
        closure, spares = prepared
        spare = spares.pop() if spares else [jnp.zeros_like(late.types[slot]) for slot in late.outputs[-count:]]
        outputs = step(closure, arguments, spare)
        spares.append(outputs[-count:])
        return outputs[:-count]

    return lambda *inputs: (prepare(*inputs), []), run
