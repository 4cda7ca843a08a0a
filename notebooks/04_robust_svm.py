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
# # Which separator does an ℓq adversary lead to?
#
# On separable data, gradient descent turns towards the separator with the widest Euclidean margin, which is called the
# *SVM* (support vector machine). A natural guess is that training against $\ell_q$ perturbations turns towards the
# widest $\ell_q$ margin instead. Li et al. (arXiv 1906.02931) show that it finds neither of the two. It finds the
# *robust SVM*: blow each sample up into its ball, and take the widest **Euclidean** margin between the balls. The
# adversary supplies the balls, and gradient descent the ruler.
#
# This notebook is about that separator: three ways to define it, how it moves as the balls grow, and an example that
# can be solved by hand. [Notebook 05](05_lq_implicit_bias.ipynb) shows that adversarial training converges to it.

# %%
from __future__ import annotations

import math
from functools import partial
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from numpy.linalg import norm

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
    add_sliders,
    check_parameters,
    draw,
)
from advbias.papers import li

# %% tags=["parameters"]
# Change these first.
qs: Several[Exponent] = [1, 2, 3, math.inf]  # the adversary's norms
c_fraction: NonNegative = 0.25  # the radius, as a share of the margin
steps: Count = 1_000_000  # the length of the GDAT runs

# The random sets on which the theorems are checked.
sets: Count = 8  # the number of random data sets
seed: Seed = 0  # draws the data sets

# Where things are.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())
report = Report("04_robust_svm", out, paper="li")

# %% [markdown]
# ## The points
#
# These six points are chosen so that the norms disagree about the best direction. Put your own here, and run on from
# this cell: any points in the plane will do, if a line through the origin separates them. Where the text describes a
# picture, it describes that of the six.

# %% tags=["points"]
X = [[1, 0.5], [2.1, -0.2], [1.9, 1.3], [-1, -0.5], [-0.85, -1.7], [-2, -0.6]]
y = [1, 1, 1, -1, -1, -1]

# %%
Z, points = li.points.signed(X, y), li.points.describe(X, y)

# %% [markdown]
# ## Notation
#
# Samples $x_i$ have labels $y_i = \pm 1$, and $z_i = y_i x_i$. The classifier $\theta$ has no intercept. The adversary
# moves each sample within an $\ell_q$ ball of radius $c$, which lowers $z_i \cdot \theta$ by at most $c\|\theta\|_p$,
# where $1/p + 1/q = 1$. What is left for the worst sample is
#
# $$m(\theta) = \min_i z_i \cdot \theta - c\|\theta\|_p.$$
#
# The $\ell_q$ margin of $\theta$ is $\min_i z_i\cdot\theta / \|\theta\|_p$. Its largest value is $\gamma_q$, in the
# direction $u_q$. Some $\theta$ has $m(\theta) > 0$ exactly when $c < \gamma_q$, and we assume this throughout. We give
# a direction in the plane as its angle to the first axis.

# %%
svm, widest = advbias.max_margin(X, y, 2), {q: advbias.max_margin(X, y, q) for q in qs}
angle = partial(draw.degrees, near=draw.degrees(svm.direction))  # So that no path jumps from 180° to -180°.
for q, best in widest.items():
    print(f"q = {q:<3g}  γ_q = {best.margin:.4f}  u_q at {angle(best.direction):z.1f}°")

# %% [markdown]
# ## The robust SVM (Definition 3.2)
#
# The SVM is the shortest $\theta$ that scores at least 1 on every sample. The robust SVM asks for that score after the
# attack. This is the paper's problem (8):
#
# $$\theta^* = \arg\min_\theta \tfrac12 \|\theta\|_2^2 \quad \text{subject to} \quad
# z_i \cdot \theta \ge c\|\theta\|_p + 1 \text{ for all } i.$$
#
# The constraints are convex and the objective strictly so, so $\theta^*$ is unique, even for $q = 1$ and $q = \infty$,
# where $u_q$ need not be.
#
# **Which samples hold $\theta^*$ in place?** Give each constraint a price $\alpha_i \ge 0$, its *multiplier*, and pay
# that much for each unit by which the sample falls short. The total cost is the *Lagrangian*,
#
# $$\tfrac12 \|\theta\|_2^2 + \sum_i \alpha_i \big(1 + c\|\theta\|_p - z_i \cdot \theta\big).$$
#
# Our problem is convex, and as $c < \gamma_q$, a long enough $\theta$ meets every constraint with room to spare. For
# such a problem, Lagrange duality says that at the right prices the least cost, with no constraints at all, equals the
# value of (8). Two facts follow, which with the constraints are the *Karush–Kuhn–Tucker (KKT) conditions*.
#
# 1. *Only samples that score exactly 1 have a price.* At $\theta^*$ no term of the sum is positive. A negative one
#    would bring the cost below the value of (8). So in each term, either $\alpha_i$ or the bracket is 0.
# 2. *The gradient is zero at $\theta^*$,* which by 1 has the least cost. Write $s$ for the gradient of $\|\theta\|_p$
#    there; at a kink, it is the slope of one of the tangent planes, a *subgradient*. Then
#    $\theta^* + \sum_i \alpha_i (c\,s - z_i) = 0$, or
#
# $$\theta^* = \sum_i \alpha_i\, (z_i - c\,s).$$
#
# As in any SVM, the solution is a combination of the samples with a price, the *support vectors*. But here they are the
# *attacked* samples: $s \cdot \theta^* = \|\theta^*\|_p$, so $-c\,s$ is the adversary's best move.


