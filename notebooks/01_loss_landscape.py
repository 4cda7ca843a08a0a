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
# # What does the adversarial loss look like?
#
# Li et al. (arXiv 1906.02931) train a linear classifier against an adversary who may move each sample by up to a
# radius $c$. Before asking where gradient descent goes, we look at the ground it walks on. One number decides the
# shape of that ground, the margin $\gamma_q$ of the data:
#
# | Radius | The adversarial loss | What training is |
# |---|---|---|
# | $c < \gamma_q$ | falls to 0 along a valley with no end | a race to infinity, in which only the direction settles |
# | $c = \gamma_q$ | has a valley whose floor levels off above 0 | a border case, which the paper leaves out |
# | $c > \gamma_q$ | is a bowl | benign training with a norm penalty |
#
# This notebook sets up the notation, solves the adversary's problem, and checks Definition 3.1 and Proposition 3.1.
# Here and in the notebooks that follow, "the paper" is the arXiv text. We have not seen the ICLR 2020 version.

# %%
from __future__ import annotations

import math
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from numpy.linalg import norm
from scipy.spatial import ConvexHull

import advbias
from advbias.notebook import (
    Count,
    Exponent,
    Folder,
    Inequality,
    NonNegative,
    Report,
    Seed,
    Several,
    check_parameters,
    draw,
)
from advbias.papers import li

# %% tags=["parameters"]
# Change these first.
q: Exponent = 2  # the adversary's norm in the pictures of the loss
qs: Several[Exponent] = [1, 2, 3, math.inf]  # the norms in which the statements are checked
c_fraction: NonNegative = 0.5  # the radius below the margin, as a share of the margin

# The random data in the checks.
sets: Count = 8  # the number of random data sets
seed: Seed = 0  # draws the data sets and the test points

# Where things are.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())
report = Report("01_loss_landscape", out, paper="li")
RED, GREY, BLACK = (draw.COLOURS[role] for role in ("adversarial", "guide", "bound"))

# %% [markdown]
# ## The setting
#
# There are $n$ samples $x_i \in \mathbb R^d$ with labels $y_i = \pm 1$. The classifier $\theta$ predicts the sign of
# $x \cdot \theta$, with no intercept. It is right on sample $i$ when $z_i \cdot \theta > 0$, where $z_i = y_i x_i$ is
# the *signed sample*. Nothing else about the data matters, so we often give a data set as its list of $z_i$. The data
# is *separable*: some $\theta$ is right on all samples.
#
# The next cell holds the four points of the paper's experiments. **Put your own there**, and run on: any points in the
# plane that a line through the origin separates, such as `X, y = [[-1, 2], [2, 1], [0, -2]], [1, 1, -1]`. The captions
# follow your points. The text still describes the paper's points.

# %% tags=["points"]
X, y = li.four_points()

# %%
Z, name = li.points.signed(X, y), li.points.describe(X, y)

# %% [markdown]
# The clean loss $L$ is the mean exponential loss. The adversarial loss $A$, the paper's problem (4), first lets an
# adversary move each sample within an $\ell_q$ ball of radius $c$:
#
# $$L(\theta) = \frac1n \sum_i e^{-z_i\cdot\theta}, \qquad
# A(\theta) = \frac1n \sum_i \max_{\|\delta_i\|_q \le c} e^{-(z_i + \delta_i)\cdot\theta}.$$
#
# ## The adversary's best move
#
# The adversary wants $\delta \cdot \theta$ as negative as possible. Let $p$ be the dual exponent, $1/p + 1/q = 1$.
# Hölder's inequality gives $\delta\cdot\theta \ge -c\|\theta\|_p$, with equality at $\delta = -c\,s(\theta)$, where
#
# $$s(\theta)_j = \operatorname{sign}(\theta_j)\, \frac{|\theta_j|^{p-1}}{\|\theta\|_p^{p-1}}$$
#
# is the gradient of $\|\theta\|_p$. For $q = 2$ the move is straight against $\theta$. For $q = \infty$ every
# coordinate moves by $c$, and for $q = 1$ the whole budget goes to the coordinate with the largest weight.
#
# The best move does not depend on the sample, so it comes out of the sum as one factor. This is the paper's (14):
#
# $$A(\theta) = L(\theta)\, e^{c\|\theta\|_p}.$$
#
# So $\log A$ is a log-sum-exp plus a norm, and is convex. The paper's algorithm is GDAT, gradient descent based
# adversarial training. It attacks each sample and then takes a gradient step on the attacked data, which is gradient
# descent on $A$. `li.Problem(Z, c, q)` evaluates the closed form. We compare it with an adversary who knows no algebra,
# and tries 361 points around each ball. For this the points are scaled into the unit ball, as the paper's theorems
# assume. The search can never beat the formula. It cannot fall far short either, because the points that it tries are
# only one degree apart.

