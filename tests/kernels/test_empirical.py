"""The kernel against explicit Jacobians, for every kind of model and by every route."""

import dataclasses
import subprocess
import sys
import tracemalloc

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.kernels.jacobians import assert_exact, explicit, normal
from tests.nets.mlp import init_mlp, mlp

import advbias
from advbias._engine import threads
from advbias._engine.ntk import job as jobs
from advbias._engine.ntk import rounding
from advbias.kernels.neural_tangents_adapter import neural_tangents
from advbias.models import split_trainable
from advbias.nets.resnet import ResNet

KEY = jax.random.key(0)


def fast_share(f, params, x):
    """The share of all parameters that take the fast path."""
    sizes = [leaf.size for leaf in jax.tree.leaves(split_trainable(params)[0])]
    return np.average([route != "whole" for route in advbias.kernel_routes(f, params, x).values()], weights=sizes)


def conv(x, w, strides=(1, 1), padding="SAME", **options):
    return jax.lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def pooled(x):
    return jnp.tanh(x).mean(axis=(1, 2))


def attention(p, x):
    weights = jax.nn.softmax((x @ p["q"]) @ (x @ p["k"]).mT)
    return (weights @ (x @ p["v"])).mean(axis=1)


def scanned(p, x):
    return jax.lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, p["stack"])[0] @ p["out"]


@jax.custom_vjp
def doubled_gradient(x):
    return x


doubled_gradient.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))

W, OUT, VECTORS, IMAGES = normal(4, 4), normal(4, 3), normal(5, 4), normal(5, 6, 5, 4)
MODELS = {
    "shared weights": (lambda p, x: jnp.tanh(x @ p) @ p, W, VECTORS),
    "one array as two parameters": (lambda p, x: jnp.tanh(x @ p[0]) @ p[1], [W, W], VECTORS),
    "a weight times itself": (lambda p, x: x @ (p @ p), W, VECTORS),
    "two weights multiplied": (lambda p, x: x @ (p[0] @ p[1]), [W, OUT], VECTORS),
    "transformed weights": (lambda p, x: x @ (p / jnp.linalg.norm(p)), OUT, VECTORS),
    "summed weights": (lambda p, x: jnp.tanh(x @ (p[0] - p[1] + p[2])), [OUT, 2 * OUT, OUT[:1]], VECTORS),
    "transposed weights": (lambda p, x: jnp.tanh(x @ p.T), OUT.T, VECTORS),
    "weights on the left": (lambda p, x: jnp.tanh(jnp.einsum("oc,nhwc->nohw", p, x)).sum((2, 3)), OUT.T, IMAGES),
    "two contracted axes": (lambda p, x: jnp.tanh(jnp.einsum("nhwc,cow->nho", x, p)).sum(1), normal(4, 3, 5), IMAGES),
    "batched weights": (lambda p, x: jnp.einsum("nhwc,hco->no", x, p), normal(6, 4, 3), IMAGES),
    "a weight that is also added": (lambda p, x: x @ p + p[0], OUT, VECTORS),
    "an unused parameter": (lambda p, x: x @ p[0], [OUT, W], VECTORS),
    "one output": (lambda p, x: jnp.tanh(x @ p), normal(4), VECTORS),
    "squeezed output": (lambda p, x: jnp.tanh(x @ p).squeeze(), normal(4, 1), VECTORS),
    "grouped convolution": (lambda p, x: pooled(conv(x, p, feature_group_count=2)), normal(3, 3, 2, 4), IMAGES),
    "dilated convolution": (lambda p, x: pooled(conv(x, p, rhs_dilation=(2, 3))), normal(3, 3, 4, 2), IMAGES),
    "transposed convolution": (
        lambda p, x: pooled(conv(x, p, padding=[(1, 1)] * 2, lhs_dilation=(2, 2))),
        normal(3, 3, 4, 2),
        IMAGES,
    ),
    "embedding": (lambda p, x: jnp.tanh(p[0][x].sum(1)) @ p[1], [normal(7, 4), OUT], np.arange(15).reshape(5, 3) % 7),
    "attention": (attention, {name: normal(4, 3, seed=k) for k, name in enumerate("qkv")}, normal(5, 6, 4)),
    "scan": (scanned, {"stack": normal(3, 4, 4), "out": OUT}, VECTORS),
    "jit and remat": (
        lambda p, x: jax.checkpoint(jnp.dot)(jnp.tanh(jax.jit(jnp.dot)(x, p[0])), p[1]),
        [W, OUT],
        VECTORS,
    ),
    "complex inputs to a product": (lambda p, x: (jnp.exp(1j * x) @ p).imag, OUT, VECTORS),
    "complex weights in a product": (lambda p, x: jnp.abs(x @ (p + 1j)), OUT, VECTORS),
    "a complex convolution": (
        lambda p, x: pooled(conv(jnp.exp(1j * x), p.astype(complex)).imag),
        normal(3, 3, 4, 2),
        IMAGES,
    ),
    "real layers around a Fourier transform": (lambda p, x: jnp.fft.fft(x @ p[0]).imag @ p[1], [W, OUT], VECTORS),
    "a derivative rule of its own": (lambda p, x: doubled_gradient(x @ p[0]) @ p[1], [W, OUT], VECTORS),
}


