"""Notebook 07's own network, attacks and training, and the study that holds their settings."""

import math
from dataclasses import replace

import jax
import numpy as np
import pytest
from tests.papers.li.pages import page

from advbias.notebook import Store, grid
from advbias.notebook.data.images import Images
from advbias.notebook.data.splits import Given
from advbias.notebook.report.rules import sign_beyond_spread
from advbias.papers import li

nb = page("07")
BALLS = {"ℓ∞": (math.inf, 0.1), "ℓ2 normalised": (2, 0.25), "ℓ2 raw": (2, 0.25), "idle": (math.inf, 0)}
MEASURES = ["train_loss", "train_accuracy", "test_loss", "test_accuracy"]


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(nb, "balls", BALLS, raising=False)
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-0.2, 1.2, (24, 2, 3, 1)).clip(0, 1).astype(np.float32), np.arange(24, dtype=np.int32) % 2
    source = Given.of(Images("noise", 2, x[:12], y[:12], x[12:], 1 - y[12:]))
    sizes = {"train_size": None, "epochs": 3, "batch_size": 12, "attack_steps": 3, "attack_step_size": 0.1}
    return li.TwoDigits(source, Store(tmp_path), classes=(0, 1), seeds=[0], learning_rate=0.02, **sizes)


def curves_of(study, method):
    return grid(nb.outcome, [study], width=[5], method=[method])


def by_hand(run, method):
    """Full-batch training in NumPy, with derivatives written out. Returns the final measures and the attack's reach."""
    images, (norm, radius) = run.images(), BALLS.get(method, (2, 0))
    x, x_test = (split.reshape(12, 6).astype(float) for split in (images.x_train, images.x_test))
    shift, scale = (x.mean(), x.std()) if run.pixels == "standardised" else (0, 1)
    x, x_test, box = (x - shift) / scale, (x_test - shift) / scale, (-shift / scale, (1 - shift) / scale)
    y, y_test = 2 * images.y_train - 1, 2 * images.y_test - 1
    first, second = nb.initial_weights(run, jax.random.split(jax.random.key(0))[0], 6, 5)
    W, b, v, a = np.array(first[0], float), np.zeros(5), np.array(second[0], float)[:, 0], 0.0

    def evaluate(x, y):
        hidden = np.maximum(x @ W + b, 0) if run.activation == "relu" else np.tanh(x @ W + b)
        slope = hidden > 0 if run.activation == "relu" else 1 - hidden**2
        m = y * (hidden @ v + a)
        loss, pull = (np.log1p(np.exp(-m)), 1 / (1 + np.exp(m))) if run.loss == "logistic" else (np.exp(-m),) * 2
        return [loss.mean(), (m > 0).mean()], hidden, -y * pull, (-y * pull)[:, None] * slope * v

    def attacked():
        z = x
        for _ in range(0 if method == "clean" else run.attack_steps):
            g = evaluate(z, y)[3] @ W.T
            if norm == math.inf:
                move = np.clip(z + run.attack_step_size * np.sign(g) - x, -radius, radius)
            else:
                move = z + run.attack_step_size * g / (1 if method == "ℓ2 raw" else length(g)) - x
                move *= np.minimum(1, radius / length(move))
            z = np.clip(x + move, *box)
        return z

    rate = run.learning_rate / (12 if run.reduction == "mean" else 1)
    for _ in range(run.epochs):
        z = attacked()
        _, hidden, outer, inner = evaluate(z, y)
        W, b = W - rate * z.T @ inner, b - rate * inner.sum(axis=0)
        v, a = v - rate * outer @ hidden, a - rate * outer.sum()
    reach = np.linalg.norm(attacked() - x, norm, axis=1).mean()
    return [*evaluate(x, y)[0], *evaluate(x_test, y_test)[0], reach]


def length(rows):
    return np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("clean", {}),
        ("ℓ∞", {"attack_step_size": 0.04}),
        ("ℓ2 normalised", {"reduction": "mean", "pixels": "standardised"}),
        ("ℓ2 raw", {"reduction": "mean"}),
        ("ℓ2 raw", {"loss": "exponential", "activation": "tanh"}),
    ],
)
def test_training_matches_numpy(method, changes, study):
    study = replace(study, **changes)
    curves = curves_of(study, method)
    assert curves.step.tolist() == [0, 1, 2, 3]
    assert not curves.diverged.any()
    np.testing.assert_allclose(curves[[*MEASURES, "reach"]].iloc[-1], by_hand(study, method), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "first", "second"), [("he", 2 / 50, 2 / 4000), ("small", 1 / 150, 1 / 12000), ("fixed", 0.01, 0.01)]
)
def test_initial_variances(name, first, second, study):
    layers = nb.initial_weights(replace(study, initialisation=name), jax.random.key(0), 50, 4000)
    np.testing.assert_allclose([np.var(layer[0]) for layer in layers], [first, second], rtol=0.1)


def test_runs_with_one_seed_share_their_start_and_their_batches(study):
    study = replace(study, batch_size=5, epochs=6.5)
    clean, idle, other = (nb.outcome(study, seed, 5, each) for seed, each in [(0, "clean"), (0, "idle"), (1, "clean")])
    assert (clean["step"][-1], len(clean["step"])) == (20, 17)
    np.testing.assert_array_equal(idle["train_loss"], clean["train_loss"])
    assert other["train_loss"][0] != clean["train_loss"][0]


@pytest.mark.parametrize("method", ["clean", "ℓ∞"])
def test_a_diverged_run_keeps_its_curves_when_trained_and_when_found(method, study):
    for _ in range(2):
        curves = curves_of(replace(study, loss="exponential", learning_rate=1e6, epochs=8), method)
        assert curves.diverged.all()
        assert curves.step.tolist() == list(range(9))
        assert curves[MEASURES].iloc[0].notna().all()
        assert curves[[*MEASURES, "reach"]].iloc[-1].isna().all()


def test_an_edit_to_the_pages_attack_reaches_the_curves(study, monkeypatch):
    clean, before = (curves_of(study, method).train_loss for method in ("clean", "ℓ2 raw"))
    monkeypatch.setattr(nb, "raw_ascent", lambda total_loss, x, **effort: x)
    assert not np.allclose(before, clean)
    np.testing.assert_array_equal(curves_of(study, "ℓ2 raw").train_loss, clean)


def test_more_than_two_classes_are_refused(study):
    with pytest.raises(ValueError, match="two classes"):
        replace(study, classes=(2, 3, 9))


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
