"""Names of columns, sheets and classes, as people type them."""

import unicodedata
from collections.abc import Sequence

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad\u2060"))


def tidy(name: object) -> str:
    """On one line, without stray spaces or invisible characters."""
    return " ".join(str(name).translate(_INVISIBLE).split())


def folded(name: object) -> str:
    """What two spellings of one name share."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def matches(wanted: str, names: Sequence[object]) -> list[int]:
    """Where the name stands. Letter case counts only if it tells names apart."""
    key = folded(wanted)
    close = [k for k, name in enumerate(names) if folded(name) == key]
    return [k for k in close if tidy(names[k]) == tidy(wanted)] or close


def listed(*names: object) -> str:
    """For a message. Of many, the first and last few: a label tends to stand at either end."""
    if len(names) > 16:
        return f"{listed(*names[:8])}, … ({len(names):,} in all) …, {listed(*names[-4:])}"
    return ", ".join(repr(text if len(text) <= 60 else f"{text[:59]}…") for text in map(tidy, names))
