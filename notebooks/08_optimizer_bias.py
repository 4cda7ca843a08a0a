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
# # Does the optimizer's bias help on new data?
#
# Many linear classifiers fit the same samples, and an optimizer ends at one of them. That preference is its **implicit
# bias**. Li et al. say where gradient descent ends when it trains against an adversary
# ([notebook 05](05_lq_implicit_bias.ipynb)). They do not ask whether that is a good place for samples that it has not
# seen. Here we train against one adversary with three optimizers, and compute each one's error on new, attacked data.
#
# This is a small replication of an experiment by Tsilivis, Frank, Srebro and Kempe
# ([arXiv 2406.04981](https://arxiv.org/abs/2406.04981)). They find where each optimizer ends, and that gradient
# descent's bias can cost much robustness on new data. We could read only parts of their paper, so our sizes differ, and
# no verdict here is on their claims. Before them, Faghri et al. ([arXiv 2102.08868](https://arxiv.org/abs/2102.08868))
# showed that the optimizer decides which attack a linear model resists even in benign training, which uses no attack.
# And Lyu and Zhu ([ICLR 2022](https://openreview.net/forum?id=l8It-0lE5e7)) derive the bias of adversarial training for
# deep networks whose outputs scale with their weights. Of those two papers we have read the abstracts.

# %%
from __future__ import annotations

import math
from itertools import product
from pathlib import Path

import cvxpy as cp
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special, stats

import advbias
from advbias.notebook import Count, Folder, NonNegative, Report, Several, check_parameters, draw, show_published

# %% tags=["parameters"]
# Change these first.
samples: Count = 64  # training samples in the main case
c: NonNegative = 0.04  # the adversary may change each feature by this much, in training and in testing
dimension: Count = 128  # features
relevant: Count = 4  # of those, how many the sparse teacher uses

# The sweeps.
sample_sizes: Several[Count] = [16, 32, 128]  # further numbers of samples, at the radius c
radii: Several[NonNegative] = [0, 0.02, 0.07, 0.1]  # further radii, at the main number of samples
draws: Count = 3  # data sets for each case, from the seeds 0, 1, ...
steps: Count = 20000  # updates in one run

# Where things are. Profiles set this.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())

# %%
report = Report("08_optimizer_bias", out)

# %% [markdown]
# ## The data
#
# Each feature is a standard Gaussian. A **teacher**, a unit vector $w$, gives the label $y = \operatorname{sign}(w
# \cdot x)$. The **sparse** teacher weighs a few features equally and ignores the rest. The **dense** one weighs all.

# %%
USED = {"sparse": min(relevant, dimension), "dense": dimension}
TEACHERS = {name: (np.arange(dimension) < count) / math.sqrt(count) for name, count in USED.items()}


def draw_data(teacher, n, seed):
    X = np.random.default_rng(seed).normal(size=(n, dimension))
    return X, np.sign(X @ TEACHERS[teacher])


# %% [markdown]
# ## Three descents
#
# An adversary that may change each feature by $c$ lowers the score $y\, x \cdot \theta$ by $c\|\theta\|_1$. So we
# minimise $L(\theta) = \operatorname{mean}_i \exp(c\|\theta\|_1 - y_i x_i \cdot \theta)$. Let $g$ be its gradient.
# **Steepest descent** takes the step along which $L$ falls fastest, and that depends on how we measure a step:
#
# | Descent | Norm $r$ | Step |
# |---|---|---|
# | gradient | 2 | $-\eta\, g$ |
# | sign | $\infty$ | $-\eta\, \lVert g \rVert_1 \operatorname{sign}(g)$, which moves all weights equally |
# | coordinate | 1 | $-\eta\, g_j e_j$ for the largest $\lvert g_j \rvert$, which moves one weight |
#
# Each step size $\eta$ is the inverse of a bound on the loss's curvature at the start, in that norm.

