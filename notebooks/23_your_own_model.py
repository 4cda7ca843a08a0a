# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How do I put my own model through this?
#
# To `advbias`, a model is a function `f(params, x) -> logits` on a batch. That is all it asks, so a model from any JAX
# library needs a line of adapter, or a few for batch norm. This notebook takes three, from Flax Linen, Flax NNX and
# Equinox, through the main experiment of Loo et al.:
#
# 1. train adversarially, and follow the tangent kernel over the checkpoints;
# 2. freeze the final kernel, and train a centered model on clean data;
# 3. audit that model's robustness.
#
# It ends with an attack of your own, and with accuracy against the radius. All the work is done by `advbias` itself.
# `advbias.notebook` only checks the parameters and saves the figures, so your own code can do without it.

# %%
from __future__ import annotations

import math
import warnings
from functools import partial
from pathlib import Path

import equinox as eqx
import flax.linen as nn
import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from flax import nnx
from sklearn.datasets import load_digits

import advbias
from advbias.notebook import Count, Folder, Positive, Radius, Report, Seed, check_parameters, draw

# %% tags=["parameters"]
# Change these first.
eps: Radius = 0.1  # radius of the l_inf attack
epochs: Count = 6  # length of each stage of training
seed: Seed = 0  # draws the split, the weights, the batches and the attacks

# Training and the audit.
learning_rate: Positive = 0.05  # of the first stage
second_learning_rate: Positive = 0.003  # of the centered stage
audit_steps: Count = 20  # steps in one run of each gradient attack
queries: Count = 200  # points that Square tries for each image

# Where things are. Profiles set this.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())

# %%
report = Report("23_your_own_model", out)

# %% [markdown]
# ## Data, and how to train
#
# The data are the 8×8 handwritten digits of Alpaydin and Kaynak that scikit-learn ships. Inputs are floats, by default
# in $[0, 1]$, and labels are class indices.

# %%
digits = load_digits()
order = np.random.default_rng(seed).permutation(len(digits.target))
x_all, y_all = (digits.data[order] / 16).astype(np.float32), digits.target[order]
x, y, x_test, y_test = x_all[:1536], y_all[:1536], x_all[-256:], y_all[-256:]

# %% [markdown]
# `advbias.train` takes an Optax optimizer, and as its attack any function that turns a batch into the batch to train
# on. Ours is projected gradient descent (PGD): three steps up the loss, which move no pixel by more than `eps`.
# `record` keeps the parameters after every epoch.

# %%
key = jax.random.key(seed)
attack = partial(advbias.pgd, eps=eps, norm=math.inf, steps=3, step_size=eps / 2)
train = partial(advbias.train, x=x, y=y, epochs=epochs, key=key, batch_size=64)
first_stage = partial(train, optimizer=optax.sgd(learning_rate, momentum=0.9), attack=attack, record=range(epochs + 1))

# %% [markdown]
# ## Three adapters
#
# Each ends with a list that holds a pair `f, params` for every epoch.
#
# **Flax Linen, with batch norm.** Running statistics are not parameters: they have no gradient, and no part in the
# kernel. Pass them as `state`, and `train` calls `f(params, x, state, training)`. It turns `training` on for updates
# and off for attacks.


# %%
class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        x = nn.Conv(8, (3, 3))(x.reshape(-1, 8, 8, 1))
        x = nn.relu(nn.BatchNorm(use_running_average=not training, momentum=0.9)(x))
        return nn.Dense(10)(x.reshape(len(x), -1))


def with_statistics(params, x, statistics, training):
    variables = {"params": params, "batch_stats": statistics}
    logits, updated = Convolutional().apply(variables, x, training, mutable=["batch_stats"])
    return logits, updated["batch_stats"]


# %% [markdown]
# After training, each checkpoint's statistics are frozen into its `f`, since a model that looks at its whole batch has
# no kernel.


# %% tags=["nbval-ignore-output"]
def frozen(statistics):
    return lambda params, x: with_statistics(params, x, statistics, False)[0]


linen_start = Convolutional().init(key, x[:2], False)
run = first_stage(with_statistics, linen_start["params"], state=linen_start["batch_stats"])
linen = [(frozen(run.states[epoch]), params) for epoch, params in run.checkpoints.items()]

# %% [markdown]
# **Flax NNX.** Split the parameters from the rest of the module, and merge them again inside `f`.

