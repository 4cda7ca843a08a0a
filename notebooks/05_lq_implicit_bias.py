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
# # Where does ℓq GDAT converge?
#
# On separable data, gradient descent on the exponential loss turns towards the separator with the widest Euclidean
# margin. Now let an adversary move each sample inside an $\ell_q$ ball before every step. This is gradient descent
# based adversarial training, or GDAT. One might expect it to find the separator with the widest $\ell_q$ margin.
# Li et al. (arXiv 1906.02931, Section 3.2) show that it finds a third one: the widest *Euclidean* margin around the
# *$\ell_q$ balls*.
#
# We redraw the paper's Figure 1b, move to data on which the three answers differ, and then go through Lemma C.1,
# Corollary C.1 and Theorems 3.3 and 3.4. The paper's proofs of the two theorems have a gap for $q > 2$. The last
# section closes it at another step size, so the message stands for every $q$.
#
# We check each statement as an inequality. A check reports its *tightness*: the smaller side over the larger, where the
# two come closest. A check with a tightness below 0.25 is too loose to count towards a verdict. So beside each loose
# bound we check a sharp step of its proof.

# %%
from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Literal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from numpy.linalg import norm
from scipy.special import softmax

import advbias
from advbias.notebook import (
    Count,
    Exponent,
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
loss: Literal["exponential", "logistic"] = "exponential"  # of every run; the paper has only the first
c: NonNegative = 0.5  # the radius in Figure 1b
step_size: Positive = 0.1  # the step size in Figure 1b; the theorems bring their own
steps: Count = 500_000  # updates in the two experiments; the theorems are checked on a tenth as many
c_fraction: NonNegative = 0.7  # the radius everywhere but in Figure 1b, as a share of the margin

# Where the theorems are checked.
qs: Several[Exponent] = [1, 1.5, 3, math.inf]  # the norms of the checks; notebook 02 covers the round ball
sets: Count = 8  # the number of random data sets
seed: Seed = 0  # draws the random data sets and test points

# Where things are.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())

# %% [markdown]
# The paper's figure and theorems are about the exponential loss. With the logistic loss, $\log(1 + e^{-m})$ in place of
# $e^{-m}$, the theorems' hypotheses are not met, and the figures and findings are our own.

# %%
exponential = loss == "exponential"
report = Report("05_lq_implicit_bias", out, paper="li" if exponential else "")


def item(label):
    return label if exponential else ""


# %% [markdown]
# ## The points
#
# These are the paper's four points. Put your own here, and run on from this cell: any points in the plane will do, if a
# line through the origin separates them. Where the text describes a picture, it describes the one at the defaults.

# %% tags=["points"]
X, y = li.four_points()

# %%
Z, points = li.points.signed(X, y), li.points.describe(X, y)

# %% [markdown]
# ## The setting
#
# There are $n$ samples $x_i$ in $d$ dimensions with labels $y_i = \pm 1$, and a linear classifier sees only
# $z_i = y_i x_i$. Let $1/p + 1/q = 1$, and write $\|\cdot\|$ for the 2-norm. A move of $\ell_q$ length $c$ can lower
# $z_i \cdot \theta$ by exactly $c\|\theta\|_p$, so the clean loss $L$ and the adversarial loss $A$ are
#
# $$L(\theta) = \frac1n \sum_i e^{-z_i \cdot \theta}, \qquad A(\theta) = L(\theta)\, e^{c\|\theta\|_p}.$$
#
# GDAT is gradient descent on $A$ from $\theta^0 = 0$, and $A_t = A(\theta^t)$. The first step sees clean samples.
# The robust margin of $\theta$ is $m(\theta) = \min_i z_i \cdot \theta - c\|\theta\|_p$. There are three candidates for
# the limit.
#
# | Direction | Maximises | Over | Best value |
# |---|---|---|---|
# | $u_2$, the SVM | $\min_i z_i \cdot \theta$ | $\lVert\theta\rVert = 1$ | $\gamma_2$ |
# | $u_q$ | $\min_i z_i \cdot \theta$ | $\lVert\theta\rVert_p = 1$ | $\gamma_q$ |
# | $u = u_{2,q}$, the robust SVM | $m(\theta)$ | $\lVert\theta\rVert = 1$ | $g = \gamma_{2,q}$ |
#
# The robust SVM exists when $c < \gamma_q$. We measure the distance to it by
# $\mathrm{err} = 1 - \cos\angle(\theta, u)$.
#
# ## Figure 1b
#
# The paper's theory for $q = \infty$ is an approximation argument, and Figure 1b supports it by experiment: on four
# points, GDAT with $q = 1000$ and with $q = \infty$ should behave alike and both approach $(0, 1)$. The defaults
# above are the paper's settings. It gives one step size, so **the first step has that size too**, and not the size 1
# of the theorems. We measure err to the robust SVM for $q = \infty$, if the points have one at this radius.

# %%
boxes = li.Problem(Z, c, math.inf)
limit = boxes.u if li.lq.is_robustly_separable(boxes) else None
if limit is None:
    print(f"c = {c:g} is not below the margin {boxes.gamma:.3g}, so there is no robust SVM, and err is skipped.")


# %%
def train(problem, eta, length, first_step_size=1):
    """GDAT, recorded so that single steps show, and cut short if it overflows."""
    record = li.convergence.with_successors(length)
    return li.l2.run_while_finite(problem, eta, record, first_step_size=first_step_size, loss=loss)


def measure(q):
    run = train(li.Problem(Z, c, q), step_size, steps, first_step_size=step_size)
    if run.t[-1] < steps:
        print(f"The run with q = {q:g} overflows, and is cut short. Try a smaller step_size.")
    losses = {"log10 A": run.log_adv_loss / math.log(10), "log10 L": run.log_clean_loss / math.log(10)}
    err = math.nan if limit is None else li.direction_error(run.theta, limit)
    return pd.DataFrame({"q": q, "t": run.t, **losses, "norm": norm(run.theta, axis=1), "err": err}).set_index("t")


pair = {q: measure(q) for q in (math.inf, 1000)}

# %% [markdown]
# Our rule compares $A$, $L$, $\|\theta\|$ and err at every recorded step. The finding is reproduced if the two runs
# are within 10% of each other in all four, and both end with err below $10^{-3}$. It is contradicted if they differ
# by a factor of 2 anywhere. As err is about half the squared angle, we give the largest ratio of the angles too.

# %%
logs = [run.assign(norm=np.log10(run.norm), err=np.log10(run.err.clip(lower=1e-32))) for run in pair.values()]
apart = 10 ** min((logs[0] - logs[1]).drop(columns="q").abs().max().max(), 300)
in_angle = np.exp(np.subtract(*(np.log(np.arcsin(np.sqrt(10**run.err / 2))) for run in logs)).abs().max())
last = [run.err.iloc[-1] for run in pair.values()]
if limit is not None:
    towards = "({:z.2g}, {:z.2g})".format(*limit.round(3))
    report.finding(
        item("Figure 1b"),
        f"GDAT with q = 1000 and with q = inf behave alike, and both approach {towards}.",
        supported=apart <= 1.1 and max(last) < 1e-3,
        contradicted=apart >= 2,
        evidence=f"largest ratio between the runs {apart:.3g}, with err as 1 - cos, and between their angles "
        f"{in_angle:.3g}; last err {last[0]:.2e} (q = inf), {last[1]:.2e} (q = 1000).",
        caption=f"With the {loss} loss.",
    )

# %%
labels = {"log10 A": r"adversarial loss, $\log_{10} A$", "log10 L": r"clean loss, $\log_{10} L$"}
labels |= {"norm": "norm of the weights"} | ({} if limit is None else {"err": f"direction error to {towards}"})
styles = {"color": draw.norm_colour(math.inf), "linewidth": 4.5}, {"color": "black", "linewidth": 1}
fig, axes = plt.subplots(1, len(labels), figsize=(10, 2.8))
for ax, (column, label) in zip(axes, labels.items(), strict=True):
    for (q, run), style in zip(pair.items(), styles, strict=True):
        ax.plot(run[column], label=f"GDAT, attack in {draw.norm_label(q)}", **style)
    ax.set(xscale="log", xlabel="step $t$", ylabel=label)
    ax.set_yscale("log" if column == "err" and run.err.any() else "linear")
    ax.minorticks_off()
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
shows = (
    "Adversarial training (GDAT) of a linear classifier against two nearly equal attacks: one moves each sample "
    "within a square, and one within a square with slightly rounded corners."
)
caption = (
    f"{points}, unscaled; {loss} loss; radius {c:g}; {steps:,} steps of size {step_size:g}, the first included. The "
    "direction error is 1 - cos of the angle to the widest separator of the squares."
)
report.figure(
    fig, "li_figure_1b", pd.concat(pair.values()).reset_index(), shows=shows, caption=caption, item=item("Figure 1b")
)

# %% [markdown]
# At the paper's settings the two runs can hardly be told apart. After a slow start the losses fall as powers of $t$,
# the norm grows like $\log t$, and the direction closes in ever more slowly.
#
# The figure cannot say *which* separator GDAT finds, however. All four $z_i$ lie on the line at height 1, on both sides
# of the vertical axis. So $u_2$, $u_q$ and $u$ are all $(0, 1)$, and gradient descent with no attack goes there too.
#
# ## Data that tells the three apart
#
# Take one support vector $z = (0.5, 0.4)$ and $q = \infty$. Then $u_2$ points at $z$. The direction $u_\infty$ puts
# all its weight on the larger coordinate. For $c < 0.4$, the robust SVM points at $z - (c, c)$, the corner of the
# square around $z$ that is nearest the origin. Our set has this support vector in both classes, and two samples further
# out. If your own points set the three directions a degree apart or more, we use them instead, in the unit disc.


# %%
def candidates(X, y):
    """The problem with squares for balls, and its three directions. The last exists only below the margin."""
    widest = advbias.max_margin(X, y, q=math.inf)
    problem = li.Problem(li.points.signed(X, y), c_fraction * widest.margin, math.inf)
    found = {"u_2": advbias.max_margin(X, y, q=2).direction, "u_inf": widest.direction}
    return problem, (found | {"u": problem.u} if li.lq.is_robustly_separable(problem) else found)


scaled = np.divide(X, norm(Z, axis=1).max())
cosines = [a @ b / (norm(a) * norm(b)) for a, b in combinations(candidates(scaled, y)[1].values(), 2)]
distinct = max(cosines) <= math.cos(math.radians(1))
ours = np.array([[0.5, 0.4], [0.9, 0.35], [-0.5, -0.4], [-0.7, -0.7]]), np.array([1, 1, -1, -1])
X3, y3 = (scaled, y) if distinct else ours
about_three = f"{points} in the unit disc" if distinct else "Four fixed points in the plane"
squares, targets = candidates(X3, y3)
angle = partial(draw.degrees, near=draw.degrees(targets["u_2"]))  # So that no path jumps from 180° to -180°.
print(f"{about_three}:", ", ".join(f"{name} at {angle(v):z.1f}°" for name, v in targets.items()))

# %% [markdown]
# Now we run gradient descent and GDAT, with steps of size 1. The rule: GDAT has found $u$ if it ends at least five
# times nearer to $u$, in angle, than to either other direction. The finding is contradicted if it ends more than a
# degree nearer to one of the others than to $u$. The rule needs directions that are far apart, so it judges our set
# only.

# %%
paths = {
    "gradient descent": advbias.gdat(X3, y3, c=0, q=math.inf, step_size=1, steps=steps, loss=loss),
    "GDAT": train(squares, 1, steps),
}
off = {name: abs(angle(paths["GDAT"].theta[-1]) - angle(v)) for name, v in targets.items()}
ends = ", ".join(f"{gap:.1f}° from {name}" for name, gap in off.items())
to_u, to_others = off.get("u", math.nan), min(off["u_2"], off["u_inf"])
if distinct:
    print(f"GDAT ends {ends}. The verdict is skipped.")
else:
    report.finding(
        item("Theorem 3.4"),
        "GDAT with q = inf heads for the robust SVM u, which can differ from both the SVM u_2 and u_inf.",
        supported=5 * to_u <= to_others,
        contradicted=to_u > to_others + 1,
        evidence=f"on four points of our own: {ends}.",
        caption=f"With the {loss} loss.",
    )

# %% [markdown]
# The figure shows the three separators, and then the angle of $\theta$ in training: first against the step, and then
# against $1/\|\theta\|$.

# %%
NAMES = {"u_2": "SVM", "u_inf": r"widest $\ell_\infty$ margin", "u": "robust SVM"}
COLOURS = {"u_2": draw.COLOURS["benign"], "u_inf": draw.COLOURS["guide"], "u": draw.COLOURS["adversarial"]}


def draw_separators(ax):
    reach = 1.08 * (abs(X3).max() + squares.c)
    draw.frame(ax, (-reach, reach), (-reach, reach))
    draw.samples(ax, X3, y3)
    draw.balls(ax, X3, squares.c, math.inf, color=draw.COLOURS["guide"])
    for name, v in targets.items():
        draw.separator(ax, v, color=COLOURS[name], linestyle="--", linewidth=1.2, label=NAMES[name])


# %%
turns = pd.concat(
    pd.DataFrame({"run": name, "t": run.t, "norm": norm(run.theta, axis=1), "degrees": angle(run.theta)})
    for name, run in paths.items()
)


def draw_turns(ax, clock, **axis):
    for name, v in targets.items():
        ax.axhline(angle(v), color=COLOURS[name], linestyle="--", linewidth=1)
    for (name, run), heading in zip(turns.groupby("run", sort=False), ("u_2", "u"), strict=True):
        ax.plot(clock(run), run.degrees, color=COLOURS[heading], linewidth=2.2, label=name)
    ax.set(**axis)
    ax.minorticks_off()


# %%
fig, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3.5))
draw_separators(left)
draw_turns(middle, lambda run: run.t, xscale="log", xlabel="step $t$", ylabel="angle of the weights (degrees)")
draw_turns(right, lambda run: 1 / run.norm, xlim=(0.3, 0), xlabel="1 / norm of the weights")
handles = middle.get_legend_handles_labels()[0] + left.get_legend_handles_labels()[0]
fig.legend(handles=handles, loc="outside upper center", ncols=5)
shows = (
    "Three lines that separate the same points, and which of them gradient descent and adversarial training (GDAT) "
    "turn towards, when an attack may move each point within its box."
)
caption = (
    f"{about_three}; {loss} loss; boxes of half-width {squares.c:.3g}; {steps:,} steps of size 1. The SVM is the line "
    "furthest from the points, and the robust SVM is furthest from the boxes. In the right panel, the right edge "
    "stands for infinitely many steps."
)
report.figure(fig, "li_three_directions", turns, shows=shows, caption=caption, item=item("Theorem 3.4"))

