"""Sums over a large batch, as in batch norm. XLA writes out what it is to add up, and then takes it in scalar loops.

A sum of a few whole slices is one elementwise pass instead, into which XLA fuses whatever makes the terms.
"""

import math

import jax
import jax.numpy as jnp

from advbias._engine.program import Op, Program

_SLICES = 8
_COLUMNS = 64  # A product with fewer is slow.
_WORTHWHILE = 2**16  # Numbers.


def is_over_positions(op: Op, program: Program) -> bool:
    """Whether it adds up a large float32 array of images, all but its last axis."""
    if op.primitive.name != "reduce_sum" or tuple(op.params["axes"]) != (0, 1, 2):
        return False
    x = program.types[op.inputs[0]]
    return x.ndim == 4 and x.dtype == jnp.float32 and x.size >= _WORTHWHILE


def summed(x: jax.Array) -> jax.Array:
    """A matrix product takes the rest. It has two rows, as XLA would fuse one, or a sum, into a scalar loop again."""
    rows, channels = x.size // x.shape[3], x.shape[3]
    count = math.gcd(rows, _SLICES)
    abreast = math.gcd(rows // count, max(1, _COLUMNS // channels))
    rest = x.reshape(count, -1).sum(axis=0).reshape(-1, abreast * channels)
    return jax.lax.optimization_barrier(jnp.ones((2, len(rest)), x.dtype) @ rest)[0].reshape(-1, channels).sum(axis=0)
