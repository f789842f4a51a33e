"""What a board did to the bytes that it was sent.

Board and simulator run one kmodel, so whole outputs can be compared. They show a mistake that changes no top class.
"""

import numpy as np

from k210_host.base.cores import map_on_cores
from k210_host.judging.diagnosis.causes import Finding
from k210_host.judging.diagnosis.changes import Change, as_bytes, board_changes
from k210_tools.gate.trial import Trial

_PHOTOS_TRIED = 5
_MOST_GAP_LEFT = 0.6
"""A crop between two of those tried is not matched exactly."""


def board_fault(board: Trial, simulated: Trial) -> Finding:
    """With the change that brings the simulator nearest to the board, if it closes much of the gap."""
    fault = Finding(
        "board", "the board and the simulator give different outputs for the same kmodel and the same bytes"
    )
    theirs, ours = np.array(board.outputs, np.float64), np.array(simulated.outputs, np.float64)
    if not np.isfinite(theirs).all():
        return fault
    rows = np.argsort(-np.square(theirs - ours).sum(1), kind="stable")[:_PHOTOS_TRIED]
    theirs, ours = theirs[rows], ours[rows]
    # Many changes weaken every output, so a change must explain more than a plain gain does.
    gain = (theirs * ours).sum() / max(np.square(ours).sum(), 1e-30)
    unexplained = np.square(theirs - gain * ours).sum()

    def gap_with(change: Change) -> float:
        outputs = [simulated.network.run(as_bytes(change.pixels(board.photos[row].pixels))) for row in rows]
        return float(np.square(theirs - outputs).sum())

    changes = list(board_changes(board.model.manifest.input))
    gap, best = min(zip(map_on_cores(gap_with, changes), changes, strict=True), key=lambda tried: tried[0])
    if gap > _MOST_GAP_LEFT**2 * unexplained:
        return fault
    changed = [photo._replace(pixels=as_bytes(best.pixels(photo.pixels))) for photo in board.photos]
    share = Trial.run(board.model, simulated.network, changed).agreement(board)
    return Finding(
        "board", f"the board answers as the simulator does with {best.text}", mistake=best.cause, share=share
    )
