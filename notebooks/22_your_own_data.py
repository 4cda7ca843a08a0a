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
# # How robust can a linear classifier be on your data?
#
# Give this notebook a table with two classes. It finds out whether a hyperplane separates them, and how large a
# perturbation any hyperplane can withstand. Then it trains two classifiers, and measures exactly how robust each is.
# One has benign training: gradient descent with no attack. The other has GDAT, the *gradient descent based adversarial
# training* of [Li et al.](https://arxiv.org/abs/1906.02931)
#
# Put your file beside this notebook, set `path` and `label` below and run all cells. Or run it headless:
#
# ```sh
# advbias run 22 -p path patients.csv -p label diagnosis -p intercept true
# ```
#
# The file may be CSV, TSV, xlsx or NPZ, with one sample in each row. Every column but the label is a feature. If the
# table has no header, give its columns by number: the label's, as in `-p label 9`, and the features', as in
# `-p keep 1-8`. If the file can be read in two ways, the notebook stops and names the parameter that settles it.
# The rules are in the repository's [page on data](../docs/data.md).
#
# With no `path` we use Edgar Anderson's measurements of 50 flowers each of *Iris setosa* and *Iris versicolor*, from
# R. A. Fisher, "The use of multiple measurements in taxonomic problems", 1936. All four features are lengths in
# centimetres, so a perturbation has a plain meaning: a careless hand on the ruler.
#
# **Notation.** Sample $x_i$ has the label $y_i = \pm 1$, and a classifier gives it the score $\theta \cdot x_i + b$.
# The intercept $b$ is 0, as in the paper, unless `intercept` is true. An adversary may move each sample by up to $c$ in
# the $\ell_q$ norm, but cannot touch $b$. The dual norm is $\ell_p$, with $1/p + 1/q = 1$.

# %%
from __future__ import annotations

import sys
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import advbias
from advbias.notebook import (
    Count,
    ExistingFile,
    Exponent,
    Folder,
    Maybe,
    Name,
    Names,
    NonNegative,
    Positive,
    Report,
    Several,
    Tag,
    check_parameters,
    draw,
    iris,
    read_table,
)
from advbias.papers import li

# %% tags=["parameters"]
# Change these first.
path: Maybe[ExistingFile] = None  # a CSV, TSV, xlsx or NPZ file; None takes two species of iris
label: Maybe[Name] = None  # the classes' column, by name or number; in an NPZ file the array, by default y
intercept: bool = False  # give the classifiers an intercept, which is never perturbed
standardize: bool = False  # shift and scale each feature to mean 0 and standard deviation 1

# The adversary, and the training.
qs: Several[Exponent] = [2, "inf"]  # the norms in which samples are perturbed
c_fraction: NonNegative = 0.9  # the training radius, as a share of the margin
c: Maybe[NonNegative] = None  # the training radius in the features' units, in place of c_fraction
steps: Maybe[Count] = None  # the length of each run; None takes a million, or fewer for a large table
step_size: Positive = 0.5  # in units of 1 over the squared length of the longest perturbed sample

# How to read the file. The notebook names the one that it needs.
ignore: Maybe[Names] = None  # columns that are not features, by name, number or range such as 3-5
keep: Maybe[Names] = None  # columns that are features although they look like an index or have no header
separator: Maybe[Name] = None  # the character between cells, or tab or space; None takes the one in most lines
decimal: Maybe[Name] = None  # the decimal mark, a point or a comma, if the file leaves it in doubt
header_row: Maybe[Count] = None  # the header's row, from 1; None takes the row of names that holds the label
no_header: bool = False  # the first row is a sample, even if it could be a header
sheet: Maybe[Name] = None  # the workbook's sheet; None takes the one that holds the label
encoding: Name = "utf-8"  # that of a CSV or TSV file

# Where things go.
run_name: Maybe[Tag] = None  # ends the names of the outputs; None takes the file's name and a digest of its data
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())
if path is None and label is not None:
    raise ValueError("parameter label names a column of your file, so set path too")