# %%
scaled, trial, radius = li.points.into_unit_ball(Z), np.array([0.3, 0.4]), 0.5
for each in qs:
    searched = np.exp(-(scaled[:, None] + radius * draw.sphere(each)) @ trial).max(axis=1).mean()
    exact = np.exp(li.Problem(scaled, radius, each).log_adv_loss(trial))
    assert exact * math.exp(-radius * math.radians(1) * norm(trial)) <= searched <= exact + 1e-12
    print(f"q = {each:<3g}  search {searched:.4f}  closed form {exact:.4f}")

# %% [markdown]
# ## The margin (Definition 3.1)
#
# By the same inequality, the $\ell_q$ distance from $z$ to the hyperplane $\theta \cdot x = 0$ is
# $|z \cdot \theta| / \|\theta\|_p$. The *margin* is the most room that a separator can leave to its nearest sample,
# and $u_q$ is a separator that leaves it:
#
# $$\gamma_q = \max_{\|\theta\|_p = 1} \min_i z_i \cdot \theta.$$
#
# Mind the pairing: distances between samples use $q$, and the classifier is normalised in $p$. The paper defines this
# for $p, q > 0$, which leaves out the pairs $(1, \infty)$ and $(\infty, 1)$. It uses them later, so we include them.
#
# `advbias.max_margin` finds the margin by solving a **cone program**. That is a convex problem in a standard form: a
# linear objective, under constraints such as "this norm is at most that number". A solver finds its global optimum to
# many digits, with no step size to tune, so its answer owes nothing to gradient descent. We write our own in CVXPY.
#
# The margin has a second view. The least of the $z_i\cdot\theta$ is also the least over all their weighted means, so
# the margin is the value of a game. One player picks $\theta$ with $\|\theta\|_p \le 1$ to raise
# $\theta \cdot \sum_i a_i z_i$, and the other then picks the weights $a$ to lower it. The **minimax theorem** says that
# it does not matter who goes first, if both pick from closed, bounded, convex sets and the score is linear in each
# one's choice. So let the weights go first. The best reply $\theta$ scores the $q$-norm of their mean, and
#
# $$\gamma_q = \min \Big\{ \big\|\textstyle\sum_i a_i z_i\big\|_q : a_i \ge 0,\ \sum_i a_i = 1 \Big\}.$$
#
# The margin is the $\ell_q$ distance from the origin to the convex hull of the signed samples. Below, `li.norm` and
# `li.cone_norm` are the $q$-norm for NumPy and for CVXPY, made to stay accurate at any $q$.


# %%
def nearest_hull_point(Z, q):
    a = cp.Variable(len(Z), nonneg=True)
    li.solve(cp.Problem(cp.Minimize(li.cone_norm(a @ Z, q)), [cp.sum(a) == 1]))
    return a.value @ Z


# %% [markdown]
# The paper's four points have the margin 1 in every norm. On these five, the norms disagree.

# %%
cloud = np.array([[1, 0.5], [2.1, -0.2], [1.9, 1.3], [0.85, 1.7], [1.6, 0.7]])
views = [(each, li.Problem(cloud, 0, each).widest, nearest_hull_point(cloud, each)) for each in qs]


