"""Noticing the examples for which the route by positions would round much worse than plain Jacobians do.

A weight's gradient is Σ_p a[p] ⊗ d[p]. If its terms are r times as large as their sum, forming it loses a factor r in
accuracy, but the route by positions loses r². Each example's terms are measured here against its kernel with itself.
That costs as much as one more column of the kernel.
"""

import numpy as np

from advbias._engine.ntk import Array, contraction
from advbias._engine.ntk.contraction import Tile
from advbias._engine.ntk.layers import Layer
from advbias._engine.ntk.plan import Plan, even_slices

_MOST = 8  # The largest r². ResNets, plain convolutional networks and transformers start below 1.


def doubts(plan: Plan, tiles: dict[Layer, Tile], whole: Array) -> list[Array]:
    """For each layer that goes by positions, whether some example rules that out.

    `whole` has the squared lengths of the gradients that are held whole, as (classes, examples).
    """
    info = np.finfo(whole.dtype)
    floor = info.tiny / info.eps  # A square that underflows is off by as much as one of this size that rounds.
    with np.errstate(over="ignore", invalid="ignore"):
        measured = [_square_and_terms(plan, layer, tiles[layer], floor) for layer in plan.by_positions]
        # The layers that go by gradients would only add to it.
        diagonal = whole + sum(square for square, _ in measured) + 2**30 * floor
        return [~(terms < _MOST * diagonal).all() for _, terms in measured]


def _square_and_terms(plan: Plan, layer: Layer, tile: Tile, floor: float) -> tuple[Array, Array]:
    """‖Σ_p a[p] ⊗ d[p]‖² and Σ_p ‖a[p] ⊗ d[p]‖², each as (classes, examples)."""
    xp, squares, terms = tile.d.__array_namespace__(), [], []
    for rows in even_slices(len(tile.a), max(1, plan.position_tile(layer))):
        patches, cotangents = contraction.own_positions(layer, Tile(tile.a[rows], tile.d[:, rows]))
        squares.append(xp.einsum("ipq,cipq->ci", patches, cotangents))
        terms.append(((patches.diagonal(0, -2, -1) + floor) * (cotangents.diagonal(0, -2, -1) + floor)).sum(axis=-1))
    return xp.hstack(squares), xp.hstack(terms)
