import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import advbias
from advbias.notebook import Network, grid
from advbias.notebook.data.images import Images
from advbias.notebook.data.splits import Given
from advbias.notebook.report.rules import sign_beyond_spread
from advbias.notebook.work.store import Store
from advbias.papers.li import two_digits
from advbias.papers.li.two_digits import MEASURES, Ascent, Curves, Digits, Trial, TwoDigits, learning_curves

RUN = Trial(width=5, seed=0, epochs=3, learning_rate=0.02, batch_size=12)


@pytest.fixture
def images():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-0.2, 1.2, (24, 2, 3, 1)).clip(0, 1).astype(np.float32), np.arange(24, dtype=np.int32) % 2
    return Images("noise", 2, x[:12], y[:12], x[12:], 1 - y[12:])


def initial_weights(key, run, inputs):
    return two_digits.presets(run)["net"].initialise(key, np.zeros((1, inputs)))


def by_hand(run, images):
    """Full-batch training in NumPy, with derivatives written out. Returns the final measures and the attack's reach."""
    x, x_test = (split.reshape(12, 6).astype(float) for split in (images.x_train, images.x_test))
    shift, scale = (x.mean(), x.std()) if run.pixels == "standardised" else (0, 1)
    x, x_test, box = (x - shift) / scale, (x_test - shift) / scale, (-shift / scale, (1 - shift) / scale)
    y, y_test = 2 * images.y_train - 1, 2 * images.y_test - 1
    first, second = initial_weights(jax.random.split(jax.random.key(run.seed))[0], run, 6)
    W, b, v, a = np.array(first[0], float), np.zeros(5), np.array(second[0], float)[:, 0], 0.0

    def evaluate(x, y):
        hidden = np.maximum(x @ W + b, 0) if run.activation == "relu" else np.tanh(x @ W + b)
        slope = hidden > 0 if run.activation == "relu" else 1 - hidden**2
        m = y * (hidden @ v + a)
        loss, pull = (np.log1p(np.exp(-m)), 1 / (1 + np.exp(m))) if run.loss == "logistic" else (np.exp(-m),) * 2
        return [loss.mean(), (m > 0).mean()], hidden, -y * pull, (-y * pull)[:, None] * slope * v

    def attacked():
        z, attack = x, run.attack
        for _ in range(attack.steps if attack else 0):
            g = evaluate(z, y)[3] @ W.T
            if attack.norm == math.inf:
                move = np.clip(z + attack.step_size * np.sign(g) - x, -attack.radius, attack.radius)
            else:
                move = z + attack.step_size * g / (1 if attack.raw else length(g)) - x
                move *= np.minimum(1, attack.radius / length(move))
            z = np.clip(x + move, *box)
        return z

    rate = run.learning_rate / (12 if run.reduction == "mean" else 1)
    for _ in range(run.epochs):
        z = attacked()
        _, hidden, outer, inner = evaluate(z, y)
        W, b = W - rate * z.T @ inner, b - rate * inner.sum(axis=0)
        v, a = v - rate * outer @ hidden, a - rate * outer.sum()
    reach = np.linalg.norm(attacked() - x, run.attack.norm if run.attack else 2, axis=1).mean()
    return [*evaluate(x, y)[0], *evaluate(x_test, y_test)[0], reach]


def length(rows):
    return np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"attack": Ascent(math.inf, 0.1, 3, 0.04)},
        {"attack": Ascent(2, 0.25, 3, 0.1), "reduction": "mean", "pixels": "standardised"},
        {"attack": Ascent(2, 0.25, 3, 0.1, raw=True), "reduction": "mean"},
        {"attack": Ascent(2, 0.25, 3, 0.1, raw=True), "loss": "exponential", "activation": "tanh"},
    ],
)
def test_training_matches_numpy(changes, images, tmp_path):
    run = replace(RUN, **changes)
    curves = learning_curves(run, images, Store(tmp_path))
    assert curves["step"].tolist() == [0, 1, 2, 3]
    assert not curves["diverged"]
    got = [*(curves[name][-1] for name in MEASURES), curves["reach"]]
    np.testing.assert_allclose(got, by_hand(run, images), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "first", "second"), [("he", 2 / 50, 2 / 4000), ("small", 1 / 150, 1 / 12000), ("fixed", 0.01, 0.01)]
)
def test_initial_variances(name, first, second):
    layers = initial_weights(jax.random.key(0), replace(RUN, width=4000, initialisation=name), 50)
    np.testing.assert_allclose([np.var(layer[0]) for layer in layers], [first, second], rtol=0.1)


def test_runs_with_one_seed_share_their_start_and_their_batches(images, tmp_path):
    run = replace(RUN, batch_size=5, epochs=6.5)
    clean, idle, other = (
        learning_curves(each, images, Store(tmp_path))
        for each in (run, replace(run, attack=Ascent(math.inf, 0, 3, 0.04)), replace(run, seed=1))
    )
    assert (clean["step"][-1], len(clean["step"])) == (20, two_digits.RECORDS + 1)
    np.testing.assert_array_equal(idle["train_loss"], clean["train_loss"])
    assert other["train_loss"][0] != clean["train_loss"][0]


def test_a_diverged_run_says_so_and_is_stored(images, tmp_path):
    run = replace(RUN, loss="exponential", learning_rate=1e6, epochs=8)
    for _ in range(2):
        curves = learning_curves(run, images, Store(tmp_path))
        assert curves["diverged"]
        assert np.isfinite(curves["train_loss"][0])
        assert np.isnan([curves["reach"], *(curves[name][-1] for name in MEASURES)]).all()


