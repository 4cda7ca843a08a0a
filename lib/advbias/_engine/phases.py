"""The input gradient of a strided convolution, without multiplying by the zeros that are put between its inputs.

With a spacing of s, outputs r, r + s, r + 2s, ... along an axis meet real inputs only at every s-th tap. So each
phase r is a small convolution. Arrays are NHWC, filters HWIO.
"""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from advbias._engine.taps import Geometry, Pair

Convolve = Callable[[jax.Array, jax.Array, Geometry], jax.Array]


def apart(convolve: Convolve, x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """One convolution for each phase."""
    size, counts = _sizes(x, w, geometry)
    padding, spacing = geometry.padding, geometry.spacing

    def along(axis: int, phase: int) -> tuple[slice, tuple[int, int]]:
        before, first = divmod(padding[axis][0] - phase, spacing[axis])
        taps = len(range(first, w.shape[axis], spacing[axis]))
        return slice(first, None, spacing[axis]), (before, counts[axis] + taps - 1 - x.shape[axis + 1] - before)

    phases, zeros = [], jnp.zeros((len(x), *counts, w.shape[3]), x.dtype)
    for row, column in itertools.product(*map(range, spacing)):
        (rows, row_pad), (columns, column_pad) = along(0, row), along(1, column)
        taps = w[rows, columns]
        phases.append(convolve(x, taps, Geometry((1, 1), (row_pad, column_pad))) if taps.size else zeros)
    lines = [jnp.stack(phases[k : k + spacing[1]], axis=3) for k in range(0, len(phases), spacing[1])]
    return _woven(jax.lax.optimization_barrier(jnp.stack(lines, axis=2)), size)


def together(convolve: Convolve, x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """One convolution, with the phases as its channels. Zeros make their filters equally large."""
    size, counts = _sizes(x, w, geometry)
    (down, across), widths, pads = geometry.spacing, [], []
    for axis, step in enumerate(geometry.spacing):
        before, first = divmod(geometry.padding[axis][0], step)
        taps = -(-(w.shape[axis] + step - 1 - first) // step)
        widths.append((step - 1 - first, (taps - 1) * step + 1 + first - w.shape[axis]))
        pads.append((before, counts[axis] + taps - 1 - x.shape[axis + 1] - before))
    w = jnp.pad(w, [*widths, (0, 0), (0, 0)])
    w = jnp.flip(w.reshape(len(w) // down, down, -1, across, *w.shape[2:]), (1, 3)).transpose(0, 2, 4, 1, 3, 5)
    y = convolve(x, w.reshape(*w.shape[:3], -1), Geometry((1, 1), pads))
    return _woven(y.reshape(len(x), *counts, down, across, -1).transpose(0, 1, 3, 2, 4, 5), size)


def _sizes(x: jax.Array, w: jax.Array, geometry: Geometry) -> tuple[Pair, Pair]:
    """Of the result, and of one phase."""
    size = geometry.size(x.shape[1:3], w.shape[:2])
    return size, tuple(-(-n // step) for n, step in zip(size, geometry.spacing, strict=True))


def _woven(phases: jax.Array, size: Pair) -> jax.Array:
    n, rows, down, columns, across, channels = phases.shape
    return phases.reshape(n, rows * down, columns * across, channels)[:, : size[0], : size[1]]
