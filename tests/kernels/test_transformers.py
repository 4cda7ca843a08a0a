"""What real models need of the kernel: tokens and masks, a part of the weights, the diagonal, and the fast routes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tests.kernels.jacobians import assert_exact, explicit, normal

import advbias
from advbias._engine import threads
from advbias._engine.ntk import job as jobs

VECTORS, W, OUT, TABLE = normal(5, 4), normal(4, 6), normal(6, 3), normal(11, 4)
TOKENS = np.array([[1, 1, 2], [2, 7, 10], [0, 3, 3], [1, 2, 1], [9, 9, 9]])
TEXTS = {"tokens": TOKENS, "mask": np.arange(3) < np.array([3, 2, 3, 1, 2])[:, None]}


class Transformer(nn.Module):
    tied: bool = False

    @nn.compact
    def __call__(self, batch):
        words = nn.Embed(11, 16, name="words")
        h = words(batch["tokens"]) + self.param("places", nn.initializers.normal(1), (8, 16))[:3]
        attention = nn.MultiHeadDotProductAttention(2, name="attention")
        h = nn.LayerNorm()(h + attention(h, mask=batch["mask"][:, None, None]))
        h = h + nn.Dense(16, name="down")(nn.gelu(nn.Dense(32, name="up")(h)))
        return words.attend(h[:, 0]) if self.tied else nn.Dense(2, name="head")(h)


def transformer(dtype=np.float32, **options):
    model = Transformer(**options)
    params = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), model.init(jax.random.key(0), TEXTS)["params"])
    return lambda params, batch: model.apply({"params": params}, batch), params


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_transformer_with_outputs_for_each_token(dtype):
    f, params = transformer(dtype)
    assert_exact(f, params, TEXTS, jax.tree.map(lambda leaf: leaf[:1:-1], TEXTS), dtype=dtype)
    routes = advbias.kernel_routes(f, params, TEXTS)
    assert routes["words/embedding"] == "tokens"
    assert {route for path, route in routes.items() if path.endswith("kernel")} <= {"positions", "gradients"}


def test_a_tied_table_stays_exact():
    f, params = transformer(tied=True)
    assert_exact(f, params, TEXTS, outputs="per_class", dtype=np.float32)
    assert advbias.kernel_routes(f, params, TEXTS)["words/embedding"] == "whole"


def two_layers(p, x):
    return jnp.tanh(x @ p["body"]["w"] + p["body"]["b"]) @ p["head"]


TWO_LAYERS = {"body": {"w": W, "b": normal(6)}, "head": OUT}


def test_the_parts_add_up_and_each_has_its_closed_form():
    masks = {"body": False, "head": True}, lambda p: {"body": {"w": True, "b": False}, "head": False}
    masks += ({"body": {"w": False, "b": True}, "head": False},)
    head, weights, bias = (advbias.empirical_ntk(two_layers, TWO_LAYERS, VECTORS, wrt=mask) for mask in masks)
    features = np.tanh(VECTORS @ W + TWO_LAYERS["body"]["b"])
    np.testing.assert_allclose(head, features @ features.T, atol=1e-12)
    np.testing.assert_allclose(weights, bias * (VECTORS @ VECTORS.T), atol=1e-12)
    np.testing.assert_allclose(
        head + weights + bias, advbias.empirical_ntk(two_layers, TWO_LAYERS, VECTORS), atol=1e-12
    )
    assert list(advbias.kernel_routes(two_layers, TWO_LAYERS, VECTORS, wrt=masks[0])) == ["head"]


def test_the_head_alone_needs_no_backward_pass_through_the_body():
    def f(p, x):
        return jax.pure_callback(np.sin, x @ p["body"], x @ p["body"], vmap_method="expand_dims") @ p["head"]

    w, x = np.float32(W), np.float32(VECTORS)
    kernel = advbias.empirical_ntk(f, {"body": w, "head": np.float32(OUT)}, x, wrt={"body": False, "head": True})
    np.testing.assert_allclose(kernel, np.sin(x @ w) @ np.sin(x @ w).T, atol=1e-5)


@pytest.mark.parametrize(("outputs", "axes"), [("mean", "ii->i"), ("per_class", "cii->ci"), ("full", "iice->ice")])
def test_the_diagonal_in_uneven_parts(monkeypatch, outputs, axes):
    monkeypatch.setattr(jobs, "_DIAGONAL", 2)
    with jax.enable_x64():
        expected = np.einsum(axes, explicit(two_layers, TWO_LAYERS, VECTORS, VECTORS, outputs))
    diagonal = advbias.empirical_ntk(two_layers, TWO_LAYERS, VECTORS, outputs=outputs, diagonal=True)
    np.testing.assert_allclose(diagonal, expected, atol=1e-12)


def test_a_diagonal_whose_matrix_would_take_29_gb():
    x = normal(60_000, 4)
    np.testing.assert_allclose(advbias.empirical_ntk(lambda w, x: x @ w, W, x, diagonal=True), (x**2).sum(axis=1))


def test_a_tuple_of_inputs():
    a, b = normal(8, 4), normal(8, 4, seed=1)
    kernel = advbias.empirical_ntk(lambda w, x: (x[0] - x[1]) @ w, W, (a, b))
    np.testing.assert_allclose(kernel, (a - b) @ (a - b).T, atol=1e-12)


PREPARED = {
    "divided": lambda w, x: x @ (w / 32),
    "scaled twice and transposed": lambda w, x: (-(0.5 * w.T) / 3 @ x.T).T,
    "a factor for each input": lambda w, x: x @ (w * np.arange(4)[:, None]),
    "a factor for each output": lambda w, x: x @ (w.T / np.arange(1, 7)[:, None]).T,
    "a factor from the input": lambda w, x: jax.vmap(lambda x: x @ (w * x[0]))(x)[:, :1],
    "reshaped": lambda w, x: jnp.einsum("nc,cab->nba", x, (2 * w).reshape(4, 2, 3)),
    "split": lambda w, x: (x @ jnp.split(w, 2, axis=1)[0]) * (x @ w[:, 3:]),
    "fused": lambda w, x: (lambda q, k: (x @ q) * (x @ (k / 2)))(*jnp.split(w / 3, 2, axis=1)),
    "sliced": lambda w, x: x[:, :2] @ w[::2, 1:],
    "inside a checkpoint": jax.checkpoint(lambda w, x: jnp.sin(x @ w)),
    "added to": lambda w, x: x @ (W - 2 * w),
    "a factor for each entry": lambda w, x: x @ (w * W),
    "factors on both sides": lambda w, x: x @ (w * W[:1] * W[:, :1]),
    "a divisor": lambda w, x: x @ (1 / w),
    "repeated": lambda w, x: x @ jnp.tile(w, (1, 2)),
}
WHOLE = (
    "a factor from the input",
    "split",
    "a factor for each entry",
    "factors on both sides",
    "a divisor",
    "repeated",
)


@pytest.mark.parametrize("name", PREPARED)
def test_a_weight_that_is_scaled_or_rearranged_before_use(name):
    def f(w, x):
        return jnp.tanh(PREPARED[name](w, x))

    assert_exact(f, W, VECTORS)
    assert name in WHOLE or advbias.kernel_routes(f, W, VECTORS) != {"": "whole"}


LOOKUPS = {
    "indexed": lambda table, x: table[x],
    "scaled": lambda table, x: (table * np.arange(1, 5))[x],
    "by columns": lambda table, x: jnp.moveaxis(table.T[:, x], 0, -1),
    "from the end": lambda table, x: table[x - 5],
    "indexed out of range": lambda table, x: table[x + 5],
    "clipped": lambda table, x: jnp.take(table, x + 5, axis=0, mode="clip"),
    "filled": lambda table, x: jnp.take(table, x + 5, axis=0, fill_value=0.5),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_table_with_repeated_tokens(name):
    def f(table, x):
        return jnp.tanh(LOOKUPS[name](table, x) * np.arange(1, 4)[:, None]).sum(axis=1)

    assert_exact(f, TABLE, TOKENS)
    assert advbias.kernel_routes(f, TABLE, TOKENS) == {"": "tokens"}


@pytest.mark.parametrize("cpu", [True, False])
def test_a_large_table_has_no_dense_gradient(monkeypatch, cpu):
    """One example's would take 6.4 MB. Byte-sized tokens must not overflow on the way."""
    monkeypatch.setattr(threads, "on_cpu", lambda: cpu)
    tokens = np.random.default_rng(0).integers(0, 200, (300, 5)).astype(np.uint8)
    table = np.zeros((100_000, 16), np.float32)
    kernel = advbias.empirical_ntk(lambda table, x: table[x].sum(axis=(1, 2)), table, tokens, memory_gb=0.002)
    counts = np.stack([np.bincount(row, minlength=200) for row in tokens])
    np.testing.assert_array_equal(kernel, 16 * counts @ counts.T)


