"""Carrying out a plan: filling blocks with factors, and contracting pairs of blocks into the kernel."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbias._engine.compiling import occasion, staged
from advbias._engine.ntk import Array, contraction, rounding
from advbias._engine.ntk.contraction import Tile, written
from advbias._engine.ntk.layers import Layer
from advbias._engine.ntk.plan import Plan, even_slices
from advbias._engine.threads import map_in_threads

Contraction = Callable[[Tile, Tile], Array]


@dataclass(frozen=True, eq=False)
class Block:
    rows: slice
    classes: slice
    flat: Tile  # Whole gradients, as `d`, of shape (classes, examples, size).
    layers: dict[Layer, Tile]
    doubtful: frozenset[Layer]  # Those that must not go by positions.


@dataclass(frozen=True)
class Steps:
    """On a CPU a step runs in NumPy. Elsewhere it is compiled whole, and traced once for all that have its key."""

    plan: Plan
    ready: dict[Any, Any]

    def __call__(self, key: Any, step: Callable[..., Any], given: Any, *donated: Any) -> Any:
        if self.plan.job.cpu or key is None:
            return step(given, *donated)
        if (key := (key, occasion((given, donated)))) not in self.ready:
            self.ready[key] = staged(step, given, *donated, donate=True)
        return self.ready[key](given)(*donated)


def fill(steps: Steps, factors: Callable, x: Any, rows: slice, classes: slice, dtype: np.dtype) -> Block:
    """The block of these rows of x. `factors` is the model's, compiled for a whole chunk and block of classes."""
    plan, size = steps.plan, rows.stop - rows.start
    xp, chunk, held = np if plan.job.cpu else jnp, plan.chunk, plan.held
    selectors = np.float32(np.arange(plan.job.model.classes) == classes.start + np.arange(plan.block_classes)[:, None])
    count = (classes.stop - classes.start, size)
    # The buffers come first and are filled in place: joining chunks afterwards would need the memory twice.
    types: dict[str, tuple[tuple[int, ...], np.dtype]] = {"flat": ((*count, plan.flat_size), dtype)}
    for k, layer in enumerate(held):
        channels, kind = (1, np.dtype(np.int32)) if layer.is_table else (layer.input.channels, dtype)
        types[f"a{k}"] = (size, *layer.input.grid, channels), kind
        types[f"d{k}"] = (*count, layer.output.positions, layer.output.channels), dtype
    buffers = steps(("empty", count), lambda _: {name: xp.empty(*each) for name, each in types.items()}, ())

    def fill_chunk(start: int) -> list[Any]:
        picked, taken = rows.start + np.arange(start, start + chunk) % size, (count[0], min(chunk, size - start))
        found = factors(jax.tree.map(lambda leaf: leaf[picked], x), selectors)
        filled, doubts = steps(("store", taken), partial(_stored, plan, taken), (start, *found), buffers)
        buffers.update(filled)
        return jax.device_get(doubts)

    first, *rest = range(0, size, chunk)
    found = [fill_chunk(first)]  # Alone, so that only one thread compiles.
    doubts = np.any([*found, *map_in_threads(fill_chunk, rest, plan.workers)], axis=0)
    layers = {layer: Tile(buffers[f"a{k}"], buffers[f"d{k}"]) for k, layer in enumerate(held)}
    doubtful = frozenset(itertools.compress(plan.by_positions, doubts))
    return Block(rows, classes, Tile(None, buffers["flat"]), layers, doubtful)


def _stored(plan: Plan, count: tuple[int, int], found: Any, buffers: dict[str, Array]) -> tuple[Any, Any]:
    """The buffers with so many classes and examples of a chunk's factors, and the doubts about those."""
    xp, (classes, rows), dtype = np if plan.job.cpu else jnp, count, buffers["flat"].dtype
    layers, (start, inputs, *of_classes) = plan.job.model.paths, found
    inputs = [xp.asarray(a, None if layer.is_table else dtype)[:rows] for layer, a in zip(layers, inputs, strict=True)]
    cotangents, gradients = jax.tree.map(lambda d: xp.asarray(d, dtype)[:rows, :classes].swapaxes(0, 1), of_classes)
    tiles, end, squares = dict(zip(layers, map(Tile, inputs, cotangents), strict=True)), 0, xp.zeros(count, dtype)
    for k, layer in enumerate(plan.held):
        buffers[f"a{k}"] = written(buffers[f"a{k}"], [start], tiles[layer].a)
        buffers[f"d{k}"] = written(buffers[f"d{k}"], [0, start], tiles[layer].d)
    windows = ((layer, offset) for layer in plan.formed for offset in range(len(layer.offsets)))
    formed = (contraction.window(layer, tiles[layer].a, offset) @ tiles[layer].d for layer, offset in windows)
    for piece in itertools.chain(gradients, formed):
        buffers["flat"] = written(buffers["flat"], [0, start, end], piece := piece.reshape(*count, -1))
        end, squares = end + piece.shape[2], squares + xp.einsum("cik,cik->ci", piece, piece)
    return buffers, rounding.doubts(plan, tiles, squares)


