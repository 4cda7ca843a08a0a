"""Every function that takes a model judges the one that its user calls, or refuses it."""

from collections import OrderedDict, defaultdict, namedtuple
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.core import FrozenDict
from jax.experimental.sparse import BCOO
from scipy import sparse

import advbias
from advbias.kernels.margins import kernel_margin
from advbias.models import split_trainable
from advbias.ordering import KeyOrder

RNG = np.random.default_rng(0)
X, FIRST, SECOND = (RNG.normal(size=shape).astype(np.float32) for shape in ((6, 3), (3, 3), (3, 3)))
Y = np.arange(6) % 2
Layer = namedtuple("Layer", "w b")


def train(f, params, x):
    return advbias.train(f, params, x, Y, optimizer=optax.sgd(0.1), epochs=1, key=jax.random.key(0))


def called(dynamics):
    return lambda f, params, x: dynamics(f, params)(params, x)


KERNELS = {
    "empirical_ntk": advbias.empirical_ntk,
    "kernel_routes": advbias.kernel_routes,
    "ntk_operator": advbias.ntk_operator,
    "eigenvector_images": partial(advbias.eigenvector_images, output=0, count=1, steps=1),
}
DYNAMICS = {
    "linearized": advbias.linearized,
    "centered": advbias.centered,
    "centered_surrogate": partial(advbias.centered_surrogate, h=0.1),
}
USERS = KERNELS | {name: called(dynamics) for name, dynamics in DYNAMICS.items()} | {"train": train}


def linear(w, x):
    return x @ w


def in_sequence(layers, x):
    for w in layers:
        x = jnp.tanh(x @ w)
    return x


def by_values(params, x):
    return in_sequence(params.values(), x)


@pytest.mark.parametrize("kind", [dict, OrderedDict, FrozenDict, partial(defaultdict, list), nnx.State])
def test_keys_return_to_their_order_at_any_depth(kind):
    tree = [Layer(kind({"z": 1.0, "a": {"y": 2.0, "b": 3.0}}), None)]
    restored = KeyOrder.of(tree)(jax.tree.map(lambda leaf: -leaf, tree))
    assert jax.tree.structure(restored) == jax.tree.structure(tree)
    assert [[*restored[0].w], [*restored[0].w["a"].items()]] == [["z", "a"], [("y", -2), ("b", -3)]]


def test_kernels_walk_through_params_in_the_users_order():
    named, listed = (by_values, {"z": FIRST, "a": SECOND}, X), (in_sequence, [FIRST, SECOND], X)
    expected = advbias.empirical_ntk(*listed)
    assert advbias.kernel_distance(advbias.empirical_ntk(in_sequence, [SECOND, FIRST], X), expected) > 0.01
    np.testing.assert_allclose(advbias.empirical_ntk(*named), expected, atol=1e-5)
    np.testing.assert_allclose(advbias.ntk_operator(*named) @ X, expected @ X, atol=1e-4)
    ours, theirs = (KERNELS["eigenvector_images"](*each) for each in (named, listed))
    np.testing.assert_allclose(ours.cosines, theirs.cosines, atol=1e-5)


def test_training_does_too_and_returns_that_order():
    named, listed = train(by_values, {"z": FIRST, "a": SECOND}, X), train(in_sequence, [FIRST, SECOND], X)
    np.testing.assert_allclose([*named.params.values()], listed.params, atol=1e-6)


@pytest.mark.parametrize("name", DYNAMICS)
def test_an_anchor_keeps_its_order_as_an_argument_of_jit(name):
    expected = DYNAMICS[name](in_sequence, [FIRST, SECOND])([2 * FIRST, -SECOND], X)
    g, params = DYNAMICS[name](by_values, {"z": FIRST, "a": SECOND}), {"z": 2 * FIRST, "a": -SECOND}
    for outputs in (g(params, X), jax.jit(lambda g, params: g(params, X))(g, params)):
        np.testing.assert_allclose(outputs, expected, atol=1e-4)


def test_kernels_walk_through_inputs_in_the_users_order():
    def stacking(w, x):
        return jnp.tanh(jnp.stack([*x.values()], axis=1) @ w)

    def by_name(w, x):
        return stacking(w, {key: x[key] for key in ("width", "age")})

    x, w = {"width": X[:, 0], "age": X[:, 1]}, FIRST[:2, 0]
    features = X[:, :2] / np.cosh(X[:, :2] @ w)[:, None] ** 2
    expected, x_sorted = features @ features.T, dict(sorted(x.items()))
    np.testing.assert_allclose(advbias.empirical_ntk(stacking, w, x), expected, atol=1e-5)
    np.testing.assert_allclose(advbias.ntk_operator(stacking, w, x) @ X, expected @ X, atol=1e-5)
    np.testing.assert_allclose(advbias.empirical_ntk(by_name, w, x, x_sorted), expected, atol=1e-5)
    with pytest.raises(ValueError, match="different orders"):
        advbias.empirical_ntk(stacking, w, x, x_sorted)


def test_large_integers_need_64_bits():
    def lookup(p, i):
        return p[i % 11]

    ids = np.array([5, 2**32 + 5, 7])
    for x1, x2 in ((ids, None), (np.int32([5]), np.uint32([2**31]))):
        with pytest.raises(ValueError, match="int32 cannot"):
            advbias.empirical_ntk(lookup, np.ones(11, np.float32), x1, x2)
    np.testing.assert_array_equal(advbias.empirical_ntk(lookup, np.ones(11), ids), np.eye(3))
    with jax.enable_x64():
        np.testing.assert_array_equal(advbias.empirical_ntk(lookup, np.ones(11, np.float32), ids), np.eye(3))


