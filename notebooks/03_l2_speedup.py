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
# # How much faster than gradient descent is ℓ2 GDAT?
#
# On separable data, gradient descent turns towards the max-margin classifier very slowly: the angle shrinks like
# $1/\log t$. [Li et al.](https://arxiv.org/abs/1906.02931) show that training on samples perturbed in an $\ell_2$ ball
# (GDAT, gradient descent based adversarial training) has the same limit and can reach it far sooner.
#
# There are two speed-ups, and they are easy to confuse.
#
# | The radius $c$ is | Norm of $\theta$, in the long run | Clean loss, in the long run | Source |
# |---|---|---|---|
# | zero | $(\log t)/\gamma$ | $1/t$ | gradient descent |
# | fixed | $(\log t)/(\gamma - c)$ | $t^{-\gamma/(\gamma - c)}$ | our calculation below |
# | chosen from the number of steps $T$ | about $\sqrt T$ | about $\exp(-\sqrt T)$ | Theorem 3.2, Corollary 3.2 |
#
# "About" hides constants and logarithms. We redraw the paper's Figure 1a, ask what its run would do if it went on,
# and then check the theorem and its corollary.
#
# Charles et al. ([arXiv 1905.09209](https://arxiv.org/abs/1905.09209)) report a similar speed-up. The steps needed to
# reach a large margin fall from exponentially many to polynomially many. We have read only their abstract, and check
# only Li et al.
#
# **Notation.** The $n$ signed samples are $z_i = y_i x_i$, and $\|\cdot\|$ is the 2-norm. The clean loss and the
# adversarial loss, in which each sample moves a distance $c$ in the worst direction, are
#
# $$L(\theta) = \frac1n \sum_i e^{-z_i \cdot \theta}, \qquad A(\theta) = L(\theta)\, e^{c\|\theta\|}.$$
#
# GDAT is gradient descent on $A$ from $\theta^0 = 0$ with step size $\eta$. The margin is $\gamma$, attained by the
# unit vector $u$, and $g = \gamma - c$ is the margin that the perturbation leaves. The direction error is
# $\mathrm{err} = 1 - \cos\angle(\theta, u)$, about half the squared angle.

# %%
from __future__ import annotations

import math
from collections import namedtuple
from pathlib import Path
from typing import Literal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import advbias
from advbias.notebook import Count, Folder, Inequality, NonNegative, Positive, Report, Seed, check_parameters, draw
from advbias.papers import li

# %% tags=["parameters"]
# Change these first.
loss: Literal["exponential", "logistic"] = "exponential"  # of every run; the paper has only the first
c_fraction: NonNegative = 0.95  # the fixed radius, as a share of the margin
step_size: Positive = 0.1  # GDAT's step size in Figure 1a
steps: Count = 25000  # the length of the runs in Figure 1a
max_steps: Count = 100000000  # the longest run with the radius chosen from its length

# The random data in the checks.
sets: Count = 96  # the size of the random family
seed: Seed = 0  # seeds the random family

# Where things are.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())
BLUE, RED, GREY, BLACK = (draw.COLOURS[role] for role in ("benign", "adversarial", "guide", "bound"))

# %% [markdown]
# The paper's figure and theorems are about the exponential loss. With the logistic loss, $\log(1 + e^{-m})$ in place of
# $e^{-m}$, the theorems' hypotheses are not met, and the figures and findings are our own.

# %%
exponential = loss == "exponential"
report = Report("03_l2_speedup", out, paper="li" if exponential else "")


def item(label):
    return label if exponential else ""


# %% [markdown]
# ## Figure 1a
#
# The paper's data are four points in the plane, with $\gamma = 1$ and $u = (0, 1)$. It runs 25,000 steps of gradient
# descent with $\eta = 1$, and of GDAT with $\eta = 0.1$ and $c = 0.95\gamma$. The points are not in the unit ball and
# the steps are larger than Theorem 3.1 allows, so this experiment lies outside the theorems' hypotheses.
#
# **Put your own points in the next cell**, and run on: any in the plane that a line through the origin separates, such
# as `X, y = [[-1, 2], [2, 1], [0, -2]], [1, 1, -1]`. They get the same runs, under their own name and with no verdict
# on the paper's figure. The step sizes suit points of length about 1. The text still describes the paper's points.

