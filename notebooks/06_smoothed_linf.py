# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does smoothing change the limit of ℓ∞ GDAT?
#
# An $\ell_\infty$ adversary is the one most used in practice, and it is the hardest to analyse: its loss has a kink
# wherever a weight is zero. Appendix D of Li et al. (arXiv 1906.02931) rounds the kinks off with a parameter $\lambda$,
# proves convergence for each $\lambda$, and lets $\lambda$ go to zero. It says that $q = 1$ is similar.
#
# The appendix's conclusion stands: the limit is the robust SVM. We go through Lemma D.1, Theorems D.1 and D.2, and the
# remark on $q = 1$. The two theorems need repairs, and the repaired result is simpler than the printed one, as the
# limit does not depend on $\lambda$ at all. All of this concerns the arXiv text; we have not seen the ICLR 2020 one.

# %%
from __future__ import annotations

import math
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from numpy.linalg import norm
from scipy.special import softmax

from advbias.notebook import (
    Count,
    Folder,
    Inequality,
    NonNegative,
    Positive,
    Report,
    Seed,
    Several,
    check_parameters,
    draw,
)
from advbias.papers import li

# %% tags=["parameters"]
# Change these first.
smoothings: Several[Positive] = [0.0001, 0.01, 1]  # the values of λ at which the theorems are checked
c_fraction: NonNegative = 0.7  # the radius, as a share of the margin
steps: Count = 50_000  # updates in each run on the random sets

# The random sets on which the theorems are checked.
sets: Count = 8  # the number of random data sets
seed: Seed = 0  # draws the random data sets and test points

# Where things are.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())
report = Report("06_smoothed_linf", out, paper="li")

# %% [markdown]
# ## The points
#
# The theorems are checked on these points, which are the paper's four, and on random sets. Put your own here, and run
# on from this cell: any points in the plane will do, if a line through the origin separates them. The small examples
# below bring their own samples.

# %% tags=["points"]
X, y = li.four_points()

# %%
Z, points = li.points.signed(X, y), li.points.describe(X, y)

# %% [markdown]
# ## The smoothed loss
#
# There are $n$ signed samples $z_i = y_i x_i$ in $d$ dimensions, and $\|\cdot\|$ is the 2-norm. The clean loss is
# $L(\theta) = \frac1n \sum_i e^{-z_i \cdot \theta}$. An adversary who may move each coordinate by $c$ turns it into
# $A(\theta) = L(\theta)\, e^{c\|\theta\|_1}$, and gradient descent on $A$ is GDAT. The robust margin of $\theta$ is
# $m(\theta) = \min_i z_i \cdot \theta - c\|\theta\|_1$. If $c$ is below the $\ell_\infty$ margin $\gamma_\infty$, its
# largest value on the unit sphere is $g = \gamma_{2,\infty} > 0$, at the robust SVM $u = u_{2,\infty}$. We write
# $\mathrm{err} = 1 - \cos\angle(\theta, u)$. The smoothed loss is
#
# $$A_\lambda(\theta) = L(\theta)\, e^{c H_\lambda(\theta)}, \qquad
#   H_\lambda(\theta) = \sum_j \sqrt{\theta_j^2 + \lambda}.$$
#
# Two facts about $H_\lambda$ decide everything below. It exceeds $\|\theta\|_1$ by at most the *constant*
# $d\sqrt\lambda$, and each coordinate of its gradient lies between $-1$ and 1.
#
# The paper describes $A_\lambda$ by a box of half-widths $c\sqrt{\theta_j^2 + \lambda}/|\theta_j|$ around each sample.
# That gives the right loss. The box depends on $\theta$: it tends to the $\ell_\infty$ ball for each $\theta$ with no
# zero coordinate, though not uniformly, and a step on its worst corner is not a gradient step. The proofs use the
# gradient of $A_\lambda$, and so do we. On your own data, that is `advbias.gdat(..., q=math.inf, smoothing=lam)`.


# %%
def H(lam, theta):
    return np.sqrt(theta**2 + lam).sum(axis=-1)


def log_A(problem, lam, theta):
    return problem.log_clean_loss(theta) + problem.c * H(lam, theta)