# %% [markdown]
# On the left, the SVM is furthest from the samples in Euclidean distance, and the vertical separator is furthest from
# them in $\ell_\infty$ distance. The robust SVM is furthest from the squares in Euclidean distance. In the middle, both
# runs take the same first step, and then GDAT leaves for $u$. The last degree is slow, because $\|\theta\|$ grows only
# like $\log t$. The right panel plots against $1/\|\theta\|$, so its right edge stands for infinitely many steps.
# GDAT's path heads for $u$ there.
#
# ## Lemma C.1: every gradient points towards $u$
#
# **Statement.** If $c < \gamma_q$, then at every $\theta$
#
# $$\langle -\nabla A(\theta), u \rangle \ge g\, A(\theta).$$
#
# **Why.** The vector $-\nabla A / A$, which we call the *pull*, is a weighted mean of the perturbed samples. By the
# definition of $g$, every point of every ball has a component of at least $g$ along $u$, and so has any mean of such
# points. It does not matter which point the adversary chose, so the lemma covers every subgradient. (The sums in the
# paper's (28) and (29) lack their $1/n$, and (28) has $u_2$ for $u$. Both are typos.)
#
# The theorems assume $\|z_i\| \le 1$. We check them on the points at the top, scaled to fit, and on random separable
# sets, in each norm. They assume the exponential loss too, so runs on the logistic loss are drawn but not checked.

