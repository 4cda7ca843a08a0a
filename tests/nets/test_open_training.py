"""`objective`, `augment`, `monitor` and `stop`, against loops written out."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

import advbias
from advbias.nets import job

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, Y, W = RNG.random((10, 4), np.float32), np.arange(10) % 3, RNG.normal(size=(4, 3)).astype(np.float32)
train = partial(advbias.train, optimizer=optax.sgd(0.1), epochs=3, key=KEY, batch_size=10)


def linear(w, x):
    return x @ w


def kl(logits, clean):
    return optax.losses.kl_divergence_with_log_targets(jax.nn.log_softmax(logits), jax.nn.log_softmax(clean))


def test_trades_follows_its_gradient_in_numpy():
    def objective(model, x, attacked, y):
        return (optax.softmax_cross_entropy_with_integer_labels(model(x), y) + 6 * kl(model(attacked), model(x))).mean()

    w, z = W.astype(float), X[:, ::-1]
    for _ in range(3):
        p, q, accuracy = softmax(X @ w, axis=1), softmax(z @ w, axis=1), ((z @ w).argmax(axis=1) == Y).mean()
        ratio = np.log(p / q)
        through_clean = p - np.eye(3)[Y] + 6 * p * (ratio - (p * ratio).sum(axis=1, keepdims=True))
        w = w - 0.1 * (X.T @ through_clean + 6 * z.T @ (q - p)) / 10
    result = train(linear, W, X, Y, objective=objective, attack=lambda model, x, y, key: x[:, ::-1])
    np.testing.assert_allclose(result.params, w, atol=1e-5)
    assert result.history["accuracy"][-1] == pytest.approx(accuracy)


def test_each_call_of_the_model_advances_the_state_but_for_one_inside_a_gradient():
    def objective(model, x, attacked, y):
        return model(x).mean() + model(attacked).mean() + jnp.square(jax.grad(lambda x: model(x).sum())(x)).sum()

    result = train(lambda w, x, state, training: (x @ w, state + training), W, X, Y, state=0.0, objective=objective)
    assert result.state == 6


def test_augment_comes_before_the_attack_with_a_new_key_and_changes_no_other_draw():
    keys, attacked = [], []

    def augment(key, x):
        keys.append(key)
        return 1 - x

    def attack(model, x, y, key):
        keys.append(key), attacked.append(x)
        return x * jax.random.uniform(key, x.shape)

    result = train(linear, W, X, Y, augment=augment, attack=attack, batch_size=4, clean_update=True)
    assert len({jax.random.key_data(key).tobytes() for key in keys}) == 18
    expected = train(linear, W, 1 - X, Y, attack=attack, batch_size=4, clean_update=True)
    np.testing.assert_array_equal(result.params, expected.params)


def test_the_monitor_sees_each_epochs_end_in_inference_mode():
    def f(w, x, state, training):
        return x @ w + training, state

    options = {"state": 0.0, "epochs": 2.5, "record": [1, 2, 2.5], "batch_size": 5}
    result = train(f, W, X, Y, monitor=lambda model: {"total": model(X).sum()}, **options)
    np.testing.assert_allclose(result.history["total"], [(X @ w).sum() for w in result.checkpoints.values()], rtol=1e-5)


def test_stop_ends_with_what_a_shorter_run_ends_with():
    attack = partial(advbias.pgd, eps=0.1, norm=math.inf, steps=1, step_size=0.1)
    stopped = train(linear, W, X, Y, attack=attack, epochs=9, record=[1, 5], stop=lambda h: len(h["loss"]) == 2)
    np.testing.assert_array_equal(stopped.params, train(linear, W, X, Y, attack=attack, epochs=2).params)
    assert list(stopped.checkpoints) == [1] and not stopped.diverged


@pytest.mark.parametrize("progress", [True, False])
def test_a_long_training_shows_the_time_left(monkeypatch, capsys, progress):
    bar = job.tqdm
    monkeypatch.setattr(job, "tqdm", lambda *args, **look: bar(*args, **{"disable": False} | look | {"delay": 0}))
    train(linear, W, X, Y, progress=progress)
    assert ("0/3 [00:00<" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objective": lambda *_: 0.0, "loss": lambda *_: 0.0}, "only one of them"),
        ({"objective": lambda model, x, attacked, y: model(x)}, "objective must give one number"),
        ({"monitor": lambda model: 1.0}, "monitor must return a dict"),
        ({"monitor": lambda model: {"loss": 1.0}}, "other names than"),
        ({"monitor": lambda model: {"logits": model(X)}}, "single real number"),
        ({"stop": 3}, "stop must be a function"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        train(linear, W, X, Y, **options)