# %% [markdown]
# ## The table
#
# Check the summary against what you know of the file. Whatever the reader left out is listed under it. Such notes,
# and any advice below, go to stderr, so that a headless run shows them in the terminal.


# %%
def say(text, file=None):
    print(textwrap.fill(text, 110), file=file)


def advise(text):
    say(text, sys.stderr)


# %%
options = dict(ignore=ignore, keep=keep, decimal=decimal, header_row=header_row, sheet=sheet, encoding=encoding)
table = read_table(path, label, no_header=no_header, separator=separator, **options) if path else iris()
y, (n, d) = table.y, table.X.shape
report = Report("22_your_own_data", out, setting=run_name or table.tag)
pd.set_option("display.html.use_mathjax", False)  # A $ in a name is a dollar sign.

# %%
sizes = [f"{(y == sign).sum():,} of '{name}' ({sign:+})" for sign, name in zip((-1, 1), table.classes, strict=True)]
print(f"{table.source}: {n:,} samples, {' and '.join(sizes)}.")
print(f"{d:,} features: {', '.join(table.features[:12])}{', …' * (d > 12)}")
for note in table.notes:
    advise(note)
if table.notes:
    report.table(pd.DataFrame({"note": table.notes}), "own_notes", caption=f"Notes on reading {table.source}.")

# %% [markdown]
# A ball treats all features alike, so a radius means something only if they share a unit. If yours do not, set
# `standardize`. Radii are then measured in standard deviations, and the origin moves to the mean of the samples.

# %%
varies, spreads = np.ptp(table.X, axis=0) > 0, table.X.std(axis=0)
centre, unit = (table.X.mean(axis=0), np.where(varies, spreads, 1)) if standardize else (np.zeros(d), np.ones(d))
X = (table.X - centre) / unit

units = "standard deviations" if standardize else "the file's units" if path else "cm"
contents = f"{n:,} samples of {d:,} features, {' and '.join(sizes)}"
data = f"Data: {table.source}, {contents}; in {units}; {'with an' if intercept else 'no'} intercept."

# %%
if not varies.any():
    raise ValueError(f"{table.source}: all samples are the same point, so there is nothing to learn")
if not standardize and (ratio := spreads.max() / spreads[varies].min()) > 30:
    advise(f"One feature spreads {ratio:,.0f} times as widely as another. Consider `standardize`.")

# %% [markdown]
# ## Is it separable?
#
# The data is separable if some classifier has $y_i(\theta \cdot x_i + b) > 0$ for every sample. That does not depend
# on the features' units, so we put them all on one scale first, where the solver sees best.


# %%
def is_separable(with_intercept):
    shifted = X - with_intercept * np.median(X, axis=0)
    largest = abs(shifted).max(axis=0)
    try:
        advbias.max_margin(shifted / np.where(largest > 0, largest, 1), y, intercept=with_intercept)
    except ValueError:  # It finds no positive margin.
        return False
    return True


# %%
separable = is_separable(intercept)
kind = "hyperplane" if intercept else "hyperplane through the origin"
if separable:
    say(f"The data is separable: a {kind} has each class on its own side.")
else:
    advise(f"The data is not separable: no {kind} has each class on its own side.")
    if not intercept and is_separable(True):
        advise("A hyperplane that misses the origin does separate it. Set `intercept` to true to use one.")
    if clashes := {x.tobytes() for x in X[y > 0]} & {x.tobytes() for x in X[y < 0]}:
        advise(f"{len(clashes):,} point(s) occur under both labels, and no classifier of any kind can separate those.")
    advise(
        "So there is no margin and no robust SVM, and the theorems of Li et al. do not apply. What still does: the "
        "adversarial loss is convex, gradient descent and GDAT run as before, and their robust accuracy is exact."
    )

