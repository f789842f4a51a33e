"""The V3_FORWARD line as MicroPython prints it. Serial text is matched, never evaluated."""

import re
from functools import lru_cache

_ESCAPE = r"""\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4}|[nrt\\'"])"""
# U+FFFD is what a stray byte decodes to.
_NOT_IN_LABEL = r"\\\x00-\x1f\x7f\ufffd"
_LABEL = "(?:{})".format(
    "|".join(f"{q}[^{q}{_NOT_IN_LABEL}]*+(?:{_ESCAPE}[^{q}{_NOT_IN_LABEL}]*+)*+{q}" for q in "'\"")
)
# MaixPy prints NaN as //./////, and infinity as /.//////e+64.
NUMBER = r"-?(?:[0-9]{1,40}+(?:\.[0-9]{1,40}+)?+(?:e[-+]?[0-9]{1,3})?+|nan|inf|//?\./{1,9}+(?:e\+64)?+)"
STATUS = r"([ASMGNFDO])([ICHich])([0-9a-zA-Z])"

_ITEM = r"(?:-1|[0-9]{1,5}),[0-9]{1,4}(?:,-?[0-9]{1,4}){4}"
_PAIR = re.compile(rf"\(({_LABEL}), ({NUMBER})\)")
_VALUE = re.compile(rf"\({_LABEL}, ([^)]++)\)")
_LATER_PAIR = rf", \({_LABEL}, {NUMBER}\)"

CLASSIFIER_FRAME = re.compile(
    r"V3_FORWARD n=([0-9]{1,6}) elapsed_ms=(-?[0-9]{1,10}) "
    rf"top5=\[(\(({_LABEL}), {NUMBER}\)(?:((?:{_LATER_PAIR}){{4}})|(?:{_LATER_PAIR}){{0,3}}))\]"
    rf"(?:\n?@([0-9]{{1,4}}) ({NUMBER}|-) {STATUS}((?: {_ITEM})*+) ([0-9a-f]{{6}}))?\n?"
)
"""Groups: n, elapsed_ms, the pairs, the first label, pairs 2 to 5 if all are there, then the second line's fields."""

_ESCAPES = re.compile(_ESCAPE)
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


@lru_cache(maxsize=8192)
def unquote(quoted: str) -> str:
    label = _ESCAPES.sub(_unescape, quoted[1:-1])
    # A character beyond U+FFFF may arrive as its two UTF-16 halves.
    return label.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _unescape(match: re.Match[str]) -> str:
    letter, digits = match[0][1], match[0][2:]
    return chr(int(digits, 16)) if digits else _SHORT_ESCAPES.get(letter, letter)


def read_number(text: str) -> float:
    return float(text if "/" not in text else text.partition("/")[0] + ("inf" if "e" in text else "nan"))


def read_pairs(text: str) -> list[tuple[str, float]]:
    return [(unquote(label), read_number(value)) for label, value in _PAIR.findall(text)]


def read_values(text: str) -> list[float]:
    return list(map(read_number if "/" in text else float, _VALUE.findall(text)))
