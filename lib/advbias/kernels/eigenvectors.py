"""Pictures of a kernel's eigenvectors: the inputs whose tangent features point most nearly along them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbias import batches, checks
from advbias._engine.compiling import compiled_for_each_shape
from advbias.kernels.empirical import empirical_ntk
from advbias.models import Forward, Params, output_matrix, refusing_hidden_state, split_trainable, widened

_BATCH = 64
_NOISE = 1e-6  # Eigenvalues below this share of the largest are float32 rounding.


@dataclass(frozen=True)
class EigenvectorImages:
    """For the k-th eigenvector, `images[k, 0]` maximises the cosine and `images[k, 1]` minimises it.

    `cosines[k]` holds the two values reached. An eigenvector's sign is arbitrary; here its largest entry is positive.
    """

    eigenvalues: np.ndarray
    images: np.ndarray
    cosines: np.ndarray


@jax.default_matmul_precision("highest")  # A GPU's default, TF32, would flip the signs of small slopes.
def eigenvector_images(
    f: Forward,
    params: Params,
    x: Any,
    *,
    output: int,
    count: int = 3,
    steps: int = 600,
    step_size: float = 0.001,
    bounds: tuple[Any, Any] = (0, 1),
    memory_gb: float = 4,
) -> EigenvectorImages:
    """Draw the leading eigenvectors of one class's kernel on `x`, as Loo et al. do.

    With g(z) the gradient of that class's logit in the parameters, an eigenvector u stands for the direction
    w = Σ_i u_i·g(x_i). From a grey image, steps along the gradient's sign raise or lower cos(w, g(z)).

    Args:
        f: `f(params, x) -> logits`, of shape (n, C), which treats each example on its own.
        params: Its parameters.
        x: The inputs on which the kernel is measured, of shape (n, ...).
        output: The class: which of f's outputs to take.
        count: How many eigenvectors, from the largest eigenvalue down.
        steps: The number of steps for each image.
        step_size: The change of a pixel in one step.
        bounds: The lowest and highest valid value, as numbers or arrays that broadcast to one input. Grey is halfway.
        memory_gb: Passed to `empirical_ntk`.

    Returns:
        `.eigenvalues`, of shape (count,); `.images`, (count, 2, ...); and `.cosines`, (count, 2).

    Example:
        >>> import advbias, jax.numpy as jnp, numpy as np
        >>> x = np.diag([2.0, 1.0])  # With a linear model, g(z) = z and the kernel is diag(4, 1).
        >>> top = advbias.eigenvector_images(lambda w, x: x @ w, jnp.ones((2, 1)), x, output=0, count=1)
        >>> print(top.eigenvalues.round(3), top.images[0, 0].round(1))
        [4.] [1. 0.]
    """
    steps, step_size = checks.count("steps", steps), checks.non_negative("step_size", step_size)
    weights, rebuild = split_trainable(params)
    count, x = checks.count("count", count, least=1), batches.checked("x", x, partial(f, params))
    if not isinstance(x, np.ndarray):
        raise ValueError(f"x must be one array of numbers, with a row for each example, got a {type(x).__name__}")
    if count > len(x):
        raise ValueError(f"count must be at most the number of inputs, got {count} and x of shape {x.shape}")
    if bounds is None or not np.all(np.isfinite(bounds[0]) & np.isfinite(bounds[1]) & np.less(*bounds)):
        raise ValueError(f"bounds must be a finite lowest value and a larger highest one, got {bounds}")
    logit = _one_output(lambda weights, z: f(rebuild(weights), z), weights, x, output)
    kernel = empirical_ntk(logit, weights, x, memory_gb=memory_gb)
    values, vectors = (each[..., ::-1][..., :count] for each in np.linalg.eigh(kernel.astype(np.float64)))
    if values[-1] <= _NOISE * values[0]:
        raise ValueError(f"count is {count}, but the kernel's rank is {(values > _NOISE * values[0]).sum()}")
    vectors = vectors * np.sign(vectors[abs(vectors).argmax(axis=0), range(count)])

    def gradient(weights: Params, z: jax.Array, u: jax.Array) -> Params:
        # In half precision, their sums and squares would overflow.
        leaves = jax.grad(lambda weights: u @ logit(weights, z))(weights)
        return jax.tree.map(lambda leaf: leaf.astype(widened(leaf.dtype)), leaves)

    def step(z: jax.Array, w: Params, length: jax.Array) -> tuple[jax.Array, jax.Array]:
        cosine, slope = jax.value_and_grad(lambda z: _cosine(w, gradient(weights, z, jnp.ones(1))))(z)
        return jnp.clip(z + length * jnp.sign(slope), *bounds).astype(z.dtype), cosine

    advance, combine = compiled_for_each_shape(step), compiled_for_each_shape(gradient)
    grey = jnp.zeros((1, *x.shape[1:])) + jnp.add(*bounds) / 2
    images, cosines = np.empty((count, 2, *x.shape[1:]), grey.dtype), np.empty((count, 2))
    for k, u in enumerate(vectors.T):
        w = jax.tree.map(jnp.zeros_like, weights)
        for start in range(0, len(x), _BATCH):
            w = jax.tree.map(jnp.add, w, combine(weights, x[start : start + _BATCH], u[start : start + _BATCH]))
        for side, length in enumerate((step_size, -step_size)):
            z = grey
            for _ in range(steps):
                z = advance(z, w, length)[0]
            images[k, side], cosines[k, side] = z[0], advance(z, w, length)[1]
    if not np.isfinite(images).all():
        raise FloatingPointError("the cosine's gradient is NaN or infinite")
    return EigenvectorImages(values, images, cosines)


def _one_output(f: Forward, weights: Params, x: np.ndarray, output: int) -> Forward:
    with refusing_hidden_state():
        outputs = jax.eval_shape(lambda z: output_matrix(f(weights, z), len(z)), x[:2]).shape[1]
    if output not in range(outputs):
        raise ValueError(f"output must be an index from 0 to {outputs - 1}, got {output}")
    selector = jax.nn.one_hot(int(output), outputs)  # An array, so that another class compiles nothing.
    return lambda weights, z: output_matrix(f(weights, z), len(z)) @ selector


def _cosine(a: Params, b: Params) -> jax.Array:
    def dot(one: Params, other: Params) -> jax.Array:
        return sum(map(jnp.vdot, jax.tree.leaves(one), jax.tree.leaves(other)), jnp.zeros(()))

    square = dot(b, b)  # Zero where every unit is off, and there the root has no derivative.
    return dot(a, b) / jnp.sqrt(dot(a, a)) / jnp.sqrt(jnp.where(square > 0, square, 1))