# %% [markdown]
# ## Margins, and the radii that they allow
#
# By Hölder's inequality, the $\ell_q$ distance from a sample to the wrong side of a hyperplane is
#
# $$\rho_i = \frac{y_i(\theta \cdot x_i + b)}{\|\theta\|_p},$$
#
# which is negative if the sample is there already. The **margin** $\gamma_q$ is the largest $\min_i \rho_i$ of any
# classifier. No linear classifier withstands a radius of $\gamma_q$ on every sample.


# %%
def norm(v, q):
    largest = abs(v).max() or 1  # Dividing by it keeps a high power from overflowing.
    return largest * np.linalg.norm(v / largest, q)


def dual(q):
    return np.inf if q == 1 else 1 / (1 - 1 / q)


def distances(theta, b, q):
    """ρ_i for each sample. With θ = 0, no move changes the answer."""
    scores, length = y * (X @ theta + b), norm(theta, dual(q))
    return scores / length if length > 0 else np.where(scores > 0, np.inf, -np.inf)


# %% [markdown]
# `advbias.max_margin` finds the classifier that attains the margin.


# %%
def solved(problem, *arguments, **options):
    """The solution, or None if the solver finds no positive margin."""
    try:
        return problem(*arguments, intercept=intercept, **options)
    except (ValueError, RuntimeError):
        return None


widest = {q: solved(advbias.max_margin, X, y, q) if separable else None for q in qs}

# %% [markdown]
# We need not take the solver's word. The margin that we report is one that its classifier attains, so the true margin
# is no smaller. And a minimum is at most any weighted mean, so weights $a_i \ge 0$ with sum 1 give a ceiling:
#
# $$\gamma_q \le \Big\|\sum_i a_i y_i x_i\Big\|_q.$$
#
# With an intercept, each class must get half of the weight, so that $b$ cancels. The solver's dual weights should make
# the ceiling meet the margin.
#
# Equal weights give a second radius that matters, $\bar\gamma_q$. With an intercept it is half the distance between
# the class means. It measures how hard the samples pull the classifier away from $\theta = 0$. From $c = \bar\gamma_q$
# on, the adversary cancels that pull, and the adversarial loss is least at $\theta = 0$. Training then **collapses** to
# a classifier that ignores its input, so we call $\bar\gamma_q$ the collapse radius.


# %%
def ceiling(a, q):
    totals = 2 * np.where(y > 0, a[y > 0].sum(), a[y < 0].sum()) if intercept else a.sum()
    return float(norm((a / totals * y) @ X, q))


limits = pd.DataFrame({"separable": separable}, index=pd.Index(qs, name="q"))
limits["margin"] = [distances(m.direction, m.intercept, q).min() if m else np.nan for q, m in widest.items()]
limits["margin at most"] = [ceiling(m.weights, q) if m else np.nan for q, m in widest.items()]
limits["collapse radius"] = [ceiling(np.ones(n), q) for q in qs]

# %% [markdown]
# We train at the share `c_fraction` of the margin, unless `c` is given. Where there is no margin, half of the collapse
# radius stands in for it.

# %%
margins = limits.assign(c=c_fraction * limits.margin.fillna(limits["collapse radius"] / 2) if c is None else c)
radius = margins.c.to_dict()
report.table(margins, "own_margins", caption=data)
print(f"In {units}:", margins.reset_index().to_string(index=False, float_format="{:.5g}".format, na_rep="-"), sep="\n")

# %% [markdown]
# Where `margin` and `margin at most` agree, the margin is certain.
#
# ## The robust SVM
#
# Below the margin, the balls around the two classes can still be separated. The robust support vector machine (SVM)
# does so with the most room to spare:
#
# $$g = \max_{\|\theta\|_2^2 + (b/R)^2 = 1}\; \min_i\; y_i(\theta \cdot x_i + b) - c\|\theta\|_p.$$
#
# Without $b$, Li et al. show that this is the direction that GDAT tends to. They scale the data into the unit ball, and
# so do we: $R$ is the length of the longest sample. The intercept is the weight of one more feature, a constant of size
# $R$ that no adversary moves. Gradient descent treats it like any other weight, which is why it counts in the 2-norm
# here, although a textbook SVM leaves it free.

