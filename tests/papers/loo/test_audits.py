"""The audit that attacks only what is left, against the one that attacks everything, and the ball of both."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import advbias
from advbias.papers import loo


@pytest.fixture
def at(sizes):
    larger = {"train_size": 256, "test_size": 64, "width": 8, "epochs": 4, "second_epochs": 2}
    return lambda eps: loo.studies(sizes | larger | {"eps": eps})[0]


@pytest.mark.parametrize(("dynamics", "eps"), [("centered", 0.02), ("probe", 0.05)])
def test_attacking_only_the_survivors_gives_the_full_audits_worst_case(at, dynamics, eps):
    s = at(eps)
    child = s.child(s.parent("benign", 0), dynamics)
    full, brief = (audit(child, 5, [0.1], queries=20) for audit in (s.audit, s.worst_case))
    for name in ("clean", "robust", "worst"):
        np.testing.assert_array_equal(brief[name], full[name])
    assert 0 < brief["worst"].sum() < brief["clean"].sum()
    if dynamics == "centered":  # Only this one jumps, and so has surrogates and a gap.
        assert brief["worst"].sum() < brief["robust"].sum()
        expected = full["robust"] & full["transfer:parent"] & full["transfer:gates"]
        np.testing.assert_array_equal(brief["after gates"], expected)


def test_it_ends_when_no_image_is_left(at):
    result = at(0.9).worst_case(at(0.9).parent("benign", 0), 5, [0.1])
    assert result["clean"].any() and not result["after white box"].any() and not result["worst"].any()


def test_the_audit_searches_the_ball_that_the_test_attack_states_and_no_other(at):
    def attack(model, x, y, key, eps=0.02, **effort):
        return advbias.pgd(model, x, y, key=key, eps=eps, **{"norm": math.inf, "steps": 3, "step_size": 0.04 / 3})

    wide, parent = at(0.1), at(0.1).parent("benign", 0)
    with pytest.raises(ValueError, match=r"does not state eps.*functools\.partial"):
        replace(wide, test_attack=attack).worst_case(parent, 5, [0.1])
    stated = replace(wide, test_attack=partial(attack, **at(0.02).effort))
    np.testing.assert_equal(stated.worst_case(parent, 5, [0.1]), at(0.02).worst_case(parent, 5, [0.1]))
    assert "not at ε, but in the ℓ∞ ball of radius 0.02" in stated.caption("attack")
    lying = partial(lambda model, x, y, key, **_: attack(model, x, y, key), **at(0.01).effort)
    with pytest.raises(ValueError, match="left its ball"):
        replace(wide, test_attack=lying).audit(parent, 5, [0.1])
