"""Faster forms of the float32 2-D convolutions that XLA computes slowly on a CPU. Arrays are NHWC, filters HWIO."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbias._engine import bundles, groups, phases, taps, winograd
from advbias._engine.padding import safe, with_safe_padding
from advbias._engine.program import Op
from advbias._engine.taps import Geometry, Pair

_WORTHWHILE = 2**24  # With fewer multiplications, the longer compilation outweighs the gain.
_WORTH_BUNDLING = 2**21  # Bundles add little to the compilation, so they pay sooner.
_WORTH_PARTS = 2**19  # Numbers. However few its multiplications, XLA's filter gradient would transpose them all.
_PART = 2**17  # Numbers in a part of a batch that stays in the cache.
_PART_POSITIONS = 2048  # But with fewer positions than this, a matrix product waits for its filters.
_WINOGRAD_CHANNELS = 32  # With fewer, the transforms cost more than they save.
_WINOGRAD_POSITIONS = 512  # With fewer, reading the four times larger filters does.
_TAP_CHANNELS = 32  # With fewer, one tap's matrix product takes less time than adding up its result.
_TAP_SHARE = 0.62  # Of a convolution's products. With no more than these off the padding, skipping the rest pays.
_MOST_TAPS = 49  # Each that is written out adds to the compilation.
_NARROW = 8  # Fewer channels than this, as an image has, leave a vector register partly empty.


def with_fast_convolutions(op: Op, *values: Any, direct: bool = False) -> list[Any]:
    """The results of `op`, for `Program.run`. With `direct` they are plain sums of products, and never Winograd's."""
    if not _is_float32_2d(op, values):
        return with_safe_padding(op, *values)
    (batch, channel, *space), (outputs, inputs, *window), result_axes = op.params["dimension_numbers"]
    x, w = values[0].transpose(batch, *space, channel), values[1].transpose(*window, inputs, outputs)
    geometry = Geometry(*(op.params[name] for name in ("window_strides", "padding", "lhs_dilation", "rhs_dilation")))
    if 0 in geometry.size(x.shape[1:3], w.shape[:2]):
        return with_safe_padding(op, *values)
    # Autodiff writes a filter's gradient as a convolution whose batch is the channels, and so comes after them.
    plain = partial(_convolve, geometry=geometry, is_filter_gradient=batch > channel, direct=direct)
    y = _in_groups(plain, x, w, geometry, op)
    order = (result_axes[0], *result_axes[2:], result_axes[1])
    return [y.transpose([order.index(axis) for axis in range(4)])]


def _is_float32_2d(op: Op, values: tuple[Any, ...]) -> bool:
    return (
        op.primitive.name == "conv_general_dilated"
        and op.params["preferred_element_type"] in (None, jnp.dtype("float32"))
        and all(value.ndim == 4 and value.size and value.dtype == jnp.float32 for value in values)
    )


def _in_groups(plain: groups.Plain, x: jax.Array, w: jax.Array, geometry: Geometry, op: Op) -> jax.Array:
    of_channels, of_batch = op.params["feature_group_count"], op.params["batch_group_count"]
    (strides, _, spacing, dilation), (batch, channel, *space) = geometry, op.params["dimension_numbers"][0]
    if of_channels == of_batch == 1:
        return plain(x, w)
    if of_batch > 1:
        window = geometry.size(x.shape[1:3], w.shape[:2])
        if of_batch == len(x) == w.shape[3] and spacing == (1, 1) and math.prod(window) <= _MOST_TAPS:
            return _for_filter(taps.depthwise_gradient, x, w, geometry)
        return groups.over_batch(plain, x, w, of_batch)
    if of_channels == x.shape[3] == w.shape[3] and math.prod(w.shape[:2]) <= _MOST_TAPS:
        if spacing == (1, 1):
            return taps.depthwise(x, w, geometry, stored=tuple(np.argsort([batch, *space, channel])))
        if strides == dilation == (1, 1):
            return phases.apart(taps.depthwise, x, w, geometry)
    return groups.over_channels(plain, x, w, of_channels)


def _convolve(x: jax.Array, w: jax.Array, geometry: Geometry, is_filter_gradient: bool, direct: bool) -> jax.Array:
    strides, padding, spacing, dilation = geometry
    work = len(x) * math.prod(size := geometry.size(x.shape[1:3], w.shape[:2])) * w.size
    is_dense = spacing == dilation == (1, 1) and not is_filter_gradient
    if math.prod(w.shape[:2]) > max(math.prod(x.shape[1:3]), _MOST_TAPS * (w.shape[3] > 1)):
        return _swapped(x, w, geometry, direct)
    if work < _WORTHWHILE and not (is_filter_gradient and x.size >= _WORTH_PARTS):
        return (_in_bundles if is_dense and work >= _WORTH_BUNDLING else _direct)(x, w, geometry)
    if spacing != (1, 1):
        if not strides == dilation == (1, 1):
            return _direct(x, w, geometry)
        at_once = w.shape[3] < _NARROW or w.shape[:2] == spacing
        return (phases.together if at_once else phases.apart)(_forward, x, w, geometry)
    if is_filter_gradient and math.prod(size) > _MOST_TAPS:
        return _direct(x, w, geometry)
    if is_filter_gradient:
        return _for_filter(partial(_filter_gradient, direct=direct), x, w, geometry)
    if is_dense and strides == (1, 1) and not direct and _suits_winograd(x, w.shape):
        filters, shape = winograd.transformed_filter(w), (len(x), *size, w.shape[3])
        return _in_parts(lambda part: winograd.convolve(part, filters, padding), x, shape)
    return _forward(x, w, geometry)