# %% tags=["points"]
X, y = li.four_points()

# %%
Z, name, best = li.points.signed(X, y), li.points.describe(X, y), advbias.max_margin(X, y)
clean, robust = li.Problem(Z, 0.0), li.Problem(Z, c_fraction * best.margin)
about_gdat = (
    f"{name}, unscaled; {loss} loss. GDAT attacks with radius {robust.c:g} in the 2-norm, and takes steps of size "
    f"{step_size:g}."
)
about_both = f"{about_gdat} Gradient descent takes steps of size 1."

# %% [markdown]
# The theorems take a first step of size 1, whereas the experiment speaks of constant step sizes. **We give the first
# step the same size as the others**, which is the default of `advbias.gdat`, and we also run GDAT once with a first
# step of size 1. Losses are kept as logarithms, because the clean loss will leave the range of float64.


# %%
def measured(run, u, label):
    """One row for each recorded iterate."""
    losses = {"log10 L": run.log_clean_loss / np.log(10), "log10 A": run.log_adv_loss / np.log(10)}
    shape = {"err": li.direction_error(run.theta, u), "norm": np.hypot(*run.theta.T)}
    return pd.DataFrame({"run": label, "t": run.t, **losses, **shape})


def train(problem, eta, first_step, length, label):
    run = li.l2.run_while_finite(problem, eta, li.log_spaced(length), first_step_size=first_step, loss=loss)
    if run.t[-1] < length:
        print(f"{label} overflows, and is shown up to t = {run.t[-1]:,}. Shrink the points or the step.")
    return measured(run, best.direction, label)


# %%
gd = train(clean, 1.0, 1.0, steps, "gradient descent")
gdat = train(robust, step_size, step_size, steps, "GDAT")
other_start = train(robust, step_size, 1.0, steps, "GDAT, first step of size 1")
ends = pd.concat([run.tail(1) for run in (gd, gdat, other_start)], ignore_index=True)
report.table(ends, "li_figure_1a_ends", caption=about_both, item=item("Figure 1a"))
print(ends.to_string(index=False, float_format="{:.4g}".format))

# %% [markdown]
# At the paper's settings the size of the first step makes no difference that a plot could show.


# %%
fig, axes = plt.subplots(1, 3, figsize=(10, 3.3), sharex=True)
for run, colour in ((gd, BLUE), (gdat, RED)):
    axes[0].plot(run.t, run["log10 L"], color=colour, label=run.run[0])
    axes[1].plot(run.t, run.err.clip(lower=1e-32), color=colour, label=run.run[0])  # Symmetric points have err = 0.
    axes[2].plot(run.t, run.norm, color=colour, label=run.run[0])
axes[0].plot(gdat.t, gdat["log10 A"], color=RED, linestyle=":", label="GDAT, adversarial loss")
axes[0].set(xscale="log", ylabel=r"$\log_{10}$ loss", title="Clean loss")
axes[1].set(yscale="log", ylabel=r"$1 - \cos$ of the angle to the SVM", title="Direction error")
axes[2].set(ylabel=r"$\|\theta^t\|$", title="Norm of the weights")
for ax in axes:
    ax.set_xlabel("step $t$")
    ax.minorticks_off()
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
shows = (
    "Gradient descent and adversarial training (GDAT) race on a linear classifier: the loss, the error in direction "
    "and the norm of the weights at each step."
)
caption = f"{about_both} The SVM is the separator with the widest margin."
report.figure(fig, "li_figure_1a", pd.concat([gd, gdat]), shows=shows, caption=caption, item=item("Figure 1a"))

# %% [markdown]
# At the paper's settings GDAT starts behind on loss and norm, as its steps are ten times smaller and the perturbation
# cancels most of each gradient. But that perturbation also keeps the adversarial loss, and so the gradient, from
# vanishing. The norm keeps growing, and the clean loss $L = A\,e^{-c\|\theta\|}$ plunges.
#
# The paper draws four conclusions from the figure. Three say that GDAT ends far ahead, in clean loss, in direction and
# in norm. **Our rule:** each is reproduced if GDAT ends ahead by a factor of 2 or more, and not reproduced if it does
# not end ahead. The direction is judged by err, which is about half the squared angle, so we give the angle's factor
# too. A radius at or above the margin, or a run that overflows, decides nothing.


