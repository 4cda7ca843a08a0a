"""A stored result is reused for as long as its revision stands, so the same revision must give the same numbers.

When a kind's results change on purpose, raise its revision and add the new entry that the failure prints to
`golden.json`. Never edit an entry: stores that hold that revision would go on serving the old results.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from advbias.notebook.work.tasks import Task
from advbias.papers.li import two_digits
from advbias.papers.loo.audits import Audited, Line, Surrogates, WorstCase
from advbias.papers.loo.checkpoints import checkpoint
from advbias.papers.loo.kernels import Distance, Eigenvectors, Evolution

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_bytes())


def attacked(tiny):
    """Results on images show a change of attack only if the model gets many right, and the attacks break only some."""
    s = replace(tiny, eps=0.02, train_size=256, test_size=64, width=8, epochs=4, second_epochs=2)
    accuracy, surrogates = s.accuracy(s.child(s.parent("benign", 0), "centered")), Surrogates(5, (0.1,))
    return (
        accuracy,
        Audited(accuracy.examples, surrogates, queries=20),
        Audited(accuracy.examples, surrogates, matched=True),
        WorstCase(accuracy.examples, surrogates, queries=20),
    )


def examples_of_each_kind(s):
    benign, adversarial = (s.parent(training, 0) for training in ("benign", "adversarial"))
    child, surrogates = s.child(benign, "centered", "adversarial"), Surrogates(5, (0.1,))
    others = [s.child(benign, name, batch_norm="standard") for name in ("standard", "linearized", "centered_sgd")]
    deeper, madry = replace(s, stages=2, activation="silu"), replace(s, clean_update=False)
    examples = s.accuracy(child).examples
    return [
        *(benign, adversarial, s.control(0), child, s.child(benign, "centered", "adversarial", gate_slope=5), *others),
        *(deeper.parent("benign", 0), madry.parent("adversarial", 0), examples, *attacked(s)),
        *(s.kernel(benign), s.kernel(others[1]), Distance(s.kernel(benign), s.kernel(adversarial))),
        *(Evolution(benign.run, (0, 1, 2), s.sample), Eigenvectors(benign, s.sample, 3, 2, 5, 0.02)),
        Line(child, examples, surrogates, 32),
    ]


def observed(task, store):
    """Of a checkpoint, what training changed: beside the weights themselves that would be too small to notice."""
    result = task.use(store)
    if task.kind != "checkpoint":
        return result
    start = (task.needs() or [checkpoint(task.run, 0)])[0].use(store)
    return {name: result[name] - start[name] for name in result if name not in ("diverged", "state/updates")}


def summary(results):
    """For each group of arrays, the sum of its sizes and a weighted one that notices a change of order or sign."""
    groups = {}
    for number, result in enumerate(results):
        for name, array in result.items():
            groups.setdefault(f"{number} {name.partition('/')[0]}", []).extend(np.nan_to_num(array).ravel())
    sums = {name: (np.abs(v, dtype=float).sum(), np.cos(np.arange(len(v))) @ v) for name, v in groups.items()}
    return {name: [float(f"{number:.6g}") for number in pair] for name, pair in sums.items()}


def check(name, results):
    found = summary(results)
    assert name in GOLDEN, f"add to golden.json: {json.dumps({name: found})}"
    assert found.keys() == GOLDEN[name].keys(), f"{name} gives other arrays: raise its revision"
    for group, (size, weighted) in GOLDEN[name].items():
        # Machines round float32 differently, and now and then that flips the sign of one pixel's gradient.
        expected = pytest.approx([size, weighted], abs=2e-3 * size)
        assert found[group] == expected, f"{name} gives another {group}: raise its revision"


@pytest.mark.parametrize("kind", sorted({each.kind for each in (*Task.__subclasses__(), WorstCase)} - {"two_digits"}))
def test_a_revision_still_gives_its_numbers(tiny, shared, kind):
    tasks = [task for task in examples_of_each_kind(tiny) if task.kind == kind]
    revisions = {name: number for task in tasks for name, number in task.spec()["revisions"].items()}
    name = ", ".join(f"{name} {number}" for name, number in sorted(revisions.items()))
    check(name, [observed(task, shared) for task in tasks])


def test_each_attack_behind_the_golden_numbers_breaks_some_images_and_not_all(tiny, shared):
    accuracy, *audits = (task.use(shared) for task in attacked(tiny))
    survivors = [accuracy["robust"], *(each for audit in audits for name, each in audit.items() if name != "clean")]
    assert all(0 < each.sum() < accuracy["clean"].sum() for each in survivors if each.ndim)


def test_the_revision_of_two_digits_still_gives_its_numbers(tiny, shared):
    images = tiny.source.images().only([2, 9]).subset(64, 16)
    attacks = [None, two_digits.Ascent(2, 1.0, 2, 0.3)]
    runs = [two_digits.Trial(4, 0, 2, attack, learning_rate=1e-3, batch_size=16) for attack in attacks]
    check(f"two_digits {two_digits.Curves.revision}", [two_digits.learning_curves(run, images, shared) for run in runs])
