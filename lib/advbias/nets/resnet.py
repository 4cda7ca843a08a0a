"""The ResNet of Loo et al.: version 1, with a 3×3 stem, no stem pooling, and a head that starts at zero."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.special import ndtr, ndtri

from advbias._engine.retracing import remembering
from advbias.nets.surrogates import soft_gate_relu

Tree = dict[str, Any]
_DECAY, _EPSILON = 0.9, 1e-5


@dataclass(frozen=True)
class ResNet:
    """The defaults give ResNet-18. Each stage after the first halves the image and doubles the width.

    Call it as `net(params, x, state, training) -> logits, state`, where `state` holds the batch-norm statistics.
    A `gate_slope` changes no output: it makes each ReLU a `soft_gate_relu`.
    """

    classes: int = 10
    width: int = 64
    stages: int = 4
    blocks: int = 2
    activation: Literal["relu", "silu"] = "relu"
    gate_slope: float = 0.0

    def __str__(self) -> str:
        smooth = " with SiLU" if self.activation == "silu" else ""
        return f"ResNet-{2 + 2 * self.stages * self.blocks} of width {self.width}{smooth}"

    def init(self, key: jax.Array, x: jax.Array | np.ndarray) -> tuple[Tree, Tree]:
        """Parameters, and the statistics of the batch `x`, which the first training step replaces entirely."""
        with jax.ensure_compile_time_eval():  # NumPy draws the weights, as JAX would compile a draw for each shape.
            rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        params: Tree = {}

        def unit(name: str, x: jax.Array, size: int, width: int, stride: int) -> jax.Array:
            shape = (size, size, x.shape[-1], width)
            normal = ndtri(rng.uniform(ndtr(-2), ndtr(2), shape))
            params[name] = {
                "w": normal / math.sqrt(math.prod(shape[:3])),
                "scale": np.ones(width),
                "offset": np.zeros(width),
            }
            return _convolve(x, jnp.zeros(shape, x.dtype), stride)

        features = jax.eval_shape(lambda x: self._features(x, unit), x)
        params["head"] = {"w": np.zeros((features.shape[-1], self.classes)), "b": np.zeros(self.classes)}
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf.astype(features.dtype)), params)
        return params, self._first_statistics(params, x)

    @partial(jax.jit, static_argnums=0)
    def _first_statistics(self, params: Tree, x: jax.Array) -> Tree:
        return {**self._pass(params, x, None)[1], "updates": jnp.zeros((), jnp.int32)}

    def __call__(self, params: Tree, x: jax.Array, state: Tree, training: bool) -> tuple[jax.Array, Tree]:
        with remembering() if type(self) is ResNet else nullcontext():
            return self._logits(params, x, state, training)

    @partial(jax.jit, static_argnums=(0, 4))
    def _logits(self, params: Tree, x: jax.Array, state: Tree, training: bool) -> tuple[jax.Array, Tree]:
        features, state = self.features(params, x, state, training)
        return features @ params["head"]["w"] + params["head"]["b"], state

    def features(self, params: Tree, x: jax.Array, state: Tree, training: bool) -> tuple[jax.Array, Tree]:
        """The pooled features φ(x). Training uses the batch's own statistics, and updates the running ones."""
        features, seen = self._pass(params, x, None if training else state)
        return features, _averaged(state, seen) if training else state

    def _pass(self, params: Tree, x: jax.Array, fixed: Tree | None) -> tuple[jax.Array, Tree]:
        """The features, and the statistics that were used: the `fixed` ones, or else the batch's own."""
        seen: Tree = {}

        def unit(name: str, x: jax.Array, size: int, width: int, stride: int) -> jax.Array:
            x = _convolve(x, params[name]["w"], stride)
            seen[name] = _statistics(x) if fixed is None else fixed[name]
            return _normalise(x, params[name], seen[name])

        return self._features(x, unit), seen

    def frozen(self, state: Tree) -> Partial:
        """`f(params, x) -> logits`, with these statistics fixed."""
        return Partial(self._frozen, state)

    def _frozen(self, state: Tree, params: Tree, x: jax.Array) -> jax.Array:
        return self(params, x, state, False)[0]

    def _features(self, x: jax.Array, unit: Callable[..., jax.Array]) -> jax.Array:
        """The wiring. `unit(name, x, size, width, stride)` is a convolution and its batch norm."""
        x = self._activate(unit("stem", x, 3, self.width, 1))
        for stage in range(self.stages):
            for block in range(self.blocks):
                name, width = f"stage{stage + 1}.block{block + 1}", self.width << stage
                stride = 2 if stage > 0 and block == 0 else 1
                shortcut = unit(f"{name}.shortcut", x, 1, width, stride) if stride == 2 else x
                x = self._activate(unit(f"{name}.first", x, 3, width, stride))
                x = self._activate(unit(f"{name}.second", x, 3, width, 1) + shortcut)
        return x.mean(axis=(1, 2))

    def _activate(self, x: jax.Array) -> jax.Array:
        if self.activation == "silu":
            return jax.nn.silu(x)
        return soft_gate_relu(x, self.gate_slope) if self.gate_slope else jax.nn.relu(x)


def _convolve(x: jax.Array, w: jax.Array, stride: int) -> jax.Array:
    return jax.lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _statistics(x: jax.Array) -> Tree:
    mean = x.mean(axis=(0, 1, 2))
    return {"mean": mean, "variance": jnp.maximum((x * x).mean(axis=(0, 1, 2)) - mean**2, 0)}


def _normalise(x: jax.Array, params: Tree, statistics: Tree) -> jax.Array:
    """Here and in the statistics x is never centred, so the backward pass keeps one array of its size, not three."""
    gain = params["scale"] * jax.lax.rsqrt(statistics["variance"] + _EPSILON)
    return x * gain + (params["offset"] - statistics["mean"] * gain)


def _averaged(state: Tree, seen: Tree) -> Tree:
    """The debiased average h_k/(1 - 0.9^k), with h_k = 0.9·h_{k-1} + 0.1·s_k and h_0 = 0, kept in debiased form."""
    updates = state["updates"] + 1
    weight = (1 - _DECAY) / (1 - _DECAY**updates)
    old = {name: state[name] for name in seen}
    return {**jax.tree.map(lambda a, s: a + weight.astype(a.dtype) * (s - a), old, seen), "updates": updates}
