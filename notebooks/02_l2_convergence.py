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
# # Why does ℓ2 GDAT converge, and to what?
#
# GDAT, gradient descent based adversarial training, moves every sample a distance $c$ in the worst direction before
# each step. Its loss has a kink at the origin, a curvature that blows up near it, and no minimiser.
# [Li et al.](https://arxiv.org/abs/1906.02931) show that for $\ell_2$ perturbations smaller than the margin it
# converges all the same, and to the same direction as gradient descent on the clean samples. The argument has five
# links.
#
# | Statement | Says that |
# |---|---|
# | Lemma 3.1 | every step makes progress along the max-margin direction |
# | Corollary 3.1 | so the iterates stay away from the kink |
# | Theorem 3.1 | so the loss is smooth where it matters, and falls to zero |
# | Lemma 3.2 | the iterates stay in a tube around the max-margin axis |
# | Lemma 3.3 | and they travel along it without end, so their direction converges |
#
# All five hold. Lemma 3.2 needs one more condition, and the paper notes that almost all data covered by the lemma meets
# it. We check each statement as an inequality, with its constants. A check reports its *tightness*: the smaller side
# over the larger, where the two come closest. A check with a tightness below 0.25 is too loose to count towards a
# verdict. So where the bound printed in the paper is loose, we check a sharp bound beside it.
#
# **Notation.** The $n$ signed samples are $z_i = y_i x_i$, and $\|\cdot\|$ is the 2-norm. The clean and adversarial
# losses are
#
# $$L(\theta) = \frac1n \sum_i e^{-z_i \cdot \theta}, \qquad A(\theta) = L(\theta)\, e^{c\|\theta\|}.$$
#
# GDAT is gradient descent on $A$ from $\theta^0 = 0$, and $A_t = A(\theta^t)$. The first step has size 1 and sees the
# clean samples, so $\theta^1$ is their mean; later steps have size $\eta$. The margin is $\gamma$, attained by the unit
# vector $u$, and $g = \gamma - c$ is the margin that the perturbation leaves.

# %%
from __future__ import annotations

from collections import namedtuple
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from numpy.linalg import norm

import advbias
from advbias.notebook import Count, Folder, Inequality, NonNegative, Positive, Report, Seed, check_parameters, draw
from advbias.papers import li

# %% tags=["parameters"]
# Change these first.
c_fraction: NonNegative = 0.5  # the radius, as a share of each set's margin
step_size: Positive | None = None  # None gives each set the largest step that Theorem 3.1 allows
steps: Count = 100000  # the length of each run

# The random data in the checks.
sets: Count = 24  # the size of the random family
seed: Seed = 0  # seeds the random family

# Where things are.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())
report = Report("02_l2_convergence", out, paper="li")

# %% [markdown]
# ## The points
#
# The next cell holds the four points of the paper's experiments. **Put your own there**, and run on: any points in the
# plane that a line through the origin separates, such as `X, y = [[-1, 2], [2, 1], [0, -2]], [1, 1, -1]`. The captions
# follow your points. The text still describes the paper's points. The theorems assume $\|z_i\| \le 1$, so we divide by
# the length of the longest point.

# %% tags=["points"]
X, y = li.four_points()

# %%
name, Z = li.points.describe(X, y), li.points.into_unit_ball(li.points.signed(X, y))
scaled = X / norm(X, axis=1).max()
best = advbias.max_margin(scaled, y)

# %% [markdown]
# ## GDAT, written out
#
# Each step attacks, and then learns. The attack moves every sample a distance $c$ straight against $\theta$, which
# lowers its score $z_i \cdot \theta$ the most. The step then adds the attacked samples to $\theta$, weighted by how
# badly each is classified:
#
# $$\tilde z_i = z_i - c\,\frac{\theta^t}{\|\theta^t\|}, \qquad
#   \theta^{t+1} = \theta^t + \frac\eta n \sum_i w(\tilde z_i \cdot \theta^t)\, \tilde z_i.$$
#
# This is a gradient step on the attacked samples if $w = -\ell'$, where $\ell(m)$ is the loss at the score $m$. For the
# paper's exponential loss, $w(m) = \ell(m) = e^{-m}$. The logistic loss, the usual one in practice, has
# $\ell(m) = \log(1 + e^{-m})$ and $w(m) = 1/(1 + e^m)$. The first step, from $\theta^0 = 0$, has size 1 and no attack.