# %%
NORMS = {"gradient": 2, "sign": math.inf, "coordinate": 1}


def trained(X, y, c, descent):
    H = X.T @ X / len(X)
    largest = np.linalg.eigvalsh(H)[-1]
    curvature = {"gradient": largest, "sign": dimension * largest, "coordinate": H.diagonal().max()}[descent]
    run = advbias.gdat(X, y, c=c, q=math.inf, descent=descent, step_size=1 / curvature, steps=steps, record=[steps])
    return run.theta[0]


# %% [markdown]
# ## Where each one ends
#
# By Tsilivis et al., each descent heads for the classifier with the widest **robust margin** in its own norm. Finding
# that **limit** is a convex problem, which CVXPY solves with no descent at all:
#
# $$\max_{\|\theta\|_r \le 1} \; \min_i \; y_i x_i \cdot \theta - c\|\theta\|_1.$$


# %%
def margin(theta, X, y, c, r):
    return ((y * (X @ theta)).min() - c * abs(theta).sum()) / np.linalg.norm(theta, r)


def limit(X, y, c, r):
    theta = cp.Variable(dimension)
    widest = cp.Maximize(cp.min((y[:, None] * X) @ theta) - c * cp.norm1(theta))
    best = cp.Problem(widest, [cp.norm(theta, r) <= 1]).solve(solver=cp.CLARABEL)
    return theta.value if best > 1e-6 else np.full(dimension, np.nan)  # With too large a c, nothing fits.


# %% [markdown]
# The table gives each descent's margin in each norm, as a share of the widest margin in that norm. A descent's share in
# its own norm approaches 1, but only as fast as the logarithm of the steps grows. Even so, each norm's largest share
# already belongs to that norm's own descent.

# %% tags=["nbval-ignore-output"]
X, y = draw_data("sparse", samples, seed=0)
ends = {descent: trained(X, y, c, descent) for descent in NORMS}
widest = {r: margin(limit(X, y, c, r), X, y, c, r) for r in NORMS.values()}
shares = {f"norm {r:g}": {name: margin(end, X, y, c, r) / widest[r] for name, end in ends.items()} for r in widest}
pd.DataFrame(shares).round(2)

# %% [markdown]
# ## The exact error on new data
#
# The **robust test error** is the chance that the adversary can flip a new sample: $y\, x \cdot \theta \le
# c\|\theta\|_1$. We need no test set for it. The score $y\, x \cdot \theta / \|\theta\|_2$ has a skew-normal
# distribution, whose skew depends on the cosine $\rho$ between $\theta$ and the teacher. With $\Phi$ the normal
# distribution function and $T$ Owen's function,
#
# $$\text{error} = \Phi(\tau) - 2\,T\Big(\tau, \frac{\rho}{\sqrt{1 - \rho^2}}\Big), \qquad
# \tau = \frac{c\|\theta\|_1}{\|\theta\|_2}.$$


# %%
def robust_error(theta, teacher, c):
    unit = theta / np.linalg.norm(theta)
    tau, angle = c * abs(unit).sum(), np.arcsin(np.clip(unit @ TEACHERS[teacher], -1, 1))
    return 100 * (special.ndtr(tau) - 2 * special.owens_t(tau, np.tan(angle)))


# %% [markdown]
# So a classifier can lose in two ways: by pointing away from the teacher, or by spreading its weight over many
# features, which makes $\tau$ large. We check the formula by attacking fresh samples.

# %% tags=["nbval-ignore-output"]
fresh, end = draw_data("sparse", 20000, seed=draws), ends["gradient"]
ball = {"eps": c, "norm": math.inf, "bounds": None, "attacks": ["pgd"], "steps": 5, "restarts": 1, "batch_size": 4096}
audit = advbias.robust_accuracy(lambda x: x @ end, *fresh, key=jax.random.key(0), **ball)
exact, attacked = robust_error(end, "sparse", c), 100 * (1 - audit.worst_case)
assert abs(exact - attacked) < 4 * 50 / math.sqrt(20000), "the formula is over four standard errors from the attack"
print(f"Robust test error: {exact:.1f}% by the formula, and {attacked:.1f}% under attack.")

