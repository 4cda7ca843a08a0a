"""3×3 convolutions by Winograd's minimal filtering F(4×4, 3×3), in NHWC and HWIO.

A 4×4 tile of the output is Aᵀ[(G·w·Gᵀ) ⊙ (Bᵀ·x·B)]A, from a 6×6 tile x of the input: 36 multiplications in place of
144 (Lavin and Gray, 2016). Summed over channels, the ⊙ becomes 36 matrix products. Rounding errors are about four
times those of the direct sum.
"""

import jax
import jax.numpy as jnp
import numpy as np

from advbias._engine.padding import Padding, cropped

TILE = 4


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at five points and at infinity.

    These points round about half as badly as the usual 0, ±1 and ±2.
    """
    return np.vstack([np.vander([0, 0.625, -0.625, 1.5, -1.5], terms, increasing=True), np.eye(terms)[-1]])


_AT, _G, _BT = _evaluation(4).T, _evaluation(3), np.linalg.inv(_evaluation(6)).T.round(14)


def transformed_filter(w: jax.Array) -> jax.Array:
    """(3, 3, I, O) to (36, I, O)."""
    return (_both_axes(_G) @ w.reshape(9, -1)).reshape(36, *w.shape[2:])


def convolve(x: jax.Array, filters: jax.Array, padding: Padding) -> jax.Array:
    """The convolution of x with a `transformed_filter`."""
    height, width = (size + sum(pad) - 2 for size, pad in zip(x.shape[1:3], padding, strict=True))
    rows, columns = -(-height // TILE), -(-width // TILE)
    products = _transformed(_BT, x, padding, rows, columns) @ filters
    tiles = (_both_axes(_AT) @ products.reshape(36, -1)).reshape(TILE, TILE, len(x), rows, columns, -1)
    y = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(len(x), TILE * rows, TILE * columns, -1)[:, :height, :width]
    # On a black background the true result is exactly 0, where rounding noise would open a ReLU's gate.
    active, padding, _ = cropped(jnp.abs(x) @ np.ones((x.shape[3], 1), x.dtype), padding, (1, 1))
    active = jax.lax.reduce_window(active, 0.0, jax.lax.add, (1, 3, 3, 1), (1,) * 4, [(0, 0), *padding, (0, 0)])
    return jnp.where(active == 0, 0, y)


def transformed_gradient(x: jax.Array, cotangent: jax.Array, padding: Padding) -> jax.Array:
    """The gradient in the `transformed_filter`, (36, I, O). It adds up over parts of a batch."""
    rows, columns = (-(-size // TILE) for size in cotangent.shape[1:3])
    spread = _transformed(_AT.T, cotangent, ((0, 0), (0, 0)), rows, columns)
    return _transformed(_BT, x, padding, rows, columns).mT @ spread


def filter_gradient(transformed: jax.Array) -> jax.Array:
    """(36, I, O) to (3, 3, I, O)."""
    return (_both_axes(_G).T @ transformed.reshape(36, -1)).reshape(3, 3, *transformed.shape[1:])


def _both_axes(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix).astype(np.float32)


def _transformed(matrix: np.ndarray, x: jax.Array, padding: Padding, rows: int, columns: int) -> jax.Array:
    """(36, tiles, I). The barriers keep XLA from fusing the passes, which would repeat each for every use."""
    span = matrix.shape[1]
    for axis, count in ((1, rows), (2, columns)):
        before = padding[axis - 1][0]
        widths = [(0, 0, 0)] * 4
        widths[axis] = (before, TILE * (count - 1) + span - before - x.shape[axis], 0)
        x = jax.lax.pad(x, jnp.zeros((), x.dtype), widths)
    for axis, count in ((-2, columns), (-3, rows)):
        x = jax.lax.optimization_barrier(x)
        taps = [jax.lax.slice_in_dim(x, k, k + TILE * (count - 1) + 1, TILE, x.ndim + axis) for k in range(span)]
        x = jnp.stack([sum(float(c) * tap for c, tap in zip(row, taps, strict=True) if c) for row in matrix])
    return x.reshape(36, -1, x.shape[-1])