# %%
def least_norm(problem):
    """θ* and the α_i. Both grow as c nears the margin, so the solver gets a rescaled problem with the same answer."""
    room, scaled = problem.gamma - problem.c, cp.Variable(problem.d)
    assert room > 0, "(8) is infeasible unless c is below the margin"
    robust = problem.Z @ scaled >= problem.c * li.cone_norm(scaled, problem.p) + room
    li.solve(cp.Problem(cp.Minimize(room * cp.norm(scaled, 2)), [robust]))
    return scaled.value / room, robust.dual_value * norm(scaled.value) / room**2


# %% [markdown]
# We check both facts on our points, at half the margin. With $q = 1.5$ we have $p = 3$, and
# $s_j = \theta_j |\theta_j| / \|\theta\|_3^2$.

# %%
case = li.Problem.at_fraction(Z, 0.5, q=1.5)
theta_star, alpha = least_norm(case)
attacked = Z - case.c * theta_star * abs(theta_star) / norm(theta_star, 3) ** 2
assert alpha @ abs(attacked @ theta_star - 1) <= 1e-6 * alpha.sum()
assert norm(alpha @ attacked - theta_star) <= 1e-3 * norm(theta_star)
pd.DataFrame({"z_1": Z[:, 0], "z_2": Z[:, 1], "score after the attack": attacked @ theta_star, "α": alpha}).round(3)

# %% [markdown]
# Now take the inner product of fact 2 with $\theta^*$. By fact 1 each sample with a price contributes
# $\alpha_i \cdot 1$, so $\sum_i \alpha_i = \|\theta^*\|_2^2$. We check this sum, and that $m(\theta^*) = 1$. Both
# checks are rescaled so that they compare margins, which the solver computes accurately. This verdict and the next two
# rest on a fixed family of sets, in every norm: the paper's four points, scaled into the unit ball, and random ones.


# %%
def definition_3_2(problem, theta, alpha):
    size = norm(theta)
    yield Inequality.equal("m(θ*)/‖θ*‖ and 1/‖θ*‖", problem.robust_margin(theta) / size, 1 / size, li.SOLVER)
    yield Inequality.equal("(Σ multipliers)^(-1/2) and 1/‖θ*‖", alpha.sum() ** -0.5, 1 / size, li.SOLVER)


four = li.points.signed(*li.four_points())
family = [li.points.into_unit_ball(four), *li.points.random_separable_sets(sets, seed)]
problems = [li.Problem.at_fraction(S, c_fraction, q) for S in family for q in qs if c_fraction < 1 - li.SOLVER]
solved = [(problem, *least_norm(problem)) for problem in problems]
claim = "For c < γ_q, problem (8) has a solution θ* with m(θ*) = 1, whose multipliers sum to ‖θ*‖²."
report.theorem("Definition 3.2", claim, [check for each in solved for check in definition_3_2(*each)])