# %%
def by_hand(Z, c, eta, steps, w):
    theta = w(0) * Z.mean(axis=0)
    for _ in range(steps - 1):
        attacked = Z - c * theta / norm(theta)
        theta = theta + eta * w(attacked @ theta) @ attacked / len(Z)
    return theta


# %% [markdown]
# That is the whole algorithm. `advbias.gdat` runs the same update in a compiled loop, which makes millions of steps
# cheap. After 1,000 steps at half the margin, the two must agree. We also print each run's angle to $u$.

# %%
options = {"c": best.margin / 2, "step_size": 0.5, "first_step_size": 1, "steps": 10**5, "record": [10, 1000, 10**5]}
for kind, w in {"exponential": lambda m: np.exp(-m), "logistic": lambda m: 1 / (1 + np.exp(m))}.items():
    iterates = advbias.gdat(scaled, y, loss=kind, **options).theta
    assert np.allclose(by_hand(Z, best.margin / 2, 0.5, 1000, w), iterates[1], rtol=0, atol=1e-10)
    angles = np.degrees(np.arccos(1 - li.direction_error(iterates, best.direction)))
    print("{:>11}: {:.2f}° after 10 steps, {:.2f}° after 1,000 and {:.2f}° after 100,000".format(kind, *angles))

# %% [markdown]
# With either loss, GDAT turns slowly towards $u$. The two runs grow ever more alike, because at large scores their
# weights $w$ are nearly equal. The rest of this notebook explains the turn, for the exponential loss.
#
# ## The runs
#
# The theorems assume $\|z_i\| \le 1$, $c < \gamma$, and a step size of at most
#
# $$\eta = \frac{1}{e\,(1 + c)\,M}, \qquad M = (1 + c)^2 + \frac{2c}{\gamma}.$$
#
# We run GDAT on the scaled points, and on a family of random separable sets of 3 to 13 samples in 2 to 5 dimensions.
# Each run records its first 200 iterates and then log-spaced pairs of neighbours, so that single steps can be checked.
# A case keeps the run with its problem, its step size, and the *shape* of its data: $u$ and the samples nearest the
# separator.

# %%
Case = namedtuple("Case", "problem shape eta run")


def trained(Z, fraction, eta, length):
    problem = li.Problem.at_fraction(Z, fraction)
    eta = eta or li.convergence.l2_step_size(problem.gamma, problem.c)
    run = li.l2.run_while_finite(problem, eta, li.convergence.with_successors(length))
    return Case(problem, li.l2.geometry(Z), eta, run)


cases = [trained(S, c_fraction, step_size, steps) for S in [Z, *li.points.random_separable_sets(sets, seed)]]
main = cases[0]
print(f"{name}, scaled: γ = {main.problem.gamma:.4f}, c = {main.problem.c:.4f}, η = {main.eta:.4g}")

# %% [markdown]
# A statement is judged only on the runs that meet its hypotheses. Lemma 3.1 and Corollary 3.1 need nothing but
# $c < \gamma$. The other statements need the step size too, and at least two steps. The pictures show every run for
# which their quantities exist.

# %%
separable = [case for case in cases if li.l2.below_margin(case.problem)]
safe = [case for case in cases if li.l2.meets_hypotheses(case.problem, case.eta) and steps >= 2]
print(f"Of {len(cases)} runs, {len(separable)} have c < γ, and {len(safe)} meet all hypotheses of Theorem 3.1.")
later = f"size {step_size:g}" if step_size else "the size that Theorem 3.1 allows"
data = (
    f"{name} (orange), scaled into the unit ball, and {sets} random sets (thin grey lines, seed {seed}). The attack's "
    f"radius is {c_fraction:g} of the margin, in the 2-norm. The first step has size 1, and the others {later}."
)

# %% [markdown]
# Where a panel shows all sets, the scaled points are in colour and the random sets are thin grey lines. Bounds are
# dashed: grey if loose, black if sharp.