# %%
def draw_views(ax, q, best, nearest):
    draw.frame(ax, (-1.7, 2.4), (-1.7, 2.1), "z")
    ax.fill(*cloud[ConvexHull(cloud).vertices].T, color=GREY, alpha=0.25)
    draw.balls(ax, np.zeros((1, 2)), best.margin, q)
    draw.samples(ax, cloud)
    draw.separator(ax, best.direction, best.margin, color=BLACK, linestyle="--", linewidth=1)
    draw.direction(ax, best.direction, 0.7, color=draw.norm_colour(q))
    ax.scatter(*nearest, s=90, facecolor="none", edgecolor=draw.norm_colour(q), linewidth=1.5, zorder=5)
    ax.set_title(f"{draw.norm_label(q)} margin {best.margin:.3f}")
    ax.label_outer()


# %%
fig, axes = plt.subplots(1, len(qs), figsize=(min(2.7 * len(qs), 11), 2.9), squeeze=False, sharey=True)
for ax, view in zip(axes[0], views, strict=True):
    draw_views(ax, *view)
rows = [[each, best.margin, *best.direction, *nearest] for each, best, nearest in views]
numbers = pd.DataFrame(rows, columns=["q", "margin", "u_1", "u_2", "nearest_1", "nearest_2"])
shows = (
    "The margin of five points in each norm: the radius of the largest ball around the origin that stays outside the "
    "points' grey convex hull."
)
caption = (
    "Five fixed samples in the plane, each multiplied by its label. The ring marks where the ball touches the hull. "
    "The dashed line passes between the two. Its normal, the arrow, is the classifier with the widest margin."
)
report.figure(fig, "li_definition_3_1", numbers, shows=shows, caption=caption, item="Definition 3.1")

# %% [markdown]
# Each ball has grown from the origin until it touches the grey hull, at the ring. Its radius is the margin. The dashed
# line passes between ball and hull, and its normal, the arrow, is $u_q$. The first three balls touch the same sample
# at different slopes, and the square meets an edge with its corner. Each norm has its own best separator.
#
# Any $\theta$ gives a lower bound on the margin, and any weights $a$ give an upper bound. So when the cone programs of
# the two views agree, they certify the margin. We check this, and all that follows, on the scaled points and on random
# sets.


# %%
def definition_3_1(Z, q, p, gamma, u):
    yield Inequality.equal("‖u_q‖_p and 1", li.norm(u, p), 1)
    yield Inequality.equal("γ_q and min z·u_q", gamma, (Z @ u).min())
    distance = li.norm(nearest_hull_point(Z, q), q)
    yield Inequality.equal("γ_q and the l_q distance to the hull", gamma, distance, li.SOLVER)


cases = [li.Problem(S, 0, each) for S in [scaled, *li.points.random_separable_sets(sets, seed)] for each in qs]
claim = "u_q attains the margin γ_q, which is the l_q distance from the origin to the hull of the signed samples."
checks = [check for s in cases for check in definition_3_1(s.Z, s.q, s.p, s.gamma, s.widest.direction)]
report.theorem("Definition 3.1", claim, checks)

# %% [markdown]
# ## Valley or bowl (Proposition 3.1)
#
# **Statement.** If $c < \gamma_q$, then $A$ has infimum 0 and no minimiser. If $c > \gamma_q$, then $A$ has one
# minimiser $\hat\theta$, which also minimises $L(\theta) + \lambda \|\theta\|_p$ for some $\lambda > 0$. (The paper
# prints argmax for this last problem, a typo for argmin.)
#
# **Idea of the proof.** A unit step along $u_q$ adds at least $\gamma_q$ to every $z_i \cdot \theta$, and hands at
# most $c$ to the adversary. If $c < \gamma_q$ this is a gain wherever we stand, so we never stop. Conversely, every
# $\theta$ has a sample with $z_i\cdot\theta \le \gamma_q\|\theta\|_p$, and that one term is a floor under the mean:
#
# $$A(\theta + u_q) \le e^{c - \gamma_q} A(\theta), \qquad A(\theta) \ge \tfrac1n\, e^{(c - \gamma_q)\|\theta\|_p}.$$
#
# If $c > \gamma_q$ the floor rises in every direction, so there is a minimiser. (The printed proof has the $1/n$
# inside the exponential, another typo.) A cone program finds it.
#
# One more radius matters. At the origin $\log L$ has gradient $-\bar z$, where $\bar z$ is the mean of the $z_i$, and
# the penalty has slope $c$. So $\theta = 0$ is a minimiser exactly when $c \ge \|\bar z\|_q$: against so strong an
# adversary it is best to predict nothing. We call this the *collapse radius*.


