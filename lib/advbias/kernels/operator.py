"""The empirical NTK as a linear operator, for more inputs than a matrix could hold."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse.linalg import LinearOperator

from advbias import batches, checks
from advbias._engine import derivatives
from advbias._engine.compiling import compiled_for_each_shape
from advbias._engine.program import trace
from advbias.batches import Batch
from advbias.kernels import arguments
from advbias.kernels.arguments import Prepared
from advbias.models import Forward, Params, widened

_MOST_ROWS, _MOST_TERMS = 1024, 16  # More of either at a time saves no time.


def ntk_operator(
    f: Forward, params: Params, x: Any, *, output: int | None = None, wrt: Any = None, memory_gb: float = 4
) -> LinearOperator:
    """The kernel of `x` with itself as a SciPy operator of shape (n, n): K·v = J·(Jᵀ·v), with neither matrix formed.

    Multiply it by vectors (n,) or matrices (n, k), or hand it to `scipy.sparse.linalg`: `eigsh` for the top
    eigenpairs, `cg` for ridge regression. Each vector costs a backward and a forward derivative pass over `x`, for each
    output. The columns of a matrix share the model's own pass. Products are as precise as the parameters' type, which
    is the operator's too, but for half precision, where that is float32.

    Args:
        f: `f(params, x) -> logits`, as for `empirical_ntk`. The operator keeps what it computes now.
        params: Any pytree, as for `empirical_ntk`.
        x: n inputs: an array (n, ...), or a pytree of such. They are not copied, so leave them unchanged.
        output: The index of one output, among all that an example has in row-major order. By default, the mean of all
            C outputs' kernels, which costs up to C times as much.
        wrt: Booleans shaped like `params` or like its top levels, or a function from `params` to them.
        memory_gb: A bound on the working arrays, beyond the inputs, the vectors and the result.

    Example:
        >>> import advbias, jax.numpy as jnp, numpy as np
        >>> k = advbias.ntk_operator(lambda w, x: x @ w, jnp.ones(2), np.array([[1.0, 0.0], [1.0, 2.0]]))
        >>> print(k @ np.ones(2))  # The row sums of x·xᵀ.
        [2. 6.]
    """
    checks.positive("memory_gb", memory_gb)
    with arguments.prepared(f, params, x, wrt=wrt) as given:
        if output is not None and checks.count("output", output) >= given.classes:
            raise ValueError(f"output must be an index from 0 to {given.classes - 1}, got {output}")
        return _Kernel(given, np.arange(given.classes) if output is None else np.array([int(output)]), memory_gb)


class _Kernel(LinearOperator):
    """A product is a sum of terms J_c·J_cᵀ·v, one for each vector and output. Several share a pass over the inputs."""

    def __init__(self, given: Prepared, outputs: np.ndarray, memory_gb: float) -> None:
        super().__init__(given.dtype, 2 * (batches.size(given.x1),))
        self._x, self._outputs, self._in_float64 = given.x1, outputs, jax.enable_x64.value
        self._rows, self._terms = _sizes(given, memory_gb)
        self._total = _shapes_of_total(given.weights)
        first = batches.rows(given.x1, slice(self._rows))
        self._pull, self._push = (_for_many_terms(*each) for each in _passes(given, first))
        if derivatives.uses("custom_vjp_call", lambda: given.f(given.weights, first)):
            self._check_linearity(first)

    def _adjoint(self) -> LinearOperator:
        return self

    def _matmat(self, vectors: Any) -> np.ndarray:
        vectors = np.asarray(checks.dense("the vector", vectors))
        if vectors.ndim > 2:  # From 1.18 on, SciPy passes a stack of matrices, (..., n, k), in one call.
            columns = np.moveaxis(vectors, -2, 0)
            return np.moveaxis(self._matmat(columns.reshape(len(columns), -1)).reshape(columns.shape), 0, -2)
        if np.iscomplexobj(vectors):
            return self._matmat(vectors.real) + 1j * self._matmat(vectors.imag)
        checks.finite("the vector", vectors)
        dtype, vectors = np.result_type(self.dtype, vectors), vectors.astype(np.float64).T
        scales = np.abs(vectors).max(axis=1, keepdims=True)  # Any float64 vector then fits the model's type.
        units = (vectors / np.where(scales > 0, scales, 1)).astype(self.dtype)
        products, terms = np.zeros(units.shape), len(units) * len(self._outputs)
        for group, fresh in _windows(terms, self._terms):
            columns, outputs = np.divmod(np.arange(terms)[group], len(self._outputs))
            with jax.enable_x64(self._in_float64):
                np.add.at(products, columns, self._products(units[columns] * fresh[:, None], self._outputs[outputs]))
        if not np.isfinite(products).all():
            raise FloatingPointError("the product is NaN or infinite: check f's gradients, or use wider floats")
        return (products * scales / len(self._outputs)).T.astype(dtype)

    def _products(self, vectors: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """J_c·J_cᵀ·v for each row v, with its output c."""
        total, products = self._zeros(len(vectors)), np.empty_like(vectors)
        for rows, fresh in _windows(self.shape[0], self._rows):
            total = self._pull(batches.rows(self._x, rows), outputs, total, vectors[:, rows] * fresh)
            jax.block_until_ready(total)  # One batch is then in memory, and not a queue of them.
        for rows, _ in _windows(self.shape[0], self._rows):
            products[:, rows] = self._push(batches.rows(self._x, rows), outputs, total)
        return products

    def _zeros(self, terms: int) -> Params:
        return jax.tree.map(lambda each: jnp.zeros((terms, *each.shape), each.dtype), self._total)

    def _check_linearity(self, x: Batch) -> None:
        """A power of two scales a linear rule's result without rounding. It does not so scale one that clips."""
        small, large = (
            jax.tree.leaves(self._pull(x, self._outputs[:1], self._zeros(1), np.full((1, self._rows), by, self.dtype)))
            for by in (1, -256)
        )
        if any(jnp.linalg.norm(256 * a + b) > 1e-3 * jnp.linalg.norm(b) for a, b in zip(small, large, strict=True)):
            raise ValueError(
                "f has a custom_vjp whose backward rule is not linear in the cotangent, as when it clips gradients, "
                "so its kernel is no product of two passes; take that rule out, or use empirical_ntk"
            )