# %% [markdown]
# ## It is the SVM of the balls (Lemma 3.4)
#
# **Statement.** Up to length, $\theta^*$ is the solution $u = u_{2,q}$ of the paper's problem (10),
#
# $$g = \gamma_{2,q} = \max_{\|\theta\|_2 = 1}\ \min_i \min_{\|\delta\|_q \le c} (z_i + \delta)\cdot\theta
# = \max_{\|\theta\|_2 = 1} m(\theta),$$
#
# which asks for the widest Euclidean margin between the balls. More exactly, $\theta^* = u/g$.
#
# **Idea of the proof.** Doubling $\theta$ doubles $m(\theta)$. So a unit direction with $m > 0$ meets the constraints
# of (8) once it is stretched to length $1/m$, and the shortest such vector belongs to the direction with the largest
# $m$. (Some norms are mistyped. The paper's proof writes $c\|\cdot\|_2$ for $c\|\cdot\|_p$, its set of balls $S(c, q)$
# has the $p$-norm for the $q$-norm, and its restatement (45) should have $\|\delta_i\|_q$ and $\|\theta\|_2$.)
#
# `advbias.robust_svm` solves (10). We draw the balls, the separators $u_2$ and $u_q$, and the robust SVM. The upper row
# has the chosen radius, and the lower row one close to the margin.

# %%
BLUE, GREY, BLACK = (draw.COLOURS[role] for role in ("benign", "guide", "bound"))
extent = abs(Z).max(axis=0).clip(min=0.75 * abs(Z).max())
width, height = 1.03 * (extent + advbias.max_margin(X, y, 1).margin)  # Room for any ball: γ_1 is the largest margin.


def panel(ax, q, share):
    """The picture at c = share·γ_q. Returns the numbers behind it."""
    best = advbias.max_margin(X, y, q)
    c = share * best.margin
    draw.frame(ax, (-width, width), (-height, height))
    draw.balls(ax, X, c, q)
    draw.samples(ax, X, y, s=12)
    draw.separator(ax, svm.direction, color=BLUE, linewidth=1.1, label="SVM $u_2$")
    draw.separator(ax, best.direction, color=BLACK, ls=":", label=r"widest $\ell_q$ margin $u_q$")
    ax.set_title(f"{draw.norm_label(q)}, {share:g} of the margin")
    ax.label_outer()
    if share >= 1 - li.SOLVER:
        return {"q": q, "c": c}  # No corridor is left.
    robust = advbias.robust_svm(X, y, c=c, q=q)
    draw.separator(ax, robust.direction, color=BLACK, linewidth=1.3, label="robust SVM $u$")
    for level, label in ((-robust.margin, None), (robust.margin, "robust margin $g$")):
        draw.separator(ax, robust.direction, level, color=GREY, linewidth=0.7, label=label)
    return {"q": q, "c": c, "g": robust.margin, "angle": angle(robust.direction)}