def train(problem, lam, eta, steps):
    """Gradient descent on A_λ with one step size, recorded from t = 0 so that single steps show."""
    record = np.append(0, li.convergence.with_successors(steps))
    return problem.run(eta, steps, first_step_size=eta, smoothing=lam, record=record)


# %% [markdown]
# The paper then defines a smoothed margin $\gamma_{2,\lambda}$ and a direction $u_{2,\lambda}$ by its (48) and (49):
#
# $$\gamma_{2,\lambda} = \sup_\theta \frac{\min_i z_i \cdot \theta - c H_\lambda(\theta)}{\|\theta\|}, \qquad
#   u_{2,\lambda} = \operatorname*{argmax}_{\|\theta\| = 1}\; \min_i z_i \cdot \theta - c H_\lambda(\theta).$$
#
# For a norm, these would be one problem. But $H_\lambda$ does not scale with $\theta$. For long $\theta$ its excess
# over $\|\theta\|_1$ is negligible, so $\gamma_{2,\lambda} = g$ for every $\lambda$, and no $\theta$ attains it.
# On the unit sphere the excess matters, and $u_{2,\lambda}$ does depend on $\lambda$. One sample shows both.
#
# So $\gamma_{2,\lambda}$ has two readings. **Under (48)**, its definition, it is $g$. **Under (49)** it is the smoothed
# margin of the unit vector $u_{2,\lambda}$, which is how the proofs use it. That is below $g$, and negative for large
# $\lambda$. We say for each statement which reading it needs.


# %%
def solve_49(problem, lam):
    """The margin and the direction. Lengthening θ raises a positive objective, so we may search the whole ball."""
    theta = cp.Variable(problem.d)
    penalty = cp.sum(cp.norm(cp.vstack([theta, np.full(problem.d, math.sqrt(lam))]), 2, axis=0))
    li.solve(best := cp.Problem(cp.Maximize(cp.min(problem.Z @ theta) - problem.c * penalty), [cp.norm(theta) <= 1]))
    assert best.value > 0, "no unit vector has a positive smoothed margin"
    return best.value, theta.value / norm(theta.value)


single = li.Problem(np.array([[0.8, 0.4]]), c=0.2, q=math.inf)
on_sphere = {lam: solve_49(single, lam) for lam in (0.01, 0.25, 1)}
print(f"robust SVM:      margin {single.g:.4f} at {draw.degrees(single.u):.1f}°")
for lam, (margin, direction) in on_sphere.items():
    print(f"(49), λ = {lam:<4g}:  margin {margin:.4f} at {draw.degrees(direction):.1f}°")

# %% [markdown]
# As $\lambda$ grows, the solution of (49) turns away from the robust SVM, and its margin falls.
#
# ## Lemma D.1: the gradient is never small beside the loss
#
# **Statement.** At every $\theta$, $\|\nabla A_\lambda(\theta)\| \ge g\, A_\lambda(\theta)$. The value of (49) is
# below $g$, so this covers either reading of $\gamma_{2,\lambda}$. The paper assumes $c < \gamma_{2,\lambda}$, which
# is more than it needs, since that margin already has the radius taken off. It is enough that $c < \gamma_\infty$.
#
# **Why.** The *pull* $-\nabla A_\lambda / A_\lambda$ is a weighted mean of the $z_i - c\nabla H_\lambda(\theta)$. Each
# lies in the $\ell_\infty$ ball around $z_i$, and every point of those balls reaches at least $g$ along $u$.


# %%
def pull(problem, lam, theta):
    return softmax(-theta @ problem.Z.T, axis=-1) @ problem.Z - problem.c * theta / np.sqrt(theta**2 + lam)


def lemma_d_1(problem, lam, theta):
    return Inequality("g ≤ ‖∇A_λ‖/A_λ", problem.g, norm(pull(problem, lam, theta), axis=1))


# %% [markdown]
# We check all statements on the points at the top, scaled into the unit ball, and on random separable sets. The lemma
# is tried at random $\theta$ of very different lengths, and along $u$, where it should be tightest.