def _passes(given: Prepared, x: Batch) -> list[tuple[Any, ...]]:
    """The two passes of one term over one batch, each followed by arguments of the right shapes."""

    def chosen(x: Batch, output: jax.Array, weights: Params) -> jax.Array:
        """Each example is a batch of its own, as in `empirical_ntk`, so the batches' size changes no value."""
        return jax.vmap(partial(given.f, weights))(batches.rows(x, (slice(None), None)))[:, 0, output].astype(
            given.dtype
        )

    def pull(x: Batch, output: jax.Array, total: Params, vector: jax.Array) -> Params:
        return jax.tree.map(jnp.add, total, *jax.vjp(partial(chosen, x, output), given.weights)[1](vector))

    def push(x: Batch, output: jax.Array, total: Params) -> jax.Array:
        change = jax.tree.map(lambda each, weight: each.astype(weight.dtype), total, given.weights)
        return derivatives.jvp(lambda weights: (chosen(x, output, weights), None), given.weights, change)[1]

    total = _shapes_of_total(given.weights)
    return [(pull, x, np.array(0), total, np.zeros(batches.size(x), given.dtype)), (push, x, np.array(0), total)]


def _shapes_of_total(weights: Params) -> Params:
    """Jᵀ·v is summed over the batches in at least float32."""
    return jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, widened(weight.dtype)), weights)


def _for_many_terms(fn: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """`fn`, mapped over all arguments but the first. It is traced now, since the model's closure may change later."""
    program, closure, result = trace(fn, *args)
    closure = _unshared(closure)

    def once(*values: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(result), program.run(closure, jax.tree.leaves(values)))

    return compiled_for_each_shape(lambda x, *rest: jax.vmap(partial(once, x))(*rest))


def _unshared(tree: Any) -> Any:
    """NumPy arrays can be changed in place, and JAX may share their memory."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def _sizes(given: Prepared, memory_gb: float) -> tuple[int, int]:
    """How many inputs, and how many terms, to take at a time. An estimate of one term's memory counts for each."""
    n, budget = batches.size(given.x1), memory_gb * 1e9
    total = sum(weight.size for weight in jax.tree.leaves(given.weights)) * given.dtype.itemsize
    rows = _length(n, _MOST_ROWS)
    while True:
        x = batches.rows(given.x1, slice(rows))
        # XLA makes copies that a trace does not show.
        needs = total + 2 * max(trace(*each)[0].peak_bytes() for each in _passes(given, x))
        # Small batches waste the cores, so they shrink below 64 only if they must.
        excess = needs / (budget / _MOST_TERMS if rows > 64 else budget)
        if excess <= 1:
            return rows, min(int(budget / needs), _MOST_TERMS)
        if rows == 1:
            raise ValueError(f"memory_gb = {memory_gb:g} cannot hold the work on one example, about {needs / 1e9:.2g}")
        rows = _length(n, max(int(rows / max(excess, 2)), 64 if rows > 64 else 1))


def _windows(count: int, most: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The fewest slices of one length that cover so many items, and which items of each no earlier one holds."""
    length = _length(count, most)
    for start in range(0, count, length):
        first = min(start, count - length)
        yield slice(first, first + length), np.arange(first, first + length) >= start


def _length(count: int, most: int) -> int:
    return math.ceil(count / math.ceil(count / most)) if count else 1
