"""One self-contained HTML page for a ledger."""

from collections import Counter
from pathlib import Path
from typing import Any

from k210_host.base.files import refuse_other_kind, write_atomically
from k210_host.stock.ledger import read_ledger, totals, totals_table
from k210_host.views.pages import GENERATOR, page_template

MAX_ROWS = 500


def write_ledger_report(ledger: Path, output: Path) -> tuple[dict[str, Any], str]:
    """Return the totals, for --json and as text."""
    refuse_other_kind(output, GENERATOR.encode(), "a k210-host report")
    entries = read_ledger(ledger)
    by_label, ways = totals(entries), Counter(entry.direction for entry in entries)
    page = page_template(__package__, "ledger.html.j2").render(
        generator=GENERATOR,
        name=ledger.name,
        ways=ways,
        totals=by_label,
        most=max((max(total.stocked_in, total.taken_out) for total in by_label), default=1),
        boards=sorted({(entry.board, entry.source) for entry in entries}),
        counts=Counter((entry.board, entry.source, entry.direction) for entry in entries),
        last=entries[: -MAX_ROWS - 1 : -1],
    )
    write_atomically(output, page.encode())
    fields = {
        "events": len(entries),
        "stock_ins": ways["in"],
        "taken_out": ways["out"],
        "totals": [total._asdict() for total in by_label],
        "report": str(output),
    }
    return fields, f"{totals_table('item', by_label)}\n{ways['in']:,} in, {ways['out']:,} out\nWrote {output}"