# %%
def judge(claim, yes, no, evidence):
    comparable = li.l2.below_margin(robust) and gdat.t.iloc[-1] == steps
    flags = {"supported": comparable and yes, "contradicted": comparable and no}
    report.finding(item("Figure 1a"), claim, **flags, evidence=f"{evidence}.", caption=f"With the {loss} loss.")


def judge_lead(what, log10_lead, measure=""):
    factor = f"{10**log10_lead:.3g}" if abs(log10_lead) < 300 else f"10^({log10_lead:.3g})"
    evidence = f"ahead by a factor of {factor} {measure}at t = {gdat.t.iloc[-1]:,}"
    judge(f"GDAT ends with {what} than gradient descent.", log10_lead >= np.log10(2), log10_lead <= 0, evidence)


# %%
slow, fast = gd.iloc[-1], gdat.iloc[-1]
errs = np.maximum([slow.err, fast.err], 1e-32)
in_angle = np.divide(*np.arcsin(np.sqrt(errs / 2)))  # As err = 2·sin²(angle/2).
judge_lead("a much smaller clean loss", slow["log10 L"] - fast["log10 L"])
judge_lead("a much smaller direction error", np.log10(errs[0] / errs[1]), f"in 1 - cos, or {in_angle:.2g} in angle, ")
judge_lead("a much larger norm", np.log10(fast.norm / slow.norm))

# %% [markdown]
# The fourth is that GDAT's adversarial loss converges at a rate similar to that of gradient descent's clean loss. We
# measure a rate as the slope on log-log axes over the last doubling of $t$, so $t^{-k}$ has slope $-k$.
# **Our rule:** reproduced if the two slopes are within a factor of 2 of each other, and not reproduced otherwise.


# %%
def slope(run, column, t):
    """The slope against log10 t of a column of logarithms, from t/2 to t."""
    before, after = (np.interp(np.log(s), np.log(run.t), run[column]) for s in (t / 2, t))
    return (after - before) / np.log10(2)


adversarial_slope, gd_slope = slope(gdat, "log10 A", steps), slope(gd, "log10 L", steps)
similar = 2 * gd_slope < adversarial_slope < gd_slope / 2
claim = "GDAT's adversarial loss falls at about the rate of gradient descent's clean loss."
judge(claim, similar, not similar, f"slopes {adversarial_slope:.2f} and {gd_slope:.2f} at t = {steps:,}")

# %% [markdown]
# ## What if the run went on?
#
# The paper describes the plunge as an exponential speed-up that agrees with Corollary 3.2, and over the figure's range
# the curve does steepen all the way. The paper says nothing of longer runs at this radius, so this section is our own,
# and gives no verdict.
#
# Late in training $\theta$ points almost along $u$, so up to constant factors $L \approx e^{-\gamma\|\theta\|}$ and
# $A \approx e^{-g\|\theta\|}$. Each step adds $\eta g A$ to the norm, and so $\eta g^2$ to $1/A$. Hence
#
# $$A \approx \frac{1}{1 + \eta g^2 t}, \qquad \|\theta^t\| \approx \frac{\log(1 + \eta g^2 t)}{g}, \qquad
#   L \approx (1 + \eta g^2 t)^{-\gamma/(\gamma - c)}.$$
#
# While $t$ is below $1/(\eta g^2)$ this falls exponentially in $t$. Far beyond it, the slope on log-log axes levels off
# at $-\gamma/(\gamma - c)$. At the paper's settings $1/(\eta g^2)$ is 4,000 steps, so its figure ends in the bend
# between the two. We continue the run to $10^7$ steps, and measure the slope over the last doubling of $t$.