def test_the_store_tells_settings_data_and_revisions_apart(images, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(two_digits, "train_curves", lambda *args: calls.append(args) or {"call": len(calls)})

    def call(run, images):
        return learning_curves(run, images, Store(tmp_path))["call"]

    attack = Ascent(2, 1, 1, 1)
    assert [call(RUN, images), call(RUN, replace(images, origin="renamed"))] == [1, 1]
    assert [call(replace(RUN, attack=each), images) for each in (attack, replace(attack, raw=True))] == [2, 3]
    assert call(RUN, replace(images, y_test=1 - images.y_test)) == 4
    monkeypatch.setattr(Curves, "revision", Curves.revision + 1)
    assert call(RUN, images) == 5


def test_more_than_two_classes_are_refused(images, tmp_path):
    with pytest.raises(ValueError, match="two classes"):
        learning_curves(RUN, replace(images, classes=10), Store(tmp_path))


def study_of(images, store, **edits):
    def ingredients(**choices):
        presets = two_digits.presets(RUN)
        return presets | {"net": lambda width: presets["net"]} | edits

    choices = {"epochs": 3, "learning_rate": 0.02, "batch_size": 12, "pixels": "standardised"}
    attacks = {"clean": None, "linf": {"norm": math.inf, "radius": 0.1, "steps": 3, "step_size": 0.04}}
    return TwoDigits("noise", Digits(Given.of(images), (0, 1)), [5], attacks, choices, ingredients, [0], store, None)


def linear(scale=1.0, start=0.1):
    return lambda width: Network(lambda key, x: jnp.full(6, start), lambda w, x: scale * x.reshape(len(x), -1) @ w)


def pgd(model, x, y, key, bounds, norm, radius, steps, step_size):
    return advbias.pgd(model, x, y, eps=radius, norm=norm, steps=steps, step_size=step_size, bounds=bounds)


def backwards(model, x, y, key, radius, **others):
    return x - radius if radius < 1 else x


EDITS = {
    "net": [linear(), linear(scale=2.0), linear(start=0.2)],
    "optimizer": [optax.sgd(0.03), optax.adam(0.02)],
    "loss": [lambda z, y: (z[:, 1] - y).sum(), lambda z, y: (z[:, 1] - y).mean()],
    "attack": [backwards, lambda *args, bounds, **others: pgd(*args, bounds=(0, 1), **others)],
}


@pytest.mark.parametrize("name", EDITS)
def test_each_edit_has_a_key_of_its_own(name, images, tmp_path):
    def key(study, method):
        return Store(tmp_path).path("two_digits", study.curves(5, method, 0).spec())

    studies = [study_of(images, tmp_path), *(study_of(images, tmp_path, **{name: each}) for each in EDITS[name])]
    assert [each.edited() for each in studies] == [["data"], *[sorted([name, "data"])] * len(EDITS[name])]
    assert len({key(each, "linf") for each in studies}) == len(studies)
    assert len({key(each, "clean") for each in studies}) == (1 if name == "attack" else len(studies))


def test_an_ingredient_that_is_only_spelt_differently_keeps_the_presets_key(images, tmp_path):
    study = study_of(images, tmp_path, attack=pgd)
    assert "attack" not in study.edited()


def test_the_grid_trains_with_ones_own_ingredients_and_notices_an_edit(images, tmp_path):
    rate = [0.0]

    def squared(logits, y):
        return rate[0] * ((logits[:, 1] - y) ** 2).sum()

    study = study_of(images, tmp_path, net=linear(), loss=squared, attack=backwards)
    x, y = study.inputs()[0].reshape(12, 6), images.y_train
    for rate[0] in (0.5, 0.25):
        runs = grid(lambda study, seed: study.curves(5, "linf", seed), [study])
        w = np.full(6, 0.1)
        for _ in range(3):
            w -= 0.02 * 2 * rate[0] * ((x - 0.1) @ w - y) @ (x - 0.1)
        assert runs.step.tolist() == [0, 1, 2, 3]
        assert runs.train_loss.iloc[-1] == pytest.approx(rate[0] * np.mean((x @ w - y) ** 2), rel=1e-4)


def test_a_task_with_ones_own_ingredients_can_travel_to_a_worker(images, tmp_path):
    cloudpickle = pytest.importorskip("cloudpickle")
    task = study_of(images, tmp_path, net=linear(), optimizer=optax.adam(0.02), attack=backwards).curves(5, "linf", 0)
    assert not cloudpickle.loads(cloudpickle.dumps(task)).get(Store(tmp_path))["diverged"]
    assert task.is_stored(Store(tmp_path))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [({"net": lambda width: jnp.tanh}, "must return a Network"), ({"optimiser": 1}, "got .*optimiser")],
)
def test_a_wrong_ingredient_is_refused(edit, cause, images, tmp_path):
    with pytest.raises((TypeError, ValueError), match=cause):
        study_of(images, tmp_path, **edit).edited()


@pytest.mark.parametrize(
    ("differences", "sign"),
    [
        ([0.4, 0.5, 0.6], 1),
        ([-0.4, -0.5, -0.6], -1),
        ([0.1, 0.2, 0.9], 0),
        ([0.005, 0.005, 0.005], 0),
        ([0.5, 0.5, math.nan], 0),
        ([0.5], 0),
    ],
)
def test_only_a_difference_beyond_the_spread_has_a_sign(differences, sign):
    assert sign_beyond_spread(differences, least=0.01) == sign