def _swapped(x: jax.Array, w: jax.Array, geometry: Geometry, direct: bool) -> jax.Array:
    """A filter's gradient, differentiated again, slides a whole map over a small filter. The reverse is far cheaper."""
    strides, padding, spacing, dilation = geometry
    longer = (np.array(w.shape[:2]) - 1) * dilation - (np.array(x.shape[1:3]) - 1) * spacing
    swapped = Geometry(strides, (padding - longer[:, None]).tolist(), dilation, spacing)
    x, w = jnp.flip(w, (0, 1)).transpose(3, 0, 1, 2), jnp.flip(x, (1, 2)).transpose(1, 2, 3, 0)
    return _convolve(x, w, swapped, False, direct).transpose(3, 1, 2, 0)


def _direct(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """In this layout XLA's own convolution stays fast inside a loop too."""
    x, pads, steps = safe(x, w.shape[:2], geometry.padding, geometry.spacing)
    return jax.lax.conv_general_dilated(
        x, w, geometry.strides, pads, steps, geometry.dilation, ("NHWC", "HWIO", "NHWC")
    )


def _forward(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """A product for each tap, if there is one tap, or if much is padding, as on a small map."""
    window, size = w.shape[:2], geometry.size(x.shape[1:3], w.shape[:2])
    live = taps.overlaps(x.shape[1:3], window, size, geometry)
    off_padding = sum(math.prod(axis.fed.stop - axis.fed.start for axis in tap) for tap in live)
    pays = x.shape[3] >= _TAP_CHANNELS and off_padding <= _TAP_SHARE * math.prod(window + size)
    if live and (window == (1, 1) or (pays and math.prod(window) <= _MOST_TAPS)):
        return taps.convolve(x, w, live, size)
    return (_in_bundles if geometry.dilation == (1, 1) else _direct)(x, w, geometry)


def _in_bundles(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    size, (down, across) = geometry.size(x.shape[1:3], w.shape[:2]), geometry.strides
    count = bundles.size(w.shape[3], size[1])
    y = _direct(x, bundles.widened(w, count, across), geometry._replace(strides=(down, count * across)))
    return y.reshape(len(x), *size, w.shape[3])


def _suits_winograd(x: jax.Array, filter_shape: tuple[int, ...]) -> bool:
    return (
        filter_shape[:2] == (3, 3)
        and min(filter_shape[2:]) >= _WINOGRAD_CHANNELS
        and min(x.shape[1:3]) >= winograd.TILE
        and math.prod(x.shape[:3]) >= _WINOGRAD_POSITIONS
    )


def _parts(x: jax.Array) -> tuple[np.ndarray, Callable[..., jax.Array]]:
    """Where equal parts of the batch of about the best size start, and `part(array, start)`.

    A loop over a reshaped batch would be simpler, but XLA would compute and keep a second copy for it.
    """
    wanted = max(_PART / math.prod(x.shape[1:]), _PART_POSITIONS / math.prod(x.shape[1:3]))
    size = min((k for k in range(1, len(x) + 1) if len(x) % k == 0), key=lambda k: abs(math.log(k / wanted)))
    part = partial(jax.lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False)
    return np.arange(0, len(x), size, dtype=np.int32), part


def _in_parts(convolve: Callable[[jax.Array], jax.Array], x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A result of the input's shape is written over it, which saves clearing a new array."""
    starts, part = _parts(x)
    if len(starts) == 1:
        return convolve(x)

    def write(y: jax.Array, start: Any) -> tuple[jax.Array, None]:
        piece = convolve(part(y if shape == x.shape else x, start))
        return jax.lax.dynamic_update_slice_in_dim(y, piece, start, 0, allow_negative_indices=False), None

    return jax.lax.scan(write, x if shape == x.shape else jnp.zeros(shape, x.dtype), starts)[0]


def _for_filter(gradient: Callable[..., jax.Array], x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """A convolution, read as `gradient(inputs, cotangent, window, geometry)` in the filter of another one."""
    window = geometry.size(x.shape[1:3], w.shape[:2])
    forward = geometry._replace(strides=geometry.dilation, dilation=geometry.strides)
    return gradient(x.transpose(3, 1, 2, 0), w.transpose(2, 0, 1, 3), window, forward).transpose(2, 0, 1, 3)


def _filter_gradient(x: jax.Array, cotangent: jax.Array, window: Pair, geometry: Geometry, direct: bool) -> jax.Array:
    """Summed over parts of the batch. For the whole, XLA writes out every patch and then waits for memory."""
    is_dense = geometry.strides == geometry.dilation == (1, 1)
    if is_dense and not direct and _suits_winograd(x, (*window, x.shape[3], cotangent.shape[3])):
        transformed = partial(winograd.transformed_gradient, padding=geometry.padding)
        return winograd.filter_gradient(_summed(transformed, x, cotangent))
    return _summed(partial(taps.filter_gradient_at_once, taps=window, geometry=geometry), x, cotangent)


def _summed(of_part: Callable[..., jax.Array], x: jax.Array, cotangent: jax.Array) -> jax.Array:
    starts, part = _parts(x)
    if len(starts) == 1:
        return of_part(x, cotangent)

    def term(start: Any) -> jax.Array:
        return of_part(part(x, start), part(cotangent, start))

    zeros = jnp.zeros_like(jax.eval_shape(term, starts[0]))
    return jax.lax.scan(lambda total, start: (total + term(start), None), zeros, starts)[0]
