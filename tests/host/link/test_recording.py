from pathlib import Path

from k210_host.operations import recording
from k210_host.operations.recording import Recorder

FRAME, OTHER = b"V3_FORWARD n=1 elapsed_ms=5 top5=[('a', 1.0)]\r\n", b"a message\r\n"


def test_two_runs_that_chose_the_same_dated_name_keep_a_log_each():
    with Recorder(None, True, None, "watch") as one, Recorder(None, True, None, "watch") as other:
        other.path = one.path
        list(one.record([FRAME]))
        list(other.record([OTHER]))
    assert (one.path.read_bytes(), other.path.read_bytes()) == (FRAME, OTHER)


def test_only_a_log_that_nobody_named_stops_keeping_frames(monkeypatch):
    monkeypatch.setattr(recording, "MOST_FRAME_BYTES", 10)
    for log, expected in ((None, FRAME + OTHER), (Path("mine.log"), 2 * FRAME + OTHER)):
        with Recorder(log, False, None, "watch") as recorder:
            list(recorder.record([FRAME, FRAME + OTHER]))
        assert recorder.path.read_bytes() == expected