# %%
RED, GREY, BLACK = (draw.COLOURS[role] for role in ("adversarial", "guide", "bound"))
SHARP, LOOSE = ({"color": colour, "linestyle": "--"} for colour in (BLACK, GREY))


def draw_sets(ax, chosen, quantity, label):
    """Plot quantity(case) against t for each chosen case, and return the plotted numbers."""

    def curve(case):
        style = {"color": RED, "zorder": 3} if case is main else {"color": GREY, "lw": 0.6, "alpha": 0.7}
        return draw.Curve(case.run.t, quantity(case), {"set": [other is case for other in cases].index(True)}, style)

    ax.set_xlim(1, max(steps, 10))
    return draw.family(ax, map(curve, chosen), label)


# %% [markdown]
# ## Lemma 3.1: every step makes progress
#
# **Statement.** If $c < \gamma$, then at every $\theta$
#
# $$\langle -\nabla A(\theta), u \rangle \ge g\, A(\theta).$$
#
# **Idea.** The vector $-\nabla A/A$ is a weighted mean of the perturbed samples $z_i - c\,\theta/\|\theta\|$. Each
# $z_i$ reaches at least $\gamma$ along $u$, and a perturbation of length $c$ takes away at most $c$. So every weighted
# mean reaches at least $g$. (The sums in the paper's equations (15) to (17) lack their factor $1/n$, a harmless typo.)
#
# The lemma is about every $\theta$, so we try random ones of all sizes, the origin, and $u$ itself, as well as the
# iterates.


# %%
def probes(case, rng):
    scattered = rng.normal(size=(500, case.problem.d)) * np.geomspace(1e-3, 1e3, 500)[:, None]
    return np.vstack([scattered, np.zeros(case.problem.d), case.shape.u, case.run.theta])


rng = np.random.default_rng(seed)
checks = [li.convergence.acute_angle(case.problem, probes(case, rng)) for case in separable]
report.theorem("Lemma 3.1", "For c < γ and every θ, ⟨-∇A(θ), u⟩ ≥ (γ - c)·A(θ).", checks)

# %% [markdown]
# ## Corollary 3.1: the iterates avoid the kink
#
# **Statement.** For $t \ge 1$, $\|\theta^t\| \ge \eta^0 \gamma$, where $\eta^0$ is the size of the first step, here 1.
# It inherits the hypothesis $c < \gamma$ from the lemma.
#
# **Idea.** The first step is clean, so $\langle \theta^1, u \rangle \ge \eta^0 \gamma$, with no $c$ subtracted. By
# Lemma 3.1 that component can only grow. So the iterates, and the segments between them, stay in a half-space that is
# clear of the origin. (Appendix B calls this proof, and cites its result, as Corollary C.1, a typo.)
#
# The clean first step matters. At $\theta = 0$ every perturbation is a worst one, and an attacked first step is sure
# to reach only $\eta^0 g$, the bound of Corollary C.1.

# %%
checks = [li.convergence.away_from_origin(case.run, case.problem.gamma) for case in separable]
checks += [li.convergence.steady_progress(case.problem, case.run) for case in safe]
report.theorem("Corollary 3.1", "With a clean first step, ⟨θ^t, u⟩ never falls, and ‖θ^t‖ ≥ η⁰·γ for t ≥ 1.", checks)

# %% [markdown]
# To see both statements, we draw $-\nabla A/A$ as arrows on a grid around $u$, with GDAT's path through them.

