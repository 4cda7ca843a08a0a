import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import advbias
from advbias._engine import compiling, jumps, threads
from advbias._engine.compiling import compiled
from advbias.nets.resnet import ResNet

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, W, HEAD = (RNG.choice(np.float32([-1, 1]), shape) for shape in [(32, 32, 8, 8), (32, 32, 3, 3), (2048, 10)])
JUMPS = {
    "sign": jnp.sign,
    "straight through": lambda h: h + jax.lax.stop_gradient(jnp.sign(h) - h),
    "where": lambda h: jnp.where(h >= 0, 1.0, -1.0),
    "beside a ReLU": lambda h: jax.nn.relu(h) + (h > 0),
    "after a ReLU": lambda h: 1.0 * (jax.nn.relu(h) == 0),
    "threshold": lambda h: jnp.where(h > 2, h, 0),
    "round": lambda h: jnp.round(h / 4),
    "integers": lambda h: h.astype(int).astype(float),
    "winner": lambda h: jax.nn.one_hot(h.argmax(axis=1), 32, axis=1),
    "in a checkpoint": jax.checkpoint(jnp.sign),
}


def binary(jump, params, x):
    return jump(jax.lax.conv(x, params[0], (1, 1), "SAME")).reshape(len(x), -1) @ params[1]


@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_falls_as_in_the_models_own_call(name):
    model = partial(binary, JUMPS[name], (W, HEAD))
    np.testing.assert_array_equal(compiled(model, X)(X), model(X))


@pytest.mark.parametrize("name", ["sign", "straight through", "where"])
def test_a_binary_network_is_right_on_its_own_predictions(name):
    f, params = partial(binary, JUMPS[name]), (W, HEAD)
    y = f(params, X).argmax(axis=1)
    history = advbias.train(f, params, X, y, optimizer=optax.sgd(0), epochs=1, key=KEY).history
    assert history["accuracy"].tolist() == [1]
    options = {"eps": 0, "norm": 2, "key": KEY, "bounds": None, "attacks": ["square"]}
    assert advbias.robust_accuracy(jax.jit(partial(f, params)), X, y, **options).clean == 1


def test_pgd_follows_a_binary_networks_own_gradient():
    def model(x):
        return JUMPS["straight through"](jax.lax.conv(x, W, (1, 1), "SAME")).sum(axis=(2, 3))

    gradient = jax.grad(lambda x: -jax.nn.log_softmax(model(x))[:, 0].sum())(X).reshape(32, -1)
    moved = advbias.pgd(model, X, np.zeros(32, int), eps=1, norm=2, steps=1, step_size=1, bounds=None) - X
    usable = np.asarray(jax.nn.softmax(model(X))[:, 0] < 0.5)  # Elsewhere the cross-entropy's gradient underflows.
    expected = gradient[usable] / np.linalg.norm(gradient[usable], axis=1, keepdims=True)
    np.testing.assert_allclose(moved.reshape(32, -1)[usable], expected, atol=1e-5)


@pytest.mark.parametrize("dynamics", [lambda f, anchor: f, advbias.centered], ids=["plain", "centered"])
@pytest.mark.parametrize(("slope", "norm"), [(0.0, math.inf), (5.0, 2)])
def test_a_relu_network_keeps_its_fast_convolutions(monkeypatch, dynamics, slope, norm):
    kept, before_jumps = [], jumps.before_jumps
    monkeypatch.setattr(jumps, "before_jumps", lambda program: kept.append(before_jumps(program)) or kept[-1])
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    compiling._executables.cache_clear()
    x, net = RNG.uniform(size=(4, 4, 4, 1)).astype("f"), ResNet(2, width=2, stages=1, blocks=1, gate_slope=slope)
    params, state = net.init(KEY, x)
    attack = partial(advbias.pgd, eps=0.1, norm=norm, steps=1, step_size=0.1)
    options = {"optimizer": optax.lion(0.1), "epochs": 1, "key": KEY, "state": state, "attack": attack}
    advbias.train(dynamics(net, params), params, x, np.arange(4) % 2, **options)
    assert len(kept) >= 2 and not any(kept)
