"""The runs against the protocol: its exact consequences, and a plain loop written from its description."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import advbias
from advbias.nets.loop import cross_entropy
from advbias.papers.loo import second_stage
from advbias.papers.loo.attacked import Examples
from advbias.papers.loo.checkpoints import checkpoint
from advbias.papers.loo.kernels import Distance
from advbias.papers.loo.runs import PGD, kept_epochs

DYNAMICS = ["standard", "linearized", "centered", "centered_sgd"]


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def test_a_hundred_epochs_keep_the_authors_108_checkpoints():
    assert len(kept_epochs(100)) == 108
    assert kept_epochs(2.2) == (0, 0.125, 0.25, 0.375, 0.5, 0.75, 1, 1.5, 2, 2.2)


def test_the_initial_kernel_is_that_of_the_features_and_specializes_in_nothing(tiny, shared):
    start = tiny.parent("adversarial", 0, 0)
    weights, (x, _) = start.load(shared), tiny.sample.load(start.run)
    phi = np.asarray(tiny.net.features(weights.params, x, weights.state, False)[0])
    kernel = tiny.kernel(start).get(shared)
    np.testing.assert_allclose(kernel["mean"], phi @ phi.T + 1, rtol=1e-5)
    np.testing.assert_allclose(kernel["specialization"], np.ones((10, 10)), rtol=1e-5)


@pytest.mark.parametrize("dynamics", DYNAMICS)
@pytest.mark.parametrize("training", [False, True])
def test_a_child_starts_at_its_parent_or_at_zero(tiny, shared, dynamics, training):
    parent, (x, _) = tiny.parent("benign", 0).load(shared), tiny.test_images.load()
    logits, _ = second_stage.forward(tiny.net, dynamics, parent.params, parent.params, parent.state, x, training)
    own, _ = tiny.net(parent.params, x, parent.state, training)
    np.testing.assert_allclose(logits, 0 * own if dynamics.startswith("centered") else own, atol=1e-6)


def test_a_centered_childs_kernel_never_moves_with_frozen_batch_norm(tiny, shared):
    parent = tiny.parent("benign", 0)
    frozen, moving = (tiny.child(parent, "centered", batch_norm=mode) for mode in ("frozen", "standard"))
    child, (x, _) = frozen.load(shared), tiny.sample.load(parent.run)
    assert np.abs(flat(child.params) - flat(child.anchor)).max() > 1e-3

    def own_logits(params, x):
        return second_stage.logits(tiny.net, "centered", child.anchor, params, child.state, x)

    measured = advbias.empirical_ntk(own_logits, child.params, x)
    np.testing.assert_allclose(measured, tiny.kernel(parent).get(shared)["mean"], rtol=1e-4)
    distances = [Distance(tiny.kernel(parent), tiny.kernel(each)).get(shared)["distance"] for each in (frozen, moving)]
    assert distances[0] == 0 < distances[1]


def by_hand(net, dynamics, anchor, params, state, x, training):
    """With the Jacobian written out."""
    now, after_now = net(params, x, state, training)
    then, after_then = net(anchor, x, state, training)
    if dynamics == "standard":
        return now, after_now
    if dynamics == "centered_sgd":
        return now - then, net(params, x, after_then, training)[1]
    if dynamics == "probe":
        phi, head, old = net.features(anchor, x, state, training)[0], params["head"], anchor["head"]
        return phi @ (head["w"] - old["w"]) + head["b"] - old["b"], after_then
    start, unflatten = ravel_pytree(anchor)
    jacobian = jax.jacfwd(lambda theta: net(unflatten(theta), x, state, training)[0])(start)
    return jacobian @ (ravel_pytree(params)[0] - start) + (dynamics == "linearized") * then, after_then


@pytest.mark.parametrize(
    ("dynamics", "mode", "training", "clean_update"),
    [
        *((dynamics, mode, "benign", True) for dynamics in DYNAMICS for mode in ("frozen", "standard")),
        ("centered", "standard", "adversarial", True),
        ("centered", "frozen", "adversarial", False),
        ("probe", "frozen", "adversarial", False),
        (None, "standard", "adversarial", True),
        (None, "standard", "adversarial", False),
    ],
)
def test_training_follows_the_protocol(tiny, shared, monkeypatch, tmp_path, dynamics, mode, training, clean_update):
    """One batch holds all the images, so their order plays no part. The attack is a stand-in that needs the model."""

    def shift(model, x):
        return x + 0.05 * jnp.tanh(model(x)).mean(axis=1)[:, None, None, None] + 0.1

    monkeypatch.setattr(PGD, "__call__", lambda self, model, x, y, key: shift(model, x))
    s, store = replace(tiny, train_size=16, second_epochs=2, clean_update=clean_update), type(shared)(tmp_path)
    origin = s.parent("benign", 0, 2 if dynamics else 0)
    end = s.child(origin, dynamics, training, batch_norm=mode) if dynamics else s.parent(training, 0)
    start, (x, y) = origin.load(store), end.run.data.load()
    forward = jax.jit(partial(by_hand, s.net, dynamics or "standard", start.params), static_argnums=3)
    params, state, velocity = start.params, start.state, jax.tree.map(jnp.zeros_like, start.params)

    def update(x, moves_statistics):
        def loss(params):
            logits, new_state = forward(params, state, x, moves_statistics)
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), new_state

        gradient, new_state = jax.grad(loss, has_aux=True)(params)
        new_velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient)
        rate = 0.01 if dynamics else 0.1
        return jax.tree.map(lambda p, v: p - rate * v, params, new_velocity), new_state, new_velocity

    for _ in range(2):
        if training == "benign" or clean_update:
            params, state, velocity = update(x, mode == "standard")
        if training == "adversarial":
            attacked = shift(lambda x: forward(params, state, x, False)[0], x)  # noqa: B023
            params, state, velocity = update(attacked, dynamics is None)
    ours = end.load(store)
    change, expected = (flat(each) - flat(start.params) for each in (ours.params, params))
    assert np.linalg.norm(change - expected) <= 1e-3 * np.linalg.norm(expected)
    np.testing.assert_allclose(flat(ours.state), flat(state), rtol=1e-4, atol=1e-6)


def test_a_probe_needs_to_know_the_last_layer():
    with pytest.raises(ValueError, match='under "head"'):
        second_stage.probe(lambda *args: None, [jnp.ones(2)])


def test_benign_runs_and_the_start_are_shared_across_radii_and_schemes(tiny):
    other = replace(tiny, eps=0.2, attack_steps=5, clean_update=False, test_size=8)
    assert other.parent("benign", 0).spec() == tiny.parent("benign", 0).spec()
    assert other.parent("adversarial", 0, 0) == tiny.parent("benign", 0, 0)
    assert other.child(other.parent("benign", 0), "centered") == tiny.child(tiny.parent("benign", 0), "centered")
    assert other.parent("adversarial", 0).spec() != tiny.parent("adversarial", 0).spec()


def test_accuracy_is_the_targets_on_the_sources_examples(tiny, shared):
    target, source = tiny.parent("benign", 0), tiny.parent("adversarial", 0)
    task, (x, y) = tiny.accuracy(target, source), tiny.test_images.load()
    examples, model = task.examples.get(shared)["images"], target.load(shared).model()
    assert task.examples == Examples(source, tiny.test_images, PGD(0.1, 3))
    assert 0.09 < np.abs(examples - x).max() <= 0.1 + 1e-6 and examples.min() >= 0 and examples.max() <= 1
    attacked = source.load(shared).model()
    assert cross_entropy(attacked(examples), y) > cross_entropy(attacked(x), y)
    for name, images in {"clean": x, "robust": examples}.items():
        np.testing.assert_array_equal(task.get(shared)[name], np.argmax(model(images), axis=1) == y)


@pytest.mark.parametrize("dynamics", DYNAMICS)
def test_one_step_of_each_dynamics_runs_at_full_width(tiny, shared, dynamics):
    full = replace(tiny, width=64, stages=4, blocks=2, train_size=2, batch_size=2)
    parent = full.parent("benign", 0, 0)
    start, child = parent.load(shared), checkpoint(full.child(parent, dynamics).run, 1).load(shared)
    assert flat(child.params).size == 11_173_962 - 2 * 9 * 64  # The digits have one channel.
    assert np.isfinite(flat(child.params)).all() and np.abs(child.params["head"]["w"] - start.params["head"]["w"]).any()
