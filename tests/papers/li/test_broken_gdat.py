"""The theorems' checks can fail: each classic slip in GDAT contradicts one, and the same loop without it does not."""

from functools import cache

import numpy as np
import pytest
from tests.papers.li.pages import page

from advbias.linear.descent import Trajectory
from advbias.linear.samples import signed_samples
from advbias.notebook.report.claims import TheoremFailed, judge_theorem
from advbias.papers.li.points import four_points, into_unit_ball, random_separable_sets
from advbias.papers.li.problem import Problem
from advbias.papers.li.theorems import convergence, l2
from advbias.papers.li.theorems.l2 import geometry

STEPS = 3000
FAMILY = [into_unit_ball(signed_samples(*four_points())), *random_separable_sets(8, seed=0)]


def numpy_gdat(problem, eta, steps, bug):
    """Algorithm 1 as printed: perturb each sample, then step on the perturbed samples. For 1 < q < inf."""
    Z, c = problem.Z, problem.c
    p = problem.q if bug == "p for q" else problem.q / (problem.q - 1)
    sign = -1 if bug == "flipped perturbation" else 1
    divisor = 1 if bug == "sum for mean" else len(Z)
    path = [Z.sum(axis=0) / divisor]
    for _ in range(steps - 1):
        theta = path[-1]
        worst = np.sign(theta) * (abs(theta) / (abs(theta) ** p).sum() ** (1 / p)) ** (p - 1)
        perturbed = Z - sign * c * worst
        path.append(theta + eta * np.exp(-perturbed @ theta) @ perturbed / divisor)
    t = convergence.with_successors(steps)
    # The checks must judge the iterates, not the losses that a broken loop reports of itself.
    unread = np.full(len(t), np.nan)
    return Trajectory(t, np.array(path)[t - 1], unread, unread)


def l2_statements(Z, bug):
    problem, shape = Problem.at_fraction(Z, 0.5), geometry(Z)
    eta = convergence.l2_step_size(problem.gamma, problem.c)
    assert l2.meets_hypotheses(problem, eta)
    run = numpy_gdat(problem, eta, STEPS, bug)
    yield "Lemma 3.1", convergence.acute_angle(problem, run.theta)
    yield "Corollary 3.1", convergence.steady_progress(problem, run)
    yield "Corollary 3.1", convergence.away_from_origin(run, problem.gamma)
    statements = {"Theorem 3.1": page("02").theorem_3_1, "Lemma 3.3": page("02").lemma_3_3}
    if shape.alpha > 0:
        statements["Lemma 3.2"] = page("02").lemma_3_2
    yield from ((item, check) for item, checks in statements.items() for check in checks(problem, shape, eta, run))


def speedup_statements(bug):
    plan = page("03").schedule(np.array([[-0.6, 0.6], [0.8, 0.6]]), 20_000)
    theta = numpy_gdat(plan.problem, plan.eta, plan.T, bug).theta[-1]
    yield from (("Theorem 3.2", check) for check in page("03").theorem_3_2(plan, theta))
    yield from (("Corollary 3.2", check) for check in page("03").corollary_3_2(plan, theta))


def lq_statements(Z, bug):
    """At q = 2, p for q is no slip. At q = 1.5 it is, and Theorem 3.3 has a valid proof.

    The radius is near the margin. At half the margin the wrong ball still lets the loss fall as fast as is promised.
    """
    problem = Problem.at_fraction(Z, 0.9, q=1.5)
    eta = page("05").printed_step(problem)
    run = numpy_gdat(problem, eta, STEPS, bug)
    yield "Lemma C.1", convergence.acute_angle(problem, run.theta)
    yield "Corollary C.1", convergence.steady_progress(problem, run)
    yield "Corollary C.1", convergence.away_from_origin(run, problem.g)
    for check in (convergence.descent, convergence.printed_rate, convergence.sharp_rate):
        yield "Theorem 3.3", check(problem, run, eta)


@cache
def checks_by_item(bug):
    found = [pair for Z in FAMILY for statements in (l2_statements, lq_statements) for pair in statements(Z, bug)]
    grouped = {}
    for item, check in [*found, *speedup_statements(bug)]:
        grouped.setdefault(item, []).append(check)
    return grouped


def test_the_unbroken_loop_passes_every_statement():
    verdicts = [judge_theorem(item, checks, "printed")[0] for item, checks in checks_by_item(None).items()]
    assert verdicts == ["holds"] * 10


@pytest.mark.parametrize(
    ("bug", "item", "symptom"),
    [
        ("flipped perturbation", "Theorem 3.1", "A ≤ B1"),
        ("flipped perturbation", "Theorem 3.2", "R ≤ ‖θ‖"),
        ("flipped perturbation", "Corollary 3.2", "cR - log B1"),
        ("flipped perturbation", "Theorem 3.3", "actual fall of A"),
        ("p for q", "Theorem 3.3", "actual fall of A"),
        ("sum for mean", "Theorem 3.1", "‖step‖²/2η"),
        ("sum for mean", "Lemma 3.3", "ceiling"),
    ],
)
def test_a_broken_loop_contradicts_a_theorem(bug, item, symptom):
    with pytest.raises(TheoremFailed, match=symptom):
        judge_theorem(item, checks_by_item(bug)[item], "printed")