# %%
fig, axes = plt.subplots(2, len(qs), figsize=(np.clip(2.4 * len(qs), 8, 11), 5.2), squeeze=False)
rows = [panel(axes[i, j], q, share) for i, share in enumerate((c_fraction, 0.9)) for j, q in enumerate(qs)]
fig.legend(*axes[1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
shows = (
    "The robust SVM is the line down the middle of the widest corridor between the balls in which an attack may move "
    "the samples."
)
caption = (
    f"{points}; discs and squares are the two classes. Each title gives the attack's norm, and its radius as a share "
    "of the margin in that norm. The SVM has the widest Euclidean margin to the samples themselves."
)
report.figure(fig, "li_lemma_3_4", pd.DataFrame(rows), shows=shows, caption=caption, item="Lemma 3.4")

# %% [markdown]
# The black separator runs down the middle of the widest corridor between the balls of the two classes, and the grey
# lines are the corridor's walls. Round balls narrow every corridor by the same amount, so for $q = 2$ the three
# separators coincide and $g = \gamma_2 - c$. Other balls stick out further in some directions than in others, and the
# separator turns to avoid their corners. With small balls the robust SVM lies between the blue $u_2$ and the dotted
# $u_q$. With large balls it has reached $u_q$, or nearly, while $u_2$ cuts into the diamonds and the squares.
#
# The check compares three separate programs: (8), (10), and the Euclidean distance from the origin to the convex hull
# of the balls, $\min \|\sum_i a_i z_i + \delta\|_2$ over weights $a$ and $\|\delta\|_q \le c$, which is the dual form
# of an SVM's margin.


# %%
def same_direction(name, one, other):
    return Inequality(name, norm(one / norm(one) - other / norm(other)), 0.0, li.SOLVER_DIRECTION)


def lemma_3_4(problem, theta):
    a, delta = cp.Variable(problem.n, nonneg=True), cp.Variable(problem.d)
    nearest = a @ problem.Z + problem.c * delta
    li.solve(cp.Problem(cp.Minimize(cp.norm(nearest, 2)), [cp.sum(a) == 1, li.cone_norm(delta, problem.q) <= 1]))
    yield Inequality.equal("1/‖θ*‖ and g", 1 / norm(theta), problem.g, li.SOLVER)
    yield same_direction("θ*/‖θ*‖ and u", theta, problem.u)
    yield Inequality.equal("distance to the hull of the balls and g", norm(nearest.value), problem.g, li.SOLVER)


claim = "The solution of (8) is u/g, where u and g are the direction and margin of the SVM of the l_q balls."
report.theorem("Lemma 3.4", claim, [check for problem, theta, _ in solved for check in lemma_3_4(problem, theta)])

# %% [markdown]
# ## It is a margin in a mixed norm (Remark 3.1)
#
# **Statement.** For some weight $\eta(c) > 0$, the same direction solves problem (9):
#
# $$\min_\theta\ \|\theta\|_2 + \eta(c)\,\|\theta\|_p \quad \text{subject to} \quad z_i\cdot\theta \ge 1
# \text{ for all } i.$$
#
# The adversary has left the constraints and entered the norm.
#
# **Idea of the proof.** The paper leaves the weight unnamed, but fact 2 above gives it. Move the
# $s$ terms to the left, use $\sum_i \alpha_i = \|\theta^*\|_2^2$, and divide by $\|\theta^*\|_2 = 1/g$:
#
# $$\frac{\theta^*}{\|\theta^*\|_2} + \frac{c}{g}\, s = \sum_i (g\,\alpha_i)\, z_i.$$
#
# On the left is the gradient of the mixed norm with $\eta(c) = c/g$. So this is fact 2 for problem (9), with the
# multipliers $g\,\alpha_i$. The solution of (9) is $\theta^*$ shrunk by the factor $1 + c\|\theta^*\|_p$, so the two
# problems share a direction and not a length. The value of (9) is $1/g$.


# %%
def least_mixed_norm(Z, eta, p):
    theta = cp.Variable(Z.shape[1])
    mixed = (cp.norm(theta, 2) + eta * li.cone_norm(theta, p)) / (1 + eta)  # As η is huge near the margin.
    li.solve(cp.Problem(cp.Minimize(mixed), [Z @ theta >= 1]))
    return theta.value


def remark_3_1(problem, eta):
    theta = least_mixed_norm(problem.Z, eta, problem.p)
    yield same_direction("direction of (9) and u", theta, problem.u)
    value = norm(theta) + eta * li.norm(theta, problem.p)
    yield Inequality.equal("1/(value of (9)) and g", 1 / value, problem.g, li.SOLVER)


claim = "With the weight η(c) = c/g, the mixed-norm problem (9) has the direction u and the value 1/g."
report.theorem("Remark 3.1", claim, [check for each in problems for check in remark_3_1(each, each.c / each.g)])

# %% [markdown]
# To picture (9), inflate the ball of the mixed norm until it touches the set of $\theta$ that meet the constraints.
# We do so for $q = \infty$, where the mixed norm goes from the round $\ell_2$ norm to the diamond of $\ell_1$.

# %%
squares = [li.Problem.at_fraction(Z, share, math.inf) for share in (0, 0.2, 0.3, 0.75)]
rows = [[each.c, each.c / each.g, *least_mixed_norm(Z, each.c / each.g, 1)] for each in squares]
contacts = pd.DataFrame(rows, columns=["c", "weight", "theta_1", "theta_2"])


# %%
def draw_allowed(ax, shown):
    """The θ that meet the constraints of (9), in a frame around the origin and the rows of `shown`."""
    pad = 0.6 * abs(shown).max()
    low, high = np.minimum(shown.min(axis=0) - pad, -pad / 4), np.maximum(shown.max(axis=0) + pad, pad / 4)
    first, second = np.meshgrid(*np.linspace(low, high, 300).T)
    lowest = (np.stack([first, second], axis=-1) @ Z.T).min(axis=-1)
    ax.contourf(first, second, lowest, [1, lowest.max(initial=2)], colors=GREY, alpha=0.25)
    ax.fill([], [], color=GREY, alpha=0.25, label="every sample scores 1 or more")
    draw.frame(ax, *zip(low, high, strict=True), r"\theta")


# %%
fig, ax = plt.subplots(figsize=(8, 3.8))
dots, circle = contacts[["theta_1", "theta_2"]].to_numpy(), draw.sphere(2)
draw_allowed(ax, dots)
for each, dot, colour in zip(squares, dots, draw.shades(len(squares)), strict=True):
    ball = circle / (each.g + each.c * norm(circle, 1, axis=1))[:, None]  # Where the mixed norm is 1/g.
    ax.plot(*ball.T, color=colour, linewidth=1.3, label=rf"radius {each.c:.3g}, $\eta$ = {each.c / each.g:.2f}")
    ax.scatter(*dot, color=colour, zorder=3)
fig.legend(loc="outside right center")
shows = (
    "The robust SVM points along the shortest weights that fit the samples, in a norm that turns from round to "
    "diamond-shaped as the attack's radius grows."
)
caption = (
    f"{points}, with an attack in the inf-norm. The axes are the two weights. Each curve is a level set of the mixed "
    "norm: the 2-norm plus η times the 1-norm. Each dot is a solver's shortest point of the grey set."
)
report.figure(fig, "li_remark_3_1", contacts, shows=shows, caption=caption, item="Remark 3.1")

# %% [markdown]
# Each curve is the level set of the mixed norm at the predicted value $1/g$, and each dot is the solver's answer to
# (9). The curves touch the grey set at the dots. As the weight grows they flatten into a diamond, and the point of
# contact slides towards the axis until a second constraint stops it. This is how an $\ell_1$ penalty favours sparse
# weights, and here an $\ell_\infty$ adversary does the same.
#
# ## From no adversary to the largest one
#
# At $c = 0$ the weight $c/g$ is 0 and $u = u_2$. As $c$ nears $\gamma_q$, $g$ falls to 0, the weight grows without
# bound, and the $p$-norm takes over. This is a trade. Since $m(u) = g > 0$, the $\ell_q$ margin of $u$ exceeds $c$,
# which is the robustness that the paper promises. A rising weight in (9) can only shorten $\|\theta\|_p$ and lengthen
# $\|\theta\|_2$, so the $\ell_q$ margin never falls and the Euclidean one never rises. We follow $u$ along the way.


# %%
def follow(Z, q, shares):
    along = [li.Problem.at_fraction(Z, share, q) for share in shares]
    rows = [[s.c, s.g, angle(s.u), (Z @ s.u).min() / li.norm(s.u, s.p), (Z @ s.u).min()] for s in along]
    return pd.DataFrame(rows, shares, ["c", "g", "angle", "lq_margin", "l2_margin"]).reset_index(names="c_fraction")


def trade_off(path):
    yield Inequality("c ≤ l_q margin of u", path.c, path.lq_margin)
    own, euclidean = path.lq_margin.to_numpy(), path.l2_margin.to_numpy()
    yield Inequality("l_q margin never falls", own[:-1], own[1:], li.SOLVER_DIRECTION)
    yield Inequality("l_2 margin never rises", euclidean[1:], euclidean[:-1], li.SOLVER_DIRECTION)


paths = {q: follow(Z, q, np.r_[np.linspace(0, 0.95, 20), 0.999]) for q in qs}
claim = "Hence the l_q margin of u is at least c. As c grows it never falls, and the l_2 margin never rises."
report.theorem("Lemma 3.4", claim, [check for path in paths.values() for check in trade_off(path)])


# %%
fig, (turn, gain, price) = plt.subplots(1, 3, figsize=(10, 3.4))
for q, path in paths.items():
    colour = draw.norm_colour(q)
    turn.plot(path.c_fraction, path.angle, color=colour, label=draw.norm_label(q))
    turn.scatter(1, angle(widest[q].direction), facecolor="white", edgecolor=colour, linewidth=1.5, zorder=3)
    gain.plot(path.c_fraction, path.lq_margin / widest[q].margin, color=colour)
    price.plot(path.c_fraction, path.l2_margin / svm.margin, color=colour)
# Else a path that stays put would show the solver's noise, magnified.
turn.update_datalim([(0, angle(svm.direction) - 1), (0, angle(svm.direction) + 1)])
price.update_datalim([(0, 0.99)])
gain.plot([0.85, 1], [0.85, 1], "--", color=BLACK, label="guaranteed margin")
turn.set(xlabel="radius / margin", ylabel="angle (degrees)", title="Direction of the robust SVM")
gain.set(xlabel="radius / margin", ylabel=r"$\ell_q$ margin / best possible", title="What is gained")
price.set(xlabel="radius / margin", ylabel=r"$\ell_2$ margin / best possible", title="What it costs")
fig.legend(loc="outside upper center", ncols=len(qs) + 1)
numbers = pd.concat(paths, names=["q"]).droplevel(1)
shows = "As the attack's radius grows, the robust SVM trades Euclidean margin for margin in the attack's own norm."
caption = (
    f"{points}. The robust SVM is the widest separator of the balls in which an attack may move the samples. Each "
    "colour is one norm of the attack, and its ring marks the direction with the widest margin in that norm. The two "
    "panels of margins do not start at 0."
)
report.figure(fig, "li_robust_svm_path", numbers, shows=shows, caption=caption, item="Lemma 3.4")

# %% [markdown]
# All paths start at $u_2$ and end at their own $u_q$. The $\ell_1$ adversary turns $u$ towards the diagonal, where the
# weights are equal. The $\ell_3$ and $\ell_\infty$ adversaries turn it towards the axis, where the smaller weight
# vanishes. The $\ell_2$ adversary does not turn it at all. On these points the smooth $\ell_3$ ball arrives only in
# the limit, and the two balls with corners arrive early and stay. The trade is modest here: even $u_2$ keeps most of
# the best $\ell_q$ margin.
#
# ## Try it: the balls, the limit and the way there
#
# Training never solves (8). Gradient descent based adversarial training, or GDAT, starts at $\theta = 0$ and descends
# the loss after the attack:
#
# $$\theta^{t+1} = \theta^t - h\, \nabla \mathcal{L}_{\mathrm{adv}}(\theta^t), \qquad
# \mathcal{L}_{\mathrm{adv}}(\theta) = \frac1n \sum_i \exp\big(c\|\theta\|_p - z_i\cdot\theta\big).$$
#
# We write $h$ for the step size. The paper and our other notebooks write $\eta$, which here is taken by the weight in
# (9). Longer samples need smaller steps, so we take the largest power of ten with $h\,\|z_i\|_2^2 \le 1$ for all $i$.

# %%
step_size = 10.0 ** math.floor(-2 * math.log10(norm(Z, axis=1).max()))


def draw_weights(ax, q, theta, limit):
    """The iterates, and the directions u_2, u_q and u. The last is at `limit` degrees."""
    reach = norm(theta, axis=1).max()
    low, high = np.minimum(theta.min(axis=0), 0) - 0.2 * reach, np.maximum(theta.max(axis=0), 0) + 0.2 * reach
    draw.frame(ax, *zip(low, high, strict=True), r"\theta")
    ax.axline((0, 0), svm.direction, color=BLUE, linewidth=1.1)
    ax.axline((0, 0), advbias.max_margin(X, y, q).direction, color=BLACK, linestyle=":")
    ax.axline((0, 0), slope=math.tan(math.radians(limit)), color=BLACK, linewidth=1.3)
    ax.plot(*theta.T, color=draw.COLOURS["adversarial"], linewidth=2.4, marker="o", markevery=[-1], label="GDAT")
    ax.set_title(f"robust SVM at {limit:z.1f}°, GDAT at {angle(theta[-1]):z.1f}°")


# %%
def scene(fig, q, share):
    """The balls, and the path of GDAT towards their SVM. Returns the numbers behind the picture."""
    left, right = fig.subplots(1, 2, width_ratios=(1, 1.3))
    robust = panel(left, q, share)
    run = advbias.gdat(X, y, c=robust["c"], q=q, step_size=step_size, steps=steps)
    draw_weights(right, q, run.theta, robust["angle"])
    fig.legend(loc="outside upper center", ncols=5, borderpad=1)
    path = {"t": run.t, "theta_1": run.theta[:, 0], "theta_2": run.theta[:, 1]}
    return pd.DataFrame({"q": q, "c": robust["c"], "angle_of_u": robust["angle"], **path})


# %% [markdown]
# When you run this notebook in JupyterLab (`make lab`), sliders for $c$ and $q$ appear above the figure. The caption
# and the saved files describe where they start. **Sliders need the kernel that made them.** If they are missing, stand
# still or show "model not found", as in a notebook that you reopen another day, run the notebook again.

# %%
first_share, first_q = 0.25, math.inf
radius = ("c / γ_q", [k / 20 for k in range(20)], first_share)
exponent = ("q", [1, 1.25, 1.5, 2, 3, 5, 10, math.inf], first_q)
fig = plt.figure(figsize=(8.4, 4))
numbers = scene(fig, first_q, first_share)
add_sliders(fig, scene, share=radius, q=exponent)
shows = (
    "The samples with the balls that an attack can reach, and the path of the weights in adversarial training (GDAT), "
    "whose direction tends to the robust SVM."
)
caption = (
    f"{points}; an attack in the {first_q:g}-norm, with a radius of {first_share:g} of the margin; {steps:,} steps of "
    f"size {step_size:g}. The robust SVM is the widest separator of the balls. Each straight line on the right is the "
    "normal of the separator of the same style on the left. The path bends until it runs parallel to the black line, "
    "so its angle approaches the limit only slowly."
)
report.figure(fig, "li_robust_svm_gdat", numbers, shows=shows, caption=caption, item="Lemma 3.4")

# %% [markdown]
# On the right, each line is the normal of the separator of the same style on the left. The path
# bends until it runs parallel to the black $u$, and need not meet it: only the *direction* of $\theta^t$ converges.
# As $\|\theta^t\|$ grows like $\log t$, the angle closes slowly. Three things to try:
#
# - Set $q = 2$ and move $c$. The balls grow and the path lengthens, but the limit stays at $u_2$.
# - Set $q = 1$ or $q = \infty$ and raise $c$. The limit swings from $u_2$ to $u_q$, clockwise for one norm and
#   anticlockwise for the other.
# - Take $c$ close to the margin. The same number of steps goes much further, as $\theta^t$ grows like
#   $\log t / g$ and $g$ is small.
#
# ## An example by hand (Appendix C)
#
# **Statement.** Take $x_1 = (10, 1)$ and $x_2 = -x_1$ with opposite labels, so both signed samples are $z = (10, 1)$.
# Then $u_2$ points along $z$, and $u_\infty = (1, 0)$ with $\gamma_\infty = 10$. Training with $q = \infty$ and
# $c = 0.5$ converges to neither, but to $u = (19, 1)/\sqrt{362}$.
#
# **Idea of the proof.** The ball around $z$ is a square, and $u$ points to its nearest point. That is $z$ with each
# coordinate shrunk by $c$, but not past 0:
#
# $$v = \big(10 - c,\ \max(1 - c,\ 0)\big), \qquad u = v/\|v\|_2.$$
#
# At $c = 0.5$ this is $v = (9.5, 0.5)$. From $c = 1$ on, a tenth of the margin, the weak feature is dropped outright.
# In the first quadrant the attacked sample is always $v$, so every step of training points along $v$.

# %%
pair, labels = np.array([[10.0, 1], [-10, -1]]), np.array([1, -1])
z, v = pair[0], pair[0] - 0.5
sharpest = advbias.max_margin(pair, labels, math.inf)
found = {c: advbias.robust_svm(pair, labels, c=c, q=math.inf).direction for c in (0.1, 0.5, 0.9, 2, 9)}
angles = draw.degrees(z), draw.degrees(found[0.5]), abs(draw.degrees(sharpest.direction))
print("angles in degrees: u_2 {:.2f}, u {:.2f}, u_inf {:.2f}".format(*angles))

# %% [markdown]
# So $u$ lies between $u_\infty$ and $u_2$. (The paper says in their convex hull. As all three have unit length, the
# cone that they span is meant.)
#
# The paper adds that any constant step size $h$ will do, and in the limit that is so. How soon the limit shows
# depends on the first step, taken at $\theta = 0$, where every attack is as good as any other. With the paper's
# convention $\operatorname{sign}(0) = +1$ that step is along $v$ too. With the clean first step of its Section 3.1,
# it goes to $h z$, and $\theta^t = h z + r_t v$ must then outgrow this start. Each step adds $h$ times the
# loss $e^{-v\cdot\theta}$ to $r_t$. For $w = e^{\|v\|^2 r_t}$ that reads $w \leftarrow w\,e^{k/w} \ge w + k$, so
#
# $$r_t \ge \frac{\log\big(1 + k\,(t - 1)\big)}{\|v\|^2}, \qquad k = h\, \|v\|^2\, e^{-h\, z\cdot v}.$$
#
# This grows without limit, which proves convergence. It also bounds the error $\mathrm{err} = 1 - \cos$ of the angle
# between $\theta^t$ and $u$.


# %%
def error_bound(t, h):
    r = np.log1p(h * (v @ v) * math.exp(-h * z @ v) * (t - 1)) / (v @ v)
    return li.direction_error(h * z + np.outer(r, v), v)


def errors(h, **options):
    run = advbias.gdat(pair, labels, c=0.5, q=math.inf, step_size=h, steps=steps, **options)
    err = li.direction_error(run.theta, v)
    return pd.DataFrame({"step_size": h, "t": run.t, "err": err, "bound": error_bound(run.t, h)})


runs = pd.concat(errors(h) for h in (0.001, 0.01, 0.1, 1))

# %% [markdown]
# We check what we found by hand against the solver, and the two kinds of first step against GDAT.

# %%
checks = [
    Inequality.equal("γ_inf and 10", sharpest.margin, 10, li.SOLVER),
    same_direction("u_inf and (1, 0)", sharpest.direction, np.array([1.0, 0])),
    same_direction("u and (19, 1)", found[0.5], np.array([19.0, 1])),
    *(same_direction("u and v at five radii", u, np.maximum(z - c, 0)) for c, u in found.items()),
    Inequality.equal("err and 0, with sign(0) = +1", errors(0.01, sign_of_zero=1).err, 0),
    Inequality("err ≤ bound, with a clean first step", runs.err, runs.bound),
]
claim = "For z = (10, 1), q = inf and c = 0.5, GDAT tends to u = (19, 1)/√362, which is neither u_2 nor u_inf."
report.theorem("Appendix C example", claim, checks)


# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.3))
radii, shown = np.linspace(0, 2, 101), {c: draw.degrees(u) for c, u in found.items() if c <= 2}
left.plot(radii, draw.degrees(np.maximum(z - radii[:, None], 0)), "--", color=BLACK, label="by hand")
left.scatter(list(shown), list(shown.values()), color=draw.norm_colour(math.inf), zorder=3, label="solver")
left.set(xlabel="radius c", ylabel="angle (degrees)", title="Direction of the robust SVM")
left.legend()
for (h, run), colour in zip(runs.groupby("step_size"), draw.shades(runs.step_size.nunique()), strict=True):
    right.loglog(run.t, run.err, color=colour, linewidth=2.4, label=f"step size {h:g}")
    right.loglog(run.t, run.bound, "--", color=BLACK, linewidth=0.9, label="bound" if h == 1 else None)
right.set(xlabel="step $t$", ylabel=r"direction error, $1 - \cos$", title="GDAT at radius 0.5")
right.minorticks_off()
right.legend(loc="center left", bbox_to_anchor=(1, 0.5))
shows = (
    "An example solved by hand: a growing attack turns the robust SVM away from the weak feature, and adversarial "
    "training (GDAT) approaches that direction sooner with small steps."
)
caption = (
    "The two points of Appendix C of Li et al., ±(10, 1), with an attack in the inf-norm. The robust SVM is the "
    f"widest separator of the attacked points. Right: {steps:,} steps, the first on clean samples; the error is 1 - "
    "cos of the angle to the robust SVM."
)
report.figure(fig, "li_appendix_c", runs, shows=shows, caption=caption, item="Appendix C example")

# %% [markdown]
# The bound lies on top of the runs, and *smaller* steps converge sooner. A large first step lands so far out along
# $u_2$ that almost no loss is left to steer with. At $h = 1$ the loss is then $e^{-95.5}$, later updates are below
# the resolution of float64, and the run stays at $u_2$. The theorems avoid this by asking for $\|x_i\|_2 \le 1$, which
# these points do not meet. A limit that is proved need not be a limit that is seen.
#
# ## Does every adversary change the limit?
#
# Appendix C opens with an informal summary: even a small perturbation changes the implicit bias. The example above
# shows what is meant, as any $c > 0$ moves its limit. It is no theorem about all data, and the paper itself has cases
# where the limit stays: round balls, and its four points. The four points have $(0, 1)$ in the hull of their $z_i$, so
# $m(\theta) \le \theta_2 - c\|\theta\|_p \le (1 - c)\|\theta\|_2$, and $\theta = (0, 1)$ attains this. It is the robust
# SVM for every $q$ and every $c < 1$.

# %%
for q in (1, 3, math.inf):
    print(f"the paper's four points, q = {q:g}, c = 0.5: u at {draw.degrees(li.Problem(four, 0.5, q).u):.1f}°")

# %% [markdown]
# ## What this shows
#
# The robust SVM is one direction with three descriptions: the shortest $\theta$ that survives the attack, the SVM of
# the balls, and the widest margin in the mixed norm with weight $c/g$. The radius is a dial that trades Euclidean
# margin for $\ell_q$ margin, from $u_2$ at one end to $u_q$ at the other. Only a radius near $\gamma_q$ is sure to give
# nearly the most robust separator.
#
# ## Limits
#
# - All margins are on the training samples. Nothing here speaks of new data.
# - The paths are drawn for one set in the plane, by default one built to separate the norms.
# - Where $u_q$ is not unique, the path ends at the one with the widest Euclidean margin, which `advbias.max_margin`
#   need not return.
# - The cone solver gives margins to about six digits and directions to about three, and the checks allow that much.
#   Very near the margin, problem (8) is so ill-conditioned that the solver may give up.