# %%
def minimiser(problem):
    assert problem.c > problem.gamma, "A may have no minimiser unless c is above the margin"
    theta = cp.Variable(problem.d)
    li.solve(cp.Problem(cp.Minimize(cp.log_sum_exp(-problem.Z @ theta) + problem.c * li.cone_norm(theta, problem.p))))
    return theta.value


def collapse_radius(Z, q):
    return li.norm(Z.mean(axis=0), q)


clean = li.Problem(Z, 0, q)
gamma, collapse = clean.gamma, collapse_radius(Z, q)
print(f"margin {gamma:.4f}, collapse radius {collapse:.4f}")

# %% [markdown]
# We run GDAT at four radii, and draw the loss on a square that holds the minimisers and the start of the valley.

# %%
radii, eta = [c_fraction * gamma, gamma, (gamma + collapse) / 2, 1.25 * collapse], 0.25 / (Z**2).sum(axis=1).max()
runs = [advbias.gdat(X, y, c=c, q=q, step_size=eta, steps=20_000) for c in radii]
stars = {c: minimiser(clean.with_radius(c)) for c in radii if c > gamma * (1 + 1e-6)}
sights = np.array([[0, 0], 4 * clean.widest.direction / gamma, *stars.values()])
centre, reach = (sights.min(axis=0) + sights.max(axis=0)) / 2, 0.75 * np.ptp(sights, axis=0).max()
ticks = np.linspace(centre - reach, centre + reach, 53).T
mesh = np.stack(np.meshgrid(*ticks), axis=-1)
surfaces = [clean.with_radius(c).log_adv_loss(mesh) for c in radii]


# %%
def regime(c):
    if c in stars:
        return "above the margin" if c < collapse else "past the collapse"
    return "at the margin" if math.isclose(c, gamma, rel_tol=1e-6) else "below the margin"


def draw_surface(ax, c, surface, run):
    levels = np.r_[-2, -1.5, -1, -0.5, -0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.5, 1, 1.5, 2]
    colours = plt.get_cmap("Greys_r")(np.linspace(0.25, 1, len(levels) + 1))
    ax.plot(*np.vstack([[0, 0], run.theta]).T, color=RED)
    if c in stars:
        ax.scatter(*stars[c], marker="*", s=110, color="white", edgecolor=BLACK, zorder=3)
    draw.frame(ax, *ticks[:, [0, -1]], r"\theta")
    ax.set_title(f"radius {c:.3g}\n{regime(c)}")
    ax.label_outer()
    return ax.contourf(*ticks, surface, levels, colors=colours, extend="both", zorder=-1)


# %%
fig, axes = plt.subplots(1, 4, figsize=(10, 2.9), sharey=True)
filled = [draw_surface(*panel) for panel in zip(axes, radii, surfaces, runs, strict=True)]
fig.colorbar(filled[0], ax=axes, label="log of the adversarial loss", shrink=0.9)
losses = {f"log_adv_loss_c={c:.4f}": surface.ravel() for c, surface in zip(radii, surfaces, strict=True)}
numbers = pd.DataFrame(mesh.reshape(-1, 2), columns=["theta_1", "theta_2"]).assign(**losses)
about = f"{name}, unscaled, with an attack in the {q:g}-norm."
shows = (
    "A linear classifier's adversarial loss, over its two weights: an endless valley if the attack's radius is below "
    "the margin, and a bowl if it is above."
)
caption = (
    f"{about} The orange line is adversarial training (GDAT) from the origin, 20,000 steps of size {eta:.3g}. The star "
    "is the minimiser, which is zero past the collapse radius. The grey levels are finer near 0."
)
report.figure(fig, "li_proposition_3_1", numbers, shows=shows, caption=caption, item="Proposition 3.1")