# %%
far = 10**7
longer = train(robust, step_size, step_size, far, "GDAT").assign(slope=lambda run: slope(run, "log10 L", run.t))
exponent = robust.gamma / robust.g if li.l2.below_margin(robust) else np.nan
print(f"slope {longer.slope.iloc[-1]:.1f} at t = {longer.t.iloc[-1]:,}, and -γ/(γ - c) = {-exponent:.1f}")

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(8.5, 3.2), sharex=True)
left.plot(longer.t, longer["log10 L"], color=RED)
right.plot(longer.t, longer.slope, color=RED, label="measured")
right.axhline(-exponent, color=BLACK, linestyle="--", label=r"limit $-\gamma/(\gamma - c)$")
for ax in (left, right):
    ax.axvline(steps, color=GREY, linestyle=":", label=f"step {steps:,}")
left.set(xscale="log", xlabel="step $t$", ylabel=r"$\log_{10}$ loss", title="Clean loss of GDAT")
left.minorticks_off()
right.set(xlabel="step $t$", ylabel="slope on log-log axes", title="Slope of the curve on the left")
right.legend(loc="center left")
shows = (
    "The clean loss in a much longer run of adversarial training (GDAT), and its slope, which levels off if the "
    "attack's radius is fixed below the margin."
)
caption = (
    f"{about_gdat} γ is the margin and c the radius. The dotted line marks where the race against gradient descent "
    "ends."
)
report.figure(fig, "li_figure_1a_continued", longer, shows=shows, caption=caption, paper="")

# %% [markdown]
# At the paper's settings the slope is still steepening where Figure 1a ends. It levels off only far beyond, so in the
# long run the gain from a fixed radius is huge, but polynomial. In direction it is a constant factor: the part of
# $\theta$ off the axis $u$ stays bounded (Lemma 3.2), so the angle shrinks like $1/\|\theta\| \approx g/\log t$.
#
# ## The best radius depends on the number of steps
#
# Everything therefore turns on the norm, $\log(\eta g^2 T)/g$ after $T$ steps. A smaller $g$ makes the norm larger, but
# only if $T$ is well above $1/(\eta g^2)$. The best compromise makes $\eta g^2 T$ a small constant. Then $g$ is
# proportional to $1/\sqrt T$, and the norm to $\sqrt T$. Theorem 3.2 prescribes this, up to a logarithm:
#
# $$g = \gamma - c = \sqrt{\frac{N \log T}{\eta T}}, \qquad N = n^{1 + 1/\alpha}.$$
#
# Here $\alpha$ measures how well the support vectors surround the axis $u$;
# [the notebook on convergence](02_l2_convergence.ipynb) explains it. The theorem assumes $\|z_i\| \le 1$, a first step
# of size 1, the step size of Theorem 3.1, and implicitly $\alpha > 0$ and $c \ge 0$. The allowed step shrinks as $c$
# grows, so we use its value at $c = \gamma$, which suits every radius.

# %%
Plan = namedtuple("Plan", "problem shape eta T")


def schedule(Z, T):
    """The theorem's plan for T steps, or None outside its hypotheses."""
    shape = li.l2.geometry(Z)
    if shape.alpha == 0 or T < 2:
        return None
    eta = li.convergence.l2_step_size(shape.gamma, shape.gamma)
    log_g = (li.l2.log_size_factor(len(Z), shape.alpha) + math.log(math.log(T) / (eta * T))) / 2  # N can overflow.
    if log_g >= math.log(shape.gamma):
        return None
    problem = li.Problem(Z, shape.gamma - math.exp(log_g))
    return Plan(problem, shape, eta, T) if li.l2.meets_hypotheses(problem, eta) else None


def run_plan(problem, shape, eta, T):
    return problem.run(eta, T, record=[T], loss=loss)


# %% [markdown]
# As $N$ is small only for few, well-spread samples, we start with two. We try many radii, and read off the norm after
# three different numbers of steps.

