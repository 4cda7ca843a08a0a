import math
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import softmax
from tests.nets.mlp import init_mlp, mlp

import advbias
from advbias.attacks import projected_gradient
from advbias.papers.li.points import four_points

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(size=(10, 4)).astype(np.float32)
Y = np.arange(10) % 3
train = partial(advbias.train, optimizer=optax.sgd(0.1), epochs=2, key=KEY, batch_size=4)


def linear(w, x):
    return x @ w


def test_linearized_is_not_centered():
    def f(theta, x):
        return theta**2 * x

    assert [f(2.0, 1.0), advbias.linearized(f, 1.0)(2.0, 1.0), advbias.centered(f, 1.0)(2.0, 1.0)] == [4, 3, 2]


def test_full_batches_follow_momentum_sgd_in_numpy():
    w, velocity, losses = np.zeros((4, 3)), 0, []
    for _ in range(5):
        probabilities = softmax(X @ w, axis=1)
        losses.append(-np.log(probabilities[range(10), Y]).mean())
        velocity = 0.9 * velocity + X.T @ (probabilities - np.eye(3)[Y]) / 10
        w = w - 0.1 * velocity
    result = train(linear, jnp.zeros((4, 3)), X, Y, optimizer=optax.sgd(0.1, 0.9), epochs=5, batch_size=10)
    np.testing.assert_allclose(result.params, w, atol=1e-6)
    np.testing.assert_allclose(result.history["loss"], losses, rtol=1e-5)


@pytest.mark.parametrize("norm", [2, math.inf])
def test_adversarial_training_of_a_linear_model_is_gdat(norm):
    points, signs = four_points()
    result = train(
        linear,
        jnp.zeros(2),
        points,
        signs > 0,
        epochs=20,
        attack=lambda model, x, y, key: advbias.pgd(model, x, y, eps=0.5, norm=norm, steps=1, step_size=1, bounds=None),
        loss=lambda logits, y: jnp.exp((1 - 2 * y) * logits[:, 1]).mean(),
    )
    expected = advbias.gdat(points, signs, c=0.5, q=norm, step_size=0.1, steps=20).theta[-1]
    np.testing.assert_allclose(result.params, expected, rtol=1e-5)


def test_centered_training_is_descent_in_the_kernel():
    anchor = init_mlp(KEY, [4, 8, 3])
    kernel, logits = advbias.empirical_ntk(mlp, anchor, X, outputs="full"), np.zeros((10, 3))
    for _ in range(6):
        logits -= 0.1 * np.einsum("ijce,je->ic", kernel, softmax(logits, axis=1) - np.eye(3)[Y]) / 10
    g = advbias.centered(mlp, anchor)
    np.testing.assert_allclose(g(train(g, anchor, X, Y, epochs=6, batch_size=10).params, X), logits, atol=1e-5)


def test_each_epoch_sees_every_example_once_in_a_new_order_with_new_keys():
    seen, keys = [], set()

    def spy(model, x, y, key):
        seen.append(x[:, 0].tolist())
        keys.add(tuple(jax.random.key_data(key).tolist()))
        return x

    attacked, benign = (train(linear, jnp.zeros((4, 3)), X, Y, attack=attack) for attack in (spy, None))
    first, second = ([value for batch in epoch for value in batch] for epoch in (seen[:3], seen[3:]))
    assert [len(batch) for batch in seen] == [4, 4, 2] * 2
    assert sorted(first) == sorted(second) == sorted(X[:, 0].tolist())
    assert first != second
    assert len(keys) == 6
    np.testing.assert_array_equal(attacked.params, benign.params)


def test_checkpoints_are_what_shorter_runs_end_with():
    start = jnp.ones((4, 3))
    result = train(linear, start, X, Y, record=[2, 0, 0.5])
    assert list(result.checkpoints) == [0, 0.5, 2]
    for epoch, params in result.checkpoints.items():
        np.testing.assert_array_equal(params, train(linear, start, X, Y, epochs=epoch).params)
    assert train(linear, start, X, Y, record=[0], keep=lambda w: float(w.sum())).checkpoints == {0: 12}