# %%
family = [li.points.into_unit_ball(Z), *li.points.random_separable_sets(sets, seed)]
problems = [li.Problem.at_fraction(S, c_fraction, math.inf) for S in family]
inside = [(each, lam) for each in problems if li.lq.is_robustly_separable(each) for lam in sorted(smoothings)]
cases = [(each, lam) for each, lam in inside if log_A(each, lam, np.zeros(each.d)) < 690]  # Else A_λ(0) overflows.
rng, lengths = np.random.default_rng(seed), np.geomspace(0.01, 100, 400)[:, None]
checks = [lemma_d_1(each, lam, lengths * rng.normal(size=(400, each.d))) for each, lam in cases]
checks += [lemma_d_1(each, lam, lengths * each.u) for each, lam in cases]
report.theorem("Lemma D.1", "‖∇A_λ‖ ≥ g·A_λ at every θ, and so under both readings of γ_{2,λ}, (48) and (49).", checks)

# %% [markdown]
# ## Theorem D.1: the smoothed loss goes to zero
#
# **As printed.** Start at $\theta^0 = 0$ and take steps of $\eta = (1 + 2c/\sqrt\lambda)^{-2}$. Then
# $A_\lambda(\theta^t) = O(\log^2 t / (t \eta \gamma_{2,\lambda}))$, and the last line of the proof is
#
# $$A_\lambda(\theta^t) \le \frac1t + \frac{\log^2 t}{t\, \eta\, \gamma_{2,\lambda}}.$$
#
# The proof is that of Theorem 3.3: bound the curvature, show that every step descends, and compare with the point
# $u_{2,\lambda} \log t / \gamma_{2,\lambda}$. One slip and one gap need mending.
#
# **A slip: the margin should be squared,** as it is in the paper's (6) and (11). The comparison uses the *squared*
# length of that point. To see that the square matters, take a single sample of small length. Its loss needs about
# $1/g^2$ steps to halve, and by then the bound without the square has fallen towards zero. These samples have
# $c < \gamma_{2,\lambda}$ under both readings, and we divide the loss by the bound under each.


# %%
def printed_step(problem, lam):
    return (1 + 2 * problem.c / math.sqrt(lam)) ** -2


def printed_bound(t, eta, gamma):
    return 1 / t + math.log(t) ** 2 / (t * eta * gamma)


def loss_over_bounds(g):
    """For one sample with robust margin g, and λ = 1: the loss after 1/g² steps, over the bound in its four forms."""
    faint, t = li.Problem(np.array([[1.25 * g]]), c=0.25 * g, q=math.inf), round(g**-2)
    eta, readings = printed_step(faint, 1), {"(48)": faint.g, "(49)": solve_49(faint, 1)[0]}
    assert faint.c < min(readings.values())
    loss = math.exp(train(faint, 1, eta, t).log_adv_loss[-1])
    forms = {f"{label} of {n}": gamma**k for k, label in ((1, "γ"), (2, "γ²")) for n, gamma in readings.items()}
    return {"g": g, "t": t, "loss": loss} | {form: loss / printed_bound(t, eta, forms[form]) for form in forms}


table = pd.DataFrame(loss_over_bounds(g) for g in (1e-1, 1e-2, 1e-3, 4e-4))
print(table.to_string(index=False, float_format="{:.2g}".format))

# %% [markdown]
# Without the square the ratio passes 1 and keeps growing, under either reading. With it, the ratio stays small. The
# rate in $t$ is untouched.
#
# **A gap: the step can be too large.** The proof takes $A_\lambda(0) = 1$, but it is $A_0 = e^{cd\sqrt\lambda}$. For
# large $\lambda$ the printed step is near 1 while the first gradient is large. So the first step can miss the descent
# that the proof's (51) promises, a fall of $\frac\eta2 \|\nabla A_\lambda\|^2$. The check divides the promised and the
# actual fall by the loss. The next sample has $c < \gamma_{2,\lambda}$ under both readings.


# %%
def descent(problem, lam, run, eta):
    theta, following = li.convergence.single_steps(run, first=0)
    before, after = log_A(problem, lam, theta), log_A(problem, lam, following)
    promised = np.exp(math.log(eta / 2) + before) * norm(pull(problem, lam, theta), axis=1) ** 2
    return Inequality("promised ≤ actual fall of A_λ in one step", promised, -np.expm1(after - before))