# %%
pair, budgets = np.array([[-0.6, 0.6], [0.8, 0.6]]), [10**4, 3 * 10**4, 10**5]
_, shape, eta, _ = reference = schedule(pair, 10**4)
two = (
    f"Two samples of one class, (-0.6, 0.6) and (0.8, 0.6); {loss} loss; an attack in the 2-norm. The first step has "
    f"size 1, and the others {eta:.4g}."
)
two += "" if exponential else " The theorem's radius and bounds are those of the exponential loss."
gaps = np.geomspace(0.002, shape.gamma, 40)
tried = {g: li.Problem(pair, shape.gamma - g).run(eta, budgets[-1], record=budgets, loss=loss) for g in gaps}
sweep = pd.concat(measured(run, shape.u, "GDAT").assign(g=g) for g, run in tried.items())

# %%
fig, ax = plt.subplots(figsize=(8, 3.3))
for (T, rows), colour in zip(sweep.groupby("t"), draw.shades(len(budgets)), strict=True):
    plan = schedule(pair, T)
    ax.plot(rows.g, rows.norm, color=colour, label=f"after {T:,} steps")
    dots = ax.scatter(plan.problem.g, np.linalg.norm(run_plan(*plan).theta), color=BLACK, zorder=3)
dots.set_label("Theorem 3.2's choice")
ax.set(xscale="log", xlabel="margin minus radius, $g$ (no attack at the right end)", ylabel="norm of the weights")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
ax.minorticks_off()
shows = (
    "How far adversarial training moves the weights in a given number of steps, against the attack's radius: longer "
    "runs do best with a radius nearer the margin."
)
caption = f"{two} Each curve joins runs at {len(gaps)} radii. The dots mark the radius that the theorem prescribes."
report.figure(fig, "li_theorem_3_2_radius", sweep, shows=shows, caption=caption, item=item("Theorem 3.2"))

# %% [markdown]
# Each curve has a peak, which moves towards $c = \gamma$ and rises as $T$ grows. The theorem's choice follows the
# peak from the cautious side: the factor $N \log T$ is a price of the proof, and a larger radius does better.
#
# ## Theorem 3.2 and Corollary 3.2
#
# **Statements.** With the radius above, the last iterate satisfies
#
# $$\mathrm{err}(\theta^T) = O\!\left(\frac{K \sqrt N \log T}{\sqrt{\eta T}}\right), \qquad
#   L(\theta^T) = O\!\left(e^{-\mu \sqrt T / \log T}\right).$$
#
# Here $K = K' + 20$, with $K' = (1 + \log n)/\alpha$, is Lemma 3.2's bound on the part $\theta_\perp$ of $\theta$ off
# the axis. The proof sets $\mu = c\sqrt{\eta/N}$, which depends on the margin too, as $c$ tends to $\gamma$.
#
# **The idea** is that both follow from a large norm, since $\mathrm{err} \le \|\theta_\perp\|^2/\|\theta\|^2$ and
# $L = A\,e^{-c\|\theta\|}$. The paper takes the norm from Lemma 3.3,
# $\|\theta^T\| \ge \log\big(\eta g^2 T / (N \log^2 T)\big)/g$. **That step has a gap.** With the radius of the
# statement the right side is $-(\log\log T)/g$, which is negative. The proofs put $\log^2 T$ in the radius instead,
# which makes it exactly 0, and then use it as if it were $1/g$.
#
# **The statements are true all the same.** Two bounds from the notebook on convergence close the gap. B1 says that
# $1/A$ gains at least $\eta g^2/2$ in every step after the first. B2 says that a small loss needs a large norm,
# $A \ge e^{-g\|\theta\|}/n$. Together they give
#
# $$\|\theta^T\| \ge R = \frac1g \log\frac{1/A_1 + \eta g^2 (T - 1)/2}{n}
#   \ge \frac1g \log\left(\frac{n^{1/\alpha}}{2}\,\frac{T - 1}{T}\,\log T\right) \ge \frac1g.$$
#
# The last step uses $n^{1/\alpha} \ge 2$ and $T \ge 18$, which $\alpha > 0$ and $c \ge 0$ imply. So
# $\mathrm{err} \le \min(1, K^2 g^2) \le Kg$ and, as B1 is below 1 by then, $\log L \le -c/g$. Both printed rates follow
# with constant 1.
#
# Each $T$ needs its own run, because it has its own radius. A very short run would need a negative radius. If
# `max_steps` is that small, we run $10^4$ steps instead.