# %%
family = [li.points.into_unit_ball(Z), *li.points.random_separable_sets(sets, seed)]
problems = [li.Problem.at_fraction(S, c_fraction, q) for q in qs for S in family]
separable = [problem for problem in problems if li.lq.is_robustly_separable(problem)]
inside, horizon = separable if exponential else [], max(steps // 10, 2)
about_loss = "exponential loss" if exponential else f"{loss} loss, against the exponential loss's bounds"
about_sets = f"{points} in the unit ball and {sets} random sets (seed {seed})"
about_family = f"{about_sets}; {about_loss}; a radius of {c_fraction:g} of the margin; {horizon:,} steps"
about_lines = "Each line is one run, coloured by the attack's norm. A bound holds where its ratio is at most 1."

# %% [markdown]
# The lemma is tried at random $\theta$ of very different lengths.

# %%
rng, lengths = np.random.default_rng(seed), np.geomspace(0.01, 100, 400)[:, None]
checks = [li.convergence.acute_angle(problem, rng.normal(size=(400, problem.d)) * lengths) for problem in inside]
pulls = squares.pull(rng.normal(size=(400, 2)) * lengths)  # For the next figure.
report.theorem("Lemma C.1", "⟨-∇A, u⟩ ≥ g·A at every θ, for every q.", checks)

# %% [markdown]
# ## Corollary C.1: the iterates never return to the origin
#
# **Statement.** With a first step of size $\eta^0$, $\|\theta^t\| \ge \eta^0 g$ for all $t \ge 1$.
#
# **Why.** A step of size $\eta$ adds at least $\eta g A_t$ to $a_t = \langle \theta^t, u \rangle$, and $A_0 = 1$. The
# paper needs this because $\|\theta\|_p$ is sharply curved near the origin.
#
# One more line gives much more. The vector $g u$ is the point nearest the origin in the convex hull of the balls, so
# $m(\theta) \le g \langle \theta, u \rangle$. The worst sample alone then gives
#
# $$A(\theta) \ge e^{-m(\theta)}/n \ge e^{-g \langle \theta, u \rangle}/n. \tag{i}$$
#
# So each step multiplies $e^{g a_t}$ by at least $1 + \eta g^2 A_t$, which adds at least $\eta g^2 / n$ to it:
#
# $$g\|\theta^t\| \ge g\, a_t \ge P_t = \log\left(1 + \eta g^2 (t - 1)/n\right). \tag{ii}$$
#
# Neither statement restricts the step size, so we use $\eta^0 = 1$ and $\eta = 0.5$ for every $q$.

# %%
free = {problem: train(problem, 0.5, horizon) for problem in separable}
checks = [li.convergence.away_from_origin(free[problem], floor=problem.g) for problem in inside]
checks += [li.convergence.steady_progress(problem, free[problem]) for problem in inside]
checks += [li.lq.logarithmic_progress(problem, free[problem], 0.5) for problem in inside]
report.theorem("Corollary C.1", "‖θ^t‖ ≥ η⁰·g for t ≥ 1; indeed g·⟨θ^t, u⟩ ≥ log(1 + η·g²·(t - 1)/n).", checks)

# %% [markdown]
# To see how sharp a bound is, we draw the ratio of its two sides along every run. The bound says that it stays below 1.


# %%
def draw_runs(ax, runs, ratio, ylabel):
    """One line for each run, coloured by q, and the level 1 that bounds them. Returns what it drew."""
    curves = []
    for problem, run in runs.items():
        t, q = run.t[1:], problem.q  # P_1 = 0 has no place on a logarithmic axis.
        style = {"color": draw.norm_colour(q), "linewidth": 0.8, "alpha": 0.7, "label": draw.norm_label(q)}
        columns = {"set": problems.index(problem) % len(family), "q": q}
        curves.append(draw.Curve(t, ratio(problem, run)[1:], columns, style))
    numbers = draw.family(ax, curves, ylabel)
    ax.axhline(1, color=draw.COLOURS["bound"], linestyle="--", label="bound")
    return numbers


def legend_beside(fig, ax):
    entries = {name: handle for handle, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    fig.legend(entries.values(), entries.keys(), loc="outside right upper")


def sides(check):
    return check.lhs / check.rhs


# %%
def draw_pulls(ax):
    corners = np.vstack([squares.Z - squares.c, squares.Z + squares.c, (0, 0)])
    draw.frame(ax, *zip(corners.min(axis=0) - 0.15, corners.max(axis=0) + 0.15, strict=True), symbol="z")
    draw.balls(ax, np.unique(squares.Z, axis=0), squares.c, math.inf, alpha=0.15)
    ax.scatter(*pulls.T, s=5, color=draw.COLOURS["bound"], linewidths=0)
    ax.set(title="Lemma C.1: the pull at random weights")
    if "u" in targets:
        draw.separator(ax, squares.u, squares.g, color=draw.COLOURS["bound"], linestyle="--")
        draw.direction(ax, squares.u, squares.g)
        ax.annotate("$gu$", (0, 0), (-8, 8), textcoords="offset points")


# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.7))
draw_pulls(left)
ylabel = "lower bound / progress along u"
drawn = draw_runs(right, free, lambda s, run: sides(li.lq.logarithmic_progress(s, run, 0.5)), ylabel)
right.set_title("Corollary C.1, sharpened")
legend_beside(fig, right)
numbers = pd.concat([drawn, pd.DataFrame(pulls, columns=["pull_1", "pull_2"])])
shows = (
    "Every gradient step of adversarial training makes progress towards the robust SVM, the widest separator of the "
    "attacked samples, and the progress adds up without limit."
)
caption = (
    f"Left: {about_three}, each multiplied by its label, in boxes of half-width {squares.c:.3g}. A dot is the pull, "
    "minus the gradient of the exponential loss's logarithm under attack. The arrow is the robust SVM u times its "
    f"margin g, and the lemma says that no dot crosses the dashed line. Right: {about_family} of size 0.5. "
    f"{about_lines}"
)
report.figure(fig, "li_lemma_c_1", numbers, shows=shows, caption=caption, item=item("Lemma C.1"))

# %% [markdown]
# On the left, each dot is the pull at one $\theta$. None crosses the dashed line at distance $g$ from the origin, and
# the corner of the nearest square lies on it, so the constant cannot be improved. On the right, the floor $P_t$
# accounts for a growing share of the progress along $u$: it has the right slope in $\log t$.
#
# ## Theorem 3.3: the loss goes to zero
#
# **Statement.** Let $\|z_i\| \le 1$, $c < \gamma_q$ and $1 < q < \infty$. Take a first step of size 1, and then steps
# of
#
# $$\eta \le \min\left(1, \frac{e^{g^2 - c\sqrt d}}{m_p}\right), \qquad
#   m_p = (1 + c\sqrt d)^2 + \frac{c\,(p - 1)}{g}\, d^{\frac{3p - 2}{2p - 2}}.$$
#
# Then $A_t = O(\log^2 t / (t \eta g^2))$. With the constants of the proof, its (39), for $t \ge 2$
#
# $$A_t \le \frac1t + \frac{\log^2 t / g^2 + (1 + c\sqrt d)^2}{t \eta}.$$


# %%
def m_p(problem):
    c, d, p = problem.c, problem.d, problem.p
    return (1 + c * math.sqrt(d)) ** 2 + c * (p - 1) * d ** ((3 * p - 2) / (2 * p - 2)) / problem.g


def printed_step(problem):
    """None where the theorem has no step, or m_p is beyond float64."""
    if 1 < problem.q < math.inf:
        with suppress(OverflowError):
            return min(1.0, math.exp(problem.g**2 - problem.c * math.sqrt(problem.d)) / m_p(problem)) or None


# %% [markdown]
# **Why.** Where $\|\theta\| \ge g$, which by the corollary is wherever GDAT goes, the proof bounds the curvature of $A$
# by $m_p A$. The step is small enough that $\eta\, m_p A_1 \le 1$, so every step descends, which is the paper's (37):
#
# $$A_{t+1} \le A_t - \tfrac\eta2 \|\nabla A(\theta^t)\|^2.$$
#
# On a convex function, gradient descent reaches a loss nearly as low as that of any point chosen in advance, and the
# point $u \log t / g$ has loss at most $1/t$.
#
# The proof's own estimate of $A_1$ asks for a step $e$ times smaller than the theorem's. But the theorem's step is
# small enough. Split each $z_i$ into its part along $u_2$, which is at least $\gamma_2 \ge g$, and the rest $b_i$, with
# mean $\bar b$. Then $z_i \cdot \theta^1 \ge \gamma_2^2 + b_i \cdot \bar b$. As $e^{-x} \le 1 - x + x^2$ for
# $|x| \le 1$, the mean of the $e^{-b_i \cdot \bar b}$ is at most 1. And $\|\theta^1\|_p \le \sqrt d$, so
# $A_1 \le e^{c\sqrt d - \gamma_2^2}$.
#
# The printed bound is too loose to test much. Putting Lemma C.1 into the descent inequality gives
# $A_{t+1} \le A_t - \eta g^2 A_t^2 / 2$, and from it a sharper bound without the logarithm, which we call B1:
#
# $$A_t \le \frac{1}{1/A_1 + \eta g^2 (t - 1)/2}.$$
#
# The curvature is the largest eigenvalue of $\nabla^2 A / A$. With the samples' shares $w_i$ of the loss, and
# $s = \nabla \|\theta\|_p$, that matrix is $\sum_i w_i (z_i - cs)(z_i - cs)^\top + c\, \nabla^2 \|\theta\|_p$.


# %%
def bounded_curvature(problem, theta):
    p, size = problem.p, li.norm(theta, problem.p)[:, None]
    s = np.sign(theta) * (abs(theta) / size) ** (p - 1)
    attacked = problem.Z - problem.c * s[:, None]
    spread = np.einsum("ki,kia,kib->kab", softmax(-theta @ problem.Z.T, axis=1), attacked, attacked)
    bend = np.eye(problem.d) * ((abs(theta) / size) ** (p - 2))[:, None] - s[:, None] * s[:, :, None]
    hessians = spread + problem.c * (p - 1) * bend / size[:, None]
    return Inequality("curvature ≤ m_p", np.linalg.eigvalsh(hessians)[:, -1], m_p(problem))


# %% [markdown]
# We run each problem at the largest step that the theorem allows. For $q \le 2$ we check every link of the proof.

# %%
eta = {problem: size for problem in separable if (size := printed_step(problem))}
runs = {problem: train(problem, eta[problem], horizon) for problem in eta}
proved = [(problem, runs[problem], eta[problem]) for problem in runs if problem in inside and problem.q <= 2]
unproved = [(problem, runs[problem], eta[problem]) for problem in runs if problem in inside and problem.q > 2]
links = (li.convergence.descent, li.convergence.printed_rate, li.convergence.sharp_rate)
checks = [bounded_curvature(problem, run.theta) for problem, run, _ in proved]
checks += [link(*case) for case in proved for link in links]
report.theorem("Theorem 3.3", "For 1 < q ≤ 2 every step descends, and A_t obeys (39) and the sharper B1.", checks)


# %%
def loss_over(bound):
    return lambda problem, run: np.exp(run.log_adv_loss) / bound(problem, run.t, eta[problem])


fig, axes = plt.subplots(1, 2, figsize=(9.5, 3.3), sharey=True)
numbers = [draw_runs(axes[0], runs, loss_over(li.convergence.printed_loss_bound), "adversarial loss / printed bound")]
numbers += [draw_runs(axes[1], runs, loss_over(li.convergence.sharp_loss_bound), "adversarial loss / our bound B1")]
axes[0].set_yscale("log")
legend_beside(fig, axes[0])
about_runs = f"{about_family} of the largest size that Theorem 3.3 allows. {about_lines}"
shows = (
    "The adversarial loss during adversarial training, as a share of the theorem's upper bound (left) and of a "
    "sharper bound of ours (right)."
)
report.figure(fig, "li_theorem_3_3", pd.concat(numbers), shows=shows, caption=about_runs, item=item("Theorem 3.3"))

# %% [markdown]
# The printed bound is loose by orders of magnitude. B1 equals the loss at the first step, and stays within a small
# factor of it: the loss falls like $1/t$, and the $\log^2 t$ belongs to the proof. The runs with $q > 2$ are drawn too,
# although neither bound is proved for them.
#
# ### For $q > 2$ the proof has a gap
#
# The Hessian of $\|\theta\|_p$ has the diagonal terms $(p - 1)\, |\theta_j|^{p-2} / \|\theta\|_p^{p-1}$. The proof
# bounds them by way of the largest coordinate, which is right for $p \ge 2$. For $q > 2$ the exponent $p - 2$ is
# negative, and the *smallest* coordinate matters. The curvature is then unbounded near each axis, however far from the
# origin, and steps near an axis do overshoot. A single sample is enough to show the curvature, and another shows the
# overshoot. In that run we take the more cautious step of the proof's (35), which is the theorem's step divided by $e$.
# The loss still rises.

# %%
single, kinked = li.Problem(np.array([[1.0, 0.0]]), c=0.5, q=3), li.Problem(np.array([[0.9, 0.01]]), c=0.8, q=10)
cautious = printed_step(kinked) / math.e
zigzag = train(kinked, cautious, 20)
claim = "Two steps of the proof, for q > 2: the Hessian bound (z = (1, 0), q = 3, c = 0.5, θ = (1, 1e-4)) "
claim += "and the descent (37) (z = (0.9, 0.01), q = 10, c = 0.8). This says nothing against the rate."
if exponential:
    checks = [bounded_curvature(single, np.array([[1, 1e-4]])), li.convergence.descent(kinked, zigzag, cautious)]
    report.counter_example("Theorem 3.3", claim, checks, of="proof")


# %%
def draw_curvature(ax, q):
    heights = np.geomspace(1e-6, 1, 100)
    ratio = sides(bounded_curvature(li.Problem(single.Z, single.c, q), np.stack([np.ones(100), heights], axis=1)))
    ax.loglog(heights, ratio, color=draw.norm_colour(q), label=draw.norm_label(q))
    ax.set(xlabel=r"weight $\theta_2$, at $\theta_1 = 1$", ylabel="curvature / the proof's bound")
    ax.minorticks_off()
    return pd.DataFrame({"q": q, "theta_2": heights, "curvature / m_p": ratio})


# %%
hops = pd.DataFrame({"q": 10, "t": zigzag.t, "theta_2": zigzag.theta[:, 1], "A": np.exp(zigzag.log_adv_loss)})
fig, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3.1))
numbers = [draw_curvature(left, q) for q in (1.5, 2, 3)]
left.axhline(1, color=draw.COLOURS["bound"], linestyle="--", label="bound")
left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=0.8, handlelength=1.2)
for ax, values, label in ((middle, hops.theta_2, r"weight $\theta_2$"), (right, hops.A.diff(), "change in the loss")):
    ax.plot(hops.t, values, "o-", color=draw.norm_colour(10), markersize=3)
    ax.axhline(0, color=draw.COLOURS["guide"], linewidth=0.8)
    ax.set(xlabel="step $t$", title=f"GDAT in {draw.norm_label(10)}", ylabel=label, xticks=[1, 5, 10, 15, 20])