# %%
mesh = main.shape.u + np.stack(np.meshgrid(np.linspace(-3, 3, 13), np.linspace(-1.75, 1.75, 8)), axis=-1).reshape(-1, 2)
field = pd.DataFrame(np.hstack([mesh, main.problem.pull(mesh)]), columns=["theta_1", "theta_2", "pull_1", "pull_2"])
fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.3), width_ratios=(1.25, 1))
draw.frame(left, *np.column_stack([mesh.min(axis=0) - 0.5, mesh.max(axis=0) + 0.5]), r"\theta")
left.quiver(*field.to_numpy().T, color=GREY, angles="xy", scale_units="xy", scale=1.8, width=0.004)
left.plot(*np.vstack([[0, 0], main.run.theta]).T, color=RED)
draw.separator(left, main.shape.u, main.problem.gamma, **SHARP, label=r"floor $\langle \theta, u \rangle = \gamma$")
left.legend(loc="lower left", frameon=True, framealpha=1, edgecolor="none")
left.set_title(r"Downhill arrows $-\nabla A/A$, and GDAT's path")
label = "progress along u / lower bound"
ratios = draw_sets(right, separable, lambda s: s.problem.pull(s.run.theta) @ s.problem.u / s.problem.g, label)
right.axhline(1, **SHARP, zorder=4)
right.set_title("Lemma 3.1 along each run")
shows = (
    "While the attack's radius is below the margin, every gradient step of adversarial training (GDAT) makes progress "
    "along the direction with the widest margin."
)
caption = (
    f"{data} A is the adversarial loss, θ the weights, γ the margin and u its direction. After its first step the path "
    "never falls behind the floor. On the right, the lemma says that no curve falls below 1."
)
report.figure(fig, "li_lemma_3_1", pd.concat([ratios, field]), shows=shows, caption=caption, item="Lemma 3.1")

# %% [markdown]
# On the left, for $c < \gamma$, every arrow has a part along $u$, which for the paper's points is up. The first step
# reaches the dashed line $\langle \theta, u \rangle = \gamma$, and the path never returns behind it, which is
# Corollary 3.1. On the right the ratio of the lemma's two sides falls towards 1, as the weights gather on the support
# vectors, the samples nearest the separator, and $\theta$ lines up with $u$. The constant $g$ cannot be improved.
#
# ## Theorem 3.1: the adversarial loss falls to zero
#
# **Statement.** Under the hypotheses above, $A_t = O\big(\log^2 t / (t \eta g^2)\big)$. With the proof's constants, for
# $t \ge 2$,
#
# $$A_t \le \frac1t + \frac{1}{t\eta}\left(\frac{\log^2 t}{g^2} + (1 + c)^2\right).$$
#
# **Idea.** Where $\|\theta\| \ge \gamma$ the Hessian is at most $M A(\theta)$: the curvature shrinks with the loss. So
# if $\eta M A_1 \le 1$, every step descends, which is the paper's inequality (22):
#
# $$A_{t+1} \le A_t - \frac\eta2 \|\nabla A(\theta^t)\|^2 = A_t - \frac{\|\theta^{t+1} - \theta^t\|^2}{2\eta}.$$
#
# The usual argument for convex functions then compares $\theta^t$ with the point $u \log t / g$, whose loss is at most
# $1/t$.
#
# Charles, Rajput, Wright and Papailiopoulos ([arXiv 1905.09209](https://arxiv.org/abs/1905.09209)) posted a rate of the
# same form shortly before Li et al. We have read only their abstract, and do not check their theorems.
#
# Two slips in Li et al.'s proof do no harm. Its last line drops the factor $1/(t\eta)$. And it bounds $A_1$ by
# $e^{1 + c}$, which calls for a smaller step than the one it then states. The stated step is safe because $A_1$ is much
# smaller. For $|x| \le 1$ we have $e^{-x} \le 1 - x + x^2$, so
# $L(\theta^1) \le 1 - \|\theta^1\|^2 + \|\theta^1\|^2 = 1$, and $A_1 \le e^c \le e(1 + c)$.
#
# The printed rate has so much room that a wrong implementation could pass it. A sharper one takes two lines. Lemma 3.1
# gives $\|\nabla A\| \ge gA$, so (22) becomes $A_{t+1} \le A_t - \eta g^2 A_t^2/2$. Then $1/A$ gains at least
# $\eta g^2/2$ in each step. We call the result **B1**; it has no $\log^2 t$:
#
# $$A_t \le \frac{1}{1/A_1 + \eta g^2 (t - 1)/2}.$$
#
# We check the start, both rates, and both forms of (22), divided by $A_t$. The first form notices steps that are too
# short, and the second steps that are too long.


