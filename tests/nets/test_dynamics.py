from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core
from tests.nets.mlp import init_mlp, mlp

import advbias
from advbias.nets.resnet import ResNet
from advbias.papers.loo.trained import DYNAMICS

KEY = jax.random.key(0)
ANCHOR, PARAMS = (init_mlp(jax.random.key(seed), [4, 8, 3]) for seed in (0, 1))
X = np.random.default_rng(0).uniform(size=(5, 4)).astype(np.float32)
HIGHEST = (jax.lax.Precision.HIGHEST,) * 2


@jax.custom_vjp
def sine(x):
    return jnp.sin(x)


sine.defvjp(lambda x: (sine(x), x), lambda x, cotangent: (cotangent * jnp.cos(x),))


def with_gradients(g):
    return jax.value_and_grad(lambda params, x: (g(params, x) ** 2).sum(), (0, 1))


def precisions(jaxpr):
    """Those of all matrix products and convolutions, at any depth."""
    found = {eqn.params["precision"] for eqn in jaxpr.eqns if "precision" in eqn.params}
    return found.union(*(precisions(inner) for eqn in jaxpr.eqns for inner in core.jaxprs_in_params(eqn.params)))


@pytest.mark.parametrize(("dynamics", "wrap"), [(advbias.linearized, lambda f: f), (advbias.centered, jax.jit)])
def test_a_custom_vjp_gives_the_values_and_gradients_of_the_plain_function(dynamics, wrap):
    plain, custom = (dynamics(wrap(partial(mlp, activation=each)), ANCHOR) for each in (jnp.sin, sine))
    both = [wrap(with_gradients(g))(PARAMS, X) for g in (plain, custom)]
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5), *both)


@pytest.mark.parametrize(("dynamics", "at_anchor"), [(advbias.linearized, 1), (advbias.centered, 0)])
@pytest.mark.parametrize("training", [False, True])
def test_a_model_with_state_keeps_its_form_and_the_anchors_new_state(dynamics, at_anchor, training):
    def f(w, x, state, training):
        return (w**2 * x * state, state + w) if training else (w**3 * x * state, state)

    outputs, state = dynamics(f, 2.0)(2.5, 1.0, 10.0, training)
    assert (outputs, state) == ((40 * at_anchor + 20, 12) if training else (80 * at_anchor + 60, 10))


def test_a_straight_through_rule_defines_the_jacobian():
    rounded = jax.custom_vjp(lambda x: jnp.round(x))
    rounded.defvjp(lambda x: (jnp.round(x), None), lambda _, cotangent: (cotangent,))
    assert advbias.linearized(lambda w, x: rounded(w * x), 1.25)(1.5, 1.0) == 1 + 0.25


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("rule", [lambda g: g.clip(-0.1, 0.1), jnp.sign, lambda g: g / jnp.linalg.norm(g)])
def test_a_backward_rule_that_is_not_linear_is_refused(rule, wrap):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (rule(cotangent),))
    with pytest.raises(ValueError, match="must be linear in the cotangent"):
        wrap(advbias.centered(wrap(partial(mlp, activation=identity)), ANCHOR))(PARAMS, X)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint])
def test_a_linear_rule_may_lie_inside_scan(wrap):
    def deep(activation, stack, x):
        return jax.lax.scan(wrap(lambda h, w: (activation(h @ w), None)), x, stack)[0]

    anchor, params = jax.random.normal(KEY, (2, 3, 4, 4))
    plain, custom = (advbias.centered(partial(deep, each), anchor)(params, X) for each in (jnp.sin, sine))
    np.testing.assert_allclose(custom, plain, atol=1e-5)


def test_a_model_may_branch_on_values_or_have_only_a_forward_mode():
    def looped(w, x):
        return jax.lax.while_loop(lambda z: z < 10, lambda z: z * w, 1 + sine(x))

    assert advbias.centered(lambda w, x: w**2 if w > x else w, 3.0)(4.0, 1.0) == 2 * 3
    assert advbias.centered(looped, 3.0)(4.0, 0.0) == 3 * 3**2


@pytest.mark.parametrize("activation", [jax.nn.relu, advbias.soft_gate_relu, sine])
@pytest.mark.parametrize("dynamics", [advbias.linearized, advbias.centered, partial(advbias.centered_surrogate, h=0.1)])
def test_products_and_their_gradients_ask_for_the_highest_precision(dynamics, activation):
    f = jax.jit(partial(mlp, activation=activation))
    assert precisions(jax.make_jaxpr(f)(PARAMS, X)) == {None}
    assert precisions(jax.make_jaxpr(with_gradients(dynamics(f, ANCHOR)))(PARAMS, X)) == {HIGHEST}


@pytest.mark.parametrize("dynamics", ["linearized", "centered", "centered_sgd", "probe"])
def test_so_does_the_second_stage(dynamics):
    net, x = ResNet(classes=2, width=2, stages=1, blocks=1), np.ones((2, 4, 4, 1), np.float32)

    def gradients(params, state):
        return with_gradients(DYNAMICS[dynamics](net.frozen(state), params))(params, x)

    assert precisions(jax.make_jaxpr(gradients)(*jax.eval_shape(partial(net.init, KEY), x))) == {HIGHEST}