# %% tags=["nbval-ignore-output"]
rngs = nnx.Rngs(seed)
module = nnx.Sequential(nnx.Linear(64, 64, rngs=rngs), nnx.relu, nnx.Linear(64, 10, rngs=rngs))
graph, nnx_start, rest = nnx.split(module, nnx.Param, ...)


def merged(params, x):
    return nnx.merge(graph, params, rest)(x)


nnx_model = [(merged, params) for params in first_stage(merged, nnx_start).checkpoints.values()]

# %% [markdown]
# **Equinox.** The module is its own `params`; its activation function is recognised as no weight. It takes one example,
# so `f` maps it over the batch.


# %% tags=["nbval-ignore-output"]
def batched(module, x):
    return jax.vmap(module)(x)


equinox_start = eqx.nn.MLP(64, 10, width_size=64, depth=2, key=key)
equinox = [(batched, params) for params in first_stage(batched, equinox_start).checkpoints.values()]
models = {"Linen": linen, "NNX": nnx_model, "Equinox": equinox}

# %% [markdown]
# ## The kernel's evolution
#
# From here on, nothing depends on which library made the model. The tangent kernel of class $k$ says how much learning
# from one image changes that class's logit on another:
#
# $$K^k(x, x') = \nabla_\theta f_k(x) \cdot \nabla_\theta f_k(x').$$
#
# `empirical_ntk` gives one for each class, and their mean is the paper's kernel. We follow how fast it turns (its
# *velocity*), over how many directions it spreads (its *effective rank*), and how well each class's kernel groups that
# class (its *specialization*). [Notebook 11](11_kernel_evolution.ipynb) has the formulas.


# %%
def evolution(checkpoints):
    per_class = [advbias.empirical_ntk(f, params, x[:100], outputs="per_class") for f, params in checkpoints]
    kernels, times = [each.mean(axis=0) for each in per_class], range(len(checkpoints))
    measures = {
        "velocity (distance per epoch)": [np.nan, *advbias.kernel_velocity(kernels, times)],
        "effective rank": [advbias.effective_rank(k) for k in kernels],
        "mean specialization": [np.nanmean(advbias.kernel_specialization(k, y[:100]).diagonal()) for k in per_class],
    }
    return pd.DataFrame(measures, index=pd.Index(times, name="epoch"))


curves = pd.concat({name: evolution(checkpoints) for name, checkpoints in models.items()}, names=["model"])

# %%
images = f"scikit-learn's 8×8 digits, {len(x):,} training and {len(x_test)} test images"
caption = f"{images}, radius {eps:g}, {epochs} epochs a stage, kernels on 100 images, seed {seed}."
fig, axes = plt.subplots(1, 3, figsize=(10.5, 3))
for ax, measure in zip(axes, curves.columns, strict=True):
    for name, style in zip(models, ["o-", "s--", "^:"], strict=True):
        ax.plot(curves.loc[name, measure], style, color=draw.COLOURS["adversarial"], markersize=4, label=name)
    ax.set(xlabel="epoch", ylabel=measure)
axes[0].set_yscale("log")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, handlelength=3)
report.figure(fig, "own_model_kernels", curves, caption=caption)

# %% [markdown]
# The curves differ because the three architectures do, not because the libraries do.
#
# ## Centered training
#
# `centered(f, anchor)` is the model $J(x)(\theta - \theta_0)$, where $J$ is the Jacobian of `f` in its parameters at
# the anchor $\theta_0$. It is again a function of parameters and inputs, so the same `train` serves. Its kernel must be
# the anchor's, however long it trains.


# %% tags=["nbval-ignore-output"]
def centered_child(f, anchor):
    g, optimizer = advbias.centered(f, anchor), optax.sgd(second_learning_rate, momentum=0.9)
    params = train(g, anchor, optimizer=optimizer).params
    kernels = (advbias.empirical_ntk(*model, x[:100], outputs="per_class") for model in ((g, params), (f, anchor)))
    assert advbias.kernel_distance(*kernels) < 1e-8, "a centered model must keep the kernel of its anchor"
    return params


children = {name: centered_child(*checkpoints[-1]) for name, checkpoints in models.items()}

# %% [markdown]
# ## The audit
#
# `robust_accuracy` runs [several attacks](../docs/audit.md), and counts an image only if it survives them all. Most
# follow the model's gradient. But a centered ReLU model jumps where its gradient does not look
# ([notebook 20](20_robustness_audit.ipynb)). So always pass `surrogates`, other models whose gradients the attacks
# follow too. Two need no change to your model: the parent, and the central difference `centered_surrogate`. A larger
# step $h$ in that smooths more jumps, and strays further from the model. No one value is best; we take 0.3.
#
# When another attack beats those that follow the model's own gradient, the audit gives a `GradientMaskingWarning`. The
# table counts these, and we print one.

