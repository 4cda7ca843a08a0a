"""A fully connected network."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp

Layers = list[dict[str, jax.Array]]


def init_mlp(key: jax.Array, sizes: Sequence[int], *, gain: float = 2.0) -> Layers:
    """Weights from N(0, gain/fan_in), and zero biases. `sizes` runs from the input to the output."""
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        {"w": jax.random.normal(k, (fan_in, fan_out)) * math.sqrt(gain / fan_in), "b": jnp.zeros(fan_out)}
        for k, (fan_in, fan_out) in zip(keys, pairwise(sizes), strict=True)
    ]


def mlp(layers: Layers, x: jax.Array, activation: Callable[[jax.Array], jax.Array] = jax.nn.relu) -> jax.Array:
    """The outputs for a batch, whose examples are flattened first."""
    x = x.reshape(len(x), -1)
    for layer in layers[:-1]:
        x = activation(x @ layer["w"] + layer["b"])
    return x @ layers[-1]["w"] + layers[-1]["b"]