@pytest.mark.parametrize(("clean_update", "updates"), [(False, 6), (True, 12)])
def test_updates_advance_the_state_and_attacks_do_not(clean_update, updates):
    def f(w, x, state, training):
        return x @ w + (0 if training else state), state + training

    seen = []

    def spy(model, x, y, key):
        seen.append(int(model(0 * x)[0, 0]))
        return x

    result = train(f, jnp.zeros((4, 3)), X, Y, state=jnp.zeros(()), attack=spy, clean_update=clean_update, record=[1])
    assert (result.state, result.states[1]) == (updates, updates / 2)
    assert seen == ([1, 3, 5, 7, 9, 11] if clean_update else [0, 1, 2, 3, 4, 5])


def test_an_attack_traces_the_model_for_one_call_only_and_computes_the_same(monkeypatch):
    steps, step, scale = [], projected_gradient._step, 1.0
    monkeypatch.setattr(projected_gradient, "_step", lambda *args: steps.append(1) or step(*args))
    attack = partial(advbias.pgd, eps=0.1, norm=2, steps=2, step_size=0.1)
    trained = partial(train, lambda w, x: jnp.sin(scale * x) @ w, jax.random.normal(KEY, (4, 3)), X, Y)
    for scale in (1.0, -3.0):  # noqa: B007, the model reads it.
        steps.clear()
        remembered = trained(attack=attack).params
        assert len(steps) == 2  # Of six batches, in two sizes.
        afresh = trained(attack=lambda model, x, y, key: attack(lambda x: model(x), x, y, key=key)).params
        np.testing.assert_array_equal(remembered, afresh)


def test_an_attack_warns_of_probabilities_once_in_each_call_and_refuses_coupling():
    attack = partial(advbias.pgd, eps=0.1, norm=2, steps=1, step_size=0.1)
    options = {"params": jax.random.normal(KEY, (4, 3)), "x": X, "y": Y, "attack": attack}
    with pytest.warns(UserWarning, match="not logits") as raised:
        for _ in range(2):
            train(lambda w, x: jax.nn.softmax(x @ w), loss=lambda logits, y: logits[:, 0].mean(), **options)
    assert len(raised) == 2
    with pytest.raises(ValueError, match="couples examples"):
        train(lambda w, x: (x - x.mean(axis=0)) @ w, **options)


def test_an_equinox_module_trains_centered_and_adversarially():
    model = eqx.nn.MLP(4, 3, 16, 1, key=KEY)
    g = advbias.centered(lambda model, x: jax.vmap(model)(x), model)
    attack = partial(advbias.pgd, eps=0.01, norm=2, steps=2, step_size=0.01)
    result = train(g, model, X, Y, attack=attack, epochs=10, batch_size=10)
    assert result.params.activation is model.activation
    assert result.history["loss"][-1] < result.history["loss"][0] == pytest.approx(math.log(3))


@pytest.mark.parametrize("dynamics", [lambda f, _: f, advbias.linearized, advbias.centered])
def test_complex_weights_descend_as_their_two_parts_do(dynamics):
    z, start = np.exp(1j * X).astype(np.complex64), np.full((4, 3), 0.5 - 1j, np.complex64)
    origin = start if dynamics is advbias.centered else 0
    c = start
    for _ in range(3):
        c = c - 0.1 * z.conj().T @ (softmax((z @ (c - origin)).real, axis=1) - np.eye(3)[Y]) / 10
    g = dynamics(lambda c, x: (jnp.exp(1j * x) @ c).real, start)
    np.testing.assert_allclose(train(g, start, X, Y, epochs=3, batch_size=10).params, c, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_weights_gather_steps_below_their_rounding(dtype):
    w, rate = np.full((4, 3), 4.0), 0.005  # No step reaches 1e-3, half the spacing of float16 just below 4.
    for _ in range(300):
        w = w - rate * X.T @ (softmax(X @ w, axis=1) - np.eye(3)[Y]) / 10
    result = train(linear, jnp.full((4, 3), 4, dtype), X, Y, optimizer=optax.sgd(rate), epochs=300, batch_size=10)
    spacing = 4 * float(jnp.finfo(dtype).eps)
    assert result.params.dtype == dtype and np.abs(w - 4).max() > 3 * spacing
    np.testing.assert_allclose(np.asarray(result.params, float), w, atol=spacing)


def test_progress_that_half_precision_cannot_hold_is_warned_of():
    with pytest.warns(UserWarning, match="cast params to float32"):
        train(linear, jnp.full((4, 3), 4, jnp.bfloat16), X, Y, optimizer=optax.sgd(1e-3))


def test_a_model_that_takes_only_half_precision_trains_adversarially():
    def f(w, x):
        return jax.lax.mul(x, jnp.ones((), w.dtype)) @ w

    attack = partial(advbias.pgd, eps=0.05, norm=math.inf, steps=1, step_size=0.05)
    x, w = X.astype(np.float16), jax.random.normal(KEY, (4, 3)).astype(np.float16)
    half, full = (train(f, w.astype(each), x.astype(each), Y, attack=attack) for each in (np.float16, np.float32))
    np.testing.assert_allclose(half.params, full.params, atol=2e-3)


def test_lbfgs_solves_least_squares():
    def loss(logits, y):
        return jnp.square(logits - jax.nn.one_hot(y, 3)).sum()

    result = train(linear, jnp.zeros((4, 3)), X, Y, optimizer=optax.lbfgs(), loss=loss, epochs=20, batch_size=10)
    np.testing.assert_allclose(result.params, np.linalg.lstsq(X, np.eye(3)[Y])[0], atol=1e-3)


def squares(outputs, y):
    return jnp.square(outputs - y).mean()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "y",
    [np.sin(Y), Y + 1.0, Y % 2.0, (Y % 2.0)[:, None], np.sin(X[:, :2]), np.eye(3, dtype=int)[Y]],
    ids=lambda y: str(y.shape),
)
def test_real_targets_descend_to_least_squares(y):
    result = train(
        linear,
        np.zeros((4, *y.shape[1:])),
        X,
        y,
        loss=squares,
        optimizer=optax.sgd(0.5, 0.9),
        epochs=400,
        batch_size=10,
    )
    np.testing.assert_allclose(result.params, np.linalg.lstsq(X, y)[0], atol=1e-4)
    assert result.history["loss"][0] == pytest.approx(np.mean(y**2))
    assert np.isnan(result.history["accuracy"]).all()


