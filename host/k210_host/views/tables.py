"""Plain-text tables that line up with Chinese labels too."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from k210_host.views.plain_lines import one_line


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)