# %%
def theorem_3_1(problem, shape, eta, run):
    theta, following = li.convergence.single_steps(run)
    before, after = problem.log_adv_loss(theta), problem.log_adv_loss(following)
    price = norm(following - theta, axis=1) ** 2 / (2 * eta) * np.exp(-before)
    yield Inequality("A_1 ≤ exp(c)", np.exp(problem.log_adv_loss(run.theta[run.t == 1])), np.exp(problem.c))
    yield li.convergence.descent(problem, run, eta)
    yield Inequality("‖step‖²/2η ≤ fall of A", price, -np.expm1(after - before))
    yield li.convergence.sharp_rate(problem, run, eta)
    yield li.convergence.printed_rate(problem, run, eta)


claim = "Every step descends, and A_t = O(log²t/(t·η·g²)). Our sharper B1 has no logarithm."
report.theorem("Theorem 3.1", claim, [check for case in safe for check in theorem_3_1(*case)])


# %%
def share_of_b1(case):
    loss = np.exp(case.run.log_adv_loss.clip(max=100))  # A run with too large a step would overflow.
    return loss / li.convergence.sharp_loss_bound(case.problem, case.run.t, case.eta)


def draw_bound(ax, label, bound, style):
    values = np.log10(bound(main.problem, main.run.t, main.eta))
    ax.plot(main.run.t, values, **style, label=label)
    ax.legend(loc="lower left")
    return pd.DataFrame({"set": 0, "t": main.run.t, f"log10 {label}": values})


# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.3))
loss = draw_sets(left, [main], lambda s: s.run.log_adv_loss / np.log(10), "log10 of the adversarial loss")
rates = [
    ("printed bound", li.convergence.printed_loss_bound, LOOSE),
    ("our bound B1", li.convergence.sharp_loss_bound, SHARP),
]
lines = [draw_bound(left, *rate) for rate in rates if li.l2.below_margin(main.problem)]
shares = draw_sets(right, separable, share_of_b1, "adversarial loss / B1")
right.axhline(1, **SHARP)
left.set_title(name)
right.set(title="All sets, against our bound B1", ylim=(0, 1.2))
shows = (
    "The adversarial loss of a linear classifier during adversarial training, beside the theorem's upper bound and a "
    "sharper bound of ours."
)
caption = (
    f"{data} The printed bound has the constants of the theorem's proof. On the right, our bound says that no curve "
    "rises above 1."
)
report.figure(
    fig, "li_theorem_3_1", pd.concat([loss, *lines, shares]), shows=shows, caption=caption, item="Theorem 3.1"
)

# %% [markdown]
# The printed bound has nearly the right slope, but lies orders of magnitude above the loss. B1 equals the loss at the
# first step, and on every set the loss tends to half of B1. The missing half is the $\eta/2$ of (22): late steps are so
# short that they gain the whole $\eta\|\nabla A\|^2$. So the true rate is $A_t \approx 1/(\eta g^2 t)$.
#
# ## Lemma 3.2: the iterates stay in a tube
#
# Write $\theta_\perp$ for the part of $\theta$ orthogonal to $u$. The support vectors are the samples with
# $z_i \cdot u = \gamma$, and
#
# $$\alpha = \min_{\xi \perp u,\ \|\xi\| = 1}\ \max_{i \text{ a support vector}} \xi \cdot z_i$$
#
# says how well they surround the axis. Seen along $u$, their convex hull always contains the origin, and $\alpha$ is
# the distance from the origin to its boundary. We compute it exactly, from the hull's facets.

# %%
surrounded = [case for case in cases if case.shape.alpha > 0]
print(f"{name}, scaled: α = {main.shape.alpha:.4f}. In all, α > 0 for {len(surrounded)} of the {len(cases)} sets.")

