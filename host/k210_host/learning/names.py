"""Which class a name that a person gave stands for."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.bundle.manifest import Label

_BOTH_NAMES = re.compile(r"([ -~]*[A-Za-z][ -~]*?)[\s_=,，(（-]+([^\x00-\x7f（）]+)[)）]?")
_TYPO_LIKENESS = 0.88


def label_from(text: str | Label) -> Label:
    """`banana 香蕉` and `banana_香蕉` give both names."""
    if isinstance(text, Label):
        return text
    both = _BOTH_NAMES.fullmatch(text.strip())
    return Label(both[1].strip(" _-"), both[2].strip()) if both else Label(text.strip())


def means_unknown(name: str) -> bool:
    """Such a folder holds items that are no known food. The other names for background hold no item at all."""
    return name_key(name) in ("unknown", "unknowns", "未知")


def class_of(labels: Sequence[Label], name: str) -> int | None:
    ids = {name_key(text): at for at, label in enumerate(labels) for text in (label.zh, label.en) if text}
    return ids.get(name_key(name))


def known_class(labels: Sequence[Label], name: str) -> int:
    if (class_id := class_of(labels, name)) is None:
        guess = likely_meant(labels, name)
        hint = f"did you mean {guess}?" if guess else f"it knows {', '.join(label.en for label in labels[:30])}"
        raise InputError(f"the bundle has no food called {name}; {hint}")
    return class_id


def likely_meant(labels: Sequence[Label], name: str) -> str | None:
    """A known name that is one slip of the hand away. Names that differ in a number are different on purpose."""
    typed = re.sub(r"\d", "", name_key(name))
    for label in labels:
        known = re.sub(r"\d", "", name_key(label.en))
        is_swap = len(typed) > 4 and typed[0] == known[:1] and sorted(typed) == sorted(known)
        if typed != known and (is_swap or SequenceMatcher(None, typed, known).ratio() >= _TYPO_LIKENESS):
            return label.en
    return None