def test_soft_labels_that_are_hard_train_as_classes_do():
    soft = train(
        linear, jnp.zeros((4, 3)), X, np.eye(3)[Y], loss=lambda *pair: optax.softmax_cross_entropy(*pair).mean()
    )
    np.testing.assert_allclose(soft.params, train(linear, jnp.zeros((4, 3)), X, Y).params, atol=1e-6)


def test_an_attack_on_a_regression_gets_its_outputs_and_targets():
    def attack(model, x, y, key):
        return x + 0.1 * jnp.sign(jax.grad(lambda x: squares(model(x), y))(x))

    w, y = np.float32([1, -2, 0.5, 1]), np.sin(Y)
    result = train(linear, w, X, y, loss=squares, attack=attack, epochs=1, batch_size=10)
    assert result.history["loss"][0] == pytest.approx(np.mean((np.abs(X @ w - y) + 0.1 * np.abs(w).sum()) ** 2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [bool, int, np.uint8])
def test_class_indices_of_any_whole_type_reach_an_own_loss_with_two_logits(dtype):
    def loss(logits, y):
        return -jax.nn.log_softmax(logits)[jnp.arange(len(y)), y].mean()

    own, default = (
        train(linear, jnp.zeros(4), X, (Y % 2).astype(dtype), loss=loss),
        train(linear, jnp.zeros(4), X, Y % 2),
    )
    np.testing.assert_allclose(own.params, default.params, atol=1e-7)
    np.testing.assert_array_equal(own.history["accuracy"], default.history["accuracy"])


def first_column(outputs, y):
    return squares(outputs[:, 0], y)


def binary(outputs, y):
    return optax.sigmoid_binary_cross_entropy(outputs.squeeze(), y).mean()


@pytest.mark.filterwarnings("error")
def test_floats_that_are_all_0_or_1_are_targets():
    options = {"optimizer": optax.adamw(optax.cosine_decay_schedule(0.1, 600), weight_decay=1e-6), "batch_size": 10}
    result = train(linear, jnp.zeros((4, 1)), X, Y % 2.0, loss=first_column, epochs=600, **options)
    np.testing.assert_allclose(result.params[:, 0], np.linalg.lstsq(X, Y % 2.0)[0], atol=1e-3)
    own, default = train(linear, jnp.zeros(4), X, Y % 2.0, loss=binary), train(linear, jnp.zeros(4), X, Y % 2)
    np.testing.assert_allclose(own.params, default.params, atol=1e-7)


@pytest.mark.parametrize(
    ("y", "loss", "cause"),
    [
        (np.sin(Y), squares, r"broadcast to \(n, n\)"),
        (Y % 2, first_column, "reads only the 0.* pass floats"),
        (Y % 2, binary, "fails on those.* pass floats"),
        (Y % 2.0, lambda outputs, y: outputs[:, 0] - y, "one number for a batch"),
    ],
)
def test_targets_that_the_loss_would_misread_are_refused(y, loss, cause):
    with pytest.raises(ValueError, match=cause):
        train(linear, jnp.zeros((4, 1)), X, y, loss=loss)


def test_a_plateau_schedule_sees_the_loss():
    """The loss is 10 - w, so a step is the rate. That is halved unless the loss is over 0.75 below its best."""
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=1, rtol=0, atol=0.75)
    options = {"optimizer": optax.chain(optax.sgd(0.5), plateau), "loss": lambda logits, y: 10 - logits[0, 1]}
    result = train(lambda w, x: w + 0 * x, 0.0, np.zeros(1), [0], epochs=3, **options)
    assert result.params == 0.5 + 0.25 + 0.125


