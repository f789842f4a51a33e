"""A ledger as a spreadsheet reads it, and a virtual board with a power supply of its own."""

import csv
from contextlib import contextmanager
from pathlib import Path

from k210_host.virtual import protocol_sim
from support.virtual import open_port


def ledger(*columns, path="stock.csv", delimiter=","):
    """A list of one column's cells, or of tuples of several."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = [tuple(row[name] for name in columns) for row in csv.DictReader(file, delimiter=delimiter)]
    return rows if len(columns) > 1 else [cell for (cell,) in rows]


@contextmanager
def powered(name, camera=None):
    """Yield the board, which stays on when a command closes its port."""
    port, make_board = open_port(name, camera), protocol_sim.Board
    board, switch_off = port.board, port.board.switch_off

    def plugged_in(folder, options, now_s, baud):
        board.wire.received.clear()
        board.wire.set_host_baud(baud)
        return board

    protocol_sim.Board, board.switch_off = plugged_in, lambda abruptly=False: None
    try:
        yield board
    finally:
        protocol_sim.Board = make_board
        switch_off()
