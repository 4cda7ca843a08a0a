"""The exact empirical neural tangent kernel (NTK) of any model."""

import warnings
from typing import Any

import jax
import numpy as np

from advbias import checks
from advbias._engine import xla
from advbias._engine.ntk.job import Job
from advbias._engine.ntk.traced import TracedJob
from advbias.kernels import arguments
from advbias.models import Forward, Params


def empirical_ntk(
    f: Forward,
    params: Params,
    x1: Any,
    x2: Any = None,
    *,
    outputs: str = "mean",
    memory_gb: float = 4,
    wrt: Any = None,
    diagonal: bool = False,
    progress: bool = True,
) -> Any:
    """K[i, j, c, e] = ∇f_c(x1_i)·∇f_e(x2_j), with gradients in all floating-point parameters, or those in `wrt`.

    The result is exact, and a NumPy array: float64 for such parameters, and otherwise float32, for half-precision ones
    too. Matrix products use the highest precision. `kernel_routes` shows how each parameter's share is computed.

    Inside `jit`, `grad` or `vmap` the result is a JAX array, in float64 only if JAX's 64-bit mode is on. It is
    differentiable in the inputs, in the parameters and in what `f` closes over, and `memory_gb` covers one gradient.
    It cannot see the `vmap` in `jacrev`, or one around an inner `jit` or loop, so divide it yourself there. Traced
    values are not checked, and a traced kernel is slower on wide networks with small maps.

    Args:
        f: `f(params, x) -> logits`, of shape (n, C) or (n,). Outputs for each token, (n, T, D), count as C = T·D in
            row-major order. It must treat each example on its own.
        params: Any pytree of floating-point arrays, or an Equinox module. A complex number counts as its two parts.
            Keep running statistics and integers inside `f`, or out of `wrt`.
        x1: Inputs: an array of shape (n1, ...), or a pytree of such arrays, as a dict of tokens and their mask.
        x2: Likewise, n2 inputs. Without them x1 is used, and symmetry halves the work.
        outputs: "full" gives (n1, n2, C, C); "per_class" its diagonal c = e, as (C, n1, n2);
            "mean" the mean of that over the classes, (n1, n2).
        memory_gb: A bound on the working arrays, beyond the inputs and the result. More memory can save time.
        wrt: Booleans shaped like `params` or like its top levels, or a function from `params` to them.
        diagonal: Only each input of x1 with itself, in linear time. The axes (n1, n2) become (n1,).
        progress: Show a progress bar once the job has taken a minute.

    Example:
        >>> import advbias, jax.numpy as jnp, numpy as np
        >>> x = np.array([[1.0, 0.0], [1.0, 2.0]])
        >>> advbias.empirical_ntk(lambda w, x: x @ w, jnp.ones(2), x).tolist()  # A linear model has x·xᵀ.
        [[1.0, 1.0], [1.0, 5.0]]
    """
    _check(outputs, memory_gb)
    if diagonal and not (x2 is None or x2 is x1):
        raise ValueError("diagonal=True pairs each input of x1 with itself, so it takes no x2")
    traced = arguments.is_traced(f, params, x1, x2)
    with arguments.prepared(f, params, x1, x2, wrt, traced=traced) as given:
        common = given.f, given.weights, given.dtype, outputs, memory_gb
        job = TracedJob.of(*common, given.x1) if traced else Job(*common, given.notes)
        kernel = job.diagonal(given.x1, progress) if diagonal else job.kernel(given.x1, given.x2, progress)
    if not (traced or np.isfinite([kernel.min(), kernel.max()]).all()):
        warnings.warn("the kernel holds NaN or infinite values: check f's gradients, or use wider floats", stacklevel=2)
    if outputs == "mean":
        kernel /= given.classes
    classes_last = kernel.transpose(*range(2, kernel.ndim), 0, 1)
    return xla.for_the_caller({"mean": kernel[0, 0], "per_class": kernel[:, 0], "full": classes_last}[outputs])


def kernel_routes(
    f: Forward, params: Params, x: Any, *, outputs: str = "mean", memory_gb: float = 4, wrt: Any = None
) -> dict[str, str]:
    """The route that `empirical_ntk` plans for each parameter with these arguments, by its path, as in "head/w".

    `x` has the shape (n, ...), or is a pytree of such arrays. The routes are:

    - "positions": from inner products of a layer's inputs, and of its cotangents. No gradient is formed.
    - "gradients": from a layer's gradients, formed a piece at a time out of the same factors.
    - "tokens": from the rows of a table that both examples look up.
    - "whole": from its whole gradient for each example. That is the quickest for a bias or a norm layer, and slow for
      a large weight, such as one that is tied or lies inside `scan`.

    Where "positions" would round badly on some inputs, those go by "gradients".

    Example:
        >>> import advbias, jax.numpy as jnp, numpy as np
        >>> params = {"w": jnp.ones((64, 64)), "b": jnp.ones(64)}
        >>> advbias.kernel_routes(lambda p, x: x @ p["w"] + p["b"], params, np.ones((8, 64)))
        {'b': 'whole', 'w': 'positions'}
    """
    _check(outputs, memory_gb)
    with arguments.prepared(f, params, x, wrt=wrt) as given:
        routes = Job(given.f, given.weights, given.dtype, outputs, memory_gb, given.notes).routes(given.x1)
    paths = (
        jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in jax.tree.leaves_with_path(given.weights)
    )
    return dict(zip(paths, routes, strict=True))


def _check(outputs: str, memory_gb: float) -> None:
    if outputs not in ("mean", "per_class", "full"):
        raise ValueError(f"outputs must be 'mean', 'per_class' or 'full', got {outputs!r}")
    checks.positive("memory_gb", memory_gb)
