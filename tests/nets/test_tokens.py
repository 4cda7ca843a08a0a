"""Training on pytrees of inputs, and with a label for each token, against descent written out in NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

import advbias

pytestmark = pytest.mark.filterwarnings("error")
RNG, KEY = np.random.default_rng(0), jax.random.key(0)
TOKENS, MASK = RNG.integers(6, size=(10, 4)), np.arange(4) < RNG.integers(1, 5, size=(10, 1))
TEXTS, Y, TAGS = (
    {"tokens": TOKENS, "mask": MASK},
    np.arange(10) % 3,
    np.where(MASK, RNG.integers(3, size=(10, 4)), -100),
)
TABLE = RNG.normal(size=(6, 3)).astype(np.float32)
train = partial(advbias.train, optimizer=optax.sgd(0.5), epochs=3, key=KEY, batch_size=10)
PGD = partial(advbias.pgd, eps=0.1, norm=2, steps=1, step_size=0.1, bounds=None)


def tagger(table, x):
    return table[x["tokens"]]


def bag(table, x):
    tokens, mask = (x["tokens"], x["mask"]) if isinstance(x, dict) else x
    return (table[tokens] * mask[..., None]).sum(axis=1)


def descend(features, y, w=TABLE, steps=3):
    for _ in range(steps):
        w = w - 0.5 * features.T @ (softmax(features @ w, axis=1) - np.eye(w.shape[1])[y]) / len(y)
    return w


@pytest.mark.parametrize("x", [TEXTS, (TOKENS, MASK), [TOKENS, MASK]], ids=lambda x: type(x).__name__)
def test_tokens_and_their_mask_train_as_the_counts_of_words_do(x):
    counts = (np.eye(6)[TOKENS] * MASK[..., None]).sum(axis=1)
    ours, plain = train(bag, TABLE, x, Y, batch_size=5), train(lambda w, x: x @ w, TABLE, counts, Y, batch_size=5)
    np.testing.assert_allclose(ours.params, plain.params, atol=1e-6)
    np.testing.assert_array_equal(ours.history["accuracy"], plain.history["accuracy"])


@pytest.mark.parametrize("padding", [0, -np.inf])
def test_each_token_that_counts_is_an_example(padding):
    result = train(lambda table, x: jnp.where(x["mask"][..., None], tagger(table, x), padding), TABLE, TEXTS, TAGS)
    np.testing.assert_allclose(result.params, descend(np.eye(6)[TOKENS[MASK]], TAGS[MASK]), atol=1e-6)


def test_the_history_weighs_tokens_alike_in_any_batch():
    tags = np.where(np.arange(10)[:, None] < 3, -100, TAGS)  # So some batches have no label.
    history = train(tagger, TABLE, TEXTS, tags, optimizer=optax.sgd(0), batch_size=1, epochs=1).history
    logits, y = TABLE[TOKENS[tags >= 0]], tags[tags >= 0]
    assert history["loss"] == pytest.approx([-np.log(softmax(logits, axis=1)[range(len(y)), y]).mean()], rel=1e-5)
    assert history["accuracy"] == pytest.approx([np.mean(logits.argmax(axis=1) == y)])


def test_a_single_output_for_each_token_scores_class_one():
    features, y, w = np.eye(6)[TOKENS.ravel()], TOKENS % 2 == 1, TABLE[:, 0]
    for _ in range(3):
        w = w - 0.5 * features.T @ (1 / (1 + np.exp(-features @ w)) - y.ravel()) / y.size
    np.testing.assert_allclose(train(tagger, TABLE[:, :1], TEXTS, y).params[:, 0], w, atol=1e-6)


def test_an_own_loss_takes_a_dict_of_targets():
    def loss(logits, y):
        return (optax.softmax_cross_entropy_with_integer_labels(logits, y["tags"]) * y["mask"]).sum() / y["mask"].sum()

    result = train(tagger, TABLE, TEXTS, {"tags": TAGS.clip(0), "mask": MASK}, loss=loss)
    np.testing.assert_allclose(result.params, descend(np.eye(6)[TOKENS[MASK]], TAGS[MASK]), atol=1e-6)


@pytest.mark.parametrize("dynamics", [advbias.linearized, advbias.centered])
def test_fixed_features_descend_in_the_kernel_of_all_tokens(dynamics):
    def f(table, x):
        return jnp.tanh(tagger(table, x) + bag(table, x)[:, None])

    g, kernel = dynamics(f, TABLE), advbias.empirical_ntk(f, TABLE, TEXTS, outputs="full")
    logits = np.array(f(TABLE, TEXTS)) * (dynamics is advbias.linearized)
    for _ in range(3):
        errors = (softmax(logits, axis=2) - np.eye(3)[TAGS.clip(0)]) * MASK[..., None] / MASK.sum()
        logits -= 0.5 * np.einsum("ijce,je->ic", kernel, errors.reshape(10, -1)).reshape(logits.shape)
    np.testing.assert_allclose(g(train(g, TABLE, TEXTS, TAGS).params, TEXTS), logits, atol=1e-5)


def test_an_own_attack_gets_the_pytree_and_may_move_any_part():
    def f(table, x):
        return bag(table, x) + x["shift"]

    def attack(model, x, y, key):
        def loss(shift):
            return optax.softmax_cross_entropy_with_integer_labels(model(x | {"shift": shift}), y).sum()

        return x | {"shift": jnp.sign(jax.grad(loss)(x["shift"]))}

    worst = 1 - 2 * np.eye(3)[Y]
    attacked = train(f, TABLE, TEXTS | {"shift": 0 * worst}, Y, attack=attack)
    np.testing.assert_allclose(attacked.params, train(f, TABLE, TEXTS | {"shift": worst}, Y).params, atol=1e-6)


def test_pgd_moves_integer_pixels_and_warns_of_tokens_that_the_model_rounds():
    whole, real = (train(lambda w, x: x @ w, TABLE[:4], x, Y, attack=PGD) for x in (TOKENS, TOKENS / 1))
    np.testing.assert_array_equal(whole.params, real.params)
    with pytest.warns(UserWarning, match="no gradient in its int64 inputs"):
        train(lambda table, x: table[x.astype(int)].sum(axis=1), TABLE, TOKENS, Y, attack=PGD, epochs=0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": Y}, r"logits for each token.*y must have shape \(10, 4\)"),
        ({"y": TAGS.clip(-1)}, "from 0 to 2, or -100 for a token to skip, got -1"),
        ({"y": TAGS * 0 - 100}, "nothing to train on"),
        ({"y": {"tags": TAGS}}, "only a loss"),
        ({"y": {"tags": TAGS[:9]}, "loss": lambda *_: 0}, "one target for each of the 10"),
        ({"x": TEXTS | {"mask": MASK[:9]}}, "a row for every example"),
        ({"f": lambda *args: tagger(*args).swapaxes(0, 1)}, "examples first"),
        ({"attack": PGD}, "pgd takes one class for each input"),
        ({"attack": PGD, "f": bag, "y": Y}, "pgd moves one array of real numbers, but x is a dict"),
        ({"attack": lambda *args, key: PGD(*args), "f": bag, "y": Y}, "one array of real numbers, but x is a dict"),
        ({"attack": PGD, "f": lambda table, x: table[x].sum(axis=1), "x": TOKENS, "y": Y}, "needs x as int64"),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        train(**{"f": tagger, "params": TABLE, "x": TEXTS, "y": TAGS} | changes)