# %% [markdown]
# ## Every case
#
# From the main case we vary the number of samples, and then the radius. A run `fits` if no attack flips any of its
# training samples. Beside each run's `error` stands the error of its limit.
#
# The main case also gets a control, which we added after the first run. We repeat each descent with benign training,
# and test it under the same attack. The `gain` is the error after benign training less that after adversarial training.


# %%
def outcome(teacher, n, radius, seed, descent):
    X, y = draw_data(teacher, n, seed)
    end, best = trained(X, y, radius, descent), limit(X, y, radius, NORMS[descent])
    case = {"teacher": teacher, "samples": n, "radius": radius, "seed": seed, "descent": descent}
    errors = {"error": robust_error(end, teacher, radius), "limit's error": robust_error(best, teacher, radius)}
    if (n, radius) == (samples, c):
        errors["gain"] = robust_error(trained(X, y, 0, descent), teacher, c) - errors["error"]
    return case | errors | {"fits": margin(end, X, y, radius, 2) > 0}


CASES = sorted({(n, c) for n in (samples, *sample_sizes)} | {(samples, radius) for radius in radii})
runs = pd.DataFrame(outcome(t, *case, s, d) for t, case, s, d in product(TEACHERS, CASES, range(draws), NORMS))


# %%
def half_width(values):  # Of Student's 95% interval for the mean.
    return stats.t.ppf(0.975, len(values) - 1) * values.sem()


columns = {"error": ("error", "mean"), "error ±": ("error", half_width), "share that fits": ("fits", "mean")}
columns |= {"gain": ("gain", "mean"), "gain ±": ("gain", half_width)}
columns |= {"limit's error": ("limit's error", lambda errors: errors.mean(skipna=False))}
means = runs.groupby(["teacher", "samples", "radius", "descent"], sort=False).agg(**columns).reset_index()
about = (
    f"{dimension} Gaussian features, of which the sparse teacher uses {USED['sparse']}; an ℓ∞ adversary; "
    f"{steps:,} steps; {draws} seeds. The main case has {samples} samples and radius {c:g}."
)


# %%
COLOURS = {
    "gradient": draw.COLOURS["linearized"],
    "sign": draw.norm_colour(math.inf),
    "coordinate": draw.norm_colour(1),
}


def draw_sweep(ax, rows, across, teacher):
    for descent, own in rows.groupby("descent", sort=False):
        colour, x = COLOURS[descent], own[across]
        ax.plot(x, own.error, "o-", ms=3.5, color=colour, label=f"{descent} descent")
        ax.fill_between(x, own.error - own["error ±"], own.error + own["error ±"], color=colour, alpha=0.2, lw=0)
        ax.plot(x, own.error.where(own["share that fits"] < 0.5), "o", ms=5, color=colour, mfc="white", zorder=3)
        ax.plot(x, own["limit's error"], "--", color=colour, lw=0.9)
    ax.plot([], "--", color=draw.COLOURS["guide"], lw=0.9, label="a descent's limit")
    own_error = [robust_error(TEACHERS[teacher], teacher, radius) for radius in own.radius]
    ax.plot(x, own_error, ":", color=draw.COLOURS["bound"], lw=1.2, label="the teacher itself")
    ax.set_xscale("log" if across == "samples" else "linear")
    ax.set_xticks(x, [f"{each:g}" for each in x])
    ax.minorticks_off()


# %% tags=["nbval-ignore-output"]
fig, axes = plt.subplots(2, 2, figsize=(8, 5.8), sharex="col", sharey=True)
for (left, right), (teacher, rows) in zip(axes, means.groupby("teacher", sort=False), strict=True):
    draw_sweep(left, rows[rows.radius == c], "samples", teacher)
    draw_sweep(right, rows[rows.samples == samples], "radius", teacher)
    left.set(title=f"{teacher} teacher, radius {c:g}", ylabel="robust test error (%)")
    right.set(title=f"{teacher} teacher, {samples} samples")
