"""A profile that was written for a release's notebooks, as today's notebooks take it."""

import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

from advbias.notebook.parameters import ParameterError, convert

Section = dict[str, Any]
Profile = dict[str, Section]


def _from_pretrained_audit(own: Section, shared: Section) -> tuple[str, Section]:
    """Its stops were multiples of the children's training, and its one rate served whichever parents it had."""
    old = {"pretrained": False, "second_epochs": 2, "stops": [0.25, 2], "learning_rate": 0.1} | shared | own
    types = {"pretrained": "bool", "second_epochs": "Positive", "stops": "Several[Positive]"}
    pretrained, epochs, shares = convert({name: old[name] for name in types}, types).values()
    new = own | {
        "stops": [share * epochs for share in shares],
        "widths": None,
        "more_seeds": None,
        "parent_epochs": None,
    }
    new |= {"followed": ["headline"], "others": ["inherited", "plain", "headline_probe", "inherited_probe"]}
    if not pretrained:
        return "25_scale/from_scratch", new
    new.pop("learning_rate", None)
    return "25_scale/pretrained", new | {"fine_tuning_rate": old["learning_rate"]}


def _from_longer_and_wider(own: Section, shared: Section) -> tuple[str, Section]:
    """It had no `pretrained`, so one under `all` was meant for other notebooks."""
    return "25_scale", own | {"parent_epochs": None} | ({"pretrained": False} if "pretrained" in shared else {})


# A notebook that is gone: its successor, and what makes its section into one of that notebook's.
MERGED: dict[str, tuple[str, Callable[[Section, Section], tuple[str, Section]]]] = {
    "25_pretrained_audit": ("25_scale", _from_pretrained_audit),
    "27_longer_and_wider": ("25_scale", _from_longer_and_wider),
}
# Parameters that went with their topic.
RETIRED = {
    "20_robustness_audit": ("headline_first",),
    "21_wide_networks": (
        "widths",
        "kernel_draws",
        "learning_rate",
        "regression_steps",
        "target_loss",
        "max_steps",
        "attack_steps",
    ),
}


def has_moved(section: str, at_hand: Collection[str]) -> bool:
    """A user who has kept the old notebook keeps its section too."""
    return section in MERGED and section not in at_hand and MERGED[section][0] in at_hand


def migrated(profile: Profile, declared: Mapping[str, Collection[str]]) -> Profile:
    """The profile for the notebooks at hand, which `declared` maps to their parameters. Each change gets a note."""
    new: Profile = {}
    for section, values in profile.items():
        name = section
        if has_moved(section, declared):
            try:
                name, values = MERGED[section][1](values, profile.get("all", {}))
            except ParameterError as error:
                raise ParameterError(f"the profile's section {section}: {error}") from None
            if name in profile:
                raise ParameterError(f"the profile's section {section} stands for {name}, which it has too; keep one")
            _note(f"the profile's section {section} runs as {name}")
        if gone := [each for each in values if _is_retired(each, name, declared)]:
            _note(f"the profile's section {section} sets {', '.join(gone)}, whose experiment is gone; that is ignored")
        new[name] = {each: value for each, value in values.items() if each not in gone}
    return new


def _is_retired(parameter: str, section: str, declared: Mapping[str, Collection[str]]) -> bool:
    reached = [name for name in declared if section in (name, "all")]
    was_known = any(parameter in RETIRED.get(name, ()) for name in reached)
    return was_known and not any(parameter in declared[name] for name in reached)


def _note(words: str) -> None:
    print(f"note: {words}", file=sys.stderr)