shows = (
    "A gap in the theorem's proof: for some norms of the attack, the loss curves without limit where a weight nears "
    "zero, and a step there can raise the loss."
)
caption = (
    "Left: the single sample (1, 0), radius 0.5, exponential loss, with one curve for each norm of the attack. Middle "
    f"and right: adversarial training (GDAT) on the single sample (0.9, 0.01), radius 0.8 in the 10-norm, {loss} loss, "
    f"steps of size {cautious:.3g}."
)
report.figure(
    fig, "li_theorem_3_3_gap", pd.concat([*numbers, hops]), shows=shows, caption=caption, item=item("Theorem 3.3")
)

# %% [markdown]
# On the left, the curvature for $q = 3$ passes the bound as $\theta$ nears the axis. In the other panels $\theta_2$
# reaches the axis and starts to jump across it, and from then on some steps raise the loss.
#
# So two steps of the proof fail, and not the theorem. At the printed step size, the rate for $q > 2$ is unproved, and
# our runs obey it. As (39) is loose, we also check the line that it comes from, the paper's (38). It sums the
# $t - 1$ steps after the first, and says that for any point $w$,
#
# $$A_t \le A(w) + \frac{\|\theta^1 - w\|^2}{2\eta\,(t - 1)}.$$
#
# The paper takes $w = u \log t / g$. The nearer point $w = u \log(1 + \eta g^2 t)/g$ makes it a sharp check.


