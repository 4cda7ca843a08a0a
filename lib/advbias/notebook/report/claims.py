"""Verdicts. Each is computed from a check or a rule; none is typed."""

from collections.abc import Iterable
from typing import Literal

from advbias.notebook.report.inequality import Inequality, pooled

Paper = Literal["li", "loo", ""]  # Who makes a claim, or has a figure. Empty if it is our own.
Proof = Literal["printed", "corrected", "none"]
_VERDICT_OF_PROOF = {"printed": "holds", "corrected": "holds with correction", "none": "unproved, consistent with runs"}
Target = Literal["statement", "proof"]
_VERDICT_OF_TARGET = {"statement": "refuted as printed", "proof": "a step of the proof fails"}
_OUTSIDE, _LOOSE = "hypotheses not met", "checks too loose to tell"
FINDING_VERDICTS = ("reproduced", "not reproduced", "supported", "not supported", "inconclusive")
VERDICTS = (*_VERDICT_OF_PROOF.values(), *_VERDICT_OF_TARGET.values(), _OUTSIDE, _LOOSE, *FINDING_VERDICTS)


class TheoremFailed(AssertionError):
    """A run contradicts what is proved, or a counter-example is none. The code or the mathematics is wrong."""


def judge_theorem(item: str, checks: Iterable[Inequality], proof: Proof) -> tuple[str, list[str]]:
    """The verdict and the evidence. No checks means that no run met the hypotheses.

    A loose check is shown, and stops the notebook if it fails, but only a sharp one earns a verdict.
    """
    joined = pooled(checks)
    if not joined:
        return _OUTSIDE, ["no run with these parameters is inside the hypotheses"]
    failures = [repr(check) for check in joined if not check.holds]
    if failures:
        raise TheoremFailed(f"{item}: {'; '.join(failures)}")
    verdict = _VERDICT_OF_PROOF[proof] if any(check.sharp for check in joined) else _LOOSE
    return verdict, [repr(check) for check in joined]


def judge_counter_example(item: str, checks: Iterable[Inequality], of: Target = "statement") -> tuple[str, list[str]]:
    """The verdict and the evidence. Each check is the printed statement on a counter-example, and must fail."""
    checks = list(checks)
    survivors = [repr(check) for check in checks if check.holds]
    if survivors or not checks:
        raise TheoremFailed(f"{item} is not refuted: {'; '.join(survivors) or 'there is no counter-example'}")
    return _VERDICT_OF_TARGET[of], [repr(check) for check in checks]


def judge_finding(supported: bool, contradicted: bool, paper: Paper) -> str:
    """A finding never stops a notebook, so evidence both ways is inconclusive, as is none.

    Only what a paper reports can be reproduced. A hypothesis of our own is supported.
    """
    if bool(supported) == bool(contradicted):
        return "inconclusive"
    word = "reproduced" if paper else "supported"
    return word if supported else f"not {word}"