def contract(steps: Steps, left: Block, right: Block, kernel: np.ndarray) -> None:
    """Add the two blocks' entries to `kernel`, of shape (classes or 1, classes or 1, rows, columns).

    A symmetric kernel also gets the mirror image of each entry, which is then never computed.
    """
    plan, outputs, whole = steps.plan, steps.plan.job.outputs, slice(None)
    classes = (whole if outputs == "mean" else left.classes, right.classes if outputs == "full" else whole)
    part = kernel[(*classes, left.rows, right.rows)]
    flipped = kernel.transpose((1, 0, 3, 2) if outputs == "full" else (0, 1, 3, 2))
    mirror = flipped[(*classes, left.rows, right.rows)] if plan.job.symmetric else None

    def work(task: tuple[Any, Contraction, Tile, Tile, slice, slice]) -> tuple[slice, slice, np.ndarray]:
        key, route, one, other, rows, columns = task
        sizes = rows.stop - rows.start, None if left is right and rows == columns else columns.stop - columns.start
        sides = one, rows.start, other, columns.start
        return rows, columns, np.asarray(steps(key and (key, sizes), partial(_between, route, *sizes), sides))

    for rows, columns, values in map_in_threads(work, _tasks(plan, left, right), plan.workers):
        part[..., rows, columns] += values
        if mirror is not None and not (left is right and rows == columns):
            mirror[..., rows, columns] += values


def _between(route: Contraction, rows: int, columns: int | None, sides: tuple[Tile, Any, Tile, Any]) -> Array:
    """The route for so many examples of each side, from its start. Without `columns`, the left ones meet themselves."""
    one = _rows_of(*sides[:2], rows)
    return route(one, one if columns is None else _rows_of(*sides[2:], columns))


def _rows_of(tile: Tile, start: Any, count: int) -> Tile:
    if isinstance(tile.d, np.ndarray):
        return Tile(None if tile.a is None else tile.a[start : start + count], tile.d[:, start : start + count])
    cut = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=count)
    return Tile(None if tile.a is None else cut(tile.a), cut(tile.d, axis=1))


def _tasks(plan: Plan, left: Block, right: Block) -> Iterator[tuple[Any, Contraction, Tile, Tile, slice, slice]]:
    for key, route, layer, size in _routes(plan, left.doubtful | right.doubtful):
        one, other = (block.flat if layer is None else block.layers[layer] for block in (left, right))
        for rows, columns in itertools.product(*(even_slices(tile.d.shape[1], size) for tile in (one, other))):
            if left is not right or rows.start <= columns.start:
                yield key, route, one, other, rows, columns


def _routes(plan: Plan, doubtful: frozenset[Layer]) -> Iterator[tuple[Any, Contraction, Layer | None, int]]:
    """Each way to contract, with its key for `Steps`, its layer and its tile's size. Large tasks come first."""
    outputs = plan.job.outputs
    if plan.flat_size:
        yield "flat", lambda one, other: contraction.products(one.d, other.d, outputs), None, plan.tile()
    for layer in (*plan.by_gradients, *(each for each in plan.by_positions if each in doubtful)):
        (size, channels), every = plan.gradient_tile(layer), range(len(layer.offsets))
        for offsets in [every[k : k + 1] for k in every] if plan.job.cpu else [every]:
            route = partial(contraction.through_gradients, layer, offsets, channels, outputs)
            yield ("gradients", layer.form), route, layer, size
    for layer in (each for each in plan.by_positions if each not in doubtful):
        route = partial(contraction.through_positions, layer, outputs)
        yield ("positions", layer.form), route, layer, max(1, plan.position_tile(layer))
    for layer in plan.job.model.tables:
        size = plan.tile(per_row=3 * plan.block_classes * layer.output.size)
        yield None, partial(contraction.through_tokens, outputs), layer, max(1, size)