# %%
def summary(plan, run):
    (problem, shape, eta, T), (theta,) = plan, run.theta
    lemma, R = li.l2.printed_norm_bound(problem, shape.alpha, T, eta), li.l2.sharp_norm_bound(problem, T, eta)
    sizes = {"Lemma 3.3": lemma, "R": R, "norm": np.linalg.norm(theta), "off axis": shape.off_axis(theta)}
    return {"T": T, "c": problem.c, **sizes, "err": li.direction_error(theta, shape.u), "log L": run.log_clean_loss[0]}


horizons = [T for T in (10**k for k in range(4, 19)) if max_steps > T] + [max_steps]
plans = [plan for T in horizons if (plan := schedule(pair, T))] or [reference]
finals = [run_plan(*plan) for plan in plans]
chosen = pd.DataFrame(map(summary, plans, finals))
report.table(chosen, "li_theorem_3_2", caption=two, item=item("Theorem 3.2"))
print(chosen.to_string(index=False, float_format="{:.3g}".format))

# %% [markdown]
# The column of Lemma 3.3 is negative throughout, while $R$ tracks the norm. The distance off the axis hardly changes,
# so the whole gain in direction comes from the norm.
#
# We check the statements on these runs, on the points from the top scaled into the unit ball, and on a random family.
# The hypotheses are demanding. The paper's four points need millions of steps before the prescribed radius is positive,
# so the scaled points get $10^7$ steps. The random sets get $10^6$ steps. Most of them drop out, because their $\alpha$
# is 0, or so small that the prescribed radius is still negative. A run on the logistic loss is outside the hypotheses,
# and is not checked.

# %%
own = schedule(li.points.into_unit_ball(Z), 10**7)
eligible = [plan for points in li.points.random_separable_sets(sets, seed) if (plan := schedule(points, 10**6))]
others = [(plan, run_plan(*plan)) for plan in [own, *eligible] if plan and exponential]
cases = [(plan, run.theta[0]) for plan, run in [*zip(plans, finals, strict=True), *others] if exponential]
print(f"α > 0 and c ≥ 0 for {len(eligible)} of {sets} random sets.", name, "have both." if own else "are skipped.")

# %% [markdown]
# The printed bounds are too loose to catch an error. Here is what the argument really gives. Lemma 3.2 holds
# with $K' + 2$ in place of $K$, so
#
# $$\mathrm{err}(\theta^T) \le \left(\frac{K' + 2}{R}\right)^2, \qquad \log L(\theta^T) \le \log \mathrm{B1} - cR.$$
#
# The first is of order $1/T$ up to logarithms, the square of the printed rate. It is the *distance*
# $\|\theta/\|\theta\| - u\| = \sqrt{2\,\mathrm{err}}$ that falls like $1/\sqrt T$. The paper's count of about
# $\epsilon^{-2}$ steps to reach a distance $\epsilon$ needs this sharper form; the printed one gives $\epsilon^{-4}$.


# %%
def bounds(problem, shape, eta, T):
    """On err and on log L: the printed ones with constant 1, and the sharper ones."""
    turn, N = li.l2.turning_distance(problem.n, shape.alpha), problem.n ** (1 + 1 / shape.alpha)
    R, B1 = li.l2.sharp_norm_bound(problem, T, eta), li.convergence.sharp_loss_bound(problem, T, eta)
    return {
        "printed_err": (turn + 20) * math.sqrt(N) * math.log(T) / math.sqrt(eta * T),
        "sharp_err": ((turn + 2) / R) ** 2,
        "printed_log_L": -problem.c * math.sqrt(eta / N) * math.sqrt(T) / math.log(T),
        "sharp_log_L": math.log(B1) - problem.c * R,
    }


# %% [markdown]
# Even the sharper bound on err has much room, because $K' + 2$ is far above the real distance off the axis. A check's
# *tightness* is its smaller side over its larger, where they come closest. A check with a tightness below 0.25 does not
# count, so the verdict rests on the links of the chain: $1/g \le R \le \|\theta^T\|$, and the two sharp inequalities
# with which the notebook on convergence bounds $\theta_\perp$.