left.set(xlabel="training samples"), right.set(xlabel="radius of the adversary")
fig.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=5)
shows = "A linear classifier's exact error on new, attacked samples after adversarial training by three optimizers, "
shows += "when the labels depend on few features (top) or on all (bottom)."
key = "At a hollow point, most runs do not fit their attacked training samples. Bands are 95% intervals."
report.figure(fig, "optimizer_bias", means.round(3), shows=shows, caption=f"{key} {about}")

# %% tags=["nbval-ignore-output"]
main = means[(means.samples == samples) & (means.radius == c)].drop(columns=["samples", "radius"])
caption = (
    f"The main case's robust test error in percent, and the gain from adversarial training, with 95% intervals. {about}"
)
report.table(main.set_index(["teacher", "descent"]).round(2), "optimizer_bias", caption=caption)

# %% [markdown]
# With the sparse teacher the optimizer matters greatly, and far more than whether it trains against the adversary.
# Coordinate descent keeps its weight on few features, as that teacher does, and errs least. With the dense teacher the
# order reverses as the radius grows: gradient descent leads at small radii, and coordinate descent at large ones.
#
# An error can exceed 50%, since the adversary flips a sample near the boundary whichever side it lies on. And at a
# large radius the trained classifiers beat the dense teacher itself, because the teacher spreads its weight the most.
#
# ## Verdicts
#
# We wrote three hypotheses before the run, the first of them after one trial. Each says that some differences in error
# are positive. A difference compares runs on the same data set. A hypothesis is `supported` if the 95% intervals of all
# its differences lie above zero, and `not supported` if one lies below.


# %% tags=["nbval-ignore-output"]
def excess(teacher, worse, better, radius=c):
    own = runs[(runs.teacher == teacher) & (runs.samples == samples) & (runs.radius == radius)]
    errors = own.pivot(index="seed", columns="descent", values="error")
    return errors[worse] - errors[better]


def judge(claim, differences):
    found = pd.DataFrame(differences).agg(["mean", half_width]).T
    evidence = "; ".join(f"{name}: {mean:+.1f} ± {half:.1f} points" for name, mean, half in found.itertuples())
    rule = {"supported": found["mean"] > found.half_width, "contradicted": (found["mean"] < -found.half_width).any()}
    report.finding("The optimizer's bias", claim, evidence=f"{evidence}.", caption=about, seeds=draws, **rule)


lead = excess("sparse", "gradient", "coordinate")
both = {"gradient less coordinate": lead, "sign less gradient": excess("sparse", "sign", "gradient")}
judge("With a sparse teacher, coordinate descent errs less than gradient descent, and that less than sign.", both)
reversed_lead = {"coordinate less gradient": excess("dense", "coordinate", "gradient")}
judge("With a dense teacher, gradient descent errs less than coordinate descent.", reversed_lead)
if c > 0 and 0 in radii:
    growth = {"lead at the main radius less that at 0": lead - excess("sparse", "gradient", "coordinate", radius=0)}
    judge("With a sparse teacher, an adversary in both training and testing widens coordinate descent's lead.", growth)

# %% [markdown]
# ## Limits
#
# * Coordinate descent can stall. $\|\theta\|_1$ has a kink at zero, and near the largest radius that can be fitted,
#   every step may go to pushing unused weights back and forth across it. The dashed limits do not depend on that.
# * The classifiers are linear, the labels have no noise, and the adversary is $\ell_\infty$. We ran no network.
#
# ## The published run
#
# The `laptop` profile has more data sets, more steps and one more sample size.

# %%
show_published("08_optimizer_bias", "optimizer_bias")
