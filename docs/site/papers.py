"""The numbered items of the two papers: what each shows, at what scale, and what the paper reports of it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources

AUTHORS = {"li": "Li et al.", "loo": "Loo et al."}
NUMBERED = re.compile(r"(?:Figure|Table|Theorem|Lemma|Corollary|Proposition|Definition|Remark) (?:\w\.)?\d+[ab]?")
NO_VALUE = "We have no published value."
# The main text of Loo et al. is not among our sources.
RECONSTRUCTED = {("loo", each) for each in (*(f"Figure {k}" for k in range(1, 6)), "Table 1", "Table 2")}


@dataclass(frozen=True)
class Item:
    paper: str
    name: str
    notebook: str  # Its number.
    shows: str
    result: str = NO_VALUE
    scale: str = ""  # The paper's. The records of Loo et al.'s items state it themselves.

    @property
    def figure_name(self) -> str:
        """What a notebook on Li et al. calls its figure of this item."""
        return re.sub(r"\W", "_", f"{self.paper} {self.name}".lower())

    @property
    def is_statement(self) -> bool:
        return not self.name.startswith(("Figure", "Table"))


def _li_figures() -> Iterator[Item]:
    networks = "widths 4,096, 16,384 and 65,536"
    larger = "a speed-up that grows with the radius, at every width"
    for name, notebook, shows, words, scale in (
        (
            "1a",
            "03",
            "Loss, direction error and norm of ℓ2 GDAT and of gradient descent",
            "that GDAT is far ahead in clean loss, direction and norm",
            "the same four points, c = 0.95 and 25,000 steps",
        ),
        (
            "1b",
            "05",
            "GDAT with q = 1000 and with q = ∞",
            "that the two behave alike",
            "the same four points, c = 0.5 and 500,000 steps",
        ),
        (
            "2",
            "07",
            "Training loss and accuracy of MNIST networks, with and without an adversary",
            "a speed-up that shrinks with the width",
            networks,
        ),
        ("3", "07", "Training curves of MNIST networks at three ℓ∞ radii", larger, networks),
        ("4", "07", "Test curves of MNIST networks at three ℓ∞ radii", larger, networks),
    ):
        yield Item("li", f"Figure {name}", notebook, shows, f"It reports {words}. {NO_VALUE}", scale)


def _li_statements() -> Iterator[Item]:
    for name, notebook, says in (
        ("Definition 3.1", "01", "The ℓq margin and its separator"),
        ("Proposition 3.1", "01", "The adversarial loss has a minimiser at a radius above the margin, and none below"),
        ("Lemma 3.1", "02", "Each ℓ2 step makes progress along the max-margin direction"),
        ("Corollary 3.1", "02", "The iterates of ℓ2 GDAT stay away from the origin"),
        ("Theorem 3.1", "02", "The adversarial loss of ℓ2 GDAT falls to zero"),
        ("Lemma 3.2", "02", "The iterates stay near the max-margin axis"),
        ("Lemma 3.3", "02", "The norm of the iterates grows without end"),
        ("Theorem 3.2", "03", "With the radius chosen from the number of steps, the direction converges fast"),
        ("Corollary 3.2", "03", "With the radius chosen from the number of steps, the clean loss falls fast"),
        ("Definition 3.2", "04", "The robust SVM"),
        ("Remark 3.1", "04", "The robust SVM maximises a margin in a mixed norm"),
        ("Lemma 3.4", "04", "The robust SVM is the plain SVM of the balls around the samples"),
        ("Theorem 3.3", "05", "The adversarial loss of ℓq GDAT falls to zero"),
        ("Theorem 3.4", "05", "The direction of ℓq GDAT tends to the robust SVM"),
        ("Lemma C.1", "05", "Each ℓq step makes progress along the robust SVM"),
        ("Corollary C.1", "05", "The iterates of ℓq GDAT stay away from the origin"),
        ("Theorem D.1", "06", "The smoothed ℓ∞ loss falls to zero"),
        ("Lemma D.1", "06", "The smoothed gradient is never small beside the loss"),
        ("Theorem D.2", "06", "The limit direction of smoothed ℓ∞ GDAT"),
    ):
        yield Item("li", name, notebook, says, f"This is our check of the statement. {NO_VALUE}")


def _loo_figures() -> Iterator[Item]:
    evolution, dynamics = "Four measures of the kernel over training", "Accuracy of three dynamics by spawn epoch"
    noise, spirals, plainer = "perturbations like noise", "block-spiral artifacts", "more interpretable examples"
    partly = "that a centered network's examples do not fully transfer"
    better = "that the ordinary network's examples fool it better than its own"
    figures = [
        ("11", evolution, ""),
        ("11", "Kernel specialization matrices", ""),
        ("12", dynamics, ""),
        ("13", "Transfer of adversarial examples to the ordinary network", partly),
        ("16", "Images of the kernel's leading eigenvectors", ""),
        ("11", f"{evolution}, at radius 8/255", ""),
        ("12", f"{dynamics}, at radius 8/255", ""),
        ("13", "Transfer of adversarial examples to the centered network", better),
        ("16", "Test images, before any attack", ""),
        ("16", "Adversarial examples of the centered network on the initial kernel", noise),
        ("16", "Adversarial examples of the benign parent", noise),
        ("16", "Adversarial examples of the benign kernel, trained benignly", spirals),
        ("16", "Adversarial examples of the benign kernel, trained adversarially", spirals),
        ("16", "Adversarial examples of the adversarial parent", plainer),
        ("16", "Adversarial examples of the adversarial kernel, trained benignly", ""),
        ("16", "Adversarial examples of the adversarial kernel, trained adversarially", ""),
    ]
    for number, (notebook, shows, words) in enumerate(figures, 1):
        yield Item("loo", f"Figure {number}", notebook, shows, f"The paper reports {words}. " * bool(words) + NO_VALUE)


def _loo_tables() -> Iterator[Item]:
    lines = resources.files("advbias.papers.loo").joinpath("published.csv").read_text("utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    robust = {(int(row["table"]), row["model"]): row["robust"] for row in rows}
    spawn_epochs = {1: 10, 3: 100, 4: 10, 5: 100, 6: 10, 7: 100, 8: 10, 9: 100}
    for number in range(1, 13):
        if epoch := spawn_epochs.get(number):
            notebook, shows = "14", "Centered training against SGD"
            model, words = "frozen/centered", f"its centered child of epoch {epoch}, with frozen batch norm"
        else:
            notebook, shows = "15", "Benign and adversarial training on three fixed kernels"
            model, words = "benign/adversarial", "the benign kernel, trained adversarially"
        child, parent = robust.get((number, model)), robust.get((number, "parent"))
        if parent:
            result = f"Published robust accuracy: {parent}% for the adversarial parent, and {child}% for {words}."
        elif child:
            result = f"The abstract has a robust accuracy of {child}%. We infer that it is for {words}."
        else:
            result = NO_VALUE
        yield Item("loo", f"Table {number}", notebook, shows, result)


ITEMS = {(each.paper, each.name): each for each in (*_li_figures(), *_li_statements(), *_loo_figures(), *_loo_tables())}


def label(paper: str, *items: str) -> str:
    """Such as "Loo et al., Table 2 (reconstruction)". Both papers have a Figure 2."""
    names = (item + " (reconstruction)" * ((paper, item) in RECONSTRUCTED) for item in items)
    return ", ".join(filter(None, (AUTHORS.get(paper, paper), *names)))
