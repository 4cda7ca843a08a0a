import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import advbias
from advbias.attacks import screening

pytestmark = pytest.mark.filterwarnings("error")

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, W, Y = RNG.uniform(size=(8, 4)).astype(np.float32), RNG.normal(size=(4, 3)).astype(np.float32), np.arange(8) % 2
pgd = partial(advbias.pgd, eps=0.1, norm=math.inf, steps=0, step_size=0.1)
audit = partial(advbias.robust_accuracy, eps=0.1, norm=math.inf, key=KEY, steps=2, attacks=["pgd"], batch_size=8)

PROBABILITIES = {
    "sigmoid": lambda z: jax.nn.sigmoid(z[:, 0]),
    "sigmoid written out": lambda z: 1 / (1 + jnp.exp(-z[:, :1])),
    "softmax": jax.nn.softmax,
    "softmax of each example": jax.vmap(jax.nn.softmax),
    "one column of a softmax": lambda z: jax.nn.softmax(z)[:, 1],
}
LOGITS = {
    "log softmax": jax.nn.log_softmax,
    "sigmoid inside": lambda z: jax.nn.sigmoid(z) @ W[:3],
    "SiLU written out": lambda z: z / (1 + jnp.exp(-z)),
    "temperature": lambda z: z / jnp.exp(W[0, 0]),
    "small and positive": lambda z: 0.33 + z / 100,
}


def normalised(w, x):
    return (x - x.mean(axis=0)) @ w


def dropped(w, x):
    return (x @ w) * jax.random.bernoulli(KEY, 0.5, (len(x), 3))


@pytest.mark.parametrize("head", PROBABILITIES)
def test_probabilities_are_warned_of(head):
    with pytest.warns(advbias.GradientMaskingWarning, match="not logits"):
        pgd(lambda x: PROBABILITIES[head](x @ W), X, Y)


@pytest.mark.parametrize("head", LOGITS)
def test_logits_are_not(head):
    pgd(lambda x: LOGITS[head](x @ W), X, Y)
    assert audit(lambda x: LOGITS[head](x @ W), X, Y).warnings == ()


@pytest.mark.parametrize(
    ("model", "y"), [(jax.nn.sigmoid, [0, 1]), (jax.nn.sigmoid, [1, 1]), (lambda x: (1 + jnp.tanh(x)) / 2, [0, 1])]
)
def test_the_audit_refuses_a_single_probability_by_its_last_operation_or_its_values(model, y):
    with pytest.raises(ValueError, match="single output is a probability"):
        audit(model, [[-0.1], [0.1]], y, eps=1, bounds=None)


@pytest.mark.parametrize("head", [jax.nn.softmax, lambda z: jnp.exp(jax.nn.log_softmax(z))])
def test_the_audit_warns_of_a_probability_for_each_class(head):
    with pytest.warns(advbias.GradientMaskingWarning, match="not logits"):
        result = audit(lambda x: head(jnp.hstack([-x, x])), [[-0.1], [0.1]], [0, 1], eps=1, bounds=None)
    assert (result.clean, result.worst_case) == (1, 0)


def test_a_score_that_an_attack_makes_negative_is_no_probability():
    assert audit(lambda x: x + 0.5, [[-0.1], [0.1]], [0, 1], eps=1, bounds=None).warnings == ()


def test_train_warns_of_probabilities_unless_the_loss_is_the_users():
    train = partial(advbias.train, lambda w, x: jax.nn.softmax(x @ w), W, X, Y, optimizer=optax.sgd(1), key=KEY)
    with pytest.warns(UserWarning, match="not logits"):
        train(epochs=0)
    train(epochs=0, loss=lambda p, y: -jnp.log(p[jnp.arange(len(y)), y]).mean())


@pytest.mark.parametrize("f", [normalised, dropped])
@pytest.mark.parametrize(
    "wrap",
    [lambda job: job, jax.jit, lambda job: lambda w, x: jax.vmap(job, (0, None))(w[None], x)],
    ids=["eager", "jit", "vmap"],
)
def test_pgd_refuses_coupled_examples_on_every_call(f, wrap):
    for _ in range(2):
        with pytest.raises(ValueError, match="couples examples"):
            wrap(lambda w, x: pgd(partial(f, w), x, Y))(W, X)
    wrap(lambda w, x: pgd(lambda x: jnp.tanh(x) @ w, x, Y))(W, X)


def test_pgd_probes_a_computation_once_and_a_changed_one_again(monkeypatch):
    probes, probe, mixes = [], screening.couples_examples, False
    monkeypatch.setattr(screening, "couples_examples", lambda *args, **kw: probes.append(1) or probe(*args, **kw))

    def model(x):
        return normalised(W, x) if mixes else jnp.arcsinh(x) @ W

    for each in (model, model, lambda x: jnp.arcsinh(x) @ -W):
        pgd(each, X, Y)
    assert len(probes) == 1
    mixes = True
    with pytest.raises(ValueError, match="couples examples"):
        pgd(model, X, Y)


def test_a_model_tied_to_its_batch_size_is_attacked_and_still_checked_by_the_audit():
    pgd(lambda x: x.reshape(8, 4) @ W, X, Y)
    assert audit(lambda x: x.reshape(8, 4) @ W, X, Y).clean == np.mean((X @ W).argmax(axis=1) == Y)
    with pytest.raises(ValueError, match="couples examples"):
        audit(lambda x: normalised(W, x.reshape(8, 4)) + jnp.array([0, 0, -jnp.inf]), X, Y)


@np.errstate(invalid="ignore")
def scaled(x):
    return (x - x.min(axis=0)) / (x.max(axis=0) - x.min(axis=0)) @ W


COUPLED = {
    "mirrored": lambda x: (x + x[::-1]) / 2 @ W,
    "scaled to the batch's range": scaled,
    "one pair of places": lambda x: (x + np.outer(np.arange(len(x)) == 5, np.arange(len(x)) == 2) @ (x > 0.5)) @ W,
}


@pytest.mark.parametrize("name", COUPLED)
@pytest.mark.parametrize("attack", [pgd, audit, partial(audit, attacks=["square"])], ids=["pgd", "audit", "black box"])
def test_coupling_is_refused_at_the_real_size_of_a_batch(name, attack):
    with pytest.raises(ValueError, match="couples examples"):
        attack(COUPLED[name], X, Y)


@pytest.mark.parametrize("attack", [pgd, audit])
def test_one_input_is_enough_to_find_coupling(attack):
    with pytest.raises(ValueError, match="couples examples"):
        attack(lambda x: (x - jnp.sign(x - x.mean(axis=0))) @ W, X[:1], Y[:1])


def test_a_random_black_box_is_refused():
    with pytest.raises(ValueError, match="dropout off"):
        audit(lambda x: x @ W + RNG.normal(size=3), X, Y, attacks=["square"])
