"""One self-contained HTML page for a ledger."""

from collections import Counter
from pathlib import Path
from typing import Any

from k210_host.base.files import refuse_other_kind, write_atomically
from k210_host.stock.store import Store
from k210_host.views.pages import GENERATOR, page_template
from k210_host.views.plain_lines import totals_table

MAX_ROWS = 500


def write_ledger_report(ledger: Path, output: Path) -> tuple[dict[str, Any], str]:
    """Return the totals, for --json and as text."""
    refuse_other_kind(output, GENERATOR.encode(), "a k210-host report")
    counts: Counter[tuple[str, str, str]] = Counter()
    with Store(ledger, read_only=True) as store:
        by_label, last, notes = store.totals(), store.last_rows(MAX_ROWS), store.notes
        for board, source, direction, count in store.rows_by_board():
            counts[board, source or "unknown", direction] += count
    ways = {"in": sum(total.stocked_in for total in by_label), "out": sum(total.taken_out for total in by_label)}
    page = page_template(__package__, "ledger.html.j2").render(
        generator=GENERATOR,
        name=ledger.name,
        ways=ways,
        totals=by_label,
        most=max((max(total.stocked_in, total.taken_out) for total in by_label), default=1),
        boards=sorted({(board, source) for board, source, _ in counts}),
        counts=counts,
        last=last,
        notes=notes,
    )
    write_atomically(output, page.encode())
    fields = {
        "events": counts.total(),
        "stock_ins": ways["in"],
        "taken_out": ways["out"],
        "totals": [total._asdict() for total in by_label],
        "not_understood": notes,
        "report": str(output),
    }
    lines = [totals_table("item", by_label), f"{ways['in']:,} in, {ways['out']:,} out", *notes, f"Wrote {output}"]
    return fields, "\n".join(lines)
