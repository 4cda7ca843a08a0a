"""A layer's share of the kernel, between two tiles of examples, by each of three exact routes.

Inputs `a` have shape (examples, *grid, channels), and cotangents `d` (classes, examples, positions, channels).
The arrays are NumPy's on a CPU, as its `a @ a.T` does half the work, and JAX's elsewhere.
On the diagonal, callers pass the very same object for both tiles.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import iadd
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from advbias._engine.ntk import Array
from advbias._engine.ntk.layers import Layer, Region
from advbias._engine.ntk.plan import even_slices


class Tile(NamedTuple):
    a: Array
    d: Array


def products(u: Array, v: Array, outputs: str) -> Array:
    """Inner products of rows, from (classes, rows, size): (classes, classes', rows, rows') if `outputs` is "full",
    (classes, 1, rows, rows') for "per_class", and their sum over the classes, (1, 1, rows, rows'), for "mean"."""
    if outputs == "full":
        return u[:, None] @ v[None].mT
    if outputs == "per_class":
        return (u @ v.mT)[:, None]
    return _looped(len(u) - 1, lambda k, total: iadd(total, u[k + 1] @ v[k + 1].T), u[0] @ v[0].T)[None, None]


def window(layer: Layer, a: Array, offset: int) -> Array:
    """What each output position reads at this offset of the filter, as (examples, input channels, positions)."""
    read, fed = ((slice(None), *region) for region in layer.offsets[offset])
    seen, shape = a[read], (len(a), *layer.output.grid, a.shape[-1])
    if seen.shape != shape:
        seen = written(a.__array_namespace__().zeros(shape, a.dtype), [each.start or 0 for each in fed], seen)
    return seen.reshape(len(a), -1, a.shape[-1]).mT


def through_gradients(layer: Layer, offsets: range, channels: int, outputs: str, left: Tile, right: Tile) -> Array:
    """Form the weight gradients, for one offset and so many input channels at a time, and multiply them."""
    return sum(_of_offset(layer, offset, channels, outputs, left, right) for offset in offsets)


def _of_offset(layer: Layer, offset: int, channels: int, outputs: str, left: Tile, right: Tile) -> Array:
    windows = _for_both(lambda tile: Tile(window(layer, tile.a, offset), tile.d), left, right)

    def gradients(k: Any, piece: slice, tile: Tile) -> Array:
        formed = tile.a[:, piece] @ (tile.d if k is None else tile.d[k][None])
        return formed.reshape(*formed.shape[:2], -1)

    def share(k: Any) -> Array:
        pieces = even_slices(layer.input.channels, channels)
        return sum(products(*_for_both(partial(gradients, k, piece), *windows), outputs) for piece in pieces)

    if outputs == "full":
        return share(None)
    # One class at a time leaves room for more channels, and each slice of channels reads all the cotangents again.
    classes, shape = len(left.d), (len(left.a), len(right.a))
    total = left.d.__array_namespace__().zeros((1 if outputs == "mean" else classes, 1, *shape), left.d.dtype)
    return _looped(
        classes,
        lambda k, so_far: iadd(so_far, share(k)) if outputs == "mean" else written(so_far, [k], share(k)),
        total,
    )


def _looped(count: int, step: Callable[[Any, Array], Array], total: Array) -> Array:
    """JAX would compile each turn of a Python loop."""
    if isinstance(total, np.ndarray):
        return reduce(lambda total, k: step(k, total), range(count), total)
    return jax.lax.fori_loop(0, count, step, total)


def through_positions(layer: Layer, outputs: str, left: Tile, right: Tile) -> Array:
    """Σ_{p,p'} (Σ_k a[p + k]·a'[p' + k]) (d[p]·d'[p']), with no weight gradient at all.

    Positions come before examples in both Gram matrices, so that the sums run over long contiguous rows.
    """
    xp, rows, columns, positions = left.a.__array_namespace__(), len(left.a), len(right.a), layer.output.positions

    def pixels(region: Region) -> Array:
        grid, channels = left.a[:, *region].shape[1:-1], layer.input.channels
        a, a_ = _for_both(lambda tile: xp.moveaxis(tile.a[:, *region], 0, -2).reshape(-1, channels), left, right)
        return (a @ a_.T).reshape(*grid, rows, *grid, columns)

    d, d_ = _for_both(lambda tile: xp.moveaxis(tile.d, 1, 2).reshape(len(tile.d), -1, tile.d.shape[-1]), left, right)
    patches = _summed_over_offsets(layer, pixels, (*layer.output.grid, rows, *layer.output.grid, columns))
    cotangents = products(d, d_, outputs)
    pairs = (positions, rows, positions, columns)
    return xp.einsum("piqj,cepiqj->ceij", patches.reshape(pairs), cotangents.reshape(*cotangents.shape[:2], *pairs))


def through_tokens(outputs: str, left: Tile, right: Tile) -> np.ndarray:
    """A table's gradients are zero outside the rows that were looked up, so only those that both sides read count."""
    one, other = _for_both(_by_row, left, right)
    total = np.array(products(left.d[:, :, 0, :0], right.d[:, :, 0, :0], outputs))  # Zeros.
    for row in sorted(one.keys() & other.keys()):
        (examples, u), (examples_, v) = one[row], other[row]
        total[..., examples[:, None], examples_] += products(u, v, outputs)
    return total


def _by_row(tile: Tile) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each row of a table, the examples that read it, and their gradients in it: (classes, examples, channels)."""
    a, d = np.asarray(tile.a, np.int64)[..., 0], np.asarray(tile.d)
    pairs, places = np.unique(a * len(a) + np.arange(len(a))[:, None], return_inverse=True)
    summing = sparse.csr_array((np.ones(a.size, d.dtype), (places.ravel(), np.arange(a.size))))
    gradients = np.stack([summing @ each.reshape(a.size, -1) for each in d])
    rows, starts = np.unique(pairs // len(a), return_index=True)
    parts = zip(np.split(pairs % len(a), starts[1:]), np.split(gradients, starts[1:], axis=1), strict=True)
    return dict(zip(rows.tolist(), parts, strict=True))


def own_positions(layer: Layer, tile: Tile) -> tuple[Array, Array]:
    """Its two Gram matrices for each example with itself: (examples, p, p') and (classes, examples, p, p')."""
    rows, positions = len(tile.a), layer.output.positions

    def pixels(region: Region) -> Array:
        grid, a = tile.a[:, *region].shape[1:-1], tile.a[:, *region].reshape(rows, -1, layer.input.channels)
        return (a @ a.mT).swapaxes(0, 1).reshape(*grid, rows, *grid, 1)

    patches = _summed_over_offsets(layer, pixels, (*layer.output.grid, rows, *layer.output.grid, 1))
    return patches.reshape(positions, rows, positions).swapaxes(0, 1), tile.d @ tile.d.mT


def _summed_over_offsets(layer: Layer, pixels: Callable[[Region], Array], shape: tuple[int, ...]) -> Array:
    """Inner products of patches, from those of the single pixels in a region.

    With a stride s, an offset reads every s-th pixel on both sides. So only pixels of one phase are ever paired.
    """
    if len(layer.offsets) == 1 and (whole := pixels(layer.offsets[0][0])).shape == shape:
        return whole
    total = None
    for phase, offsets in itertools.groupby(sorted(layer.offsets, key=_phase), _phase):
        pairs = pixels(tuple(slice(start, None, step) for start, step in phase))
        total = pairs.__array_namespace__().zeros(shape, pairs.dtype) if total is None else total
        for read, fed in offsets:
            seen = tuple(slice(s.start // s.step, (s.stop - 1) // s.step + 1) if s.step else s for s in read)
            if isinstance(total, np.ndarray):
                total[_twice(fed)] += pairs[_twice(seen)]
            else:
                total = total.at[_twice(fed)].add(pairs[_twice(seen)])
    return total


def _phase(offset: tuple[Region, Region]) -> list[tuple[int, int]]:
    return [(s.start % s.step, s.step) if s.step else (0, 1) for s in offset[0]]


def _twice(region: Region) -> Region:
    return (*region, slice(None)) * 2


def _for_both(fn: Callable[[Tile], Any], left: Tile, right: Tile) -> tuple[Any, Any]:
    first = fn(left)
    return first, first if right is left else fn(right)


def written(buffer: Array, starts: Sequence[Any], values: Array) -> Array:
    """`buffer` with `values` from `starts` on, along its first axes. Use only the result afterwards."""
    if isinstance(buffer, np.ndarray):
        buffer[tuple(slice(start, start + n) for start, n in zip(starts, values.shape, strict=False))] = values
        return buffer
    return jax.lax.dynamic_update_slice(buffer, values, [*starts, *[0] * (buffer.ndim - len(starts))])
