"""A run's weights at one epoch. Training towards it saves its progress every epoch, and resumes from there."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from tqdm import tqdm

from advbias.models import Pure
from advbias.nets.loop import Loop, Snapshot, batches_in, check_finite, cross_entropy, is_key
from advbias.nets.resnet import Tree
from advbias.notebook.work.ingredients import shapes_of
from advbias.notebook.work.store import Arrays, Store
from advbias.notebook.work.tasks import Cost, Task, describe
from advbias.papers.loo import second_stage
from advbias.papers.loo.retraining import warn_of_retraining
from advbias.papers.loo.runs import Run, kept_epochs, sgd, with_soft_gates


@dataclass(frozen=True)
class Weights:
    """A checkpoint, loaded. `anchor` is None under standard dynamics."""

    run: Run
    anchor: Tree | None
    params: Tree
    state: Tree

    def model(self, gate_slope: float = 0.0) -> Pure:
        """`model(x) -> logits`, under the run's own dynamics."""
        settings = with_soft_gates(self.run.net, gate_slope), self.run.dynamics
        return Pure(second_stage.logits, settings, (self.anchor, self.params, self.state))

    def tangent(self) -> tuple[Partial, Tree]:
        """An `f` and `params` of the plain network that have this model's tangent features."""
        fixed = self.run.dynamics in ("linearized", "centered")
        f = Partial(partial(_frozen, self.run.net), self.state)
        return f, self.anchor if fixed and self.anchor else self.params


def _frozen(net: Any, state: Tree, params: Tree, x: jax.Array) -> jax.Array:
    return net(params, x, state, False)[0]


@dataclass(frozen=True)
class Checkpoint(Task):
    """Make one with `checkpoint`."""

    run: Run
    epoch: float
    trains_on: bool = field(default=False, compare=False)  # A child that keeps its progress, for a later epoch.

    kind = "checkpoint"
    revision = 1

    @classmethod
    def forewarn(cls, to_compute: Sequence[Task], store: Store) -> None:
        parents = [task for task in to_compute if isinstance(task, cls) and task.epoch and not task.run.spawn]
        warn_of_retraining(
            dict.fromkeys(task.run for task in parents if not task.has_begun(store)), cls.revision, store
        )

    def needs(self) -> tuple["Checkpoint", ...]:
        return (checkpoint(*self.run.spawn),) if self.run.spawn else ()

    def chain(self) -> Run:
        return self.run

    def turn(self) -> tuple[float, ...]:
        """In order, but a parent's usual epochs come after the rest. The last of them leaves the others on its way."""
        is_usual = not self.run.spawn and self.epoch in kept_epochs(self.epoch + 1)[:-1]
        return (1, -self.epoch) if is_usual else (0, self.epoch)

    def kept(self) -> tuple[float, ...]:
        """The epochs whose checkpoints are stored on the way to this one."""
        return (self.epoch,) if self.run.spawn else kept_epochs(self.epoch)

    def cost(self) -> Cost:
        copies = len(self.kept()) + (0 if self.run.spawn else 2)  # A parent also keeps its progress, with momentum.
        size = 4 * sum(leaf.size for leaf in jax.tree.leaves(_like(self.run)))
        return Cost(self.run.net, self.run.data, self.epoch * self.run.passes_per_epoch(), copies * size)

    def load(self, store: Store) -> Weights:
        params, state = _unnamed(self.use(store), _like(self.run)).values()
        anchor = None if self.run.dynamics == "standard" else self.needs()[0].load(store).params
        return Weights(self.run, anchor, params, state)

    def compute(self, store: Store) -> Arrays:
        run, (x, y), start = self.run, self.run.data.load(), self._start(store)
        loop, total = _loop(start), batches_in(self.epoch, run.per_epoch)
        first, saved = loop.start(start.params, start.state), store.read("progress", self._progress_spec())
        furthest = 0 if saved is None else int(saved["done"])
        if saved is not None and furthest <= total:
            first = _resumed(saved, first)
        key = jax.random.fold_in(jax.random.key(run.seed), 2 * run.order + 1 + (run.spawn is not None))
        on_the_way = [(batches_in(t, run.per_epoch), checkpoint(run, t)) for t in self.kept()[:-1]]
        snapshots = loop.run(first, x, y, key, total)
        before = first.done - 1  # The first snapshot is the start, and no new batch.
        for now in tqdm(snapshots, "training", total, leave=False, mininterval=5, initial=before, delay=120):
            due = [each for done, each in on_the_way if done == now.done and not each.is_stored(store)]
            if due or now.done % run.per_epoch == 0 or now.done == total:
                check_finite((now.weights, now.state))
                for each in due:
                    store.write(each.kind, each.spec(), {**_named(_kept(now)), "diverged": False})
                if now.done > furthest:  # Training again to an earlier epoch must not set the run back.
                    store.write("progress", self._progress_spec(), _named(_resumable(now)))
        return _named(_kept(now))

    def progress(self, store: Store) -> float:
        """The epoch from which training towards this checkpoint would resume."""
        saved = store.read("progress", self._progress_spec())
        done = 0 if saved is None else int(saved["done"]) / self.run.per_epoch
        return done if done <= self.epoch else 0

    def has_begun(self, store: Store) -> bool:
        return store.path("progress", self._progress_spec()).exists()

    def tidy(self, store: Store) -> None:
        if self.run.spawn and not self.trains_on:  # A parent's progress stays, so that it can train for longer.
            store.path("progress", self._progress_spec()).unlink(missing_ok=True)

    def _start(self, store: Store) -> Weights:
        run = self.run
        if run.spawn:
            parent = self.needs()[0].load(store)
            return Weights(run, None if run.dynamics == "standard" else parent.params, parent.params, parent.state)
        return Weights(run, None, *first_weights(run))

    def _progress_spec(self) -> dict[str, Any]:
        return {**describe(self.run), "revision": self.revision}