# %% [markdown]
# Many random sets have $\alpha = 0$, because they have fewer support vectors than dimensions. The lemma excludes those.
#
# **Statement.** If the support vectors span the space, then $\|\theta^t_\perp\| \le K$ for all $t$, where $K$ depends
# only on $\alpha$ and $n$. The paper's next sentence adds that $\alpha > 0$ almost surely, for data drawn from a
# density. The proof gives
#
# $$K = K' + 20, \qquad K' = \frac{1 + \log n}{\alpha}.$$
#
# **Idea.** Whichever way $\theta$ strays, some support vector lies on the other side. Its loss is raised by a factor of
# at least $e^{\alpha\|\theta_\perp\|}$, and beyond $K'$ it outweighs all the samples that pull outwards. The
# perturbation only adds a pull towards the origin. So beyond $K'$ the gradient points back, and only the overshoot of
# finite steps is left to bound.
#
# ### Why $\alpha > 0$ is needed
#
# The proof divides by $\alpha$, so $\alpha > 0$ belongs among the hypotheses. Spanning makes it positive almost surely,
# as the paper says, but not always. The next set is one of the exceptions, which random data meets with probability 0.
# Take $z_1 = (0, 0.6)$ and $z_2 = (0.8, 0.6)$. Both are support vectors for $u = (0, 1)$, and they span the plane, but
# neither lies to the left of the axis, so $\alpha = 0$.
#
# Here $\theta_\perp$ is unbounded. If it were bounded, $z_2$ would keep a fixed share of the weight, while the
# perturbation's pull back, $c\|\theta_\perp\|/\|\theta\|$, would vanish as $\theta$ grows. Then $\theta_\perp$ would
# grow in proportion to $\theta$, a contradiction. The drift is only logarithmic in $\|\theta\|$, so we also run
# shrunken copies of the set. They have the same $n$ and $\alpha$, and so would share one $K$, but shrinking the data by
# a factor stretches the path by about that factor.

# %%
one_sided, long_run = np.array([[0, 0.6], [0.8, 0.6]]), 3 * 10**6
drifting = {K: trained(one_sided / K, 0.5, None, long_run) for K in (1, 10, 100)}
for K, case in drifting.items():
    assert np.linalg.matrix_rank(case.problem.Z[case.shape.support]) == 2 and case.shape.alpha == 0
    print(f"the set divided by {K:>3}: ‖θ_⊥‖ = {case.shape.off_axis(case.run.theta[-1]):.3g} after {long_run:,} steps")

# %% [markdown]
# ### The lemma, with $\alpha > 0$
#
# Assume $\alpha > 0$, and the hypotheses of Theorem 3.1, which the proof uses. Then the proof goes through, and its 20
# can be 2. No step is longer than 1, so the path leaves the tube of radius $K'$ by at most 1. While it is outside,
# $\|\theta_\perp\|^2$ grows only by the squared steps, and by (22) those sum to at most $2\eta A_1 \le 2$.
#
# Both tubes are far wider than any run needs, so we check a second route, whose two links are sharp. The support vector
# on the far side has $z_i \cdot \theta \le \gamma\|\theta\| - \alpha\|\theta_\perp\|$, and its term is a floor under
# the loss. And by Lemma 3.1 each unit of distance travelled lowers $\log A$ by $g$, up to corrections that descent
# keeps to a total of 1:
#
# $$\alpha\|\theta_\perp\| \le g\|\theta\| + \log(nA), \qquad g\|\theta^t\| \le 1 + g\|\theta^1\| + \log(A_1/A_t).$$
#
# Add them, and use $\|\theta^1\| \le 1$ and $A_1 \le e^c$. Then $\|\theta^t_\perp\| \le (2 + \log n)/\alpha$.


# %%
def lemma_3_2(problem, shape, eta, run):
    yield li.l2.straying_costs_margin(problem, shape, run.theta)
    yield li.convergence.distance_is_paid_for(problem, run.theta)
    for extra in (20, 2):
        K = li.l2.turning_distance(problem.n, shape.alpha) + extra
        yield Inequality(f"‖θ_⊥‖ ≤ K' + {extra}", shape.off_axis(run.theta), K)


tubes = [case for case in safe if case.shape.alpha > 0]
claim = "‖θ_⊥‖ is bounded by a K(α, n), if α > 0 is added to the hypotheses. The paper notes that it is almost sure."
report.theorem("Lemma 3.2", claim, [check for case in tubes for check in lemma_3_2(*case)], proof="corrected")

