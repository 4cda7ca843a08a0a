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
# # How do I put my own model through this?
#
# To `advbias`, a model is a function `f(params, x) -> logits` on a batch. That is all it asks, so a model from any JAX
# library needs a line of adapter, or a few for batch norm. This notebook takes three, from Flax Linen, Flax NNX and
# Equinox. It trains them adversarially, measures their kernels, attacks a kernel itself, and audits a centered model.
# `advbias.notebook` only checks the parameters and saves the results, so your own code can do without it.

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
from scipy.sparse.linalg import eigsh
from sklearn.datasets import load_digits

import advbias
from advbias.notebook import Count, Folder, Positive, Radius, Report, Seed, check_parameters, draw

# %% tags=["parameters"]
# Change these first.
eps: Radius = 0.1  # radius of the l_inf attack
epochs: Count = 6  # length of each stage of training
seed: Seed = 0  # draws the split, the weights, the batches and the attacks

# Training and the attacks.
learning_rate: Positive = 0.05  # of the first stage
second_learning_rate: Positive = 0.003  # of the centered stage
ridge: Positive = 0.001  # of the kernel predictor, as a share of the kernel's mean diagonal
audit_steps: Count = 20  # steps in one run of each gradient attack
queries: Count = 200  # points that Square, the audit's random search, tries for each image

# Where things are. Profiles set this.
out: Folder = Path("outputs/quick")  # where figures and tables go

# %%
check_parameters(globals())

# %%
report = Report("23_your_own_model", out)

# %% [markdown]
# ## Data, and how to train
#
# The data are the 8×8 handwritten digits of Alpaydin and Kaynak that scikit-learn ships, with pixels in $[0, 1]$.
# `advbias.train` takes an Optax optimizer, and as its attack any function that turns a batch into the batch to train
# on. Ours is projected gradient descent (PGD): three steps up the loss, which move no pixel by more than `eps`.

# %%
digits, key = load_digits(), jax.random.key(seed)
order = np.random.default_rng(seed).permutation(len(digits.target))
x_all, y_all = (digits.data[order] / 16).astype(np.float32), digits.target[order]
x, y, x_test, y_test = x_all[:1536], y_all[:1536], x_all[-256:], y_all[-256:]

attack = partial(advbias.pgd, eps=eps, norm=math.inf, steps=3, step_size=eps / 2)
train = partial(advbias.train, x=x, y=y, epochs=epochs, key=key, batch_size=64)
first_stage = partial(train, optimizer=optax.sgd(learning_rate, momentum=0.9), attack=attack, record=range(epochs + 1))
about = f"scikit-learn's 8×8 digits, 1,536 training and 256 test images, radius {eps:g}, {epochs} epochs, seed {seed}."

# %% [markdown]
# ## Three adapters
#
# **Flax Linen, with batch norm.** Running statistics are not parameters, so pass them as `state`. `train` then calls
# `f(params, x, state, training)`, with `training` on for updates and off for attacks. Afterwards we freeze each epoch's
# statistics into its `f`, since a model that looks at its whole batch has no kernel.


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


# %% tags=["nbval-ignore-output"]
def frozen(statistics):
    return lambda params, x: with_statistics(params, x, statistics, False)[0]


linen_start = Convolutional().init(key, x[:2], False)
run = first_stage(with_statistics, linen_start["params"], state=linen_start["batch_stats"])
linen = [(frozen(run.states[epoch]), params) for epoch, params in run.checkpoints.items()]

# %% [markdown]
# **Flax NNX.** Split the parameters from the rest of the module, and merge them again inside `f`. **Equinox.** The
# module is its own `params`. It takes one example, so `f` maps it over the batch.


# %% tags=["nbval-ignore-output"]
def merged(params, x):
    return nnx.merge(graph, params, rest)(x)


def batched(module, x):
    return jax.vmap(module)(x)


rngs = nnx.Rngs(seed)
module = nnx.Sequential(nnx.Linear(64, 64, rngs=rngs), nnx.relu, nnx.Linear(64, 10, rngs=rngs))
graph, nnx_start, rest = nnx.split(module, nnx.Param, ...)
starts = {"NNX": (merged, nnx_start), "Equinox": (batched, eqx.nn.MLP(64, 10, width_size=64, depth=2, key=key))}
models = {"Linen": linen}  # For each library, a pair `f, params` for every epoch.
models |= {name: [(f, p) for p in first_stage(f, start).checkpoints.values()] for name, (f, start) in starts.items()}

