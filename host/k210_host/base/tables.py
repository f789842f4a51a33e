"""Plain-text tables that line up with Chinese labels too."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from k210_host.base.text import one_line


def columns(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left and the rest right, by their width on a terminal."""
    lines = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return cell + space if index < left else space + cell

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Indented and aligned left, to stand below a headline."""
    header, *body = (("", *row) for row in rows)
    return columns(header, body, left=len(header))
