import math

import numpy as np
import pytest

from advbias.notebook.report.inequality import Inequality, pooled


@pytest.mark.parametrize(
    ("check", "tightness", "ending"),
    [
        (Inequality("", [1, 3], [10, 4]), 0.75, "tightness 0.75"),
        (Inequality("", -4, -3), 0.75, "tightness 0.75"),
        (Inequality("", [0, 2], [5, 2]), 1, "tightness above 0.99"),
        (Inequality.equal("", 1, 1 + 1e-7, 1e-6), 1, "equal within 1e-06 at 1 point"),
        (Inequality("", 5e-5, 1), 5e-5, "tightness 5e-05, too loose to count"),
        # A negative floor under a norm, an infinite bound, 0 ≤ 0 among loose points, and sides inside the tolerance.
        (Inequality("", -1e-3, 1e-3), 0, "too loose to count"),
        (Inequality("", 1, math.inf), 0, "too loose to count"),
        (Inequality("", [0, 1], [0, 100]), 0.01, "too loose to count"),
        (Inequality("", 1e-9, 1e-9, 1e-6), 1e-3, "too loose to count"),
    ],
)
def test_every_check_shows_how_tight_it_is(check, tightness, ending):
    assert check.tightness == pytest.approx(tightness, rel=1e-2) and repr(check).endswith(ending)


def test_an_upper_bound_is_sharp_exactly_if_it_catches_a_factor_of_four():
    rng = np.random.default_rng(0)
    bounds = 10 ** rng.uniform(-3, 3, size=(200, 3))
    values = bounds * 10 ** rng.uniform(-2, 0, size=(200, 3))
    sharp = [Inequality("", value, bound).sharp for value, bound in zip(values, bounds, strict=True)]
    assert sharp == (4 * values > bounds).any(axis=1).tolist() and 0 < sum(sharp) < 200


def test_checks_of_one_name_are_as_tight_as_the_tightest():
    (both,) = pooled([Inequality("a", 1, 100), Inequality("a", 1, 2)])
    assert both.tightness == pytest.approx(0.5)