# %% [markdown]
# Darker is lower, and the orange line is GDAT from the origin. Below the margin the valley deepens for ever, and GDAT
# runs up it. At the margin the valley is still open but its floor is almost level. Above the margin the contours
# close, and GDAT stops at the minimiser, the star. Past the collapse radius the star sits at the origin.
#
# How tight are the two inequalities of the proof? Along the ray $r\,u_q$ they pin the loss between parallel lines,
#
# $$(c - \gamma_q)\,r - \log n \;\le\; \log A(r\,u_q) \;\le\; (c - \gamma_q)\,r.$$
#
# The paper's four points are a poor test of this, because all four are equally near the separator, and so the loss lies
# exactly on the upper line. We use the five points of the first figure.


# %%
def ray(share):
    problem, r = li.Problem.at_fraction(cloud, share, q), np.linspace(0, 20, 101)
    measured, upper = problem.log_adv_loss(np.outer(r, problem.widest.direction)), (problem.c - problem.gamma) * r
    lower = upper - math.log(problem.n)
    return pd.DataFrame({"c_fraction": share, "r": r, "log_adv_loss": measured, "lower": lower, "upper": upper})


rays = pd.concat(ray(share) for share in (0.8, 1, 1.2))

# %%
fig, axes = plt.subplots(1, 3, figsize=(9.5, 2.8), sharey=True)
for ax, (share, along) in zip(axes, rays.groupby("c_fraction"), strict=True):
    ax.plot(along.r, along.log_adv_loss, color=RED, label="measured")
    ax.plot(along.r, along.upper, "--", color=GREY, linewidth=1.1, label="upper bound")
    ax.plot(along.r, along.lower, "--", color=BLACK, linewidth=1.1, label="lower bound")
    ax.set(xlabel="distance r along $u_q$", title=f"radius / margin = {share:g}")
axes[0].set_ylabel("log of the adversarial loss")
axes[0].legend(loc="upper left")
shows = (
    "As the classifier with the widest margin is scaled up, its adversarial loss ends up falling, level or rising, "
    "for an attack's radius below, at or above the margin."
)
caption = (
    f"Five fixed samples in the plane, with an attack in the {q:g}-norm. The weights are r times u_q, the unit vector "
    "with the widest margin in that norm. The dashed lines are the two bounds in the proposition's proof."
)
report.figure(fig, "li_proposition_3_1_bounds", rays, shows=shows, caption=caption, item="Proposition 3.1")

# %% [markdown]
# The loss starts on the upper line, where all samples count alike, and drifts towards the lower one as the nearest
# samples take over. Its final slope is exactly $c - \gamma_q$, and the sign of that slope is the whole proposition.
#
# ### Below the margin
#
# We test the first inequality at random $\theta$ of lengths from about 0.01 to 100. It gives both halves of the
# claim: no point is a minimiser, and repeating the step takes the loss to 0.
#
# Each check of an inequality prints its *tightness*: the smaller side over the larger, where the two come closest. At 1
# the bound is met. Below 0.25 a result that is wrong by a factor of four would pass, so such a check is shown but does
# not count towards a verdict.


# %%
def endless_descent(problem, gamma, theta):
    fall = problem.log_adv_loss(theta) - problem.log_adv_loss(theta + problem.widest.direction)
    return Inequality("γ_q - c ≤ log A(θ) - log A(θ + u_q)", gamma - problem.c, fall)


rng, lengths = np.random.default_rng(seed), np.geomspace(0.01, 100, 200)[:, None]
probes = {side: {case: lengths * rng.normal(size=(200, case.d)) for case in cases} for side in ("below", "above")}
below = {case: case.with_radius(c_fraction * case.gamma) for case in cases if c_fraction < 1}
claim = "For c < γ_q, a step along u_q divides A by at least exp(γ_q - c), so A has infimum 0 and no minimiser."
report.theorem("Proposition 3.1", claim, [endless_descent(below[s], s.gamma, probes["below"][s]) for s in below])

