"""The CPU's convolutions against XLA's own, through the path that attacks, training and the kernel take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import advbias
from advbias.nets.resnet import ResNet
from advbias.tracing import bundles, convolutions, threads, winograd
from advbias.tracing.compiling import compiled


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    size=pairs(7, 10),
    taps=st.just((3, 3)) | pairs(1, 4),
    strides=st.just((1, 1)) | pairs(1, 3),
    dilation=st.just((1, 1)) | pairs(1, 2),
    padding=st.tuples(pairs(0, 3), st.tuples(st.integers(-1, 2), st.integers(1, 2))),
    layout=st.sampled_from([("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW"), ("CHWN", "IOHW", "WHNC")]),
)
@example((8, 8), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)), ("NHWC", "HWIO", "NHWC"))
@example((7, 9), (3, 3), (1, 1), (1, 1), ((0, 0), (2, 1)), ("NCHW", "OIHW", "NCHW"))
@example((8, 8), (1, 1), (2, 2), (1, 1), ((0, 0), (0, 0)), ("NHWC", "HWIO", "NHWC"))
def test_values_and_both_gradients_for_any_geometry(size, taps, strides, dilation, padding, layout):
    rng = np.random.default_rng(0)
    x = rng.normal(size=[dict(zip("NCHW", (4, 3, *size), strict=True))[axis] for axis in layout[0]]).astype("f")
    w = rng.normal(size=[dict(zip("OIHW", (2, 3, *taps), strict=True))[axis] for axis in layout[1]]).astype("f")

    def all_three(x, w):
        def convolve(x, w):
            return jax.lax.conv_general_dilated(x, w, strides, padding, None, dilation, layout)

        y, pull_back = jax.vjp(convolve, x, w)
        return y, *pull_back(jnp.cos(jnp.arange(y.size)).reshape(y.shape))

    with pytest.MonkeyPatch.context() as patch:  # So that small arrays take the routes of large ones.
        for name in ("_WINOGRAD_CHANNELS", "_WINOGRAD_POSITIONS", "_PART", "_WORTHWHILE", "_WORTH_BUNDLING"):
            patch.setattr(convolutions, name, 1)
        patch.setattr(convolutions, "_PART_POSITIONS", 128)
        ours = compiled(all_three, x, w)(x, w)
    for one, expected in zip(ours, jax.jit(all_three)(x, w), strict=True):
        np.testing.assert_allclose(one, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("channels", "stride", "row", "count"),
    [(3, 1, 32, 8), (8, 1, 32, 4), (8, 2, 32, 4), (8, 3, 18, 2), (16, 2, 31, 2), (8, 1, 31, 1), (40, 1, 32, 1)],
)
def test_a_narrow_convolution_is_bundled_and_keeps_its_values(monkeypatch, channels, stride, row, count):
    counts, widened = [], bundles.widened
    monkeypatch.setattr(bundles, "widened", lambda w, n, step: counts.append(n) or widened(w, n, step))
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 10, shape).astype("f") for shape in [(64, 8, 30, row), (channels, 8, 3, 3)])

    def convolve(x, w):
        return jax.lax.conv(x, w, (stride, stride), "SAME")

    np.testing.assert_array_equal(compiled(convolve, x, w)(x, w), convolve(x, w))  # Small integers add up exactly.
    assert counts == [count]


@pytest.mark.parametrize("cpu", [True, False])
def test_only_a_cpu_gets_the_other_convolutions(monkeypatch, cpu):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *args: calls.append(1) or convolve(*args))
    monkeypatch.setattr(threads, "on_cpu", lambda: cpu)
    x, w = np.ones((65, 32, 8, 8), np.float32), np.ones((32, 32, 3, 3), np.float32)
    np.testing.assert_allclose(compiled(lambda x: jax.lax.conv(x, w, (1, 1), "VALID"), x)(x), 9 * 32, rtol=1e-5)
    assert bool(calls) == cpu


def on_black(params, x):
    """As Flax's MNIST example starts: zero biases, so the background reaches each ReLU as exactly 0."""
    for w, b in params[:2]:
        x = jax.nn.relu(jax.lax.conv(x, w, (1, 1), "SAME") + b[:, None, None])
    return x.mean(axis=(2, 3)) @ params[2]


def test_a_black_background_opens_no_gate():
    rng, x = np.random.default_rng(0), np.zeros((16, 1, 16, 16), np.float32)
    x[:, :, 5:10, 6:9] = rng.uniform(size=(16, 1, 5, 3))
    params = [(rng.normal(size=(32, k, 3, 3)) / 3 / k**0.5, np.zeros(32)) for k in (1, 32)] + [rng.normal(size=(32, 2))]
    params = jax.tree.map(np.float32, params)
    gradient = jax.grad(lambda params: on_black(params, x)[:, 0].sum())
    for ours, expected in zip(
        *map(jax.tree.leaves, (compiled(gradient, params)(params), gradient(params))), strict=True
    ):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-3 * np.abs(expected).max())
    jacobian = np.hstack([j.reshape(16, -1) for j in jax.tree.leaves(jax.jit(jax.jacrev(on_black))(params, x))])
    expected = np.float64(jacobian) @ jacobian.T / 2
    np.testing.assert_allclose(advbias.empirical_ntk(on_black, params, x), expected, rtol=0, atol=1e-5 * expected.max())


def test_a_float32_kernel_through_winograd_agrees_with_float64():
    x = np.random.default_rng(0).uniform(size=(8, 8, 8, 3)).astype(np.float32)
    net = ResNet(classes=4, width=32, stages=1, blocks=2)
    params, state = net.init(jax.random.key(0), x)
    params["head"]["w"] = jax.random.normal(jax.random.key(1), (32, 4))
    kernel = advbias.empirical_ntk(net.frozen(state), params, x, outputs="per_class")
    params, state, x = jax.tree.map(np.float64, (params, state, x))
    expected = advbias.empirical_ntk(net.frozen(state), params, x, outputs="per_class")
    np.testing.assert_allclose(kernel, expected, rtol=0, atol=1e-5 * expected.max())
