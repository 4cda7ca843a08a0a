"""Noticing the examples for which a fast route would round much worse than plain Jacobians do.

A weight's gradient is Σ_p a[p] ⊗ d[p]. If its terms are r times as large as their sum, forming it loses a factor r in
accuracy, but the route by positions loses r², and Winograd's larger errors in d grow by r too. Each example's terms are
measured here against its kernel with itself. That costs as much as one more column of the kernel.
"""

from typing import NamedTuple

import numpy as np

from advbias._engine.ntk import Array, contraction
from advbias._engine.ntk.contraction import Tile
from advbias._engine.ntk.layers import Layer
from advbias._engine.ntk.plan import Plan, even_slices

# The largest r² that each may meet. ResNets, plain convolutional networks and transformers start below 1 and 4.
_POSITIONS, _WINOGRAD = 8, 256


class Doubts(NamedTuple):
    layers: frozenset[Layer]  # Those that must not go by positions.
    winograd: bool  # Whether the cotangents must come from direct convolutions.


def doubts(plan: Plan, tiles: dict[Layer, Tile], whole: Array) -> list[Array]:
    """For each layer that goes by positions, and then for Winograd's form: whether some example rules it out.

    `whole` has the squared lengths of the gradients that are held whole, as (classes, examples).
    """
    xp, info = whole.__array_namespace__(), np.finfo(whole.dtype)
    floor = info.tiny / info.eps  # A square that underflows is off by as much as one of this size that rounds.
    with np.errstate(over="ignore", invalid="ignore"):
        measured = [_square_and_terms(plan, layer, tiles[layer], floor) for layer in plan.by_positions]
        # The layers that go by gradients would only add to it.
        diagonal = whole + sum(square for square, _ in measured) + 2**30 * floor
        spread = [layer for layer in tiles if plan.job.winograd and layer.output.positions > 1 and not layer.is_table]
        is_near = xp.asarray([(_reach(layer, tiles[layer]) < _WINOGRAD * diagonal).all() for layer in spread]).all()
        return [*(~(terms < _POSITIONS * diagonal).all() for _, terms in measured), ~is_near]


def _square_and_terms(plan: Plan, layer: Layer, tile: Tile, floor: float) -> tuple[Array, Array]:
    """‖Σ_p a[p] ⊗ d[p]‖² and Σ_p ‖a[p] ⊗ d[p]‖², each as (classes, examples)."""
    xp, sums, terms = tile.d.__array_namespace__(), [], []
    for rows in even_slices(len(tile.a), max(1, plan.position_tile(layer))):
        patches, cotangents = contraction.own_positions(layer, Tile(tile.a[rows], tile.d[:, rows]))
        sums.append(xp.einsum("ipq,cipq->ci", patches, cotangents))
        terms.append(((patches.diagonal(0, -2, -1) + floor) * (cotangents.diagonal(0, -2, -1) + floor)).sum(axis=-1))
    return xp.hstack(sums), xp.hstack(terms)


def _reach(layer: Layer, tile: Tile) -> Array:
    """A bound on Σ_p ‖a[p] ⊗ d[p]‖² wherever each d[p] lies: Winograd spreads its error over its neighbours."""
    return len(layer.offsets) * squares(tile.a).reshape(len(tile.a), -1).max(axis=1) * squares(tile.d).sum(axis=-1)


def squares(values: Array) -> Array:
    return values.__array_namespace__().einsum("...k,...k->...", values, values)
