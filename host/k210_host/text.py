"""Text from boards and users' files is data: it must never steer a terminal."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out control characters, all but tab and newline. The result is also legal in XML."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