# %%
options = {"norm": math.inf, "key": key, "steps": audit_steps, "queries": queries, "restarts": 1, "targets": 2}


def audit(f, anchor, params):
    model = partial(advbias.centered(f, anchor), params)
    difference = partial(advbias.centered_surrogate(f, anchor, 0.3), params)
    surrogates = {"parent": partial(f, anchor), "difference": difference}
    with warnings.catch_warnings(action="ignore", category=advbias.GradientMaskingWarning):
        return advbias.robust_accuracy(model, x_test, y_test, eps=eps, surrogates=surrogates, **options)


# %% tags=["nbval-ignore-output"]
audits = {name: audit(*models[name][-1], params) for name, params in children.items()}
rows = {name: {"clean": a.clean, **a.per_attack, "worst case": a.worst_case} for name, a in audits.items()}
table = (100 * pd.DataFrame(rows)).map("{:.1f}".format).rename_axis("accuracy (%)")
table.loc["95% interval"] = ["{:.1f} to {:.1f}".format(*np.multiply(100, a.interval)) for a in audits.values()]
table.loc["signs of masking"] = [str(len(a.warnings)) for a in audits.values()]
print(next((f"{name}: {sign}" for name, a in audits.items() for sign in a.warnings), "No sign of masking."))
report.table(table, "own_model_audit", caption=f"{caption} Audit: {audit_steps} steps a run, {queries} queries.")

# %% [markdown]
# Quote the worst case. It counts an image only if it survives every attack above it.
#
# ## An attack of your own
#
# An attack is a function `attack(model, x, y, key)` that returns a point for each input. If it also has a parameter
# `eps`, it is told the radius. Here is the fast gradient sign method (FGSM), a single step up the loss $\ell$:
#
# $$x' = x + \varepsilon \operatorname{sign} \nabla_x \ell\big(f(x), y\big), \quad \text{clipped to } [0, 1].$$


# %%
def fgsm(model, x, y, key, eps):
    gradient = jax.jit(jax.grad(lambda z: optax.softmax_cross_entropy_with_integer_labels(model(z), y).sum()))
    return np.clip(x + eps * np.sign(gradient(x)), 0, 1)


# %% [markdown]
# `extra_attacks` adds it to the built-in ones, of which `attacks` picks one here. The audit refuses points that lie
# outside the ball or outside $[0, 1]$. We attack the NNX network as its adversarial training left it.

# %% tags=["nbval-ignore-output"]
network = partial(*nnx_model[-1])
both = advbias.robust_accuracy(
    network, x_test, y_test, eps=eps, attacks=["pgd"], extra_attacks={"fgsm": fgsm}, **options
)
print(*(f"{accuracy:.1%} under {name}" for name, accuracy in both.per_attack.items()), sep=", ")

# %% [markdown]
# One step leaves a few more images standing than PGD's many.
#
# ## Accuracy against the radius
#
# `robustness_curve` takes the same options, and audits at each radius in turn. An image that breaks at one radius is
# broken at every larger one, so it is not attacked again, and the curve never rises.

# %% tags=["nbval-ignore-output"]
curve = advbias.robustness_curve(network, x_test, y_test, radii=eps * np.arange(5) / 2, attacks=["pgd"], **options)
pd.DataFrame({"radius": curve.radii, "accuracy (%)": (100 * curve.worst_case).round(1)})

# %% [markdown]
# At radius 0 this is the clean accuracy. The middle row is the radius that the network trained at, and beyond it the
# accuracy falls fast.
#
# ## Limits
#
# * The audit's budget is cut for speed. For a number to publish, leave `steps`, `restarts`, `targets` and `queries` at
#   their defaults, and pass several values of $h$.
# * If you can change your model's activation, add a third surrogate: the same centered model with
#   `advbias.soft_gate_relu` for its ReLU.
# * A PyTorch module has a kernel [through torchax](../docs/pytorch.md). A model that JAX cannot trace can still be
#   [audited](../docs/audit.md#models-that-jax-cannot-trace), by the attacks that need no gradient of it.
# * Dropout must be off in the `f` that you measure or attack, as batch norm must be frozen.
# * A centered model trains at a rate set by its kernel's scale. If `train` warns that it diverged, lower
#   `second_learning_rate`.