# %%
def comparison_rate(problem, run, eta):
    t, theta = li.convergence.since(run, 2)
    w = np.outer(np.log1p(eta * problem.g**2 * t) / problem.g, problem.u)
    bound = np.exp(problem.log_adv_loss(w)) + norm(problem.Z.mean(axis=0) - w, axis=1) ** 2 / (2 * eta * (t - 1))
    return Inequality("A ≤ (38) at a nearer point", np.exp(problem.log_adv_loss(theta)), bound)


checks = [link(*case) for case in unproved for link in (comparison_rate, li.convergence.printed_rate)]
claim = "For 2 < q < inf, at the printed step size, A_t obeys (38) and (39)."
report.theorem("Theorem 3.3", claim, checks, proof="none")

# %% [markdown]
# ## Theorem 3.4: the direction goes to $u$
#
# **Statement.** Under the same hypotheses, $\mathrm{err}_t = O(\log n / \log t)$.
#
# **Why.** By Lemma C.1, each unit of distance that $\theta$ travels lowers $\log A$ by about $g$. Descent keeps the
# second-order corrections to a total of 1, so $\log A_t \le \log A_1 + 1 - g\,(\|\theta^t\| - \|\theta^1\|)$. A small
# loss needs a large margin, $m(\theta) \ge -\log(nA)$. Together these say that the margin of $\theta^t$ stays within a
# constant of the best that its length allows:
#
# $$g\|\theta^t\| - m(\theta^t) \le C = 1 + \log(n A_1) + g\|\theta^1\|.$$
#
# Since $m(\theta) \le g \langle \theta, u \rangle$, the left side is at least $g\|\theta^t\| \cdot \mathrm{err}_t$.
# With (ii), $\mathrm{err}_t \le C / P_t$.
#
# The constant is of order $1 + \log n$, as in the paper's (46), and for $n \ge 2$ that is $O(\log n)$. Only for a
# single sample does the 1 matter, since the error is not zero there. We check each link: the fall of $\log A$ with
# distance, inequality (ii), the bound $C$, and the bound on err.


