"""What stands under a figure or above a table, and what stands in for a figure that cannot be seen."""

import hashlib
import html
import re

from collect import Artifact
from markup import text
from papers import AUTHORS, ITEMS, NO_VALUE, NUMBERED, Item, label

PUBLISHED_LEAD = "Published run. "  # As `show_published` prints it.
# As `Study.caption` begins: "Stand-in for Table 2 (reconstruction), Table 10. "
_LEAD = re.compile(
    rf"(?:{PUBLISHED_LEAD})?(?:(Stand-in for )?((?:{NUMBERED.pattern}(?: \(reconstruction\))?(?:, )?)+)\. )?"
)
_NAMES = re.compile(rf"(?:{NUMBERED.pattern}|(?:Figures|Tables) \d+)(?:(?:,| and| to) (?:{NUMBERED.pattern}|\d+))*")
# Where the heading above it in the notebook does not say what it shows.
_TOPICS = {
    "audit": "Robust accuracy of each model, under PGD and in the worst case",
    "audit_equal_effort": "Robust accuracy under attacks of equal effort",
    "audit_jumps": "The margin along a line, with jumps that its gradient misses",
    "audit_fixed_kernels": "Robust accuracy on fixed kernels, under each family of attacks",
    "audit_inherited": "What a child that sees only clean images keeps of its parent's robustness",
    "audit_last_stretch": "How much each accuracy still changes at the end of training",
    "audit_longer": "Accuracy under PGD and in the worst case, as the children train on",
    "audit_longer_headline": "The paper's best recipe and the ordinary network, under PGD and in the worst case",
    "audit_wider": "Accuracy under PGD and in the worst case, against the ResNet's width",
    "audit_wider_afterwards": "Three differences that lean the paper's way, picked after the run",
    "li_attack_reach": "How far each attack moves a digit",
    "li_figure_1a_continued": "The same run of GDAT, continued",
    "li_figure_1a_ends": "Where the two runs end",
    "li_gain_at_equal_loss": "How far adversarial training is ahead at the same clean loss",
    "li_gains": "How far adversarial training is ahead",
    "loo_movement_and_robustness": "Robust accuracy against the kernel's distance from the parent's",
    "pretrained_kernel": "Accuracy on new labels, from a network's kernel and from its features",
    "width_gaps": "Accuracy under PGD and in the worst case, against the network's width",
}


def is_by_seed(artifact: Artifact) -> bool:
    return bool(artifact.rows) and "seed" in artifact.rows[0]


def scale(artifact: Artifact) -> str:
    """What made it, without the items' names that the record puts first."""
    return _LEAD.sub("", artifact.data, count=1)


def is_the_item(artifact: Artifact, item: Item) -> bool:
    """Whether it is our version of the item, and not something that we add to it."""
    if item.is_statement or _stands_in(artifact):
        return item.is_statement
    if item.name.startswith("Figure") != bool(artifact.png):
        return False
    if item.paper == "li":
        return artifact.name in ("", item.figure_name)
    return item.name in artifact.items or not artifact.file


def title(artifact: Artifact) -> str:
    items = _items(artifact)
    names = [each.name for each in items] or artifact.items
    if artifact.paper not in AUTHORS:
        return f"{', '.join(names) or 'Our own'}."
    itself = names and all(is_the_item(artifact, each) for each in items)
    lead = "Stand-in for " if _stands_in(artifact) else "" if itself else "Our addition to "
    return f"{lead}{label(artifact.paper, *names).removesuffix('.')}."


def caption(artifact: Artifact, href: str = "") -> str:
    """Markdown: which item of which paper and what it shows, then our scale, then the paper's scale and result."""
    name = f"[{text(title(artifact))}]({href})" if href else text(title(artifact))
    paragraphs = [f"**{name}** {_topic(artifact)}", text(scale(artifact)), text(" ".join(_notes(artifact)))]
    return "\n\n".join(filter(None, paragraphs))


def alt(artifact: Artifact) -> str:
    topic = re.sub(r"[$`*\\]", "", html.unescape(_topic(artifact)))
    data = re.split(r"; |(?<!et al)\. ", scale(artifact))[0]
    return f"{title(artifact)} {topic} {data}".strip()


def picture_path(artifact: Artifact) -> str:
    return f"pictures/{hashlib.sha256(artifact.png).hexdigest()[:16]}.png"


def figure(artifact: Artifact, href: str = "") -> str:
    """The image is Markdown, since a directive's option would take no entity."""
    return (
        f":::{{container}} plate\n![{text(alt(artifact))}](/{picture_path(artifact)})\n\n{caption(artifact, href)}\n:::"
    )


def _stands_in(artifact: Artifact) -> bool:
    return artifact.data.startswith("Stand-in for ")


def _items(artifact: Artifact) -> list[Item]:
    names = NUMBERED.findall(artifact.data.removesuffix(scale(artifact))) or artifact.items
    return [ITEMS[artifact.paper, name] for name in names if (artifact.paper, name) in ITEMS]


def _topic(artifact: Artifact) -> str:
    """One sentence of Markdown, which does not name the item again."""
    item = next(iter(_items(artifact)), None)
    heading = re.sub(r"^\d+\. |\(\)", "", _NAMES.sub("", artifact.heading)).strip(": ")
    if is_by_seed(artifact):
        topic = "The numbers of each seed"
    elif artifact.name in _TOPICS:
        topic = _TOPICS[artifact.name]
    elif item and not (heading and _heading_fits(artifact, item)):
        topic = text(item.shows)
    else:
        topic = heading or artifact.heading or text(artifact.name.replace("_", " "))
    return f"{topic[:1].upper()}{topic[1:]}{'' if topic.endswith(('?', '.')) else '.'}"


def _heading_fits(artifact: Artifact, item: Item) -> bool:
    """A statement may have several figures, which their headings tell apart, unless those are on another item."""
    named = NUMBERED.findall(artifact.heading)
    drawn = not item.is_statement and (_stands_in(artifact) or is_the_item(artifact, item))
    return not drawn and (not named or item.name in named)


def _notes(artifact: Artifact) -> list[str]:
    items, header = _items(artifact), artifact.rows[0] if artifact.rows else []
    in_percent = artifact.name.startswith("audit_") or any(each.startswith("Table") for each in artifact.items)
    notes = ["Accuracies are in percent."] * (bool(header) and in_percent)
    if _stands_in(artifact) or not items:
        return notes + [NO_VALUE] * (artifact.paper in AUTHORS)
    scales = [f"The paper has {each.scale}." for each in items if each.scale]
    return notes + list(dict.fromkeys([*scales, *(each.result for each in items)]))