wide = li.Problem(np.array([[1.0]]), c=0.001, q=math.inf)
on_circle, h = solve_49(wide, 640_000)[0], printed_step(wide, 640_000)
assert wide.c < on_circle < wide.g
claim = "The descent (51) at the printed step, under both readings: z = 1, c = 0.001 and λ = 640,000 make γ_{2,λ} "
claim += f"{wide.g:.3f} by (48) and {on_circle:.3f} by (49)."
report.counter_example("Theorem D.1", claim, [descent(wide, 640_000, train(wide, 640_000, h, 1), h)], of="proof")

# %% [markdown]
# Under (48) the hypothesis puts no limit on $\lambda$, and then the run can diverge. Under (49) the hypothesis does
# limit $\lambda$, because a positive margin there needs $cd\sqrt\lambda < 1$, for samples in the unit ball. So the next
# set is a counter-example **under (48) only**. Under (49) we know of no counter-example in the unit ball, where the
# paper's other theorems put the samples.

# %%
lopsided = li.Problem(np.array([[0.5, 0.8]] * 3 + [[0.5, -0.8]]), c=0.2, q=math.inf)
blow_up, circle = train(lopsided, 100, printed_step(lopsided, 100), 2), draw.sphere(2)
under_49 = ((circle @ lopsided.Z.T).min(axis=1) - lopsided.c * H(100, circle)).max()
assert under_49 < lopsided.c < lopsided.g
print(f"c = 0.2, and γ_{{2,λ}} is {lopsided.g:.1f} by (48) and {under_49:.1f} by (49)")
print("log A_λ at t = 0, 1, 2:", *(f"{v:.3g}" for v in blow_up.log_adv_loss))

# %% [markdown]
# Each step overshoots, so that one of the two distinct samples is badly misclassified, and the next step is
# exponentially longer. The third step overflows float64. This loss does not go to zero at any rate, with or without the
# square.

# %%
promised = math.log(printed_bound(2, printed_step(lopsided, 100), lopsided.g**2))
report.counter_example(
    "Theorem D.1",
    "With γ_{2,λ} from (48), the loss tends to 0 at the printed step for every λ. It diverges for z = (0.5, 0.8) three "
    "times and (0.5, -0.8), c = 0.2, λ = 100. Under (49) this set is outside the hypotheses.",
    [Inequality("log A_λ ≤ log of the bound with γ², at t = 2", blow_up.log_adv_loss[-1], promised)],
)

# %% [markdown]
# **Corrected.** Let $\|z_i\| \le 1$ and $c < \gamma_\infty$. The points $z_i - c\nabla H_\lambda$ are no longer than
# $1 + c\sqrt d$, and the curvature of $H_\lambda$ is at most $1/\sqrt\lambda$. So the curvature of $A_\lambda$ is at
# most $M A_\lambda$, and every step descends if
#
# $$\eta \le \frac{1}{A_0 M}, \qquad M = (1 + c\sqrt d)^2 + \frac{c}{\sqrt\lambda}.$$
#
# By Lemma D.1 a step then adds at least $\eta g^2/2$ to $1/A_\lambda$, which gives a rate with no logarithm:
#
# $$A_\lambda(\theta^t) \le \frac{1}{1/A_0 + \eta g^2 t/2}.$$
#
# This has the margin of (48). A smaller positive margin only weakens it, so it holds under (49) too.


# %%
def log_A0(problem, lam):
    return problem.c * problem.d * math.sqrt(lam)


def step(problem, lam):
    M = (1 + problem.c * math.sqrt(problem.d)) ** 2 + problem.c / math.sqrt(lam)
    return math.exp(-log_A0(problem, lam)) / M


def rate(problem, lam, run):
    t, theta = li.convergence.since(run, 1)
    log_bound = -np.log(math.exp(-log_A0(problem, lam)) + step(problem, lam) * problem.g**2 * t / 2)
    return Inequality("A_λ / bound ≤ 1", np.exp(log_A(problem, lam, theta) - log_bound), 1.0)