# %% [markdown]
# ### Above the margin
#
# To be sure of $\hat\theta$ we solve the **dual problem** too: a maximisation, each of whose values is a floor under
# $\log A$. A $\theta$ whose loss meets such a floor must be a minimiser.
#
# This dual is about the **entropy** of the weights, $H(a) = -\sum_i a_i \log a_i$, which says how evenly they are
# spread. It is 0 if one sample has all the weight, and $\log n$ if all have the same. It enters because a log-sum-exp
# is a weighted mean with a reward for spreading out, whose best weights are $a_i \propto e^{v_i}$:
#
# $$\log \sum_i e^{v_i} = \max_a \Big( \sum_i a_i v_i + H(a) \Big).$$
#
# Put $v_i = -z_i \cdot \theta$, and again let the weights go first; the minimax theorem extends to this game. Then
# $\theta$ is left to minimise $c\|\theta\|_p - \theta \cdot \sum_i a_i z_i$. That gives 0 if the mean's $q$-norm is at
# most $c$, and $-\infty$ otherwise. So
#
# $$\min_\theta \log A(\theta) = \max \Big\{ H(a) : \big\|\textstyle\sum_i a_i z_i\big\|_q \le c \Big\} - \log n.$$
#
# This formula holds the whole story. Below the margin no weights qualify, and the value is $-\infty$. From the
# collapse radius on, equal weights qualify, and the value is $\log A(0) = 0$.


# %%
def attains_minimum(problem, theta):
    a = cp.Variable(problem.n)
    within_reach = li.cone_norm(a @ problem.Z, problem.q) <= problem.c
    li.solve(dual := cp.Problem(cp.Maximize(cp.sum(cp.entr(a))), [cp.sum(a) == 1, within_reach]))
    least = dual.solution.opt_val - math.log(problem.n)
    return Inequality.equal("log A and its dual bound", problem.log_adv_loss(theta), least, li.SOLVER)


def loss_floor(problem, theta):
    floor = (problem.c - problem.gamma) * li.norm(theta, problem.p) - math.log(problem.n)
    return Inequality("(c - γ_q)‖θ‖_p - log n ≤ log A", floor, problem.log_adv_loss(theta), li.SOLVER)


# %% [markdown]
# We put $c$ halfway between the margin and the collapse radius, so that $\hat\theta \ne 0$. A case is left out if those
# two radii are equal, or nearly so, as for the paper's points at $q = \infty$.

# %%
halfway = {case: (case.gamma + collapse_radius(case.Z, case.q)) / 2 for case in cases}
above = {case: case.with_radius(c) for case, c in halfway.items() if c > 1.001 * case.gamma}
solved = [(problem, minimiser(problem)) for problem in above.values()]
checks = [loss_floor(above[s], probes["above"][s]) for s in above] + [attains_minimum(*each) for each in solved]
report.theorem("Proposition 3.1", "For c > γ_q, A ≥ exp((c - γ_q)‖θ‖_p)/n, and A has a finite minimiser.", checks)

# %% [markdown]
# ### The equivalent penalty
#
# Which $\lambda$ makes $\hat\theta$ the minimiser of $R = L + \lambda\|\cdot\|_p$? Compare the two optimality
# conditions, with $s$ a subgradient of the norm at $\hat\theta$:
#
# $$e^{c\|\hat\theta\|_p}\big(\nabla L(\hat\theta) + c\,L(\hat\theta)\,s\big) = 0, \qquad
# \nabla L(\hat\theta) + \lambda s = 0.$$
#
# They agree for $\lambda = c\,L(\hat\theta)$. The paper's proof takes $c\,A(\hat\theta)$, which keeps the exponential
# factor on one side only. To test a weight we compare values of $R$, which may have several minimisers.