# %%
R = np.linalg.norm(X, axis=1).max()
svms = {q: solved(advbias.robust_svm, X / R, y, c=radius[q] / R, q=q) if widest[q] else None for q in qs}

# %% [markdown]
# The radius decides what training can achieve. The next cell says which case is yours.


# %%
def outlook(q):
    """What to expect of GDAT at its radius."""
    gamma, collapse = margins.margin[q], margins["collapse radius"][q]
    if svms[q]:
        g = R * svms[q].margin
        return f"radii below {gamma:.5g} are usable. At c = {radius[q]:.5g} the robust SVM has g = {g:.3g} to spare."
    if separable and not radius[q] >= gamma * (1 - 1e-6):
        return "beside the largest feature, the room that c leaves is too thin for the solver. Try `standardize`."
    if collapse <= 1e-12 * R:
        return "the samples' pulls on θ = 0 cancel, so no training moves it. A hyperplane has nothing to learn here."
    if radius[q] >= collapse:
        return (
            f"c = {radius[q]:.5g} is at or above the collapse radius {collapse:.5g}, so there is no robust SVM. GDAT "
            "hovers around θ = 0, and the direction in which it happens to stop means nothing. Lower the radius."
        )
    cause = f"c = {radius[q]:.5g} is at or above the margin {gamma:.5g}" if separable else "the data has no margin"
    return (
        f"{cause}, so there is no robust SVM: every classifier loses some sample. GDAT still lowers the adversarial "
        "loss, which now trades samples against each other. Its robust accuracy need not beat gradient descent's."
    )


# %%
for q in qs:
    (say if svms[q] else advise)(f"q = {q:g}: {outlook(q)}")

# %% [markdown]
# ## GDAT beside gradient descent
#
# The worst perturbation lowers every sample's signed score by $c\|\theta\|_p$. So GDAT is gradient descent, from 0, on
#
# $$A(\theta, b) = \frac1n \sum_i \exp\big(-y_i(\theta \cdot x_i + b) + c\|\theta\|_p\big),$$
#
# and $c = 0$ gives the clean loss $L$ and benign training, which the figures label "gradient descent". The theorems'
# step sizes are too cautious for real data. All runs share a step size that suits the curvature of the exponential:
# `step_size` over the squared length of the longest perturbed sample.

# %%
longest = 1 + max(radius[q] / R * d ** max(0, 1 / 2 - 1 / q) for q in qs)
eta = step_size / (longest**2 + intercept)
T = steps or int(np.clip(2e10 / X.size, 1000, 1_000_000))


# %%
def train(c, q):
    record = li.log_spaced(T, 60)
    return advbias.gdat(X / R, y, c=c / R, q=q, step_size=eta, steps=T, record=record, intercept=intercept)


benign = train(0, 2)
runs = {q: {"gradient descent": benign, "GDAT": train(radius[q], q)} for q in qs}
trained = f"{data} {T:,} steps of size {eta:.3g} in the unit ball."
print(f"{T:,} steps of size {eta:.3g}, on the data divided by R = {R:.4g}.")

# %% [markdown]
# [Notebook 03](03_l2_speedup.ipynb) finds that GDAT pulls ahead only after about $R^2/(\eta g^2)$ steps of size $\eta$.
# A shorter run shows the beginning of training, and says little about its limit.

# %%
for q in qs:
    if svms[q] and (needed := 1 / (eta * svms[q].margin ** 2)) > T:
        advise(f"q = {q:g}: GDAT needs about {needed:.1g} steps to pull ahead. Raise `steps`, or lower the radius.")
if separable and benign.log_clean_loss[-1] > -np.log(n):
    advise("Gradient descent has not yet brought the loss below 1/n, which would ensure that it separates the data.")

# %% [markdown]
# Along each run we follow the clean loss, the run's own margin $\min_i \rho_i$, and its direction error
# $1 - \cos$ against the robust SVM. Where there is no robust SVM, we follow the norm of $\theta$ instead.


