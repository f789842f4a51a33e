"""How every failure ends: its cause, the evidence and the next command. The `diagnosis` package finds them."""

from msgspec import Struct

_IN_SHORT = {
    "bgr": "swapped colours",
    "range": "the input range",
    "layout": "the pixel layout",
    "crop": "the crop",
    "label_order": "the label order",
    "quantisation": "loss from quantising",
    "threshold": "the threshold",
    "confusion": "two foods that look alike",
    "unfamiliar": "pictures unlike the training photos",
    "small": "a small item",
    "dark": "too little light",
    "blurred": "blur",
    "upside_down": "a turned camera",
    "board": "a fault of the board",
}


class Diagnosis(Struct):
    """The `diagnosis` key of --json."""

    cause: str
    explanation: str
    evidence: str
    next: str
    alternatives: tuple[str, ...] = ()
    """The causes that the evidence does not rule out."""

    def rows(self) -> list[tuple[str, str]]:
        others = ", ".join(_IN_SHORT.get(cause, cause) for cause in self.alternatives)
        rows = [
            ("cause", self.explanation),
            ("evidence", self.evidence),
            ("undecided", others and f"The evidence does not decide. It may also be: {others}."),
            ("next", self.next),
        ]
        return [(heading, text) for heading, text in rows if text]

    def text(self, indent: str = "") -> str:
        return "\n".join(f"{indent}{heading:<11}{text}" for heading, text in self.rows())