runs = {case: train(*case, step(*case), steps) for case in cases}
checks = [check for case, run in runs.items() for check in (descent(*case, run, step(*case)), rate(*case, run))]
claim = "With η ≤ 1/(A_0·((1 + c√d)² + c/√λ)) and A_0 = exp(cd√λ), every step descends and A_λ ≤ 1/(1/A_0 + η·g²·t/2)."
report.theorem("Theorem D.1", claim, checks, proof="corrected")

# %% [markdown]
# To see how sharp a bound is, we draw the ratio of its two sides along every run. The bound says that it stays below 1.

# %%
every_lam = sorted({*smoothings, *on_sphere})
colour = dict(zip(every_lam, draw.shades(len(every_lam)), strict=True))
about_family = (
    f"{points} in the unit ball and {sets} random sets (seed {seed}); a radius of {c_fraction:g} of the margin in the "
    f"inf-norm; {steps:,} steps of the corrected size. Each line is one run, coloured by the smoothing λ. A bound "
    "holds where its ratio is at most 1."
)


def draw_runs(ax, check, ylabel):
    """One line for each run, coloured by λ, and the level 1 that bounds them. Returns what it drew."""
    curves = []
    for (problem, lam), run in runs.items():
        sides, number = check(problem, lam, run), problems.index(problem)
        style = {"color": colour[lam], "linewidth": 0.8, "label": None if number else f"λ = {lam:g}"}
        ratio = sides.lhs / sides.rhs
        curves.append(draw.Curve(run.t[-len(ratio) :], ratio, {"set": number, "lambda": lam}, style))
    numbers = draw.family(ax, curves, ylabel)
    ax.axhline(1, color=draw.COLOURS["bound"], linestyle="--", label="bound")
    ax.set_ylim(0, 1.05)
    return numbers


# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.3))
label = "lower bound / norm of the gradient"
numbers = [draw_runs(left, lambda problem, lam, run: lemma_d_1(problem, lam, run.theta), label)]
numbers += [draw_runs(right, rate, "smoothed loss / corrected bound")]
left.set(title="Lemma D.1")
right.set(title="Theorem D.1")
fig.legend(*left.get_legend_handles_labels(), loc="outside right upper")
shows = (
    "Training on an adversarial loss whose kinks are smoothed: the gradient never gets small beside the loss (left), "
    "and so the loss falls at the corrected rate (right)."
)
report.figure(fig, "li_theorem_d_1", pd.concat(numbers), shows=shows, caption=about_family, item="Theorem D.1")

# %% [markdown]
# On the left, the lemma becomes nearly an equality as training goes on, because the gradient turns towards $u$. On the
# right, the corrected bound is within a small factor of the loss throughout. The ratio tends to one half, the price of
# the $\eta/2$ in the descent inequality.
#
# ## Theorem D.2: the limit direction
#
# **As printed.** In the same setting, $\theta^t / \|\theta^t\| \to u_{2,\lambda}$, the solution of (49).
#
# **Corrected.** At the corrected step size, $\theta^t / \|\theta^t\| \to u$, for every $\lambda$.
#
# **Why.** The paper's own argument proves this. By the lemma, each unit of distance that $\theta$ travels lowers
# $\log A_\lambda$ by about $g$, and descent keeps the corrections to a total of 1. A small loss needs a large margin:
# $m(\theta) \ge -\log(n A) \ge -\log(n A_\lambda)$. Together,
#
# $$g\|\theta^t\| \le 1 + \log\frac{A_0}{A_\lambda(\theta^t)}, \qquad g\|\theta^t\| - m(\theta^t) \le 1 + \log(n A_0).$$
#
# Now divide by $\|\theta^t\|$, which grows without bound. The margin of the direction tends to $g$, and only $u$ has
# that margin. The printed proof goes astray in its last step, where it takes a solution of (48) for a solution of (49).


# %%
def distance_is_paid_for(problem, lam, run):
    paid = 1 + log_A0(problem, lam) - log_A(problem, lam, run.theta)
    return Inequality("g‖θ‖ ≤ 1 + log(A_0/A_λ)", problem.g * norm(run.theta, axis=1), paid, li.SOLVER)


def bounded_deficit(problem, lam, run):
    allowed = 1 + math.log(problem.n) + log_A0(problem, lam)
    return Inequality("g‖θ‖ - m(θ) ≤ 1 + log(n·A_0)", li.lq.margin_deficit(problem, run.theta), allowed, li.SOLVER)


