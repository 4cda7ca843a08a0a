"""Users' stores open only while each task keeps its key. These keys are those of format 1: never edit one."""

from dataclasses import replace

from advbias.notebook.work.store import Store
from advbias.notebook.work.tasks import Task
from advbias.papers.li import two_digits
from advbias.papers.loo.audits import Audited, Line, Surrogates
from advbias.papers.loo.kernels import Distance, Eigenvectors, Evolution

KEYS = {
    "untrained": "checkpoint/fcba5fcd4a901284b7d9ae66",
    "parent": "checkpoint/dd4884e66743806c56cd4f36",
    "control": "checkpoint/2f6b9cf82719d4757539ce43",
    "smooth, one update": "checkpoint/06d7a103767b7ffc424af103",
    "child": "checkpoint/1dd467125620fbe9147e8515",
    "child with moving statistics": "checkpoint/490f344679e7eb5d8dacfcdf",
    "examples": "examples/24f1aa796d40601f7d35c1eb",
    "accuracy": "accuracy/6f20d7de37056782dce05515",
    "audit": "audit/fb7424d02bd02b1fa9a8b252",
    "worst case": "worst_case/6aa9ec574462718e0e219a7a",
    "line": "line/4bc0dda7de279bc8f8a0d1e6",
    "kernel": "kernel/9f3e9b8d6595cffed8230e99",
    "distance": "distance/550005f6ecca199c4bdbc408",
    "evolution": "evolution/f0ea84aa93d279c03922be08",
    "eigenvectors": "eigenvectors/1df8aa7c725685043bc89142",
}


def tasks(s):
    benign, adversarial = (s.parent(training, 0) for training in ("benign", "adversarial"))
    child, surrogates = s.child(benign, "centered", "adversarial", gate_slope=5), Surrogates(5, (0.1,))
    accuracy = s.accuracy(child)
    return {
        "untrained": s.anchor("initial", 0),
        "parent": adversarial,
        "control": s.control(0),
        "smooth, one update": replace(s, activation="silu", clean_update=False).parent("adversarial", 1),
        "child": child,
        "child with moving statistics": s.child(adversarial, "centered_sgd", batch_norm="standard", learning_rate=1e-4),
        "examples": accuracy.examples,
        "accuracy": accuracy,
        "audit": Audited(accuracy.examples, surrogates, 1, 2, 200),
        "worst case": s.worst_case(s.child(benign, "probe", epoch=0.5), 5, [0.1], targets=2, queries=200),
        "line": Line(child, accuracy.examples, surrogates, 32),
        "kernel": s.kernel(benign),
        "distance": Distance(s.kernel(benign), s.kernel(adversarial)),
        "evolution": Evolution(benign.run, (0, 0.5, 2), s.sample),
        "eigenvectors": Eigenvectors(benign, s.sample, 3, 2, 5, 0.02),
    }


def key(path):
    return f"{path.parent.name}/{path.stem}"


def test_each_kind_of_task_keeps_its_key(tiny, tmp_path):
    named = tasks(tiny)
    assert {name: key(Store(tmp_path).path(task.kind, task.spec())) for name, task in named.items()} == KEYS
    kinds = {
        each.kind
        for each in (*Task.__subclasses__(), *Audited.__subclasses__())
        if each.__module__.startswith("advbias.")
    }
    assert {task.kind for task in named.values()} == kinds - {"two_digits"}  # That has its own test below.


def test_a_parents_progress_keeps_its_key(tiny, tmp_path):
    tiny.parent("benign", 0, 1).get(Store(tmp_path))
    assert [key(path) for path in tmp_path.glob("progress/*")] == ["progress/8e42fefeafe881076538fd99"]


def test_a_learning_curve_keeps_its_key(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(two_digits, "train_curves", lambda *arguments: {"diverged": True})
    run = two_digits.Trial(4, 0, 2, two_digits.Ascent(float("inf"), 0.1, 20, 0.01))
    two_digits.learning_curves(run, tiny.source.images().only([2, 9]).subset(64, 16), Store(tmp_path))
    assert [key(path) for path in tmp_path.glob("*/*.safetensors")] == ["two_digits/0df65d7439a92cfca220d118"]
