"""What a label's name means, however it is spelt."""

import re
import unicodedata

_BACKGROUND_KEYS = frozenset(
    {"background", "backgrounds", "unknown", "unknowns", "negative", "negatives", "empty", "emptyscenes"}
    | {"背景", "未知"}
)


def folded(label: str) -> str:
    # macOS keeps the accent of a folder's name as a character of its own.
    return unicodedata.normalize("NFC", label).casefold().strip()


def name_key(name: str) -> str:
    """Spellings of a name that differ in case, spaces, hyphens or underscores have one key."""
    return re.sub(r"[\s_-]+", "", folded(name))


def means_background(name: str) -> bool:
    """Whether a class or a folder of this name holds no item, so that it must never be accepted."""
    return name_key(name) in _BACKGROUND_KEYS
