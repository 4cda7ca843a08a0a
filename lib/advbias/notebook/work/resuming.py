"""Training through a store. A run's key leaves its length out, so a longer run goes on from a shorter one's end."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from advbias import batches
from advbias._engine.compiling import compiled_for_each_shape
from advbias.nets.job import History, Job, Stage, Training
from advbias.notebook.work import entries, keys


class StoredRun:
    """Its entries are `KEY-N` after N batches, `KEY-progress` at the last whole epoch, and `KEY-diverged`.

    With `keep`, a recorded epoch has only what that returns and the state, in `KEY-N-DIGEST`.
    """

    def __init__(self, job: Job, folder: Path, about: dict[str, Any]) -> None:
        (self.key, self._monitored), start = _key(job), job.start.weights
        self.job, self.folder = job, folder
        if job.stop:
            job.stop = partial(_once_an_epoch, job.stop, {})
        self.about = about | {"start": keys.digest(start)[:8]}
        self._kept_shapes: Any
        kept, self._kept_shapes = keys.traced(job.kept, start) if job.keep else ("", None)
        self._suffix = kept and f"-{kept[:8]}"
        self._kept = compiled_for_each_shape(job.kept)  # Retraced, even a jitted `keep` would compile for each run.

    def training(self) -> Training:
        last = self._finished()
        due = {epoch: done for done in self._recorded(last) for epoch in self.job.due[done]}
        checkpoints, states = (_Lazy(due, partial(self._checkpoint, part)) for part in range(2))
        return self.job.result(last, checkpoints, states)

    def _finished(self) -> Stage:
        if (last := self._end()) and not self._missing(last):
            return last
        with entries.lock(self.folder, self.key):
            while (missing := self._missing(last := self._end())) or last is None:
                before = self._places(), self._within()
                self._train(missing)
                if before == (self._places(), self._within()):
                    raise RuntimeError(f"training added nothing to {self._path('*')}; delete those files")
        return last

    def _end(self) -> Stage | None:
        """Where the job ends, if that is stored. `stop` changes no step, so the stored history says where it stops."""
        job = self.job
        if job.stop and (furthest := self._latest()):
            for epochs in range(1, min(furthest.done - furthest.diverged, job.total) // job.per_epoch + 1):
                if job.stop({name: each[:epochs] for name, each in job.history(furthest).items()}):
                    job.total = epochs * job.per_epoch
                    break
        if last := self._read(job.total):
            return last
        return self._read("diverged") if self._within() <= job.total else None

    def _recorded(self, last: Stage | None) -> list[int]:
        end = self.job.total if last is None else last.done
        is_sound = not (last and last.diverged) or self._path(f"{end}{self._suffix}").exists()
        return [done for done in self.job.due if done < end or (done == end and is_sound)]

    def _missing(self, last: Stage | None) -> list[int]:
        lacking = [done for done in self._recorded(last) if not self._path(f"{done}{self._suffix}").exists()]
        return sorted({*lacking, *([self.job.total] if last is None else [])})

    def _train(self, missing: list[int]) -> None:
        """From the nearest entry, through the missing ones, up to the next that is stored."""
        job, furthest = self.job, self._latest()
        start = self._latest(missing[0]) or job.start
        later = min((done for done in self._stored() if done > start.done), default=np.inf)
        until = max(done for done in missing if done < later)
        for stage in job.run(start):
            if furthest and start.done < furthest.done:
                self._refuse_another_network(stage, furthest)
            if stage.diverged:
                return self._write("diverged", stage)
            if stage.done in missing and stage.done in job.due:
                self._record(stage)
            if stage.done >= until:
                break
            if stage.done % job.per_epoch == 0 and stage.done > (furthest.done if furthest else 0):
                self._write("progress", stage)
        if (stage.done == job.total or stage.done < until) and not self._path(stage.done).exists():
            self._write(stage.done, stage)  # The end, which `stop` may have brought forward.
        if entries.about(self._path("progress")).get("batches", np.inf) <= stage.done and stage.done in self._stored():
            self._path("progress").unlink(missing_ok=True)

    def _refuse_another_network(self, stage: Stage, furthest: Stage) -> None:
        """Other hardware rounds otherwise, and training amplifies that. A table must not mix the two networks."""
        count = min(stage.done, furthest.done)
        if not np.allclose(stage.scores[:count, 1], furthest.scores[:count, 1], 1e-3, 1e-5, equal_nan=True):
            raise RuntimeError(
                f"the store lacks epoch {stage.done / self.job.per_epoch:g} of this run, and training it again gives "
                "another network than the later checkpoints are from, as other hardware or another number of cores "
                f"does. To train it all anew, use another store or delete {self._path('*')}"
            )

    def _record(self, stage: Stage) -> None:
        if self.job.keep is None:
            return self._write(stage.done, stage)
        arrays = entries.named({"kept": self._kept(stage.weights), "state": stage.state})
        entries.write(self._path(f"{stage.done}{self._suffix}"), arrays, self._about(stage))

    def _checkpoint(self, part: int, done: int) -> Any:
        """The parameters or what was kept of them, which is part 0, or the state."""
        while (arrays := entries.found(self._path(f"{done}{self._suffix}"))) is None:
            self._finished()
        name, like = ("kept", self._kept_shapes) if self.job.keep else ("params", self.job.start.weights)
        found = entries.unnamed(arrays, {name: like, "state": self.job.state})
        return found["state"] if part else found[name] if self.job.keep else self.job.parameters(found[name])

    def _path(self, place: int | str) -> Path:
        return entries.path_of(self.folder, "train", f"{self.key}-{place}")

    def _places(self) -> set[str]:
        return {path.stem.partition("-")[2] for path in self._path("").parent.glob(self._path("*").name)}

    def _stored(self) -> list[int]:
        return [int(place) for place in self._places() if place.isdigit()]

    def _within(self) -> float:
        """The fewest batches in which this run is known to diverge."""
        return entries.about(self._path("diverged")).get("within", np.inf)

    def _latest(self, at_most: float = np.inf) -> Stage | None:
        """Without a limit, the stage that diverged counts too."""
        others = ["progress", "diverged"] if at_most == np.inf else ["progress"]
        places: list[tuple[float, int | str]] = [(done, done) for done in self._stored()]
        places += [(entries.about(self._path(name)).get("batches", -1), name) for name in others]
        in_order = (place for done, place in sorted(places, key=lambda each: -each[0]) if done <= at_most)
        return next(filter(None, map(self._read, in_order)), None)

    def _read(self, place: int | str) -> Stage | None:
        if (arrays := entries.found(self._path(place))) is None:
            return None
        monitored = {name: arrays[f"monitor/{name}"] for name in self._monitored if f"monitor/{name}" in arrays}
        found, scores = entries.unnamed(arrays, _parts(self.job.start)), arrays["scores"]
        stage = Stage(len(scores), found["params"], found["state"], found["optimizer"], scores, monitored)
        return replace(stage, diverged=place == "diverged")

    def _write(self, place: int | str, stage: Stage) -> None:
        arrays = entries.named({**_parts(stage), "scores": stage.scores, "monitor": stage.monitored})
        entries.write(self._path(place), arrays, self._about(stage))

    def _about(self, stage: Stage) -> dict[str, Any]:
        """A child's `start` is its parent's `weights`."""
        where = {"epoch": stage.done / self.job.per_epoch, "batches": stage.done}
        if stage.diverged:  # It may be the next batch's attack that failed.
            where["within"] = min(stage.done + 1, self.job.total)
        return self.about | where | {"weights": keys.digest(stage.weights)[:8], "diverged": stage.diverged}


@dataclass(frozen=True)
class _Lazy(Mapping):
    """A hundred checkpoints of a large network would not fit in memory, so each is read when it is asked for."""

    batches: dict[float, int]
    load: Callable[[int], Any]

    def __getitem__(self, epoch: float) -> Any:
        return self.load(self.batches[epoch])

    def __contains__(self, epoch: object) -> bool:
        return epoch in self.batches

    def __iter__(self) -> Iterator[float]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)

    def __repr__(self) -> str:
        return f"<stored epochs {list(self)}>"


def _parts(stage: Stage) -> dict[str, Any]:
    return {"params": stage.weights, "state": stage.state, "optimizer": stage.memory}


def _once_an_epoch(stop: Callable[[History], bool], answers: dict[int, bool], history: History) -> bool:
    """A rule may count the epochs without a gain, so it is asked as `train` asks it: once for each, in order."""
    if (epochs := len(history["epoch"])) not in answers:
        answers[epochs] = bool(stop(history))
    return answers[epochs]


def _key(job: Job) -> tuple[str, list[str]]:
    """The key, and the monitor's names. The programs are traced at the sizes of the real batches, the last one too."""
    start, examples, programs = job.start, batches.size(job.x), list[Any]()
    names: list[str] = []
    for size in sorted({min(job.batch_size, examples), examples % job.batch_size} - {0}):
        x, y = job.loop.in_order(batches.rows((job.x, job.y), slice(size)))
        if augment := job.augment:
            augmented, shapes = keys.traced(lambda key, x, y: augment(key, job.loop.in_order((x, y))[0]), job.key, x, y)
            programs, x = [*programs, augmented], jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)
        text, (_, state, *_) = keys.traced(job.loop.update, start.weights, start.state, start.memory, x, x, y)
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, start.state):
            raise keys.Opaque("the state changes its shape in training; start it in the shape that f returns")
        programs.append(text)
        if job.attack:
            programs.append(keys.of_attack(job.attack, lambda w, x: job.model(*w)(x), (start.weights, job.state), x, y))
    if job.monitor:
        monitor = job.monitor
        text, found = keys.traced(lambda *both: monitor(lambda x: job.model(*both)(x)), start.weights, job.state)
        names = list(found) if isinstance(found, Mapping) else []
        programs += [text, sorted(names)]
    clean_update = bool(job.attack and job.clean_update)
    return keys.key_of(programs, _parts(start), job.x, job.y, job.key, job.batch_size, clean_update), names
