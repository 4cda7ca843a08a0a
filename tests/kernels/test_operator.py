"""`ntk_operator` against explicit Jacobians."""

import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from scipy.sparse.linalg import LinearOperator, cg, eigsh

import advbias
from advbias import ntk_operator

N = 23  # A prime, so that batches never divide it.


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def class_kernels(f, params, x):
    """(C, n, n), in float64."""
    with jax.enable_x64():
        params, x = jax.tree.map(lambda a: jnp.asarray(a, float if a.dtype.kind in "fV" else None), (params, x))
        outputs = len(jax.tree.leaves(x)[0]), -1
        jacobians = jax.tree.leaves(jax.jit(jax.jacrev(lambda p: f(p, x).reshape(outputs)))(params))
    flat = np.concatenate([np.reshape(np.array(each), (*each.shape[:2], -1)) for each in jacobians], axis=2)
    return np.einsum("icp,jcp->cij", flat, flat)


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def mlp(params, x, activation=jnp.tanh):
    return activation(x @ params["hidden"]) @ params["head"]


def convnet(params, x):
    for stride, filters in enumerate(params, 1):
        x = jnp.tanh(
            jax.lax.conv_general_dilated(x, filters, (stride,) * 2, "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        )
    return x.mean(axis=(1, 2))


def tagger(params, x):
    """A tied table, and outputs for each token."""
    hidden = params["table"][x["tokens"]] * x["mask"][..., None]
    return jnp.tanh((hidden + hidden.mean(axis=1, keepdims=True)) @ params["mix"]) @ params["table"].T


def with_rule(backward):
    activation = jax.custom_vjp(jnp.tanh)
    activation.defvjp(lambda x: (jnp.tanh(x), x), lambda x, cotangent: (backward(x, cotangent),))
    return partial(mlp, activation=activation)


PARAMS, X = {"hidden": normal(5, 8), "head": normal(8, 3)}, normal(N, 5)
TEXTS = {"tokens": np.random.default_rng(0).integers(5, size=(N, 4)), "mask": normal(N, 4) > -1}
MODELS = {
    "mlp": (mlp, PARAMS, X),
    "convnet": (convnet, [normal(3, 3, 2, 4) / 4, normal(3, 3, 4, 3) / 4], normal(N, 6, 6, 2)),
    "tagger": (tagger, {"table": normal(5, 3), "mix": normal(3, 3)}, TEXTS),
    "custom_vjp": (with_rule(lambda x, cotangent: jnp.cos(x) * cotangent), PARAMS, X),
    "one input": (lambda params, x: mlp(params, x)[:, 0], PARAMS, X[:1]),
}


@pytest.fixture(scope="module")
def pair():
    return ntk_operator(mlp, PARAMS, X), class_kernels(mlp, PARAMS, X).mean(axis=0)


@pytest.mark.parametrize("name", MODELS)
def test_products_are_those_of_the_mean_kernel(name):
    operator, kernel = ntk_operator(*MODELS[name]), class_kernels(*MODELS[name]).mean(axis=0)
    assert isinstance(operator, LinearOperator) and (operator.shape, operator.dtype) == (kernel.shape, np.float32)
    assert_close(operator @ np.eye(len(kernel)), kernel)


@pytest.mark.parametrize("memory_gb", [4, 4e-6])
def test_one_output_in_float64_and_in_many_batches(memory_gb):
    params = jax.tree.map(np.float64, PARAMS)
    operator = ntk_operator(mlp, params, X, output=2, memory_gb=memory_gb)
    assert operator.dtype == np.float64 and not jax.enable_x64.value
    assert_close(operator @ np.eye(N), class_kernels(mlp, params, X)[2], 1e-10)


def test_wrt_selects_a_part():
    features = np.tanh(X @ PARAMS["hidden"])
    operator = ntk_operator(mlp, PARAMS, X, wrt={"hidden": False, "head": True})
    assert_close(operator @ X, features @ features.T @ X)


@pytest.mark.parametrize("vector", [X[:, 0], 1e-60 * np.ones(N), 1j * X[:, :1] + 1, np.arange(N), 0 * X, X[:, :0]])
def test_any_vector_will_do_on_either_side(pair, vector):
    operator, kernel = pair
    assert (operator @ vector).dtype == np.result_type(np.float32, vector)
    for product in (operator @ vector, operator.T @ vector, (vector.T @ operator).T):
        np.testing.assert_allclose(product, kernel @ vector, atol=1e-5 * np.abs(kernel @ vector).max(initial=0))


def test_a_stack_of_matrices_is_multiplied_one_by_one(pair):
    (operator, kernel), stack = pair, normal(2, N, N, 3)
    assert_close(operator._matmat(stack), kernel @ stack)
    if np.lib.NumpyVersion(scipy.__version__) >= "1.18.0":  # Earlier ones refuse a stack before it reaches us.
        assert_close(operator @ stack, kernel @ stack)
        assert_close(operator.matvec(stack[..., 0]), stack[..., 0] @ kernel)
        assert_close(stack.mT @ operator, stack.mT @ kernel)


def test_scipy_finds_top_eigenpairs_and_ridge_regression(pair):
    (operator, kernel), y = pair, X[:, 0]
    values, vectors = eigsh(operator, k=3, v0=np.ones(N, np.float32))
    assert_close(values, np.linalg.eigvalsh(kernel)[-3:])
    assert_close(kernel @ vectors, vectors * values)
    weights, failed = cg(LinearOperator((N, N), lambda v: operator @ v + 5 * v), y, rtol=1e-6)
    assert not failed
    assert_close(kernel @ weights, advbias.kernel_predict(kernel, y, kernel, ridge=5), 1e-4)


def test_half_precision_weights_give_their_own_precision():
    params = jax.tree.map(lambda w: w.astype(jnp.bfloat16), PARAMS)
    operator = ntk_operator(mlp, params, X)
    assert operator.dtype == np.float32
    assert_close(operator @ X, class_kernels(mlp, params, X).mean(axis=0) @ X, jnp.finfo(jnp.bfloat16).eps.item())


def test_it_keeps_the_model_that_it_was_made_from(pair):
    scale = 1.0

    def f(params, x):
        return scale * mlp(params, x)

    before, scale = ntk_operator(f, PARAMS, X), 3.0
    assert_close(before @ X, pair[1] @ X)
    assert_close(ntk_operator(f, PARAMS, X) @ X, 9 * pair[1] @ X)


def test_a_kernel_of_40_gb_is_multiplied_in_a_few_mb():
    x, v = normal(100_000, 2), normal(100_000)
    operator = ntk_operator(lambda w, x: x @ w, np.ones(2, np.float32), x)
    operator @ v  # Compiling allocates too.
    tracemalloc.start()
    product, peak = operator @ v, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7
    assert_close(product, x @ (x.T.astype(float) @ v))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": 3}, "output must be an index from 0 to 2"),
        ({"output": -1}, "output must be a whole number"),
        ({"memory_gb": 0}, "memory_gb must be"),
        ({"memory_gb": 1e-9}, "cannot hold the work on one example"),
        ({"x": X * np.nan}, "holds NaN"),
        ({"f": lambda params, x: mlp(params, x - x.mean(axis=0))}, "couples examples"),
        ({"f": with_rule(lambda x, cotangent: cotangent.clip(-10, 10))}, "not linear in the cotangent"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        ntk_operator(**{"f": mlp, "params": PARAMS, "x": X} | change)


def test_values_that_are_not_finite_are_named(pair):
    with pytest.raises(ValueError, match="the vector holds NaN"):
        pair[0] @ np.full(N, np.nan)
    with pytest.raises(FloatingPointError, match="check f's gradients"):
        ntk_operator(lambda w, x: jnp.sqrt(jnp.abs(x @ w)), np.zeros(5, np.float32), X) @ np.ones(N)