# %%
def intercepts(run):
    return run.intercept if intercept else np.zeros(len(run.t))


def course(run, q):
    rows = pd.DataFrame({"t": run.t, "log10 L": run.log_clean_loss / np.log(10)})
    rows["norm"] = np.linalg.norm(run.theta, axis=1)
    rows["margin"] = [distances(theta, R * b, q).min() for theta, b in zip(run.theta, intercepts(run), strict=True)]
    if svms[q]:
        limit = np.append(svms[q].direction, svms[q].intercept)
        err = li.direction_error(np.column_stack([run.theta, intercepts(run)]), limit)
        rows["log10 err"] = np.log10(np.maximum(err, 1e-12))  # The solver's direction is no more precise.
    return rows


courses = pd.concat(course(run, q).assign(q=q, run=name) for q in qs for name, run in runs[q].items())

# %%
STYLES = {
    "gradient descent": {"color": draw.COLOURS["benign"]},
    "GDAT": {"color": draw.COLOURS["adversarial"]},
    "robust SVM": {"color": draw.COLOURS["bound"], "linestyle": "--"},
    "max margin": {"color": draw.COLOURS["guide"], "linewidth": 4, "alpha": 0.5, "zorder": 1},
}
RADIUS = {"color": draw.COLOURS["bound"], "linestyle": ":", "linewidth": 1, "label": "training radius $c$"}


# %%
def draw_courses(q, left, middle, right):
    for name, rows in courses[courses.q == q].groupby("run", sort=False):
        left.plot(rows.t, rows["log10 L"], label=name, **STYLES[name])
        middle.plot(rows.t, rows.margin, **STYLES[name])
        right.plot(rows.t, rows["log10 err" if svms[q] else "norm"], **STYLES[name])
    left.set(xscale="log", ylabel=r"$\log_{10}$ of the loss", title=f"{draw.norm_label(q)}: clean loss")
    middle.set(ylabel=f"margin ({units})", title=f"{draw.norm_label(q)}: the classifier's margin")
    if svms[q]:
        right.set(ylabel=r"$\log_{10} (1 - \cos)$", title=f"{draw.norm_label(q)}: direction error to the robust SVM")
    else:
        right.set(ylabel=r"$\|\theta\|_2$", title=f"{draw.norm_label(q)}: length of the weights")


# %%
def draw_levels(q, ax):
    if widest[q]:
        ax.axhline(margins.margin[q], label=r"the data's margin $\gamma_q$", **STYLES["max margin"])
        if (courses.margin[(courses.q == q) & (courses.t == T)] > 0).all():  # Early, negative margins flatten the rest.
            ax.set_ylim(0, 1.1 * max(margins.margin[q], radius[q]))
    ax.axhline(radius[q], **RADIUS)


# %% tags=["nbval-ignore-output"]
fig, axes = plt.subplots(len(qs), 3, figsize=(10.5, 2.7 * len(qs) + 0.3), sharex=True, squeeze=False)
for q, row in zip(qs, axes, strict=True):
    draw_courses(q, *row)
    draw_levels(q, row[1])
for ax in axes[-1]:
    ax.set_xlabel("iteration $t$")
    ax.xaxis.minorticks_off()
fig.legend(handles=[*axes[0, 0].lines, *axes[0, 1].lines[2:]], loc="outside upper center", ncols=4)
shows = "The loss, margin and error in direction of a linear classifier during benign training (gradient descent) and "
shows += "adversarial training (GDAT), with one row for each norm of attack."
report.figure(fig, "own_training", courses, shows=shows, caption=trained)

# %% [markdown]
# A run is robust on every sample once its margin passes the dotted line. On the irises, GDAT's clean loss falls far
# faster than that of gradient descent, and it closes in on the robust SVM. On your data, curves that are still moving
# at the right edge ask for more `steps`.
#
# ## Exact robust accuracy
#
# A sample survives every perturbation of radius $r$ exactly if $\rho_i > r$. So for a linear classifier we need no
# attack, and one pass over the data gives the robust accuracy at all radii:
#
# $$\mathrm{accuracy}(r) = \frac1n \,\#\{i : \rho_i > r\}.$$
#
# A score of exactly 0 counts as an error.