checks = [link(*case, run) for case, run in runs.items() for link in (distance_is_paid_for, bounded_deficit)]
claim = "At the corrected step size g‖θ‖ - m(θ) stays bounded, so the limit is u_{2,inf} for every λ."
report.theorem("Theorem D.2", claim, checks, proof="corrected")

# %% [markdown]
# The single sample from above refutes the printed form. At $\lambda = 0.25$ the printed step is below the corrected
# one, and $c < \gamma_{2,\lambda}$ under both readings. So both forms apply, and they name different limits. We let a
# long run choose between them. For the picture we run the other two values of $\lambda$ as well, each at the smaller of
# its two step sizes.

# %%
long_runs = {lam: train(single, lam, min(printed_step(single, lam), step(single, lam)), 10**6) for lam in on_sphere}
margin_49, u_49 = on_sphere[0.25]
assert printed_step(single, 0.25) <= step(single, 0.25) and single.c < margin_49
to_49, to_u = abs(draw.degrees(long_runs[0.25].theta[-1]) - draw.degrees(np.stack([u_49, single.u])))
checks = [
    Inequality("distance from (49) to the proved limit u ≤ 0", norm(u_49 - single.u), 0, li.SOLVER_DIRECTION),
    Inequality("degrees from (49) ≤ degrees from u, at t = 1e6", to_49, to_u),
]
claim = "The limit is the solution of (49). Tried on z = (0.8, 0.4), c = 0.2, λ = 0.25, at the printed step size."
report.counter_example("Theorem D.2", claim, checks)


# %%
def draw_turn(ax, lam, run):
    """One long run, and the limit that (49) names for it. Returns what it drew."""
    length, angle, claimed = norm(run.theta[1:], axis=1), draw.degrees(run.theta[1:]), draw.degrees(on_sphere[lam][1])
    ax.plot(1 / length, angle, color=colour[lam])
    ax.axhline(claimed, color=colour[lam], linestyle=":")
    ax.annotate(f"printed, λ = {lam:g}", (1.02, claimed), xycoords=("axes fraction", "data"), color=colour[lam])
    return pd.DataFrame({"lambda": lam, "t": run.t[1:], "norm": length, "degrees": angle, "(49)": claimed})


# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), width_ratios=(1.1, 1))
numbers = [draw_turn(left, lam, run) for lam, run in long_runs.items()]
left.axhline(draw.degrees(single.u), color=draw.COLOURS["bound"], linestyle="--")
left.annotate("robust SVM", (1.02, draw.degrees(single.u)), xycoords=("axes fraction", "data"), va="center")
left.set(xlim=(1.5, 0), xlabel="1 / norm of the weights")
left.set(ylim=(17.5, 27), ylabel="angle of the weights (degrees)")
numbers.append(draw_runs(right, bounded_deficit, "deficit in margin / its bound"))
right.legend(loc="center")
shows = (
    "However much its loss is smoothed, adversarial training heads for the robust SVM, the widest separator of the "
    "attacked samples, and passes the limit that the theorem prints."
)
caption = (
    "Left: the single sample (0.8, 0.4), radius 0.2, 1,000,000 steps; the right edge stands for infinitely many "
    f"steps, and each dotted line is the printed limit of its run. Right: {about_family} The deficit is how much "
    "margin under attack the weights lack, beside the best weights of the same length."
)
report.figure(fig, "li_theorem_d_2", pd.concat(numbers), shows=shows, caption=caption, item="Theorem D.2")

