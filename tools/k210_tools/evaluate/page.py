"""An evaluation as one HTML page that needs no other file."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from k210_host.judging.explanation import Diagnosis
from k210_host.views.pages import page_template, thumbnail_url
from k210_tools.evaluate.shares import MISSED
from k210_tools.evaluate.text import comparison_rows, operating_rows, shown, title_of, warnings_of

_MOST_CLASSES_SHOWN = 120


def evaluation_page(result: dict[str, Any]) -> str:
    template = page_template(__package__, "page.html.j2", thumbnail=thumbnail_url, title_of=title_of)
    template.globals.update(shown=shown, operating_rows=operating_rows, comparison_rows=comparison_rows)
    names, counts = confusion_matrix(result)
    cause = msgspec.convert(found, Diagnosis).rows() if (found := result["diagnosis"]) else ()
    return template.render(
        result=result, cause=cause, warnings=warnings_of(result), names=names, counts=counts.tolist()
    )


def confusion_matrix(result: dict[str, Any]) -> tuple[list[str], NDArray[np.int_]]:
    """Rows are labels and columns answers. Of very many classes, it keeps those in the commonest mistakes."""
    pairs = result["confusion"]
    by_interest = sorted(pairs, key=lambda pair: pair["label"] == pair["predicted"])
    chosen = list(dict.fromkeys(pair[key] for pair in by_interest for key in ("label", "predicted")))
    names = sorted(chosen[:_MOST_CLASSES_SHOWN], key=[*result["labels"], MISSED].index)
    counts = np.zeros((len(names), len(names)), int)
    for pair in pairs:
        if pair["label"] in names and pair["predicted"] in names:
            counts[names.index(pair["label"]), names.index(pair["predicted"])] = pair["images"]
    return names, counts