# %%
def classifiers(q):
    """Each one's θ and b, for the features in their own units."""
    ends = {name: (run.theta[-1], R * intercepts(run)[-1]) for name, run in runs[q].items()}
    if svms[q]:
        ends["robust SVM"] = svms[q].direction, R * svms[q].intercept
    if widest[q]:
        ends["max margin"] = widest[q].direction, widest[q].intercept
    return ends


# %%
def accuracy(rho, r):
    return 1 - np.searchsorted(np.sort(rho), r, side="right") / n


fitted = {(q, name): classifier for q in qs for name, classifier in classifiers(q).items()}
rhos = {(q, name): distances(theta, b, q) for (q, name), (theta, b) in fitted.items()}

# %% [markdown]
# As a check, we carry out the attack. Each sample moves a distance $c$ in the direction that hurts it most, which is
# $-y_i\delta$ for
#
# $$\delta_j \propto \mathrm{sign}(\theta_j)\,|\theta_j|^{p-1}, \qquad \|\delta\|_q = c.$$


# %%
def worst_move(theta, q):
    delta = np.sign(theta) * (abs(theta) / (abs(theta).max() or 1)) ** (dual(q) - 1)
    return radius[q] * delta / (norm(delta, q) or 1)


# %% [markdown]
# Samples with $\rho_i > c$ must survive and the others must fall, apart from ties within rounding.

# %%
for (q, name), (theta, b) in fitted.items():
    move = worst_move(theta, q)
    survives = y * ((X - np.outer(y, move)) @ theta + b) > 0
    tied = abs(rhos[q, name] - radius[q]) <= 1e-9 * (R + radius[q])
    assert norm(move, q) <= radius[q] * (1 + 1e-9)
    assert (tied | (survives == (rhos[q, name] > radius[q]))).all()
    assert name != "robust SVM" or survives.all()

# %% [markdown]
# They do. Here is each classifier's accuracy on the clean samples, and at the training radius.

# %%
results = pd.DataFrame(
    [(q, name, radius[q], rho.min(), *accuracy(rho, [0, radius[q]])) for (q, name), rho in rhos.items()],
    columns=["q", "classifier", "c", "margin", "clean accuracy", "robust accuracy at c"],
)
report.table(results, "own_classifiers", caption=trained)
print(results.to_string(index=False, formatters={"margin": "{:.3g}".format}, float_format="{:.5g}".format))


# %%
def draw_accuracy(q, ax):
    """Draw each classifier's curve, and return their numbers."""
    far = max(1.25 * margins["collapse radius"][q], 1.25 * radius[q]) or R
    r, curves = np.union1d(np.linspace(0, far, 400), [radius[q]]), []
    for name in classifiers(q):
        curves.append(pd.DataFrame({"q": q, "classifier": name, "radius": r, "accuracy": accuracy(rhos[q, name], r)}))
        ax.plot(r, 100 * curves[-1].accuracy, label=name, **STYLES[name])
    ax.axvline(radius[q], **RADIUS)
    ax.set(xlabel=f"{draw.norm_label(q)} radius $r$ ({units})", xlim=(0, far), ylim=(-2, 102))
    return pd.concat(curves)


# %% tags=["nbval-ignore-output"]
fig, axes = plt.subplots(1, len(qs), figsize=(4.2 * len(qs) + 2, 3.3), sharey=True, squeeze=False)
curves = pd.concat(map(draw_accuracy, qs, axes[0]))
axes[0, 0].set_ylabel("robust accuracy (% of the samples)")
fig.legend(handles=max((ax.lines for ax in axes[0]), key=len)[:], loc="outside right center")
shows = "The exact share of the training samples that each linear classifier gets right under every attack, "
shows += "as the attack's radius grows."
report.figure(fig, "own_robust_accuracy", curves, shows=shows, caption=trained)