@pytest.mark.parametrize("name", MODELS)
def test_equals_explicit_jacobians(name):
    assert_exact(*MODELS[name])


def small_cnn(p, x):
    return pooled(conv(jnp.tanh(conv(x, p[0], (2, 1))), p[1]) * p[2]) @ p[3]


CNN = [normal(3, 2, 4, 5) / 4, normal(3, 3, 5, 6) / 4, normal(6), normal(6, 5)]


def force(monkeypatch, route, **sizes):
    """Send every layer along one route, in small blocks and tiles."""
    make_plan = jobs.make_plan

    def forced(job, *args):
        routes = {"formed": (), "by_gradients": (), "by_positions": (), route: tuple(job.model.layers)}
        return dataclasses.replace(make_plan(job, *args), **routes, **sizes)

    monkeypatch.setattr(jobs, "make_plan", forced)


@pytest.mark.parametrize("outputs", ["mean", "per_class", "full"])
@pytest.mark.parametrize("route", ["formed", "by_gradients", "by_positions"])
@pytest.mark.parametrize("x2", [None, normal(4, 6, 5, 4)], ids=["symmetric", "cross"])
def test_every_route_is_exact_in_uneven_blocks_and_tiles(monkeypatch, route, outputs, x2):
    force(monkeypatch, route, block_rows=3, block_classes=2, scratch=150)
    assert_exact(small_cnn, CNN, IMAGES, x2, outputs=outputs)


@pytest.mark.parametrize("route", ["formed", "by_gradients", "by_positions"])
def test_the_accelerators_code_is_exact_too(monkeypatch, route):
    monkeypatch.setattr(threads, "on_cpu", lambda: False)
    force(monkeypatch, route, block_rows=3)
    assert_exact(small_cnn, CNN, IMAGES, outputs="per_class")


def test_an_accelerator_compiles_once_for_each_form_of_layer(monkeypatch, caplog):
    monkeypatch.setattr(threads, "on_cpu", lambda: False)
    x, counts = np.abs(normal(6, 8, 8, 3, dtype=np.float32)), []
    for blocks in (2, 4, 4):
        net = ResNet(classes=2, width=5, stages=2, blocks=blocks)
        params, state = net.init(KEY, x)
        caplog.clear()
        with jax.log_compiles():
            advbias.empirical_ntk(net.frozen(state), params, x)
        counts.append(caplog.text.count("Finished XLA compilation"))
    assert 0 < counts[1] <= counts[0] < 20 and counts[2] == 0


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    taps=st.tuples(*[st.integers(1, 3)] * 2),
    strides=st.tuples(*[st.integers(1, 3)] * 2),
    dilation=st.tuples(*[st.integers(1, 2)] * 2),
    padding=st.tuples(*[st.tuples(st.integers(0, 3), st.integers(-1, 2))] * 2),
    route=st.sampled_from(["by_gradients", "by_positions"]),
)
def test_any_convolution_geometry(taps, strides, dilation, padding, route):
    def f(w, x):
        return jnp.tanh(jax.lax.conv_general_dilated(x, w, strides, padding, rhs_dilation=dilation)).sum((2, 3))

    with pytest.MonkeyPatch.context() as monkeypatch:
        force(monkeypatch, route)
        assert_exact(f, normal(2, 3, *taps) / 3, normal(3, 3, 7, 6))


