"""The audit that attacks only what is left, against the one that attacks everything."""

from dataclasses import replace

import numpy as np
import pytest


@pytest.fixture
def trained(tiny):
    return replace(tiny, train_size=256, test_size=64, width=8, epochs=4, second_epochs=2)


@pytest.mark.parametrize(("dynamics", "eps"), [("centered", 0.02), ("probe", 0.05)])
def test_attacking_only_the_survivors_gives_the_full_audits_worst_case(trained, shared, dynamics, eps):
    s = replace(trained, eps=eps)
    child = s.child(s.parent("benign", 0), dynamics)
    full, brief = (audit(child, 5, [0.1], queries=20).use(shared) for audit in (s.audit, s.worst_case))
    for name in ("clean", "paper", "worst"):
        np.testing.assert_array_equal(brief[name], full[name])
    assert 0 < brief["worst"].sum() < brief["clean"].sum() and brief["reach"] == pytest.approx(eps, abs=1e-6)
    if dynamics == "centered":  # Only this one jumps, and so has surrogates and a gap.
        assert brief["worst"].sum() < brief["paper"].sum()
        expected = full["paper"] & full["transfer:parent"] & full["transfer:gates"]
        np.testing.assert_array_equal(brief["after gates"], expected)


def test_it_ends_when_no_image_is_left(trained, shared):
    result = replace(trained, eps=0.9).worst_case(trained.parent("benign", 0), 5, [0.1]).use(shared)
    assert result["clean"].any() and not result["after white box"].any() and not result["worst"].any()