def first_weights(run: Run) -> tuple[Tree, Tree]:
    x = run.data.load()[0]
    batch = np.random.default_rng(run.seed).permutation(len(x))[: run.batch_size]
    return run.net.init(jax.random.key(run.seed), x[batch])


def checkpoint(run: Run, epoch: float) -> Checkpoint:
    return Checkpoint(run.untrained() if epoch == 0 and not run.spawn else run, float(epoch))


def _loop(start: Weights) -> Loop:
    run, adversary = start.run, start.run.adversary
    updates_statistics = run.batch_norm == "standard"

    def forward(params: Tree, state: Tree, x: jax.Array, training: bool) -> tuple[jax.Array, Tree]:
        return second_stage.forward(
            run.net, run.dynamics, start.anchor, params, state, x, training and updates_statistics
        )

    optimizer = run.optimizer.value if run.optimizer else sgd(run.learning_rate)
    benign = Loop(forward, optimizer, run.batch_size, run.loss or cross_entropy)
    if adversary is None:
        return benign

    def perturb(params: Tree, state: Tree, x: np.ndarray, y: np.ndarray, key: jax.Array) -> Any:
        return adversary.attack(replace(start, params=params, state=state).model(adversary.gate_slope), x, y, key=key)

    # In the authors' second stage, only the clean update may move the statistics.
    frozen = run.spawn is not None and adversary.clean_update
    return replace(benign, perturb=perturb, clean_update=adversary.clean_update, freeze_attacked=frozen)


def _like(run: Run) -> Tree:
    return dict(zip(("params", "state"), shapes_of(run.net, run.data.source.shape), strict=True))


def _kept(now: Snapshot) -> Tree:
    return {"params": now.weights, "state": now.state}


def _resumable(now: Snapshot) -> Tree:
    return {**_kept(now), "done": now.done, "momentum": now.memory}


def _resumed(saved: Arrays, like: Snapshot) -> Snapshot:
    parts = _unnamed(saved, _resumable(like))
    return Snapshot(int(parts["done"]), parts["params"], parts["state"], parts["momentum"])


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(path): jax.random.key_data(leaf) if is_key(leaf) else leaf for path, leaf in leaves}


def _unnamed(arrays: Arrays, like: Any) -> Any:
    def leaf(path: Any, old: Any) -> Any:
        new: Any = arrays[_name(path)]
        return jax.random.wrap_key_data(new, impl=jax.random.key_impl(old)) if is_key(old) else new

    return jax.device_put(jax.tree.map_with_path(leaf, like))
