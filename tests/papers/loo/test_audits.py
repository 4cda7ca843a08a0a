"""A study's audits, against each other and against notebook 20's, their ball, and the margin along a line."""

import ast
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

import advbias
from advbias.papers import loo

DEFINITIONS = ast.Import | ast.ImportFrom | ast.FunctionDef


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
        expected = full["robust"] & full["transfer:gates"] & full["transfer:difference 0.1"]
        np.testing.assert_array_equal(brief["after difference 0.1"], expected)


def test_a_rivals_gradient_breaks_what_a_models_hidden_one_leaves(at):
    s = at(0.05)
    parent = s.parent("benign", 0)
    hidden = replace(parent, net=lambda params, x, *mode: parent.net(params, jax.lax.stop_gradient(x), *mode))
    alone, faced = (s.worst_case(hidden, 5, [0.1], rival, queries=5) for rival in (None, parent))
    np.testing.assert_array_equal(faced["after square"], alone["worst"])
    assert faced["worst"].sum() <= s.accuracy(parent)["robust"].sum() < alone["worst"].sum()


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


def test_a_lines_margins_are_the_models_and_only_a_continuous_ones_slopes_add_up_to_them(at):
    def missed(line, name):
        """The largest gap between the margin's change and the integrated slope, as a share of the margin's range."""
        summed = cumulative_trapezoid(line[f"slope:{name}"], line["share"], initial=0)
        return np.abs(line["margin"] - line["margin"][0] - summed).max() / np.ptp(line["margin"])

    s = at(0.1).smooth
    child, (x, y) = s.child(s.parent("benign", 0), "centered"), s.test_images.load()
    line = s.line(child, 5, [0.001], 50)
    k = np.flatnonzero(jax.jit(child)(x).argmax(axis=1) == y)[0]
    logits = np.asarray(jax.jit(child)(np.linspace(x[k], s.attacked(child.parent)[k], 50, dtype=np.float32)))
    rival = next(each for each in np.argsort(-logits[-1]) if each != y[k])
    assert line["image"] == k and "slope:gates" not in line
    np.testing.assert_allclose(line["margin"], logits[:, y[k]] - logits[:, rival], atol=1e-4)
    assert missed(line, "model") < 0.01 and missed(line, "difference 0.001") < 0.01

    s = at(0.1)
    line = s.line(s.child(s.parent("benign", 0), "centered"), 5, [0.1], 500)
    assert missed(line, "model") > 0.05 and not np.allclose(line["slope:gates"], line["slope:model"])


def test_notebook_20_finds_the_studys_own_audits_in_the_store(at):
    script = Path(__file__).parents[3] / "notebooks/20_robustness_audit.py"
    kept = [node for node in ast.parse(script.read_bytes()).body if isinstance(node, DEFINITIONS)]
    budget = {"restarts": 1, "targets": 1, "queries": 20}
    page = {"gate_slope": 5, "difference_steps": [0.1], "audit_batch": None, "audits": None, **budget}
    exec(compile(ast.Module(kept, []), script, "exec"), page)
    s = at(0.02)
    child = s.child(s.parent("benign", 0), "centered")
    for name, options in (("full_audit", budget), ("equal_effort", {"matched": True})):
        expected, entries = s.audit(child, 5, [0.1], **options), len(s.store.entries())
        np.testing.assert_equal(page[name](s, child), expected)
        assert len(s.store.entries()) == entries