# %% [markdown]
# On separable data, each curve leaves 100% at its classifier's margin, and the max-margin classifier's does so last.
# Beyond that point the order may change: a margin speaks for the worst sample only. For $q = 2$ and no intercept, the
# robust SVM is the max-margin classifier, at every radius.
#
# ## Which features does each classifier use?
#
# An $\ell_\infty$ adversary moves every feature at once, which lowers each score by $c\|\theta\|_1$. So every weight
# has a cost, and training drops a feature that helps by less than it costs. That adversary thus favours classifiers
# with few features. An $\ell_2$ adversary has no such preference. We scale each classifier to $\|\theta\|_2 = 1$, and
# show up to ten features with the largest weights.

# %%
weights = pd.DataFrame({"feature": [*table.features, "(intercept)"], "centre": [*centre, 0], "unit": [*unit, 1]})
for (q, name), (theta, b) in fitted.items():
    weights[f"{name}, q = {q:g}"] = np.append(theta, b) / (norm(theta, 2) or 1)
heaviest = weights.iloc[:d, 3:].abs().max(axis=1).nlargest(10).index.sort_values()
report.table(weights.loc[heaviest].drop(columns=["centre", "unit"]), "own_largest_weights", caption=trained)


# %%
def draw_weights(q, ax):
    for k, name in enumerate(classifiers(q)):
        places = np.arange(len(heaviest)) + 0.2 * k - 0.1 * (len(classifiers(q)) - 1)
        bars = weights.loc[heaviest, f"{name}, q = {q:g}"]
        ax.barh(places, bars, height=0.2, color=STYLES[name]["color"], label=name)
    ax.axvline(0, color=draw.COLOURS["guide"], linewidth=0.6)
    ax.set(xlabel=r"weight $\theta_j / \|\theta\|_2$", title=f"{draw.norm_label(q)} perturbations")


# %% tags=["nbval-ignore-output"]
inches = (3.6 * len(qs) + 3.2, 1.2 + 0.45 * len(heaviest))
fig, axes = plt.subplots(1, len(qs), figsize=inches, sharey=True, squeeze=False)
for q, ax in zip(qs, axes[0], strict=True):
    draw_weights(q, ax)
names = [name if len(name) <= 32 else f"{name[:20]}…{name[-11:]}" for name in weights.feature[heaviest]]
axes[0, 0].set_yticks(range(len(names)), names, parse_math=False)  # A $ in a name is a dollar sign.
axes[0, 0].invert_yaxis()
fig.legend(handles=max((ax.containers for ax in axes[0]), key=len), loc="outside right center")
shows = (
    "The weight that each linear classifier gives to the most used features, with one panel for each norm of attack."
)
report.figure(fig, "own_weights", weights, shows=shows, caption=trained)

# %% [markdown]
# A positive weight speaks for the class $+1$. The CSV file saved beside this figure has every weight and the
# intercept. To score a new sample, subtract `centre` from each feature, divide by `unit`, and take the weighted sum.
#
# ## Limits
#
# - **Every accuracy here is on the training samples.** It says what a hyperplane can fit, not how it will generalise.
#   With more features than samples, almost any labelling is separable, even a random one.
# - The adversary may move a sample anywhere in its ball, also to a negative length or to half a category.
# - A margin hangs on a few samples, and one wrong label can remove it. The exponential loss is as sensitive: on data
#   that is not separable, a far outlier can outweigh all other samples.
# - For $q = \infty$, a weight that should be 0 hops around it by about a step. Over thousands of features the hops add
#   up and cost GDAT some of its margin; a smaller `step_size` shrinks them.
# - "Not separable" means that the solver finds no margin above $10^{-9}$ of the rescaled features' range.
# - The theorems have no intercept and take smaller steps. These runs illustrate them, and
#   [notebook 05](05_lq_implicit_bias.ipynb) checks them.
