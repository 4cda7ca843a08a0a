"""A convolution as a sum over its filter's taps, each of which meets a shifted slice of the input. NHWC and HWIO."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from advbias._engine.padding import Padding
from advbias._engine.sums import summed

Pair = tuple[int, ...]


class Geometry(NamedTuple):
    """`spacing` spreads out the input, and `dilation` the filter."""

    strides: Pair
    padding: Padding
    spacing: Pair = (1, 1)
    dilation: Pair = (1, 1)

    def size(self, inputs: Pair, taps: Pair) -> Pair:
        """The height and width of the result."""
        return tuple(
            max(0, ((n - 1) * spacing + sum(pad) - (k - 1) * dilation) // stride + 1)
            for n, k, stride, pad, spacing, dilation in zip(inputs, taps, *self, strict=True)
        )


class Overlap(NamedTuple):
    """Along one axis: a tap, the inputs that it reads, and the outputs that they feed."""

    tap: int
    read: slice
    fed: slice


def overlaps(inputs: Pair, taps: Pair, size: Pair, geometry: Geometry) -> list[tuple[Overlap, ...]]:
    """Those of all axes, for each tap that meets more than padding. The input has no `spacing`."""

    def along(axis: int) -> list[Overlap]:
        stride, found = geometry.strides[axis], []
        for tap in range(taps[axis]):
            shift = tap * geometry.dilation[axis] - geometry.padding[axis][0]
            first, last = max(0, -(shift // stride)), min(size[axis] - 1, (inputs[axis] - 1 - shift) // stride)
            read = slice(first * stride + shift, last * stride + shift + 1, stride)
            found += [Overlap(tap, read, slice(first, last + 1, 1))] * (first <= last)
        return found

    return list(itertools.product(*map(along, range(len(taps)))))


def convolve(x: jax.Array, w: jax.Array, live: list[tuple[Overlap, ...]], size: Pair) -> jax.Array:
    """One matrix product for each tap, and none with padding."""
    y = jnp.zeros((len(x), *size, w.shape[3]), x.dtype)
    for row, column in live:
        y += padded(_cut(x, row.read, column.read) @ w[row.tap, column.tap], _around((row, column), size))
    return y


def _around(tap: tuple[Overlap, ...], size: Pair) -> Padding:
    """The outputs that a tap does not feed."""
    return [(axis.fed.start, n - axis.fed.stop) for axis, n in zip(tap, size, strict=True)]


def depthwise(x: jax.Array, w: jax.Array, geometry: Geometry, stored: Pair = (0, 1, 2, 3)) -> jax.Array:
    """Each channel with a filter of its own, as one elementwise pass. The input has no `spacing`."""
    size = geometry.size(x.shape[1:3], w.shape[:2])
    live = overlaps(x.shape[1:3], w.shape[:2], size, geometry)
    if geometry.strides == (1, 1):
        x = padded(x, geometry.padding, stored)  # The pass will run in the model's own layout.
        terms = [_seen(x, (i.tap, j.tap), size, geometry) * w[i.tap, j.tap] for i, j in live]
    else:  # The padded input would be written out, and is several times the result.
        terms = [padded(_cut(x, i.read, j.read) * w[i.tap, j.tap], _around((i, j), size)) for i, j in live]
    return sum(terms, jnp.zeros((len(x), *size, x.shape[3]), x.dtype))


def depthwise_gradient(x: jax.Array, cotangent: jax.Array, taps: Pair, geometry: Geometry) -> jax.Array:
    """The gradient of `depthwise` in its filter."""
    found = dict.fromkeys(np.ndindex(*taps), jnp.zeros(x.shape[3], x.dtype))
    for row, column in overlaps(x.shape[1:3], taps, cotangent.shape[1:3], geometry):
        found[row.tap, column.tap] = summed(_cut(x, row.read, column.read) * _cut(cotangent, row.fed, column.fed))
    return jnp.stack(list(found.values())).reshape(*taps, 1, -1)


def filter_gradient_at_once(x: jax.Array, cotangent: jax.Array, taps: Pair, geometry: Geometry) -> jax.Array:
    """One matrix product, with what the taps see side by side as channels.

    Without a stride, the rows of taps shift the cotangent instead. That copies less, and makes the product square.
    """
    size, channels, shifts = cotangent.shape[1:3], x.shape[3], geometry.strides[0] == geometry.dilation[0] == 1
    if shifts:
        before, after = geometry.padding[0]
        moved = [padded(cotangent, [(k - before, taps[0] - 1 - k - after), (0, 0)]) for k in range(taps[0])]
        x, cotangent = padded(x, [(0, 0), geometry.padding[1]]), jnp.concatenate(moved, axis=3)
        seen = [_seen(x, (0, k), (x.shape[1], size[1]), geometry) for k in range(taps[1])]
    else:
        x = jax.lax.optimization_barrier(padded(x, geometry.padding))
        seen = [_seen(x, tap, size, geometry) for tap in np.ndindex(*taps)]
    product = jnp.tensordot(jnp.concatenate(seen, axis=3), cotangent, [(0, 1, 2)] * 2)
    by_rows = product.reshape(len(product), taps[0], -1).swapaxes(0, 1) if shifts else product
    return by_rows.reshape(*taps, channels, -1)


def padded(x: jax.Array, padding: Padding, stored: Pair = (0, 1, 2, 3)) -> jax.Array:
    """Negative padding crops. The result is written out with its axes in the `stored` order."""
    widths = [(0, 0, 0), *((*pad, 0) for pad in padding), (0, 0, 0)]
    x = jax.lax.pad(x.transpose(stored), jnp.zeros((), x.dtype), [widths[axis] for axis in stored])
    return x.transpose(np.argsort(stored))


def _seen(x: jax.Array, tap: Pair, size: Pair, geometry: Geometry) -> jax.Array:
    """What a tap sees of the padded input, from each position of the result."""
    axes = zip(tap, size, geometry.strides, geometry.dilation, strict=True)
    return _cut(x, *(slice(k * apart, k * apart + (n - 1) * stride + 1, stride) for k, n, stride, apart in axes))


def _cut(x: jax.Array, rows: slice, columns: slice) -> jax.Array:
    """Indexing with a step would be a gather."""
    stops = (len(x), rows.stop, columns.stop, x.shape[3])
    return jax.lax.slice(x, (0, rows.start, columns.start, 0), stops, (1, rows.step, columns.step, 1))