# %%
def regularised_minimiser(problem, lam):
    theta = cp.Variable(problem.d)
    # R/λ, as λ is tiny near the margin and the solver's tolerances are absolute.
    loss = cp.sum(cp.exp(-problem.Z @ theta - math.log(problem.n * lam)))
    li.solve(cp.Problem(cp.Minimize(loss + li.cone_norm(theta, problem.p))))
    return theta.value


def solves_regularised(problem, theta, lam):
    both = np.stack([theta, regularised_minimiser(problem, lam)])
    R, least = np.exp(problem.log_clean_loss(both)) + lam * li.norm(both, problem.p)
    return Inequality("R(θ)/min R and 1", R / least, 1.0, li.SOLVER)


# %% [markdown]
# One dimension tells the two weights apart. For $z = \{1, 3\}$ and $c = 1.5$ we have
# $A = (e^{\theta/2} + e^{-3\theta/2})/2$ for $\theta \ge 0$, so $\hat\theta = \frac12 \log 3$.

# %%
line, bottom = li.Problem(np.array([[1.0], [3.0]]), 1.5), np.array([math.log(3) / 2])
printed = line.c * np.exp(line.log_adv_loss(bottom))
claim = "The proof's weight: the minimiser of A minimises R = L + λ‖θ‖_p for λ = c·A at that minimiser."
report.counter_example("Proposition 3.1", claim, [solves_regularised(line, bottom, printed)], of="proof")

# %% [markdown]
# The proposition says only that some $\lambda$ exists, and that is true: $c\,L(\hat\theta)$ serves in every case above.

# %%
weighted = [(problem, theta, problem.c * np.exp(problem.log_clean_loss(theta))) for problem, theta in solved]
claim = "For c > γ_q, a minimiser of A minimises R = L + λ‖θ‖_p for λ = c·L at that minimiser."
report.theorem("Proposition 3.1", claim, [solves_regularised(*case) for case in weighted])

# %% [markdown]
# The weight depends on the answer $\hat\theta$, so it is not known in advance. We trace it as $c$ grows, together with
# the least loss and the size of the minimiser.


# %%
def at_minimum(c):
    problem = clean.with_radius(c)
    theta = minimiser(problem)
    A, L = np.exp([problem.log_adv_loss(theta), problem.log_clean_loss(theta)])
    size = li.norm(theta, problem.p)
    return {"c": c, "norm": size, "adv_loss": A, "clean_loss": L, "weight": c * L, "printed_weight": c * A}


# %%
def draw_path(path):
    fig, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3.1), sharex=True)
    left.plot([max(gamma - 0.3 * (collapse - gamma), 0), gamma], [0, 0], path.c, path.adv_loss, color=RED)
    left.hlines(1 / len(Z), gamma, path.c.max(), color=BLACK, linestyle="--", linewidth=1.1)
    left.text(path.c.max(), 1 / len(Z) + 0.03, "floor 1/n", ha="right")
    middle.plot(path.c, path.norm, color=RED)
    right.plot(path.c, path.weight, color=RED, label="corrected")
    right.plot(path.c, path.printed_weight, color=GREY, label="in the proof")
    right.legend(loc="lower right", frameon=True, framealpha=1, edgecolor="none")
    labels = "least adversarial loss", r"minimiser's norm $\|\hat\theta\|_p$", r"penalty's weight $\lambda$"
    for ax, label in zip((left, middle, right), labels, strict=True):
        ax.set(xlabel="radius c", ylabel=label)
        ax.secondary_xaxis("top", frame_on=False).set_xticks([gamma, collapse], ["margin", "collapse"])
        ax.vlines([gamma, collapse], 0, 1, GREY, ":", linewidth=0.8, transform=ax.get_xaxis_transform())
    return fig