def trained_resnet(x):
    net = ResNet(classes=3, width=4, stages=2, blocks=1)
    params, state = net.init(KEY, x)
    return net, {**params, "head": {"w": normal(8, 3, dtype=np.float32), "b": np.zeros(3, np.float32)}}, state


def test_resnet_in_float32_and_independent_of_the_batch():
    x = normal(6, 8, 8, 3, dtype=np.float32)
    net, params, state = trained_resnet(x)
    assert_exact(net.frozen(state), params, x, outputs="per_class", dtype=np.float32)
    few, many = (advbias.empirical_ntk(net.frozen(state), params, part) for part in (x[:2], x))
    np.testing.assert_allclose(few, many[:2, :2], rtol=1e-5)


class LinenNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(8, (3, 3), strides=2)(x)))
        x = nn.MultiHeadDotProductAttention(2)(x.reshape(len(x), -1, 8))
        return nn.Dense(3)(x.mean(axis=1))


class NnxNet(nnx.Module):
    def __init__(self, rngs):
        self.conv, self.dense = nnx.Conv(4, 8, (3, 3), rngs=rngs), nnx.Linear(8, 3, rngs=rngs)
        self.norm = nnx.BatchNorm(8, use_running_average=True, rngs=rngs)

    def __call__(self, x):
        return self.dense(pooled(self.norm(self.conv(x))))


def linen(x):
    variables = LinenNet().init(KEY, x)
    return lambda p, x: LinenNet().apply({**variables, "params": p}, x), variables["params"]


def flax_nnx(x):
    graph, params, rest = nnx.split(NnxNet(nnx.Rngs(0)), nnx.Param, ...)
    return lambda p, x: nnx.merge(graph, p, rest)(x), params


def equinox(x):
    layers = [eqx.nn.Conv2d(6, 8, 3, key=KEY), eqx.nn.Lambda(jnp.ravel), eqx.nn.MLP(48, 3, 16, 1, key=KEY)]
    return lambda model, x: jax.vmap(model)(x), eqx.nn.Sequential(layers)


@pytest.mark.parametrize("library", [linen, flax_nnx, equinox])
def test_ordinary_layers_are_exact_and_reach_the_fast_path(library):
    x = IMAGES.astype(np.float32)
    f, params = library(x)
    assert_exact(f, params, x, dtype=np.float32)
    leaves = jax.tree.leaves_with_path(split_trainable(params)[0])
    weights = sum(leaf.size for path, leaf in leaves if any(k in str(path) for k in ("kernel", "weight")))
    assert fast_share(f, params, x) == pytest.approx(weights / sum(leaf.size for _, leaf in leaves))


@pytest.mark.parametrize("implementation", [1, 2])
def test_agrees_with_neural_tangents(implementation):
    nt, x1, x2 = neural_tangents(), IMAGES.astype(np.float32), normal(3, 6, 5, 4, dtype=np.float32)
    stax = nt.stax
    init, f, _ = stax.serial(stax.Conv(6, (3, 3), b_std=0.5), stax.Relu(), stax.Flatten(), stax.Dense(3, b_std=0.5))
    params = init(KEY, x1.shape)[1]
    for outputs, trace_axes in (("mean", (-1,)), ("full", ())):
        theirs = jax.jit(nt.empirical_ntk_fn(f, trace_axes=trace_axes, implementation=implementation))(x1, x2, params)
        ours = advbias.empirical_ntk(f, params, x1, x2, outputs=outputs)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