def test_nnx_dropout_is_refused_without_state_and_draws_new_masks_with_it():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), nnx.Linear(32, 2, rngs=rngs))
    graph, params, rest = nnx.split(model, nnx.Param, ...)
    x, y = np.ones((1, 32), np.float32), [0]
    for job in (
        lambda: train(lambda p, x: nnx.merge(graph, p, rest)(x), params, x, y),
        lambda: advbias.pgd(model, x, y, eps=0.1, norm=2, steps=1, step_size=0.1),
        lambda: advbias.robust_accuracy(model, x, y, eps=0.1, norm=2, key=KEY),
    ):
        with pytest.raises(ValueError, match=r"dropout .* model.eval\(\) .* state=rest"):
            job()

    def f(params, x, rest, training):
        model = nnx.merge(graph, params, rest, copy=True)
        model.train() if training else model.eval()
        return model(x), nnx.split(model, nnx.Param, ...)[2]

    result = train(f, params, x, y, state=rest, record=range(3), keep=lambda p: p["layers"][1]["kernel"][:, 0])
    first, second = np.diff(list(result.checkpoints.values()), axis=0) != 0  # A dropped input's weights stay.
    assert 0 < first.sum() < 32 and (first != second).any()


@pytest.mark.parametrize("attack", [None, partial(advbias.pgd, eps=0.1, norm=2, steps=1, step_size=0.1)])
def test_divergence_stops_training_and_keeps_what_came_before(attack):
    start = init_mlp(KEY, [4, 8, 8, 3])
    with pytest.warns(UserWarning, match="diverged"):
        result = train(mlp, start, X, Y, optimizer=optax.sgd(1e20), epochs=50, record=[0, 50], attack=attack)
    assert result.diverged
    assert list(result.checkpoints) == [0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": Y[:9]}, "y must have shape"),
        ({"y": Y + 1}, "class indices from 0 to 2, got 3"),
        ({"y": Y + 1, "loss": squares}, "class indices from 0 to 2, got 3"),
        ({"y": Y / 3}, "real-valued targets, pass floats and a loss"),
        ({"y": np.eye(3)[Y]}, "real-valued targets, pass floats and a loss"),
        ({"y": Y[:9] / 3, "loss": squares}, "one target for each of the 10"),
        ({"y": Y * np.nan, "loss": squares}, "y holds NaN"),
        ({"x": X * np.nan}, "x holds NaN"),
        ({"epochs": -1}, "epochs must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"record": [3]}, "record must list epochs from 0 to 2"),
        ({"record": 1}, r"record must list epochs, as \[1\] does"),
        ({"epochs": [1, 2]}, "epochs must be a single"),
        ({"params": jnp.zeros((4, 3), jnp.complex64)}, "logits are real"),
        ({"key": 0}, "key must be one JAX random key"),
        ({"optimizer": optax.sgd}, "optimizer must be an Optax optimizer"),
        ({"optimizer": optax.contrib.reduce_on_plateau()}, "only scales the steps of another"),
        ({"optimizer": optax.GradientTransformation(len, lambda *_, hessian, **__: 0)}, "cannot step.*hessian"),
        ({"attack": {"eps": 0.1}}, "attack must be a function"),
        ({"params": {"params": 1.0, "batch_stats": {"mean": 0.0}}}, "running statistic"),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        train(**{"f": linear, "params": jnp.zeros((4, 3)), "x": X, "y": Y, **changes})