# %% [markdown]
# ## Another objective
#
# **TRADES** (Zhang et al., 2019) fits the clean images, and asks that an attack change the predicted probabilities $p$
# little. To the cross-entropy $\ell$ it adds their Kullback–Leibler divergence, with the usual weight of 6. Its attack
# climbs that divergence, over the images $x'$ within `eps` of $x$:
#
# $$\ell\big(f(x), y\big) + 6 \max_{x'} \operatorname{KL}\big(p(x) \,\|\, p(x')\big).$$


# %% tags=["nbval-ignore-output"]
def kl(logits, clean):
    return optax.losses.kl_divergence(jax.nn.log_softmax(logits), jax.nn.softmax(clean))


def trades(model, x, attacked, y):
    return (optax.softmax_cross_entropy_with_integer_labels(model(x), y) + 6 * kl(model(attacked), model(x))).mean()


by_trades = {"objective": trades, "attack": lambda model, x, y, key: attack(model, x, model(x), loss=kl, key=key)}
ends = {"PGD": models["NNX"][-1][1], "TRADES": first_stage(merged, nnx_start, **by_trades).params}
options = {"eps": eps, "norm": math.inf, "key": key, "steps": audit_steps, "queries": queries, "targets": 2}
for name, params in ends.items():
    found = advbias.robust_accuracy(partial(merged, params), x_test, y_test, attacks=["apgd-ce"], **options)
    print(f"The NNX network trained by {name}: {found.clean:.1%} clean, and {found.worst_case:.1%} under attack.")

# %% [markdown]
# ## The kernel
#
# The tangent kernel says how much learning from one image changes the logits $f_k$ on another:
#
# $$K(x, x') = \operatorname{mean}_k \nabla_\theta f_k(x) \cdot \nabla_\theta f_k(x').$$
#
# We follow its *effective rank* ([notebook 11](11_kernel_evolution.ipynb)), and its *alignment* with the labels: the
# cosine between $K$ and the matrix that is 1 for each pair of one class, and else 0. With ten equal classes, a
# constant kernel already has $1/\sqrt{10} \approx 0.32$.


# %%
def measures(f, params):
    K, same_class = advbias.empirical_ntk(f, params, x[:100]), np.float64(y[:100, None] == y[:100])
    return {"effective rank": advbias.effective_rank(K), "alignment": 1 - advbias.kernel_distance(K, same_class)}


by_model = {name: pd.DataFrame(measures(*each) for each in run) for name, run in models.items()}
curves, (fig, axes) = pd.concat(by_model, names=["model", "epoch"]), plt.subplots(1, 2, figsize=(7.5, 3))
for ax, measure, ylabel in zip(axes, curves.columns, ["effective rank", "alignment with the labels"], strict=True):
    for name, style in zip(models, ["o-", "s--", "^:"], strict=True):
        ax.plot(curves.loc[name, measure], style, color=draw.COLOURS["adversarial"], markersize=4, label=name)
    ax.set(xlabel="epoch of adversarial training", ylabel=ylabel)
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, handlelength=3)
shows = "How the tangent kernels of three small networks, each from another JAX library, change during adversarial "
shows += "training: their effective rank, and their alignment with the labels."
report.figure(fig, "own_model_kernels", curves, shows=shows, caption=f"Kernels on 100 images. {about}")

# %% [markdown]
# The curves differ because the architectures do.
#
# If a kernel is slow, `kernel_routes` shows how each array of weights is handled. The route `whole` is slow for a
# large array, because it forms that array's full gradient for every image. For more images than a matrix could hold,
# `ntk_operator` multiplies by the kernel without forming it. That is all that SciPy needs for the top eigenvalues.

# %% tags=["nbval-ignore-output"]
print(advbias.kernel_routes(*linen[-1], x))
print(eigsh(advbias.ntk_operator(*models["NNX"][-1], x), k=3, v0=np.ones(len(x)), return_eigenvectors=False).round())