# %%
def theorem_3_2(plan, theta):
    R, err = li.l2.sharp_norm_bound(plan.problem, plan.T, plan.eta), li.direction_error(theta, plan.shape.u)
    yield li.l2.straying_costs_margin(plan.problem, plan.shape, theta)
    yield li.convergence.distance_is_paid_for(plan.problem, theta)
    yield Inequality("1/g ≤ R", 1 / plan.problem.g, R)
    yield Inequality("R ≤ ‖θ‖", R, np.linalg.norm(theta))
    yield Inequality("err ≤ ((K' + 2)/R)²", err, bounds(*plan)["sharp_err"])
    yield Inequality("err ≤ printed bound", err, bounds(*plan)["printed_err"])


claim = "With c chosen from T, err ≤ K·√N·log T/√(ηT). The printed proof has a gap, which B1 and B2 close."
report.theorem("Theorem 3.2", claim, [check for case in cases for check in theorem_3_2(*case)])


# %%
def corollary_3_2(plan, theta):
    """Both sides are negated, so that their ratio shows how tight a bound is."""
    yield Inequality("cR - log B1 ≤ -log L", -bounds(*plan)["sharp_log_L"], -plan.problem.log_clean_loss(theta))
    yield Inequality("μ√T/log T ≤ -log L", -bounds(*plan)["printed_log_L"], -plan.problem.log_clean_loss(theta))


claim = "With c chosen from T, L ≤ exp(-μ√T/log T). The printed proof has the same gap, which B1 and B2 close."
report.theorem("Corollary 3.2", claim, [check for case in cases for check in corollary_3_2(*case)])

# %% [markdown]
# ## The measured rates, beside a fixed radius
#
# For comparison we run the same two samples, with the same step size, at a fixed radius and with no attack. The run
# with no attack holds no surprise, so it gets a tenth as many steps.
#
# One more curve shows what is possible at all: the ceiling $\|\theta^T\| \le 1 + \sqrt{2\eta A_1 (T - 1)}$ from the
# notebook on convergence. As $L \ge e^{-\gamma\|\theta\|}/n$, no radius beats $\exp(-\text{const} \cdot \sqrt T)$ at
# these step sizes, so the exponent of Corollary 3.2 is the right one.


