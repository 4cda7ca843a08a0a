import math

import numpy as np
import pytest
from tests.papers.li.pages import held, page

from advbias.notebook.report.claims import judge_theorem
from advbias.papers.li.problem import Problem

speedup = page("03")
PAIR = np.array([[-0.6, 0.6], [0.8, 0.6]])
T = 10**6


def verdicts(plan, theta):
    return held([*speedup.theorem_3_2(plan, theta), *speedup.corollary_3_2(plan, theta)])


def test_radius_and_printed_bounds_against_their_formulas():
    plan = speedup.schedule(PAIR, T)
    eta, N, K = 1 / (math.e * 1.6 * 4.56), 2 ** (8 / 3), (1 + math.log(2)) / 0.6 + 20
    c = 0.6 - math.sqrt(N * math.log(T) / (eta * T))
    assert (plan.eta, plan.problem.c) == pytest.approx((eta, c))
    bounds = speedup.bounds(*plan)
    assert bounds["printed_err"] == pytest.approx(K * math.sqrt(N) * math.log(T) / math.sqrt(eta * T))
    assert bounds["printed_log_L"] == pytest.approx(-c * math.sqrt(eta / N) * math.sqrt(T) / math.log(T))


@pytest.mark.parametrize(
    ("Z", "steps"),
    [(PAIR, 1), (PAIR, 1000), (2 * PAIR, T), ([[0, 0.6], [0.8, 0.6]], T), ([[-1e-6, 0.6], [0.8, 0.6]], T)],
    ids=["one step", "negative radius", "outside the ball", "alpha is zero", "alpha is tiny"],
)
def test_no_schedule_outside_the_hypotheses(Z, steps):
    assert speedup.schedule(np.array(Z), steps) is None


def test_gdat_passes_and_gradient_descent_is_too_slow():
    plan = speedup.schedule(PAIR, T)
    assert all(verdicts(plan, speedup.run_plan(*plan).theta[0]).values())
    plain = verdicts(plan, Problem(PAIR, 0.0).run(plan.eta, T).theta[-1])
    assert not plain["R ≤ ‖θ‖"] and not plain["cR - log B1 ≤ -log L"]


def test_a_wrong_iterate_fails_every_check_of_the_rates():
    found = verdicts(speedup.schedule(PAIR, 10**8), np.array([1.0, 0.0]))
    rates = list(found)[2:]  # The first two are the links of Lemma 3.2.
    assert [name for name in rates if found[name]] == ["1/g ≤ R"] and len(rates) == 6


def test_the_printed_bound_of_theorem_3_2_earns_no_verdict_alone():
    plan = speedup.schedule(PAIR, 20_000)
    (theta,) = speedup.run_plan(*plan).theta
    assert verdicts(plan, -theta)["err ≤ printed bound"]  # Even the opposite direction passes it.
    *sharper, printed = speedup.theorem_3_2(plan, theta)
    assert judge_theorem("", [printed], "printed")[0] == "checks too loose to tell"
    assert judge_theorem("", [printed, *sharper], "printed")[0] == "holds"