def test_a_call_again_traces_the_model_once_and_compiles_nothing(monkeypatch):
    advbias.empirical_ntk(two_layers, TWO_LAYERS, VECTORS)
    monkeypatch.setattr(jobs, "staged", None)
    monkeypatch.setattr(jobs.Tapped, "of", None)
    assert_exact(lambda p, x: two_layers(p, x), jax.tree.map(np.negative, TWO_LAYERS), VECTORS[::-1])


def test_what_is_rebound_between_calls_is_noticed():
    """A weight outside wrt, a derivative rule's own factor, and a model that has begun to couple its examples."""

    @jax.custom_vjp
    def gate(x):
        return x

    def f(p, x):
        return gate(x @ p["fixed"] @ p["w"]) + (x.mean() if mixes else 0)

    def kernel(fixed):
        params = {"fixed": fixed * np.eye(4), "w": W}
        return advbias.empirical_ntk(f, params, VECTORS, wrt={"fixed": False, "w": True})

    gate.defvjp(lambda x: (x, None), lambda _, g: (gain * g,))
    mixes = False
    for fixed, gain in ((1, 1.5), (2, 1.5), (2, 2.5)):
        np.testing.assert_allclose(kernel(fixed), (fixed * gain) ** 2 * VECTORS @ VECTORS.T, atol=1e-11)
    mixes = True
    with pytest.raises(ValueError, match="couples examples"):
        kernel(2)