def test_the_adapter_leaves_jax_as_it_found_it():
    script = """
import sys, jax, jax.extend
from advbias.kernels.neural_tangents_adapter import neural_tangents
before = dict(vars(jax.core)), "jax.util" in sys.modules, hasattr(jax, "util")
assert neural_tangents().__version__ == "0.6.5"
assert before == (vars(jax.core), "jax.util" in sys.modules, hasattr(jax, "util")) and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("memory_gb", [4, 4e-6, 3e-6])
def test_the_budget_changes_no_value(memory_gb):
    x1, x2, params = normal(7, 4), normal(5, 4), {"w": OUT, "b": normal(3)}
    kernel = advbias.empirical_ntk(lambda p, x: x @ p["w"] + p["b"], params, x1, x2, memory_gb=memory_gb)
    np.testing.assert_allclose(kernel, x1 @ x2.T + 1, atol=1e-13)


def test_an_equinox_modules_python_floats_are_settings():
    attention = eqx.nn.MultiheadAttention(1, 4, key=KEY)  # It holds a dropout rate.
    x = normal(3, 5, 4, dtype=np.float32)
    assert_exact(lambda m, x: jax.vmap(m)(x, x, x).mean(axis=1), attention, x, dtype=np.float32)
    with_bias = advbias.empirical_ntk(lambda p, x: x @ p["w"] + p["b"], {"w": jnp.ones(2), "b": 0.0}, [[1.0, 2.0]])
    assert with_bias.tolist() == [[6]]


def test_float64_weights_take_float32_images():
    x = IMAGES.astype(np.float32)
    np.testing.assert_array_equal(*(advbias.empirical_ntk(small_cnn, CNN, each) for each in (x, np.float64(x))))


def test_the_working_arrays_stay_within_the_budget():
    """The Jacobian of 64 inputs would take 2.1 GB. tracemalloc sees NumPy, which holds the blocks."""
    params, x = init_mlp(KEY, [784, 1024, 10]), normal(1000, 784, dtype=np.float32)
    for count, memory_gb in ((64, 0.5), (1000, 0.02)):
        advbias.empirical_ntk(mlp, params, x[:count], memory_gb=memory_gb)  # Compiling is not counted.
        tracemalloc.start()
        kernel = advbias.empirical_ntk(mlp, params, x[:count], memory_gb=memory_gb)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak - kernel.nbytes <= memory_gb * 1e9


def test_the_three_reductions():
    def kernel(outputs):
        return advbias.empirical_ntk(lambda w, x: x @ w, jnp.ones((2, 3)), [[1.0, 2.0]], outputs=outputs).tolist()

    assert kernel("full") == [[(5 * np.eye(3)).tolist()]]
    assert kernel("per_class") == [[[5]]] * 3
    assert kernel("mean") == [[5]]


def test_a_rebound_closure_is_not_stale():
    def f(w, x):
        return scale * x @ w

    kernels = []
    for scale in (jnp.ones(4), 2 * jnp.ones(4), 3.0):  # noqa: B007
        kernels.append(advbias.empirical_ntk(f, OUT, VECTORS))
    np.testing.assert_allclose(kernels, [k * VECTORS @ VECTORS.T for k in (1, 4, 9)], atol=1e-12)


def test_training_mode_batch_norm_is_refused_even_behind_a_zero_head():
    x = normal(4, 8, 8, 3, dtype=np.float32)
    net = ResNet(classes=3, width=4, stages=1, blocks=1)
    params, state = net.init(KEY, x)
    with pytest.raises(ValueError, match="couples examples"):
        advbias.empirical_ntk(lambda p, x: net(p, x, state, True)[0], params, x)


def test_running_statistics_as_parameters_are_refused():
    x = IMAGES.astype(np.float32)
    with pytest.raises(ValueError, match=r"running statistic.*variables\['params'\]"):
        advbias.empirical_ntk(LinenNet().apply, LinenNet().init(KEY, x), x)
    with pytest.raises(ValueError, match=r"running statistic.*nnx\.split"):
        advbias.empirical_ntk(lambda model, x: model(x), NnxNet(nnx.Rngs(0)), x)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x1": np.full((2, 4), np.nan)}, "x1 holds NaN"),
        ({"x2": normal(2, 3)}, "one shape"),
        ({"x1": np.zeros((0, 4))}, "at least one input"),
        ({"x2": {"a": VECTORS}}, "one shape"),
        ({"x1": {"a": VECTORS, "b": VECTORS[:3]}}, "a row for every example"),
        ({"x2": VECTORS[:2], "diagonal": True}, "takes no x2"),
        ({"wrt": False}, "wrt selects no"),
        ({"wrt": "w"}, "True or False"),
        ({"wrt": OUT > 0}, "True or False"),
        ({"wrt": {"w": True}}, "shaped like params"),
        ({"f": lambda w, x: (x @ w).argmax(axis=1)}, "no gradient"),
        ({"f": lambda w, x: 1j * x @ w}, "returns complex"),
        ({"outputs": "trace"}, "outputs must be"),
        ({"memory_gb": 0}, "memory_gb must be"),
        ({"memory_gb": 1e-9}, "cannot hold"),
        ({"params": np.ones((4, 3), int)}, "of integer type"),
        ({"params": np.full((4, 3), np.nan)}, "NaN or infinite"),
        ({"f": lambda w, x: (x @ w, None)}, "one array"),
        ({"f": lambda w, x: (x - x.mean(axis=0)) @ w}, "couples examples"),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        advbias.empirical_ntk(**{"f": lambda w, x: x @ w, "params": OUT, "x1": VECTORS, **changes})


def test_linearized_and_centered_models_keep_the_anchors_kernel():
    anchor, moved, x = init_mlp(KEY, [4, 8, 3]), init_mlp(jax.random.key(1), [4, 8, 3]), VECTORS.astype(np.float32)
    expected = advbias.empirical_ntk(mlp, anchor, x)
    assert advbias.kernel_distance(advbias.empirical_ntk(mlp, moved, x), expected) > 1e-3
    for dynamics in (advbias.linearized, advbias.centered):
        assert fast_share(dynamics(mlp, anchor), moved, x) == fast_share(mlp, anchor, x) > 0.8
        np.testing.assert_allclose(
            advbias.empirical_ntk(dynamics(mlp, anchor), moved, x), expected, rtol=1e-5, atol=1e-5
        )


def test_nested_numbers_are_a_batch_and_a_list_of_examples_is_refused():
    def kernel(x):
        return advbias.empirical_ntk(lambda w, x: x @ w, OUT, x)

    np.testing.assert_allclose(kernel(tuple(map(tuple, VECTORS))), VECTORS @ VECTORS.T)
    with pytest.raises(ValueError, match=r"np\.stack"):
        kernel(list(VECTORS))


def test_complex_numbers_count_as_their_two_parts():
    kernel = advbias.empirical_ntk(lambda w, x: (jnp.exp(1j * x) @ w).imag, jnp.ones((1, 1)), [[1.0]])
    assert kernel.item() == pytest.approx(np.sin(1) ** 2)
    for dtype, real in ((np.complex64, np.float32), (np.complex128, np.float64)):
        params = {"c": np.array([1 + 2j, 3 - 1j], dtype), "b": real(0)}
        kernel = advbias.empirical_ntk(lambda p, x: (x @ p["c"]).real + p["b"], params, [[1.0, 2.0]])
        assert (kernel.item(), kernel.dtype) == (6, real)
        kernel = advbias.empirical_ntk(lambda p, x: jnp.abs(x @ p["c"]) ** 2, params, [[1.0, 2.0]])
        assert kernel.item() == pytest.approx(4 * 49 * 5)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_gives_a_float32_kernel(dtype):
    kernel = advbias.empirical_ntk(lambda w, x: x @ w, jnp.ones((2, 1), dtype), np.array([[256, 0], [256, 1]], dtype))
    assert (kernel.tolist(), kernel.dtype) == ([[65536, 65536], [65536, 65537]], np.float32)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_kernel_that_overflows_is_warned_of():
    with pytest.warns(UserWarning, match="NaN or infinite"):
        advbias.empirical_ntk(lambda w, x: x @ w, jnp.ones(1), [[1e30]])


def difference(w, x):
    h = x @ w
    return h[:, 0] - h[:, 1]


def difference_of_pixels(w, x):
    h = conv(x, w, padding="VALID")
    return (h[:, 0, 0] - h[:, 1, 1])[:, :3]


@pytest.mark.parametrize(
    ("f", "weights", "inputs", "offset", "cpu"),
    [
        (difference, (64, 64), (2, 64), 10, True),
        (difference, (64, 64), (2, 64), 1e4, True),
        (difference, (64, 64), (2, 64), 1e4, False),
        (difference_of_pixels, (3, 3, 16, 16), (4, 4, 16), 1e4, True),
    ],
)
def test_positions_that_cancel_cost_no_accuracy(monkeypatch, f, weights, inputs, offset, cpu):
    """Only the last example cancels, in a block of its own. Each entry is judged by its own two examples."""
    monkeypatch.setattr(threads, "on_cpu", lambda: cpu)
    force(monkeypatch, "by_positions", block_rows=2)
    w, x = normal(*weights, dtype=np.float32), normal(4, *inputs, dtype=np.float32)
    x[-1] += offset
    with jax.enable_x64():
        expected = explicit(f, np.float64(w), np.float64(x), np.float64(x), "mean")
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    for x2 in (None, x.copy()):
        np.testing.assert_allclose(advbias.empirical_ntk(f, w, x, x2) / scale, expected / scale, rtol=0, atol=3e-6)


@pytest.mark.parametrize(("inputs", "outputs"), [(1e20, 1e-20), (1e-24, 1e15), (1e15, 1e-24)])
def test_factors_whose_squares_leave_float32s_range(inputs, outputs):
    x = np.float32(inputs * normal(4, 64))
    kernel = advbias.empirical_ntk(lambda w, x: outputs * (x @ w), normal(64, 64, dtype=np.float32), x)
    expected = outputs**2 * np.float64(x) @ x.T
    np.testing.assert_allclose(kernel, expected, rtol=0, atol=1e-5 * expected.max())


def test_cotangents_that_cancel_cost_no_accuracy(monkeypatch):
    """The two pixels' cotangents are exact opposites, but not if they are rounded at two places of Winograd's tile."""
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    fixed = np.float32(np.sign(normal(3, 3, 32, 32)))  # With whole numbers, plain Jacobians are exact.

    def f(w, x):
        h = conv(conv(x, w), fixed)
        return (h[:, 2, 3] - h[:, 9, 9])[:, :2] * jnp.sign(x[:, 0, 0, :1])

    x = np.float32(1e4 + np.sign(normal(8, 16, 16, 32)))
    assert_exact(f, normal(1, 1, 32, 32, dtype=np.float32), x, outputs="per_class", dtype=np.float32)


@pytest.mark.parametrize("head", [0, 1], ids=["at the start", "with a head"])
def test_an_ordinary_network_keeps_its_fast_routes(monkeypatch, head):
    found, doubts = [], rounding.doubts
    monkeypatch.setattr(
        rounding, "doubts", lambda plan, *args: found.append((plan, doubts(plan, *args))) or found[-1][1]
    )
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    x = np.abs(normal(4, 8, 8, 3, dtype=np.float32))
    net = ResNet(classes=2, width=32, stages=2, blocks=1)
    params, state = net.init(KEY, x)
    params["head"]["w"] = head * normal(64, 2, dtype=np.float32)
    advbias.empirical_ntk(net.frozen(state), params, x)
    plan = found[0][0]
    assert any(layer.output.positions > 1 for layer in plan.by_positions)
    assert not np.any([each for _, each in found])