# %%
def C(problem):
    return 1 + math.log(problem.n * problem.first_loss) + problem.g * norm(problem.Z.mean(axis=0))


def bounded_deficit(problem, run):
    return Inequality("g‖θ‖ - m(θ) ≤ C", li.lq.margin_deficit(problem, run.theta), C(problem), li.SOLVER)


def direction_rate(problem, run, eta):
    err, P = li.direction_error(run.theta, problem.u), li.lq.progress_floor(problem, run.t, eta)
    return Inequality("err·P ≤ C", err * P, C(problem), li.SOLVER)


def theorem_3_4(problem, run, eta):
    yield li.convergence.distance_is_paid_for(problem, run.theta)
    yield li.lq.logarithmic_progress(problem, run, eta)
    yield bounded_deficit(problem, run)
    yield direction_rate(problem, run, eta)


# %%
claim = "For 1 < q ≤ 2, err = O(log n/log t), for n ≥ 2."
report.theorem("Theorem 3.4", claim, [check for case in proved for check in theorem_3_4(*case)])

# %%
claim = "For 2 < q < inf, at the printed step size, err = O(log n/log t), for n ≥ 2."
report.theorem("Theorem 3.4", claim, [check for case in unproved for check in theorem_3_4(*case)], proof="none")

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.3))
labels = "deficit in margin / its bound", "direction error / its bound"
numbers = [draw_runs(left, runs, lambda s, run: sides(bounded_deficit(s, run)), labels[0])]
numbers += [draw_runs(right, runs, lambda s, run: sides(direction_rate(s, run, eta[s])), labels[1])]
right.set(yscale="log", ylim=(1e-5, 2))
legend_beside(fig, left)
shows = (
    "How far adversarial training is from the robust SVM, the widest separator of the attacked samples, in margin and "
    "in direction, as shares of the proof's bounds."
)
caption = (
    f"{about_runs} The deficit is how much margin under attack the weights lack, beside the best weights of the same "
    "length. The direction error is 1 - cos of the angle to the robust SVM."
)
report.figure(fig, "li_theorem_3_4", pd.concat(numbers), shows=shows, caption=caption, item=item("Theorem 3.4"))