def test_a_closure_that_changes_in_place_or_is_donated_leaves_nothing_stale():
    def f(w, x):
        return (x * mask) @ w

    mask, expected = np.full(4, 2.0), 4 * VECTORS @ VECTORS.T
    advbias.empirical_ntk(f, W, VECTORS)
    operator = advbias.ntk_operator(f, W, VECTORS)
    mask[:2] = 0
    np.testing.assert_allclose(operator @ np.eye(5), expected, atol=1e-11)
    mask = np.full(4, 2.0)
    np.testing.assert_allclose(advbias.empirical_ntk(f, W, VECTORS), expected, atol=1e-11)
    for _ in range(2):
        mask = jnp.full(4, 2.0)
        np.testing.assert_allclose(advbias.empirical_ntk(f, np.float32(W), VECTORS), expected, atol=1e-4)
        mask.delete()


def test_both_refuse_a_model_that_only_a_large_batch_would_couple():
    def f(w, x):
        return (x * (jnp.arange(len(x)) < 4)[:, None]) @ w

    for kernel in (advbias.empirical_ntk, advbias.ntk_operator):
        with pytest.raises(ValueError, match="couples examples"):
            kernel(f, W, VECTORS)


def test_mixed_precision_stays_fast():
    """Small whole numbers are exact in bfloat16."""
    x, w = np.float32(np.round(3 * VECTORS)), np.float32(W)

    def f(w, x):
        return x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)

    np.testing.assert_array_equal(advbias.empirical_ntk(f, w, x), x @ x.T)
    assert advbias.kernel_routes(f, w, x) != {"": "whole"}
