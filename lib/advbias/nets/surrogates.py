"""Stand-ins to attack a linearized or centered ReLU network through.

Such a model jumps wherever a gate flips, and its own gradient does not see the jumps.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from advbias import checks
from advbias.models import Forward, Params, check_reads, refusing_hidden_state, split_trainable, widened
from advbias.nets.dynamics import anchored, displaced


def centered_surrogate(f: Forward, anchor: Params, h: float) -> Partial:
    """g(params, x) = [f(anchor + h·Δ, x) - f(anchor - h·Δ, x)] / 2h, with Δ = params - anchor.

    It is continuous in x whenever f is, and tends to `centered(f, anchor)` as h → 0. A larger h spreads each jump
    over a wider slope, and strays further from the model: try several, such as 0.03, 0.1 and 0.3.
    For a linearized model, add f(anchor, x). `params` is shaped like `anchor`, and `x` and the outputs as for `f`.

    Example:
        >>> import advbias, jax.numpy as jnp
        >>> g = advbias.centered_surrogate(lambda w, x: w**3 * x, 1.0, h=0.5)
        >>> print(g(2.0, jnp.ones(1)))  # 1.5³ - 0.5³, where the centered model gives 3.
        [3.25]
    """
    if any(widened(leaf.dtype) != leaf.dtype for leaf in jax.tree.leaves(split_trainable(anchor)[0])):
        raise ValueError("anchor holds half-precision weights, which would round h·Δ away; cast it to float32")
    return anchored(_central_difference, f, anchor, checks.positive("h", h))


def _central_difference(f: Forward, anchor: Params, h: float, params: Params, x: jax.Array) -> jax.Array:
    start, change, rebuild = displaced(anchor, params)

    def moved(by: float) -> jax.Array:
        return f(rebuild(jax.tree.map(lambda old, step: (old + by * step).astype(old.dtype), start, change)), x)

    # A GPU's default, TF32, would round much of h·Δ away.
    with jax.default_matmul_precision("highest"), refusing_hidden_state():
        check_reads(lambda weights: f(rebuild(weights), x), start)
        return (moved(h) - moved(-h)) / (2 * h)


def soft_gate_relu(x: jax.Array, slope: float = 5.0) -> jax.Array:
    """max(x, 0), with the ReLU's own derivative, a 0/1 gate. But the gate's derivative is that of sigmoid(slope·x).

    `x` has any shape, and the result the same.
    Put in place of a network's ReLU, it changes no output of the network or of its linearized and centered models.
    The input gradient of those two then includes a smoothed share of each nearby jump.

    Example:
        >>> import advbias, jax
        >>> gate = jax.grad(advbias.soft_gate_relu)
        >>> print(gate(2.0), jax.grad(gate)(0.0))  # The ReLU's own gate, and slope/4.
        1.0 1.25
    """
    return _relu(x, slope)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _relu(x: jax.Array, slope: float) -> jax.Array:
    return jnp.maximum(x, 0)


@_relu.defjvp
def _relu_jvp(slope: float, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (change,) = primals, tangents
    return _relu(x, slope), _gate(x, slope) * change


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _gate(x: jax.Array, slope: float) -> jax.Array:
    return jnp.asarray(x > 0, jnp.result_type(x))


@_gate.defjvp
def _gate_jvp(slope: float, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (change,) = primals, tangents
    soft = jax.nn.sigmoid(slope * x)
    return _gate(x, slope), slope * soft * (1 - soft) * change