# %% [markdown]
# The deficit in margin, $g\|\theta\| - m(\theta)$, stays bounded, as the proof says. The bound on err is far looser:
# for much of these runs $C/P_t$ itself exceeds 1, and so says nothing. Where the part of $\theta$ across $u$ settles,
# the angle falls like $1/\|\theta\|$, as in the figure with the three directions. Then err, half its square, falls like
# $1/\log^2 t$.
#
# ## Closing the gap: a proof for every $q$
#
# The loss need not fall at every step. It is enough that $f = \log A$ is convex and that the pull, which is minus a
# subgradient of $f$, is nowhere longer than $R = 1 + c\sqrt d$. The argument of this section is not in the paper, and
# has not been peer reviewed.
#
# **Statement.** Let $\|z_i\| \le 1$, $c < \gamma_q$ and $1 \le q \le \infty$. Take a clean first step of size 1, and
# then steps of a constant size $\eta \le g / (e A_1 R^3)$. Then for $t \ge 2$, with $P_t$ from (ii),
#
# $$A_t \le \frac{e}{t}\left(2 + \frac{1 + \log^2 t / g^2}{\eta}\right), \qquad
#   \mathrm{err}_t \le \frac{1/2 + \log n}{P_t}.$$
#
# **Why.** For $t \ge 1$ a step is $\theta^{t+1} = \theta^t + \alpha_t v_t$, where $v_t$ is the pull and
# $\alpha_t = \eta A_t$. By convexity, for any point $w$,
#
# $$\|\theta^{t+1} - w\|^2 \le \|\theta^t - w\|^2 - 2\alpha_t (f(\theta^t) - f(w)) + \alpha_t^2 R^2. \tag{iii}$$
#
# 1. *The loss never exceeds $e$ times the least of $A_1, \dots, A_t$.* Suppose that this has held up to $t$, so that
#    every $\alpha_s \le \eta e A_1 \le g/R^3$. Let $w$ be the best of $\theta^1, \dots, \theta^t$, $S$ the sum of the
#    $\alpha_s$ from there to $t$, and $D = \|\theta^{t+1} - w\|$. No iterate in between is better than $w$, so (iii)
#    gives $D^2 \le R^2 \sum_s \alpha_s^2 \le gS/R$. Lemma C.1 gives $D \ge gS$. So $D \le 1/R$, and over that distance
#    $f$ rises by at most 1. It follows that $\alpha_t R^2 \le g/R \le 1$ at every step.
# 2. *The least value falls.* The loss $A$ is convex too, so in (iii) we may replace the middle term by
#    $-2\eta (A_t - A(w))$. The last term is at most $\eta A_t$. Summing gives
#    $\eta \sum_{s=1}^t A_s \le \|\theta^1 - w\|^2 + 2\eta t A(w)$. For $w = u \log t / g$ we have $A(w) \le 1/t$ and
#    $\|\theta^1 - w\|^2 \le 1 + \log^2 t / g^2$. By step 1, $A_t$ is at most $e$ times the mean of the $A_s$.
# 3. *The part across $u$ grows slowly.* Choose $w = a_t u$, with $a_t = \langle \theta^t, u \rangle$, so that
#    $\theta^t - w = \theta^t_\perp$. Then $f(w) \le -g a_t$, and by (i) $f(\theta^t)$ is at most $\log n$ below that.
#    By (iii) a step adds at most $\alpha_t (1 + 2\log n)$ to $\|\theta_\perp\|^2$, and at least $\alpha_t g$ to
#    $a_t$. At the start, $\|\theta^1_\perp\|^2 \le 1 \le a_1/g$. So $\|\theta_\perp^t\|^2 \le (1 + 2\log n)\, a_t / g$.
#    Finally, $\mathrm{err}_t \le \|\theta_\perp^t\|^2 / (2 a_t^2)$, and (ii) bounds $a_t$ from below.
#
# Both final bounds are very loose, so runs can test only the links. All three steps rest on (iii), which we check at
# the point $w = \theta^t + u$, and the bound on err rests on (ii) as well.