# %% [markdown]
# ## Attacking the kernel itself
#
# A kernel is a classifier too. With one-hot labels $Y$ on the training images $X$, ridge regression predicts
#
# $$h(x) = K(x, X)\, \big(K(X, X) + \lambda I\big)^{-1} Y.$$
#
# Here $\lambda$ is `ridge` times the kernel's mean diagonal. JAX can differentiate both `empirical_ntk` and
# `kernel_predict`, so PGD attacks $h$ as it does any model (Tsilivis and Kempe,
# [arXiv 2210.05577](https://arxiv.org/abs/2210.05577)). The outputs of $h$ are not logits, so PGD climbs another
# loss: the lead of the best wrong class over the true class. For comparison, we also show $h$ the examples that the
# same attack makes on the network.


# %% tags=["nbval-ignore-output"]
def lead(outputs, y):
    is_true = y[:, None] == np.arange(10)
    return outputs.max(axis=1, where=~is_true, initial=-math.inf) - outputs.sum(axis=1, where=is_true)


kernel, X, Y = partial(advbias.empirical_ntk, *models["NNX"][-1]), x[:512], np.eye(10)[y[:512]]
K, test_attack = kernel(X), partial(attack, steps=audit_steps, step_size=2.5 * eps / audit_steps, key=key, loss=lead)


def predictor(images):
    return advbias.kernel_predict(K, Y, kernel(images, X), ridge=ridge * K.diagonal().mean())


sources = {"PGD on the network": partial(*models["NNX"][-1]), "PGD on the predictor": predictor}
shown = {"no attack": x_test} | {name: test_attack(source, x_test, y_test) for name, source in sources.items()}
accuracy = pd.Series({name: 100 * np.mean(predictor(each).argmax(axis=1) == y_test) for name, each in shown.items()})
caption = f"The NNX network's kernel predictor, fitted to 512 images, under PGD-{audit_steps}. {about}"
report.table(accuracy.round(1).rename_axis("attack").to_frame("accuracy (%)"), "own_model_predictor", caption=caption)

# %% [markdown]
# Examples made on the network fool its kernel predictor only in part. The direct attack leaves far fewer images
# standing, so transfer alone would overstate this predictor's robustness. A ReLU network's kernel jumps wherever a unit
# switches, and PGD does not see that, so even the last row is an upper bound.
#
# ## A centered model, and its audit
#
# `centered(f, anchor)` is the model $J(x)(\theta - \theta_0)$, where $J$ is the Jacobian of `f` at the anchor
# $\theta_0$. It keeps the anchor's kernel however long it trains, and the same `train` serves. We call the centered
# model the *child* of that *parent* network. Here each parent had adversarial training, and its child has benign
# training, with no attack.
#
# `robust_accuracy` runs [several attacks](../docs/audit.md), and counts an image only if it survives them all. But a
# centered ReLU model has jumps that its gradient does not show, so the gradient misleads the attacks. That is *gradient
# masking* ([notebook 20](20_robustness_audit.ipynb)). So always pass `surrogates`: similar models, whose gradients the
# attacks follow too. The two surrogates below need no change to your model.


# %% tags=["nbval-ignore-output"]
def audited_child(f, anchor):
    g = advbias.centered(f, anchor)
    params = train(g, anchor, optimizer=optax.sgd(second_learning_rate, momentum=0.9)).params
    guides = {"parent": partial(f, anchor), "difference": partial(advbias.centered_surrogate(f, anchor, 0.3), params)}
    with warnings.catch_warnings(action="ignore", category=advbias.GradientMaskingWarning):
        audit = advbias.robust_accuracy(partial(g, params), x_test, y_test, surrogates=guides, restarts=1, **options)
    return {"no attack": audit.clean, **audit.per_attack, "worst case": audit.worst_case}


table = 100 * pd.DataFrame({name: audited_child(*run[-1]) for name, run in models.items()})
caption = "The adversarial parents' centered children, after benign training. "
caption += f"Audit: {audit_steps} steps a run, {queries} queries. {about}"
report.table(table.round(1).rename_axis("accuracy (%)"), "own_model_audit", caption=caption)

# %% [markdown]
# Quote the worst case. For a number to publish, leave the audit's budget at its defaults, and try several values of the
# surrogate's step, here 0.3. [The audit's page](../docs/audit.md) adds attacks of your own, and curves over the radius.