# %%
def at_fixed_radius(fraction, length):
    problem = li.Problem(pair, fraction * shape.gamma)
    run = li.l2.run_while_finite(problem, eta, li.log_spaced(length), loss=loss)
    table = measured(run, shape.u, f"GDAT, radius {fraction:g} of the margin" if fraction else "gradient descent")
    return table.assign(**{"T": run.t, "log L": run.log_clean_loss})[run.t >= min(1000, run.t[-1] // 10)]


fixed, benign = at_fixed_radius(c_fraction, plans[-1].T), at_fixed_radius(0, plans[-1].T // 10)
ceilings = [li.l2.norm_ceiling(plan.problem, plan.T, eta) for plan in plans]
bounded = chosen.assign(run="GDAT, radius chosen from T", ceiling=ceilings).join(
    pd.DataFrame(bounds(*plan) for plan in plans)
)
curves = pd.concat([bounded, *(run[["run", "T", "norm", "err", "log L"]] for run in (fixed, benign))])

# %%
SHARP, LOOSE = ({"color": colour, "linestyle": "--"} for colour in (BLACK, GREY))


def draw_runs(ax, column, label, sign=1):
    ax.plot(benign["T"], sign * benign[column], color=BLUE, label=benign.run.iloc[0])
    ax.plot(fixed["T"], sign * fixed[column], color=RED, label=fixed.run.iloc[0])
    ax.plot(bounded["T"], sign * bounded[column], "o", color=RED, mec="white", ms=7, zorder=3, label=bounded.run[0])
    ax.set(xscale="log", yscale="log", xlabel="number of steps $T$", ylabel=label)
    ax.minorticks_off()


# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.9))
draw_runs(left, "norm", "norm of the weights")
draw_runs(right, "err", r"direction error, $1 - \cos$")
left.plot(bounded["T"], bounded.R, **SHARP)
(ceiling,) = left.plot(bounded["T"], bounded.ceiling, color=GREY, linestyle=":", label="ceiling on the norm")
right.plot(bounded["T"], bounded.sharp_err, **SHARP, label="our bounds on the dots")
right.plot(bounded["T"], bounded.printed_err, **LOOSE, label="printed bound on the dots")
fig.legend(handles=[*right.get_legend_handles_labels()[0], ceiling], loc="outside upper center", ncols=2)
about_dots = f"{two} Each dot is the end of its own run of T steps, at the radius that Theorem 3.2 prescribes."
shows = (
    "The norm of the weights and their error in direction, for gradient descent and for adversarial training (GDAT) "
    "with a fixed radius or one chosen from the run's length."
)
caption = f"{about_dots} The error is 1 - cos of the angle to the separator with the widest margin."
report.figure(fig, "li_theorem_3_2", curves, shows=shows, caption=caption, item=item("Theorem 3.2"))

# %% [markdown]
# The dots climb a straight line, nearly parallel to the ceiling, while the two curves flatten into logarithms. A fixed
# radius can lead for a long time, because the theorem's radius is cautious. The theorem's radius grows with $T$, and
# takes the lead once it exceeds the fixed one. The printed bound on the error is above 1, and so says nothing, up to
# $T = 10^7$.

# %%
fig, ax = plt.subplots(figsize=(8.5, 3.5))
draw_runs(ax, "log L", r"$-\log$ of the clean loss (higher is better)", sign=-1)
ax.plot(bounded["T"], -bounded.sharp_log_L, **SHARP, label="our bound on the dots")
ax.plot(bounded["T"], -bounded.printed_log_L, **LOOSE, label="printed bound on the dots")
fig.legend(loc="outside right center")
shows = (
    "How low the clean loss gets, for gradient descent and for adversarial training (GDAT) with a fixed radius or one "
    "chosen from the run's length."
)
caption = f"{about_dots} A straight line of slope 1/2 means a loss that falls like exp(-const·√T)."
report.figure(fig, "li_corollary_3_2", curves, shows=shows, caption=caption, item=item("Corollary 3.2"))

# %% [markdown]
# The vertical axis is the logarithm of a logarithm, so a straight line of slope $1/2$ means $L = \exp(-\text{const}
# \cdot \sqrt T)$. Only the dots follow one.
#
# Last, we measure the exponents between the two longest runs. The argument above predicts $1/2$ for the norm and for
# $-\log L$, and $-1$ for err, or $-1/2$ for the angle, each with logarithmic corrections.


# %%
def exponents(run, start, end):
    """The slopes on log-log axes of the norm, the error and |log L|."""
    logs = np.log(run[["norm", "err", "log L"]].abs())
    rises = logs.apply(lambda column: np.diff(np.interp(np.log([start, end]), np.log(run["T"]), column))[0])
    return rises / np.log(end / start)


end = plans[-1].T
start = plans[-2].T if len(plans) > 1 else end / 10
rates = pd.DataFrame({"c chosen from T": exponents(bounded, start, end), "fixed c": exponents(fixed, start, end)}).T
report.table(rates.rename_axis("radius"), "li_theorem_3_2_exponents", caption=two, item=item("Theorem 3.2")).round(2)

# %% [markdown]
# ## What this shows, and its limits
#
# The paper's message stands. A radius chosen from $T$ turns the clean loss $1/T$ into $\exp(-\sqrt T)$ and the angle
# $1/\log T$ into $1/\sqrt T$, up to logarithms. A fixed radius, as in Figure 1a, gains many orders of magnitude too.
# One mechanism drives both: the perturbation keeps the gradient large, so the norm grows.
#
# - The radius must be within about $1/\sqrt T$ of the margin, so the margin must be known to that precision. Just above
#   the margin the loss has a finite minimiser, and the norm stops growing.
# - $N = n^{1 + 1/\alpha}$ is astronomical for all but tiny sets. The theorem explains the mechanism; it is no recipe.
# - The baseline is gradient descent with a constant step. Other ways to keep the steps long, such as dividing the
#   gradient by the loss, are not compared here.
# - A tiny exponential loss says nothing more about accuracy: once $L < 1/n$, every sample is classified correctly.