# %%
shows = (
    "Above the margin, adversarial training acts as a penalty on the weights' norm: as the attack's radius grows, the "
    "best classifier shrinks to zero."
)
caption = (
    f"{about} Each point is a solver's minimiser, which is zero from the collapse radius on; n is the number of "
    "samples. The corrected weight is c times the minimiser's clean loss. The proof takes c times its adversarial "
    "loss."
)
if collapse > 1.002 * gamma:
    shares = np.r_[np.linspace(0.1, 1, 19) ** 2, 1.3, 1.6]
    path = pd.DataFrame(map(at_minimum, gamma + (collapse - gamma) * shares))
    report.figure(
        draw_path(path), "li_proposition_3_1_penalty", path, shows=shows, caption=caption, item="Proposition 3.1"
    )
else:
    print("Skipped: in this norm the collapse radius is the margin, or nearly so, which leaves no path to trace.")

# %% [markdown]
# The least loss jumps at the margin, from 0 to at least $1/n$, and then climbs to $A(0) = 1$. Meanwhile the minimiser
# shrinks, and it is 0 from the collapse radius on. A larger radius acts as a larger penalty. The proof's weight is too
# large wherever $\hat\theta \ne 0$, and most of all near the margin.
#
# ### Is the minimiser unique?
#
# Yes. The proposition takes numbers $p, q > 0$ with $1/p + 1/q = 1$, which means $1 < q < \infty$. Its proof does not
# spell uniqueness out, so here is an argument. Between two minimisers $\log A$ is constant, so both of its convex parts
# are affine. An $\ell_p$ norm with $1 < p < \infty$ is affine only along rays from the origin, say in the unit
# direction $v$. The log-sum-exp is affine there only if all $z_i \cdot v$ are equal, and the slopes cancel only if they
# equal $c$. Then $v$ has margin $c > \gamma_q$, which cannot be.
#
# A run cannot search for all minimisers. It can confirm that two different programs land on the same point.


# %%
def same_minimiser(one, other):
    gap = norm(one - other) / max(norm(one), norm(other))
    return Inequality("relative distance between two minimisers and 0", gap, 0.0, li.SOLVER_DIRECTION)


claim = "For c > γ_q and 1 < q < inf, the minimiser is unique: minimising A and minimising R give the same point."
checks = [same_minimiser(theta, regularised_minimiser(s, lam)) for s, theta, lam in weighted if 1 < s.q < math.inf]
report.theorem("Proposition 3.1", claim, checks)

# %% [markdown]
# **A remark of ours.** Uniqueness does not extend to $q = 1$ and $q = \infty$, which the proposition leaves out. There
# the norm has flat faces. With $z = \{(1,1), (3,3)\}$ and $q = \infty$, the loss in the first quadrant depends only on
# $\theta_1 + \theta_2$. With $z = \{(1,0), (3,0)\}$ and $q = 1$, it ignores $\theta_2$ while $|\theta_2| \le \theta_1$.
# Both are the one-dimensional example in disguise, each with a whole segment of minimisers.

# %%
assert attains_minimum(li.Problem(np.array([[1.0, 1], [3, 3]]), 1.5, math.inf), bottom * [[1, 0], [0, 1]]).holds
assert attains_minimum(li.Problem(np.array([[1.0, 0], [3, 0]]), 1.5, 1), bottom * [[1, 1], [1, -1]]).holds

# %% [markdown]
# ## What this shows
#
# For a linear classifier the adversary is one factor, $e^{c\|\theta\|_p}$. Above the margin that makes adversarial
# training a norm penalty. Below the margin there is nothing to converge to, every direction that keeps the balls
# separated drives the loss to 0, and the loss alone does not choose among them. The algorithm chooses. That choice is
# the *implicit bias*, and the rest of the paper studies it, always with $c < \gamma_q$:
# [the next notebook](02_l2_convergence.ipynb) for round balls, and [the robust SVM](04_robust_svm.ipynb) for the
# direction that other balls lead to.
#
# ## Limits
#
# - The factorisation needs a linear model and the exponential loss. Another decreasing loss still sees each
#   $z_i\cdot\theta$ lowered by $c\|\theta\|_p$, but is not a product. A network has no closed form at all.
# - The balls are not clipped to a range of valid inputs, as those around images are.
# - The checks sample small data sets and finitely many $\theta$. They can expose a wrong constant, and prove nothing.