# %% [markdown]
# For contrast with the set that drifts, we move its first sample to $(-0.6, 0.6)$, which makes $\alpha = 0.6$.


# %%
def share_of_tube(case):
    return case.shape.off_axis(case.run.theta) / (li.l2.turning_distance(case.problem.n, case.shape.alpha) + 2)


def draw_path(ax, label, case, line):
    along, off = case.run.theta @ case.shape.u, case.shape.off_axis(case.run.theta)
    ax.plot(along, off, color=RED, linestyle=line, label=label)
    return pd.DataFrame({"set": label, "t": case.run.t, "along": along, "off axis": off})


# %%
two_sided = trained(np.array([[-0.6, 0.6], [0.8, 0.6]]), 0.5, None, long_run)
fig, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.3))
paths = [
    draw_path(left, "axis not surrounded, α = 0", drifting[1], "-."),
    draw_path(left, "axis surrounded, α = 0.6", two_sided, "-"),
]
left.set(xlabel="distance along the axis", ylabel="distance from the axis", title="Paths on two samples")
left.legend(loc="center right")
shares = draw_sets(right, surrounded, share_of_tube, "distance from the axis / its bound")
right.axhline(1, **LOOSE)
right.set(title=r"All sets with $\alpha > 0$, against the tube", ylim=(0, None))
shows = (
    "The weights of adversarial training stay in a tube around the axis of widest margin if the nearest samples "
    "surround that axis, and can drift away otherwise."
)
caption = (
    "α measures how well the nearest samples surround the axis. Left: two samples of one class, (0.8, 0.6) and either "
    f"(0, 0.6) or (-0.6, 0.6), with radius 0.3 and the step size of Theorem 3.1. Right: {data} The dashed line is the "
    "tube's wall, with our constant 2 in place of the proof's 20."
)
report.figure(fig, "li_lemma_3_2", pd.concat([shares, *paths]), shows=shows, caption=caption, item="Lemma 3.2")

# %% [markdown]
# With a support vector on each side, the path settles on a line parallel to the axis. With $\alpha = 0$ it drifts away
# for ever, though slowly enough that its direction still converges: Theorem 3.4 needs no $\alpha$. On the right, even
# the narrower tube is far wider than any run needs.
#
# ## Lemma 3.3: the norm grows without end
#
# **Statement.** Under the hypotheses of Theorem 3.1, with $\alpha > 0$ and $N = n^{1 + 1/\alpha}$,
#
# $$\|\theta^t\| \ge \frac1g \log\frac{t \eta g^2}{N \log^2 t}.$$
#
# It is printed for all $t \ge 0$, a slip: the right side has a finite value only from $t = 2$ on.
#
# **Idea.** A small loss needs a large norm. The paper shows this through one support vector, and pays a factor $e^K$
# for the part of $\theta$ off the axis. That is the source of $n^{1/\alpha}$, though the proof drops the rest of the
# factor, $e^{20 + 1/\alpha}$.
#
# The proof can do without both factors. By the definition of the margin, every $\theta$ has a sample with
# $z_i \cdot \theta \le \gamma\|\theta\|$. That sample alone makes $A \ge e^{-g\|\theta\|}/n$. We call this **B2**, and
# with B1 it gives a bound that holds for any $\alpha$:
#
# $$\|\theta\| \ge \frac1g \log\frac{1}{n A(\theta)}, \qquad
#   \|\theta^t\| \ge R = \frac1g \log\frac{1/A_1 + \eta g^2 (t - 1)/2}{n}.$$
#
# This also proves the printed bound, which for $t \ge 3$ is below $R$, since $n^{1/\alpha} \ge 2$ and
# $1/A_1 \ge \eta g^2$. At $t = 2$ the printed bound is negative. In fact it stays negative, and so says nothing, until
# $t/\log^2 t$ passes $N/(\eta g^2)$. To see it turn positive, we add the long run on two samples. The verdict rests on
# B2 and $R$, which apply to every run. We add a bound from the other side: as the squared steps sum to at most
# $2\eta A_1$, the Cauchy–Schwarz inequality gives the ceiling $\|\theta^t\| \le 1 + \sqrt{2\eta A_1 (t - 1)}$.


