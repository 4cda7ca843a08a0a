"""The CPU's convolutions against XLA's own, through the path that attacks, training and the kernel take."""

import os
from functools import partial

import jax
import numpy as np
import pytest

import advbias
from advbias._engine import bundles, compiling, convolutions, groups, phases, taps, threads, winograd
from advbias._engine.compiling import compiled
from advbias.nets.resnet import ResNet

LAYOUTS = [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW"), ("CHWN", "IOHW", "WHNC")]
GEOMETRIES = int(os.environ.get("ADVBIAS_GEOMETRIES", 3))  # For each rewrite. Raise it after changing one.
PLAIN = {"taps": (3, 3), "strides": (1, 1), "spacing": (1, 1), "dilation": (1, 1)}
SMALL = {"size": (2, 3), "padding": ((3, 5), (4, 3)), "spacing": (1, 1)}
# Each rewrite, and what a convolution needs for it or one of its gradients to take that form.
REWRITES = {
    (bundles, "widened"): {"spacing": (1, 1), "dilation": (1, 1), "strides": (2, 1)},
    (winograd, "convolve"): PLAIN,
    (winograd, "transformed_gradient"): {"layouts": LAYOUTS[:2], **PLAIN},
    (convolutions, "_filter_gradient"): {"layouts": LAYOUTS[:2], "spacing": (1, 1), "channels": (8, 4)},
    (phases, "apart"): {"spacing": (1, 1), "dilation": (1, 1), "channels": (8, 4)},
    (convolutions, "_direct"): {},
    (groups, "over_channels"): {"groups": 2},
    (groups, "over_batch"): {"groups": 6, "channels": (12, 30)},
    (phases, "together"): {"spacing": (1, 1), "dilation": (1, 1), "channels": (3, 8)},
    (taps, "convolve"): SMALL,
    (taps, "depthwise"): {"groups": 5, "channels": (5, 5), "dilation": (1, 1), "spacing": (1, 1)},
    (taps, "filter_gradient_at_once"): {
        "layouts": LAYOUTS[:2],
        "channels": (3, 4),
        "spacing": (1, 1),
        "strides": (1, 2),
        "dilation": (1, 2),
    },
    (taps, "depthwise_gradient"): {"groups": 5, "channels": (5, 5), "spacing": (1, 1)},
    (convolutions, "_summed"): {"layouts": LAYOUTS[:2], **SMALL, "strides": (1, 1), "dilation": (1, 1)},
    (convolutions, "_swapped"): {"size": (3, 4), "taps": (8, 7), "padding": ((9, 8), (7, 10))},
}


def geometry(rng, layouts=LAYOUTS, **fixed):
    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    return {
        "size": pair(13, 17),
        "taps": pair(1, 4),
        "strides": pair(1, 3),
        "spacing": pair(1, 2),
        "dilation": pair(1, 2),
        "padding": (pair(-3, 5), pair(-3, 5)),
        "channels": rng.choice([2, 4, 8], 2).tolist(),
        "layout": layouts[rng.integers(len(layouts))],
        "groups": 1,
    } | fixed


def assert_rewritten_exactly(rng, size, taps, strides, spacing, dilation, padding, channels, layout, groups):
    """The reference is in float64, and pads on its own: XLA's negative padding is not to be trusted."""
    sizes = dict(zip("NCHW", (4, channels[0], *size), strict=True))
    x = rng.normal(size=[sizes[axis] for axis in layout[0]]).astype("f")
    sizes = dict(zip("OIHW", (channels[1], channels[0] // groups, *taps), strict=True))
    w = rng.normal(size=[sizes[axis] for axis in layout[1]]).astype("f")
    options = {"rhs_dilation": dilation, "dimension_numbers": layout, "feature_group_count": groups}

    def convolve(x, w):
        return jax.lax.conv_general_dilated(x, w, strides, padding, spacing, **options)

    def reference(x, w):
        widths = {axis: (*pad, step - 1) for axis, pad, step in zip("HW", padding, spacing, strict=True)}
        x = jax.lax.pad(x, 0.0, [widths.get(axis, (0, 0, 0)) for axis in layout[0]])
        return jax.lax.conv_general_dilated(x, w, strides, "VALID", **options)

    def all_three(convolve, x, w, cotangent):
        return convolve(x, w), *jax.grad(lambda x, w: (convolve(x, w) * cotangent).sum(), (0, 1))(x, w)

    arguments = (x, w, rng.normal(size=jax.eval_shape(convolve, x, w).shape).astype("f"))
    ours = compiled(partial(all_three, convolve), *arguments)(*arguments)
    with jax.enable_x64():
        right = jax.device_get(jax.jit(partial(all_three, reference))(*map(np.float64, arguments)))
    for one, expected in zip(ours, right, strict=True):
        np.testing.assert_allclose(one, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("rewrite", REWRITES, ids=lambda rewrite: rewrite[1])
def test_values_and_both_gradients_for_any_geometry(monkeypatch, request, rewrite):
    calls, original = [], getattr(*rewrite)
    monkeypatch.setattr(*rewrite, lambda *args, **options: calls.append(1) or original(*args, **options))
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    # So that small arrays take the routes of large ones.
    for name in ("WINOGRAD_CHANNELS", "WINOGRAD_POSITIONS", "TAP_CHANNELS", "PART", "WORTHWHILE", "WORTH_BUNDLING"):
        monkeypatch.setattr(convolutions, f"_{name}", 1)
    monkeypatch.setattr(convolutions, "_PART_POSITIONS", 400)
    programs, rewritten = [], compiling._rewritten
    monkeypatch.setattr(compiling, "_rewritten", lambda *args: programs.append(rewritten(*args)) or programs[-1])
    request.addfinalizer(compiling._executables.cache_clear)
    rng = np.random.default_rng(list(REWRITES).index(rewrite))
    for _ in range(GEOMETRIES):
        assert_rewritten_exactly(rng, **geometry(rng, **REWRITES[rewrite]))
    assert calls
    # XLA's fault shows for few geometries, but its cause for many.
    assert all(np.min(op.params.get("padding", 0)) >= 0 for program in programs for op in program.ops)


@pytest.mark.parametrize("options", [{}, {"exact": True}], ids=str)
@pytest.mark.parametrize(
    ("space", "stride", "channels", "dtype"),
    [((2, 2), 1, 256, "f"), ((4, 4), 2, 8, "f"), ((1, 1), 1, 8, "d"), ((2,), 1, 8, "f")],
)
def test_a_map_smaller_than_its_filter_does_not_reach_xlas_scalar_loop(
    monkeypatch, options, space, stride, channels, dtype
):
    programs, rewritten = [], compiling._rewritten
    monkeypatch.setattr(compiling, "_rewritten", lambda *args: programs.append(rewritten(*args)) or programs[-1])
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    shapes = (8, channels, *space), (channels, channels, *[3] * len(space)), (8, channels, *np.divide(space, stride))
    arrays = [np.random.default_rng(0).integers(-3, 4, np.int_(shape)).astype(dtype) for shape in shapes]

    def all_three(x, w, cotangent):
        y, pull_back = jax.vjp(lambda x, w: jax.lax.conv(x, w, [stride] * len(space), "SAME"), x, w)
        return y, *pull_back(cotangent)

    with jax.enable_x64(dtype == "d"):
        for ours, expected in zip(compiled(all_three, *arrays, **options)(*arrays), all_three(*arrays), strict=True):
            np.testing.assert_array_equal(ours, expected)  # Small integers add up exactly.
        assert "rhs_reversal" not in jax.jit(programs[0].run).lower([], arrays).compile().as_text()


def test_exact_convolutions_are_never_winograds(monkeypatch):
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    rng = np.random.default_rng(0)
    x, w, back = (rng.integers(-9, 10, shape).astype("f") for shape in [(64, 32, 8, 8), (32, 32, 3, 3), (64, 32, 8, 8)])

    def gradients(x, w, back):
        return jax.vjp(lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"), x, w)[1](back)

    is_exact = partial(jax.tree.map, np.array_equal, gradients(x, w, back))
    assert is_exact(compiled(gradients, x, w, back, exact=True)(x, w, back)) == (True, True)
    assert is_exact(compiled(gradients, x, w, back)(x, w, back)) == (False, False)


@pytest.mark.parametrize("count", [1, 2, 6])
def test_each_examples_own_gradients_under_vmap(monkeypatch, count):
    """JAX makes the examples groups, or multiplies the groups by them."""
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype("f") for shape in [(4, 1, 6, 7, 8), (6, 6 // count, 3, 3)])

    def loss(x, w):
        return (jax.lax.conv_general_dilated(x, w, (2, 1), "SAME", feature_group_count=count) ** 2).sum()

    gradients = jax.vmap(jax.grad(loss, (0, 1)), (0, None))
    jax.tree.map(np.testing.assert_array_equal, compiled(gradients, x, w)(x, w), jax.jit(gradients)(x, w))


def test_an_l2_step_through_a_widely_padded_strided_convolution():
    rng = np.random.default_rng(0)
    x, w = rng.uniform(size=(32, 215, 212, 1)).astype("f"), rng.normal(size=(3, 1, 1, 4)).astype("f")

    def model(x):
        y = jax.lax.conv_general_dilated(x, w, (2, 1), [(4, 1), (2, 1)], dimension_numbers=LAYOUTS[0])
        return jax.lax.sin(y).mean(axis=(1, 2, 3))

    gradient = np.float64(jax.jit(jax.grad(lambda x: model(x).sum()))(x))
    expected = 100 * gradient / np.sqrt((gradient**2).sum(axis=(1, 2, 3), keepdims=True))
    moved = advbias.pgd(model, x, np.zeros(32, int), eps=200, norm=2, steps=1, step_size=100, bounds=None)
    np.testing.assert_allclose(moved - x, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("exact", [False, True])
def test_a_models_own_negative_padding_reads_zeros(exact):
    x, w = np.arange(720, dtype="f").reshape(1, 15, 6, 8), np.eye(8, dtype="f")[None, None]

    def shifted(x, _):
        return jax.lax.conv_general_dilated(x, w, (1, 1), [(0, 0), (-2, 1)], dimension_numbers=LAYOUTS[0])

    expected = np.pad(x[:, :, 2:], [(0, 0), (0, 0), (0, 1), (0, 0)])
    np.testing.assert_array_equal(compiled(shifted, x, 0, exact=exact)(x, 0), expected)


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