@pytest.mark.parametrize("name", USERS)
def test_an_nnx_module_that_uses_a_layer_twice_is_refused(name):
    layer, other = (nnx.Linear(3, 3, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    other.kernel = layer.kernel
    for second in (layer, other):
        with pytest.raises(ValueError, match=r"twice.*nnx\.split"):
            USERS[name](lambda model, x: model(x), nnx.Sequential(layer, jnp.tanh, second), X)


def test_the_advised_split_gives_the_tied_kernel():
    layer = nnx.Linear(3, 3, use_bias=False, rngs=nnx.Rngs(0))
    graph, params, rest = nnx.split(nnx.Sequential(layer, jnp.tanh, layer), nnx.Param, ...)
    expected = advbias.empirical_ntk(lambda w, x: jnp.tanh(x @ w) @ w, layer.kernel[...], X)
    np.testing.assert_allclose(advbias.empirical_ntk(lambda p, x: nnx.merge(graph, p, rest)(x), params, X), expected)


@pytest.mark.parametrize("name", USERS)
def test_nnx_dropout_is_named(name):
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(3, 3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    graph, params, rest = nnx.split(model, nnx.Param, ...)
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        USERS[name](lambda p, x: nnx.merge(graph, p, rest)(x), params, X)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
@pytest.mark.parametrize("name", USERS)
def test_a_model_that_never_reads_params_is_refused(name, wrap):
    with pytest.raises(ValueError, match="never reads params"):
        USERS[name](wrap(lambda _, x: x @ FIRST), FIRST, X)


class Variable:
    """Like one of Keras, it has an array's attributes and converts to one."""

    shape, dtype = (3,), "float32"

    def __array__(self, dtype=None, copy=None):
        return np.zeros(3, np.float32)


@pytest.mark.parametrize("name", USERS)
@pytest.mark.parametrize(
    ("bias", "cause"),
    [
        (np.float32([0, np.nan, 0]), "holds NaN"),
        (0, "is of integer type"),
        (np.zeros(3, int), "is of integer type"),
        (0.0, "is a Python number inside an object"),
        (Variable(), "is a Variable.*stateless_call"),
        (sparse.eye_array(3), "is a dia_array"),
    ],
)
def test_a_doubtful_weight_is_named(name, bias, cause):
    with pytest.raises(ValueError, match=r"params\.b " + cause):
        USERS[name](lambda p, x: x @ p.w + p.b, Layer(FIRST, bias), X)


def test_wrt_may_leave_out_an_integer():
    kernel = advbias.empirical_ntk(lambda p, x: x @ p.w + p.b, Layer(FIRST, 0), X, wrt=Layer(True, False))
    np.testing.assert_allclose(kernel, X @ X.T, atol=1e-5)


def test_a_weight_beyond_float32_is_refused():
    with pytest.raises(ValueError, match="float32 cannot"):
        split_trainable(np.array([1e39]))


def test_a_surrogate_refuses_an_anchor_that_is_too_coarse():
    with pytest.raises(ValueError, match="half-precision"):
        advbias.centered_surrogate(linear, FIRST.astype(jnp.bfloat16), 0.1)


@pytest.mark.parametrize("name", DYNAMICS)
def test_dynamics_name_a_sparse_input(name):
    with pytest.raises(ValueError, match="x is a sparse matrix"):
        USERS[name](linear, FIRST, sparse.csr_array(X))


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.dok_array, BCOO.fromdense])
@pytest.mark.parametrize(
    "call",
    [
        *(partial(each, linear, FIRST) for each in (*KERNELS.values(), train)),
        lambda x: advbias.empirical_ntk(linear, FIRST, {"a": x}),
        lambda x: advbias.gdat(x, Y, c=0, step_size=1, steps=1),
        lambda x: advbias.max_margin(x, Y),
        lambda x: advbias.robust_svm(x, Y, c=0, q=2),
        lambda k: advbias.kernel_predict(k, Y, X),
        lambda k: advbias.kernel_distance(X, k),
        lambda k: advbias.kernel_velocity([k, k], [0, 1]),
        lambda k: advbias.kernel_specialization([k, k], Y),
        lambda k: kernel_margin(k, Y),
        advbias.effective_rank,
    ],
)
def test_a_sparse_matrix_is_named(call, kind):
    with pytest.raises(ValueError, match=r"is a sparse matrix.*todense"):
        call(kind(X))


def test_training_walks_through_inputs_and_targets_in_the_users_order():
    x, y = {"width": X[:, 0], "age": X[:, 1]}, {"up": X[:, 2], "down": X[:, 0]}
    options = {"optimizer": optax.sgd(0.1), "epochs": 2, "key": jax.random.key(0)}

    def stacked(tree):
        return jnp.stack([*tree.values()], axis=1)

    def objective(model, x, attacked, y):
        return jnp.square(model(attacked)[:, :2] + stacked(x) - stacked(y)).mean()

    def plain(model, x, attacked, y):
        return jnp.square(model(x)[:, :2] + x - y).mean()

    run = advbias.train(lambda w, x: stacked(x) @ w, FIRST[:2], x, y, objective=objective, **options)
    expected = advbias.train(linear, FIRST[:2], X[:, :2], X[:, [2, 0]], objective=plain, **options)
    np.testing.assert_allclose(run.params, expected.params, atol=1e-6)


def test_an_equinox_modules_integer_array_stays_fixed():
    class Shuffled(eqx.Module):
        w: jax.Array
        order: jax.Array

    model = Shuffled(jnp.asarray(FIRST), jnp.array([2, 0, 1]))
    kernel = advbias.empirical_ntk(lambda model, x: x[:, model.order] @ model.w, model, X)
    np.testing.assert_allclose(kernel, X @ X.T, rtol=1e-5, atol=1e-6)