# %% [markdown]
# In the left panel, the right edge stands for infinitely many steps. Each run crosses its printed limit, the dotted
# line of its colour, and all three head for $u$. On the right, the deficit in margin, $g\|\theta\| - m(\theta)$, stays
# well under its bound on the whole family.
#
# ## The remark on $q = 1$, and $q = \infty$ without smoothing
#
# **Statement.** The appendix ends by letting $\lambda \to 0$ to conclude that GDAT itself converges to $u_{2,\infty}$,
# and remarks that $q = 1$ follows by a similar argument.
#
# Both statements are closing remarks, and come without proof. The step size shrinks to zero with $\lambda$, so the
# theorems do not reach a run with a fixed step. For $q = 1$ the norm in the loss is $\|\theta\|_\infty$, which needs
# another smoothing. Without smoothing, a step need not lower the loss. The conclusion holds all the same at a small
# enough step: the last section of [notebook 05](05_lq_implicit_bias.ipynb) proves it for every $q$, and checks it on
# random sets. With $A$, $g$ and $u$ of the ball in question, a first step of size 1 and then steps of
# $\eta \le g / (e A_1 (1 + c\sqrt d)^3)$,
#
# $$\mathrm{err}_t \le \frac{1/2 + \log n}{\log(1 + \eta g^2 (t - 1)/n)}.$$
#
# Here we check the bound and the links of its proof on a run whose limit lies on a kink, the diagonal. The iterates hop
# across it.

# %%
kinked = li.Problem(np.array([[0.5, 0.4]]), c=0.8, q=1)
eta = li.lq.any_q_step_size(kinked)
hops = kinked.run(eta, 10**6, record=np.union1d(np.arange(1, 2001), li.log_spaced(10**6)))
checks = [li.lq.convex_step(kinked, hops, eta), li.lq.logarithmic_progress(kinked, hops, eta)]
checks += li.lq.any_q_direction_checks(kinked, hops, eta) + li.lq.any_q_loss_checks(kinked, hops, eta)
claim = "GDAT with q = 1 converges in direction to the robust SVM. The paper gives no step size and no proof; "
claim += "notebook 05 proves it for η ≤ g/(e·A_1·(1 + c√d)³)."
report.theorem("q = 1 remark", claim, checks)

# %%
path = pd.DataFrame({"t": hops.t, "A": np.exp(hops.log_adv_loss), "err": li.direction_error(hops.theta, kinked.u)})
path["bound"] = 0.5 / li.lq.progress_floor(kinked, np.maximum(hops.t, 2), eta)
fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.1))
left.plot(path.t[49:130], path.A[49:130], ".-", color=draw.norm_colour(1), linewidth=0.8, markersize=3)
left.set(xlabel="step $t$", ylabel="adversarial loss $A$")
right.loglog(path.t, path.err, ".", color=draw.norm_colour(1), markersize=2, label="measured")
right.loglog(path.t[1:], path.bound[1:], color=draw.COLOURS["bound"], linestyle="--", label="bound")
right.set(xlabel="step $t$", ylabel=r"direction error, $1 - \cos$", ylim=(1e-16, 1e6))
right.legend(loc="lower left", markerscale=3)
right.minorticks_off()
shows = (
    "When the limit lies on a kink of the loss, adversarial training hops across the kink: the loss falls in a "
    "saw-tooth, and the direction still converges."
)
caption = (
    "The single sample (0.5, 0.4), with an attack of radius 0.8 in the 1-norm; a first step of size 1, then steps of "
    f"size {eta:.3g}. The error is 1 - cos of the angle to the widest separator of the attacked sample. Every step up "
    "to 2,000 is drawn, and only some later ones."
)
report.figure(fig, "li_q_1_remark", path, shows=shows, caption=caption, item="q = 1 remark")

# %% [markdown]
# The loss falls smoothly until $\theta$ reaches the diagonal, and in a saw-tooth after that. The hops shrink with the
# loss, so err goes to zero. Here it does so far faster than the bound, which must also cover data without a kink at the
# limit.
#
# ## What this shows, and its limits
#
# Smoothing changes the loss by at most the factor $A_0$, which costs a constant in margin while $\|\theta\|$ grows
# without bound. So $\lambda$ changes the step size and the path, and the limit is the robust SVM with or without it.
#
# - The examples for Theorem D.1's step need a very large $\lambda$. They say nothing against the printed step size in
#   the regime of small $\lambda$ that the paper has in mind. As $\lambda \to 0$, the two limits in Theorem D.2 merge.
# - No finite run shows a limit. The limits rest on the proofs, and the runs check the inequalities in those proofs.
# - The bounds for $q = 1$ on err and on the loss are far too loose to predict a run. The verdict rests on the sharp
#   links of their proof, (ii) and (iii) of notebook 05.