# %%
safe = {problem: li.lq.any_q_step_size(problem) for problem in inside}
safe_runs = [(problem, train(problem, size, horizon), size) for problem, size in safe.items()]
every_q = "For every q in [1, inf], with η ≤ g/(e·A_1·(1 + c√d)³)"

# %%
checks = [check for each in safe_runs for check in (li.lq.convex_step(*each), *li.lq.any_q_loss_checks(*each))]
report.theorem("Theorem 3.3", f"{every_q}, A_t = O(log²t/(t·η·g²)).", checks, proof="corrected")

# %%
checks = [
    check for each in safe_runs for check in (li.lq.logarithmic_progress(*each), *li.lq.any_q_direction_checks(*each))
]
claim = f"{every_q}, err ≤ (1/2 + log n)/log(1 + η·g²·(t - 1)/n)."
report.theorem("Theorem 3.4", claim, checks, proof="corrected")

# %% [markdown]
# This step size is large enough to use for every $q$, whereas the printed one vanishes as $q$ nears 1 or $\infty$. Here
# are both step sizes for the points at the top, in the unit ball and with $c$ at half the margin.

# %%
halfway = [li.Problem.at_fraction(family[0], 0.5, q) for q in (1, 1.1, 2, 3, 10, 1000, math.inf)]
rows = [[problem.q, printed_step(problem), li.lq.any_q_step_size(problem)] for problem in halfway]
table = pd.DataFrame(rows, columns=["q", "printed step", "step for every q"])
about = f"{points} in the unit ball; a radius of half the margin. Both steps are for the exponential loss."
report.table(table, "li_lq_step_sizes", caption=about, item=item("Theorem 3.3"))
print(table.to_string(index=False, na_rep="none", float_format="{:.2g}".format, formatters={"q": "{:g}".format}))

# %% [markdown]
# ## What this shows, and its limits
#
# GDAT in $\ell_q$ balls converges in direction to the robust SVM. The adversary decides the shape of the balls, but
# gradient descent still measures the margin around them in the 2-norm, and so the limit is in general neither $u_2$ nor
# $u_q$.
#
# - Convergence is logarithmic in $t$. A run of practical length ends near the limit, at a distance that depends on its
#   first steps. A large first step can leave it far away for longer than any run could last.
# - The paper's Figure 1b is outside the hypotheses of both proofs, as its samples are longer than 1.
# - For $q > 2$ the two theorems remain unproved at the printed step size, wherever it exceeds the step for every $q$.
#   Runs on a few small sets are weak evidence.
# - Single steps are checked at the first 200 iterations and at log-spaced ones after that, on sets of at most 13
#   samples in at most 5 dimensions.
#
# Notebook 04 follows $u$ as the radius grows, and notebook 06 examines the paper's own route to $q = \infty$.
