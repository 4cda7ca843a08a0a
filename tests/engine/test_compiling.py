import logging
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import advbias
from advbias._engine import threads
from advbias._engine.compiling import compiled
from advbias.attacks import screening
from advbias.nets.resnet import ResNet

X = np.random.default_rng(0).uniform(size=(64, 6, 6, 1)).astype(np.float32)
Y = np.arange(64) % 2
NET = ResNet(classes=2, width=2, stages=1, blocks=1)


def network(seed):
    params, state = NET.init(jax.random.key(seed), X)
    params["head"]["w"] = jax.random.normal(jax.random.key(seed), (2, 2))
    return NET.frozen(state), params


def attack(seed, size):
    f, params = network(seed)
    model = Partial(advbias.centered(f, params), network(seed + 1)[1])
    return advbias.pgd(model, X, Y, eps=size, norm=math.inf, steps=seed + 1, step_size=size, key=jax.random.key(seed))


def train(seed, size):
    f, params = network(seed)
    g = advbias.linearized(f, params)
    return advbias.train(g, params, X, Y, optimizer=optax.sgd(size, 0.9), epochs=1, key=jax.random.key(seed)).params


def kernel(seed, size):
    f, params = network(seed)
    return advbias.empirical_ntk(lambda params, x: size * f(params, x), params, X)


@pytest.mark.parametrize("job", [attack, train, kernel])
def test_new_weights_anchors_statistics_and_settings_compile_nothing(job, caplog):
    def compilations(*args):
        caplog.clear()
        jax.config.update("jax_log_compiles", True)  # Not as a context, which other threads would not see.
        try:
            with caplog.at_level(logging.WARNING):
                result = job(*args)
        finally:
            jax.config.update("jax_log_compiles", False)
        return sum("Compiling" in message for message in caplog.messages), jax.tree.leaves(result)[0]

    (first, one), (second, other) = compilations(0, 0.1), compilations(2, 0.03)
    assert (first > 0, second) == (True, 0)
    assert not np.array_equal(one, other)


def with_slope(slope):
    gate = jax.custom_jvp(lambda x: x)
    gate.defjvp(lambda x, t: (x[0], slope * t[0]))
    return jax.grad(gate)


def in_loop(constant):
    return lambda x: jax.lax.fori_loop(0, 1, lambda _, x: jax.jit(lambda x: x * np.full(1, constant)[:1].sum())(x), x)


def through_callback(factor):
    return lambda x: jax.pure_callback(lambda x: np.float32(factor * x), x, x)


@pytest.mark.parametrize("make", [with_slope, in_loop, through_callback])
def test_functions_that_differ_only_deep_inside_are_told_apart(make):
    one = jnp.ones(())
    assert [compiled(make(value), one)(one) for value in (1.0, 2.0, 3.0, 0.0)] == [1, 2, 3, 0]


def test_an_array_changed_in_place_is_seen():
    w = np.ones(3, np.float32)

    def f(x):
        return x @ w

    before = float(compiled(f, w)(np.ones(3, np.float32)))
    w *= 2
    assert (before, compiled(f, w)(np.ones(3, np.float32))) == (3, 6)


def test_a_model_that_needs_its_whole_batch_gets_it():
    f, params = network(0)

    def run():
        return advbias.pgd(lambda x: f(params, x * X), X, Y, eps=0.5, norm=2, steps=1, step_size=0.5)

    np.testing.assert_allclose(run(), jax.jit(run)(), atol=1e-5)


def test_training_asks_once_whether_its_batches_may_be_divided(monkeypatch):
    screening._record.cache_clear()
    probes, probe = [], screening.couples_examples
    monkeypatch.setattr(screening, "couples_examples", lambda *args, **kw: probes.append(1) or probe(*args, **kw))
    (f, params), attack = network(0), partial(advbias.pgd, eps=0.5, norm=2, steps=1, step_size=0.5)
    x, y = np.concatenate([X, X]), np.tile(Y, 2)  # Enough for two parts, even on one core.
    advbias.train(f, params, x, y, optimizer=optax.sgd(0.1), epochs=3, key=jax.random.key(0), attack=attack)
    assert len(probes) == 1


def drawn(partitionable):
    with jax.threefry_partitionable(partitionable):
        return jax.random.normal(jax.random.key(0), (6, 6, 1))


@pytest.mark.parametrize("convolves", [False, True])
@pytest.mark.parametrize("partitionable", [False, True])  # Two programs that differ in nothing else.
def test_a_model_draws_what_it_would_on_its_own(partitionable, convolves):
    def f(w, x):
        x = jax.lax.conv(x, jnp.eye(6)[..., None, None], (1, 1), "VALID") if convolves else x
        return (x * drawn(partitionable)).reshape(len(x), -1) @ w

    noise, w, key = np.asarray(drawn(partitionable)), jnp.ones(36), jax.random.key(0)
    assert not np.allclose(noise, drawn(not partitionable))
    features = (X * noise).reshape(64, -1)
    np.testing.assert_allclose(advbias.empirical_ntk(f, w, X), features @ features.T, rtol=1e-5)
    moved = advbias.pgd(Partial(f, w), X, Y, eps=1, norm=math.inf, steps=1, step_size=1, bounds=None)
    np.testing.assert_allclose(moved - X, np.sign(noise) * (1 - 2 * Y[:, None, None, None]), atol=1e-6)
    trained = advbias.train(f, 0 * w, X, Y, optimizer=optax.sgd(1.0), epochs=1, batch_size=64, key=key)
    np.testing.assert_allclose(trained.params, (Y - 0.5) @ features / 64, atol=1e-6)


def test_workers_compute_under_the_callers_settings():
    def look(_):
        return jax.default_matmul_precision.value, jax.threefry_partitionable.value, jax.enable_x64.value

    with jax.default_matmul_precision("highest"), jax.threefry_partitionable(False), jax.enable_x64():
        assert list(threads.map_in_threads(look, range(2), 2)) == [("highest", False, True)] * 2


@pytest.mark.parametrize("convolves", [False, True])
def test_a_models_own_float64_block_keeps_its_digits(convolves):
    def f(x):
        x = jax.lax.conv(x, jnp.ones((1, 1, 1, 1)), (1, 1), "VALID") if convolves else x
        with jax.enable_x64():
            shifted = x.astype("float64") + (half.astype("float64") + 1e9)
            return (shifted - np.full(1, 1e9 + 0.25)).astype("float32")

    x, half = np.ones((1, 1, 1, 1), np.float32), jnp.full(1, 0.5)
    assert compiled(f, x)(x).item() == 1.25
