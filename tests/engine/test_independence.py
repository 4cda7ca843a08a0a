import jax
import jax.numpy as jnp
import numpy as np
import pytest

import advbias
from advbias.independence import couples_examples

RNG = np.random.default_rng(0)
X, W, TABLE = (RNG.normal(size=shape).astype("f") for shape in [(5, 4), (4, 3), (7, 4)])
TOKENS = np.array([[1, 2], [3, 4], [5, 6], [2, 1]])  # The last has the first one's statistics.


def normalised(params, tokens):
    h = params[0][tokens].mean(axis=1)
    return (h - h.mean(axis=0)) / jnp.sqrt(h.var(axis=0) + 1e-5) @ params[1]


def with_capacity(w, x):
    """Two experts, each of which takes the first four examples that choose it."""
    chosen = jax.nn.one_hot(x[:, :2].argmax(axis=1), 2)
    return (chosen * (chosen.cumsum(axis=0) <= 4)).sum(axis=1, keepdims=True) * (x @ w)


COUPLED = {
    "mirrored": (lambda w, x: (x + x[::-1]) / 2 @ w, W, X),
    "faintly": (lambda w, x: (x + 1e-7 * x.mean(axis=0)) @ w, W, X),
    "only in a larger batch": (with_capacity, W, X),
    "by the batch's size": (lambda w, x: x @ w / len(x), W, X),
    "with a blank first example": (lambda w, x: x @ w / len(x), W, np.vstack([0 * X[:1], X])),
    "slightly": (lambda w, x: x @ w * (1 + len(x) / 100), W, X),
    "in the number of outputs": (lambda w, x: jnp.tile(x @ w, len(x)), W, X),
    "by a count of the batch": (lambda w, x: x @ w / jnp.ones(len(x)).sum(), W, X),
    "by the place in the batch": (lambda w, x: x @ w * jnp.arange(len(x))[:, None], W, X),
    "through a comparison": (lambda w, x: (x * (x < 2).all()) @ w, W, np.vstack([X.clip(max=1), 3 + 0 * X[:1]])),
    "on tokens": (normalised, [jnp.asarray(TABLE), W], TOKENS),
    "on one row of tokens": (normalised, [jnp.asarray(TABLE), W], TOKENS[:1]),
    "in half precision": (lambda w, x: (x @ w / len(x)).astype(jnp.bfloat16), W, X),
}


@pytest.mark.parametrize("name", COUPLED)
def test_coupling_is_found_and_the_kernel_refuses_it_even_where_all_outputs_are_zero(name):
    f, params, x = COUPLED[name]
    assert couples_examples(lambda x: f(params, x), x)
    for model in (f, advbias.centered(f, params)):
        with pytest.raises(ValueError, match="couples examples"):
            advbias.empirical_ntk(model, params, x)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_rounding_that_changes_with_the_batch_is_not_coupling(dtype):
    """As when XLA picks another order of summation for another size."""
    x = (1e4 + X).astype("f") if dtype == jnp.float32 else X

    def model(x):
        h = x.astype(dtype)
        if dtype == jnp.float32:
            return (h[:, 0] * (1 + len(x) % 2 * 2.0**-22) - h[:, 1])[:, None]
        return (h * (1 + len(x) % 2 * 2.0**-7)).astype("f")

    assert not np.allclose(model(x[:2])[0], model(x[:3])[0], rtol=1e-3, atol=0)
    assert not couples_examples(model, x)


def test_weights_at_the_edge_of_their_range_are_not_coupling():
    kernel = advbias.empirical_ntk(lambda w, x: x @ jnp.log(w - 1), np.float32([1.03125]), [[1.0]])
    assert kernel.tolist() == [[1024]]


def test_a_gate_that_rounding_flips_for_one_example_is_not_coupling():
    def model(x):
        return x[:, 1] * (1 + 0.01 * (x[:, 0] > len(x) % 2 * 1e-8))

    x = np.float32([[5e-9, 1], [1, 1], [-1, 1]])
    assert model(x[:2])[0] != model(x)[0]
    assert not couples_examples(model, x)


def test_a_masked_class_does_not_hide_coupling():
    def masked(logits):
        return jnp.where(jnp.arange(3) < 2, logits, -1e9)

    def dropped(w, x):
        return masked((x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape)) @ w)

    cases = [(dropped, W, X), (lambda w, x: masked(x @ w / len(x)), W, X)]
    for f, params, x in [*cases, (lambda p, tokens: masked(normalised(p, tokens)), (TABLE, W), TOKENS)]:
        with pytest.raises(ValueError, match="couples"):
            advbias.empirical_ntk(f, params, x)
    assert couples_examples(lambda x: dropped(W, x), X) and not couples_examples(lambda x: masked(x @ W), X)
