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
from advbias.notebook import Store
from advbias.papers import loo
from advbias.papers.loo import trained

DYNAMICS = ["standard", "linearized", "centered", "centered_sgd"]


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def test_a_hundred_epochs_keep_the_authors_108_checkpoints(tiny):
    assert len(replace(tiny, epochs=100).kept_epochs) == 108
    assert replace(tiny, epochs=2.2).kept_epochs == [0, 0.125, 0.25, 0.375, 0.5, 0.75, 1, 1.5, 2, 2.2]


def test_the_initial_kernel_is_that_of_the_features_and_specializes_in_nothing(tiny):
    start, (x, _) = tiny.parent("adversarial", 0, 0), tiny.kernel_images(0)
    phi, kernel = np.asarray(tiny.net.features(start.params, x, start.state, False)[0]), tiny.kernel(start)
    np.testing.assert_allclose(kernel["mean"], phi @ phi.T + 1, rtol=1e-5)
    np.testing.assert_allclose(kernel["specialization"], np.ones((10, 10)), rtol=1e-5)


@pytest.mark.parametrize("dynamics", DYNAMICS)
def test_a_child_starts_at_its_parent_or_at_zero(tiny, dynamics):
    parent, (x, _) = tiny.parent("benign", 0), tiny.test_images.load()
    expected = 0 * parent(x) if dynamics.startswith("centered") else parent(x)
    np.testing.assert_allclose(tiny.child(parent, dynamics, epoch=0)(x), expected, atol=1e-6)


def test_a_centered_childs_kernel_never_moves_with_frozen_batch_norm(tiny):
    parent, (x, _) = tiny.parent("benign", 0), tiny.kernel_images(0)
    frozen, moving = (tiny.child(parent, "centered", batch_norm=mode) for mode in ("frozen", "standard"))
    assert np.abs(flat(frozen.params) - flat(parent.params)).max() > 1e-3
    measured = advbias.empirical_ntk(lambda params, x: replace(frozen, params=params)(x), frozen.params, x)
    np.testing.assert_allclose(measured, tiny.kernel(parent)["mean"], rtol=1e-4)
    assert tiny.distance(parent, frozen)["distance"] == 0 < tiny.distance(parent, moving)["distance"]


def test_the_evolution_passes_through_the_parents_own_checkpoints(tiny):
    parent = tiny.parent("benign", 0)
    course = tiny.evolution(parent)
    assert course["epoch"] == tiny.kept_epochs and course["distance_to_final"][-1] == 0
    halfway = tiny.distance(tiny.parent("benign", 0, 1), parent)["distance"]
    assert course["distance_to_final"][course["epoch"].index(1)] == halfway > 0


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
def test_training_follows_the_protocol(tiny, dynamics, mode, training, clean_update):
    """One batch holds all the images, so their order plays no part. The attack is a stand-in that needs the model."""

    def shift(model, x, y=None, key=None):
        return x + 0.05 * jnp.tanh(model(x)).mean(axis=1)[:, None, None, None] + 0.1

    s = replace(tiny, train_size=16, second_epochs=2, clean_update=clean_update, attack=shift)
    start, (x, y) = s.parent("benign", 0, 2 if dynamics else 0), s.train_images.load()
    ours = s.child(start, dynamics, training, batch_norm=mode) if dynamics else s.parent(training, 0)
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
    change, expected = (flat(each) - flat(start.params) for each in (ours.params, params))
    assert np.linalg.norm(change - expected) <= 1e-3 * np.linalg.norm(expected)
    np.testing.assert_allclose(flat(ours.state), flat(state), rtol=1e-4, atol=1e-6)


def test_a_probe_needs_to_know_the_last_layer():
    with pytest.raises(ValueError, match='under "head"'):
        trained.probe(lambda *args: None, [jnp.ones(2)])


def test_benign_runs_are_shared_across_radii_and_schemes(sizes, tiny, tmp_path):
    store, other = Store(tmp_path), {"eps": 0.2, "attack_steps": 5, "clean_update": False, "test_size": 8}
    counts = []
    for s in (replace(each, store=store) for each in (tiny, *loo.studies(sizes | other))):
        s.child(s.parent("benign", 0), "centered")
        counts.append(len(store.entries()))
    assert counts[0] == counts[1]


def test_the_control_makes_as_many_updates_as_the_adversarial_parent(tiny):
    updates = [int(each.state["updates"]) for each in (tiny.control(0), tiny.parent("adversarial", 0))]
    assert updates == [16, 16] and tiny.parent("benign", 0).state["updates"] == 8


def test_accuracy_is_the_targets_on_the_sources_examples(tiny):
    target, source, (x, y) = tiny.parent("benign", 0), tiny.parent("adversarial", 0), tiny.test_images.load()
    examples = tiny.attacked(source)
    assert 0.09 < np.abs(examples - x).max() <= 0.1 + 1e-6 and examples.min() >= 0 and examples.max() <= 1
    assert loo.cross_entropy(source(examples), y) > loo.cross_entropy(source(x), y)
    for name, images in {"clean": x, "robust": examples}.items():
        np.testing.assert_array_equal(tiny.accuracy(target, source)[name], np.argmax(target(images), axis=1) == y)


def test_one_centered_step_runs_at_full_width(tiny, tmp_path):
    full = replace(tiny, net=loo.ResNet(), train_size=2, batch_size=2, store=Store(tmp_path))
    start = full.parent("benign", 0, 0)
    child = full.child(start, "centered")
    assert flat(child.params).size == 11_173_962 - 2 * 9 * 64  # The digits have one channel.
    assert np.isfinite(flat(child.params)).all() and np.abs(child.params["head"]["w"] - start.params["head"]["w"]).any()