# %%
def lemma_3_3(problem, shape, eta, run):
    t, size = run.t, norm(run.theta, axis=1)
    yield Inequality("B2 ≤ ‖θ‖", -(np.log(problem.n) + problem.log_adv_loss(run.theta)) / problem.g, size, li.SOLVER)
    yield Inequality("R ≤ ‖θ‖", li.l2.sharp_norm_bound(problem, t, eta), size, li.SOLVER)
    yield Inequality("‖θ‖ ≤ ceiling", size, li.l2.norm_ceiling(problem, t, eta))
    if shape.alpha > 0:
        yield Inequality("printed bound ≤ ‖θ‖", li.l2.printed_norm_bound(problem, shape.alpha, t[1:], eta), size[1:])


growing = [*safe, two_sided] if safe else []
claim = "For α > 0 and t ≥ 2, ‖θ^t‖ ≥ log(tηg²/(n^(1 + 1/α)·log²t))/g. Our sharper bound R needs no α."
report.theorem("Lemma 3.3", claim, [check for case in growing for check in lemma_3_3(*case)])


# %%
def draw_growth(ax, problem, shape, eta, run):
    t, size = run.t[1:], norm(run.theta[1:], axis=1)
    R, printed = li.l2.sharp_norm_bound(problem, t, eta), li.l2.printed_norm_bound(problem, shape.alpha, t, eta)
    ax.plot(t, size, color=RED, label="measured")
    ax.plot(t, R, **SHARP, label="our bound $R$")
    ax.plot(t, printed, **LOOSE, label="printed bound")
    ax.axhline(0, color=GREY, linewidth=0.5)
    ax.set(xscale="log", xlabel="step $t$", ylabel="norm of the weights", title="Two samples")
    ax.minorticks_off()
    ax.legend(loc="upper left")
    return pd.DataFrame({"set": "two samples", "t": t, "norm": size, "R": R, "printed": printed})


def share_of_norm(case):
    size = np.hypot.reduce(case.run.theta, axis=1)  # In a run with too large a step, the squares would overflow.
    return np.maximum(li.l2.sharp_norm_bound(case.problem, case.run.t, case.eta), 0) / size


# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.3))
growth = draw_growth(left, *two_sided)
shares = draw_sets(right, separable, share_of_norm, "R / norm of the weights")
right.axhline(1, **SHARP)
right.set_title("All sets, against our bound $R$")
shows = (
    "The norm of a linear classifier's weights during adversarial training, beside the lemma's lower bound and a "
    "sharper bound of ours."
)
caption = (
    "Left: two samples of one class, (-0.6, 0.6) and (0.8, 0.6), with radius 0.3 and the step size of Theorem 3.1. "
    f"Right: {data} A negative R is drawn as 0 there, and our bound says that no curve rises above 1."
)
report.figure(fig, "li_lemma_3_3", pd.concat([growth, shares]), shows=shows, caption=caption, item="Lemma 3.3")

# %% [markdown]
# The norm and $R$ become parallel lines of slope $1/g$ against $\log t$. They stay a constant apart, so their ratio
# creeps towards 1. The printed bound trails far behind, even on a set as kind to it as this one.
#
# ## What this shows, and its limits
#
# The chain holds. The loss falls like $1/(\eta g^2 t)$, the norm grows like $(\log t)/g$, and for $\alpha > 0$ the part
# off the axis stays bounded. So the angle between $\theta^t$ and $u$ shrinks like $g/\log t$: $\ell_2$ adversarial
# training finds the same classifier as gradient descent. The radius enters through $1/g$, which can be made as large as
# we like. [The next notebook](03_l2_speedup.ipynb) turns that into a speed-up.
#
# - Runs are evidence, not proof. They cover small sets and finitely many steps, and only the recorded steps are
#   checked.
# - No finite run shows that a path is unbounded. For $\alpha = 0$ the argument does that, and the runs bear it out.
# - The step size is sufficient, not necessary. Raise `step_size` to see how much larger it can be before the pictures
#   change.
# - Every statement here is about the exponential loss, a separator through the origin, and $c < \gamma$.
