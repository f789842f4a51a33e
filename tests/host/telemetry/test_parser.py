import codecs
import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k210_firmware import k210_telemetry
from k210_host.base.errors import InputError
from k210_host.base.limits import MAX_LINE_BYTES
from k210_host.judging.judge import judge
from k210_host.telemetry.parser import Parser, parse, read_log
from k210_host.telemetry.records import Box, Damage, Frame, Lost, Message, Preview, Reset, Start, StockIn, TensorPiece
from support.logs import BOOT, SAMPLES, Log, bare_line, wire

EXPECTED = json.loads((SAMPLES / "expected.json").read_text(encoding="utf-8"))["logs"]
CLASSIFIER = Log().see("banana", 5).see(None, 2).bytes()
DETECTOR = Log(task="detector").see("banana", 5).see(None, 2).bytes()
BARE = wire([BOOT, *[bare_line()] * 3, "Traceback (most recent call last):", '  File "a", line 1', "OSError: 5"])


def of_kind(kind, data):
    return [record for record in parse([data]) if type(record) is kind]


def meaning(chunks):
    return [record for record in parse(chunks) if type(record) is not Message]


def pieces(data, size):
    return [data[offset : offset + size] for offset in range(0, len(data), size)]


def each_line(prefix, suffix=b""):
    return lambda data: b"".join(prefix + line + suffix + b"\r\n" for line in data.splitlines())


def each_packet(stamp, size=37):
    return lambda data: b"".join(stamp + packet for packet in pieces(data, size))


def only_records(data):
    return b"".join(line for line in data.splitlines(keepends=True) if line.startswith((b"@", b"V3")))


TERMINALS = {
    "lf": lambda data: data.replace(b"\r\n", b"\n"),
    "cr": lambda data: data.replace(b"\r\n", b"\r"),
    "cr cr lf": lambda data: data.replace(b"\r\n", b"\r\r\n"),
    "copied from a screen": each_line(b"", b"   "),
    "putty": lambda data: b"=~=~=~=~=~=~= PuTTY log 2026.03.09 10:15:02 =~=~=~=~=~=~=\r\n" + data,
    "miniterm": lambda data: b"--- Miniterm on COM9 ---\r\n" + each_line(b"\x1b[32m", b"\x1b[0m")(data),
    "colours inside": each_packet(b"\x1b[1;37m"),
    "tera term": each_line(b"[2026-03-09 10:15:02.064] "),
    "old tera term": each_line(b"[Mon Mar 09 10:15:02.064 2026] "),
    "arduino": each_line(b"10:15:02.064 -> "),
    "vs code": each_line(b"10:15:02:064 -> "),
    "coolterm": each_line(b"2026-03-09 10:15:02\t"),
    "ts": each_line(b"Mar 09 10:15:02 "),
    "grabserial": each_line(b"[12.345678 0.001234] "),
    "uartassist": each_line(b"[2026-03-09 10:15:02.064]# RECV ASCII>\r\n"),
    "sscom gbk": each_packet("\r\n[10:15:02.064]收←◆".encode("gbk")),
    "sscom utf-8": each_packet("\r\n[10:15:02.064]收←◆".encode(), 5),
    "xcom lines": each_line("[2026-03-09 10:15:02.064]\r\nRX：".encode("gbk")),
    "xcom lines utf-8": each_line("\r\n[2026-03-09 10:15:02.064]\r\nRX：".encode()),
    "utf-16 le": lambda data: codecs.BOM_UTF16_LE + data.decode().encode("utf-16-le"),
    "utf-16 be": lambda data: codecs.BOM_UTF16_BE + data.decode().encode("utf-16-be"),
    "utf-8 bom": lambda data: codecs.BOM_UTF8 + data,
    "power-up noise like a bom": lambda data: b"\xff\xfe\x00\x80" + data,
}


@pytest.mark.parametrize("name", EXPECTED)
def test_sample_logs_read_as_expected(name):
    expected, result = EXPECTED[name], judge(read_log(SAMPLES / name), "banana").as_json()
    same_name = "frames_parsed nonfinite_frames damaged_lines boots resets_mid_run errors keyboard_interrupt reason"
    assert {key: result[key] for key in same_name.split()} == {key: expected[key] for key in same_name.split()}
    assert result["hits"] == expected["banana_top1_in_first_30"]
    assert result["whole_log"]["hits"] == expected["banana_top1_frames"]
    assert (result["passed"], result["source"]) == (expected["verdict"] == "pass", "unknown")


@pytest.mark.parametrize("terminal", TERMINALS)
@pytest.mark.parametrize("stream", [CLASSIFIER, DETECTOR, BARE], ids=["classifier", "detector", "bare"])
def test_a_terminal_changes_no_record_in_chunks_of_any_size(terminal, stream):
    saved = TERMINALS[terminal](stream)
    for size in (1, 7, len(saved)):
        assert meaning(pieces(saved, size)) == meaning([stream])


@pytest.mark.parametrize("size", [1, 11, 37, 64])
@pytest.mark.parametrize("stream", [CLASSIFIER, DETECTOR, only_records(BARE)], ids=["classifier", "detector", "bare"])
def test_xcom_packets_that_cut_records_are_rejoined(stream, size):
    saved = each_packet("\r\n[2026-03-09 10:15:02.064]\r\nRX：".encode("gbk"), size)(stream)
    assert meaning(pieces(saved, 50)) == meaning([stream])


@pytest.mark.parametrize("stream", [CLASSIFIER, DETECTOR, only_records(BARE)], ids=["classifier", "detector", "bare"])
def test_records_glued_by_lost_newlines_are_all_read(stream):
    assert meaning([b">>> " + stream.replace(b"\r\n", b"")]) == meaning([stream])


def test_a_frame_gives_probabilities_state_and_events():
    frames = of_kind(Frame, CLASSIFIER)
    assert frames[0].scores[:2] == [("banana", pytest.approx(0.9, abs=1e-4)), ("apple", pytest.approx(0.02, abs=1e-4))]
    assert [frame.decision + frame.state for frame in frames] == ["AC", "AC", "AC", "AH", "AH", "SH", "SH"]
    assert [(event.id, event.label, event.sequence) for event in of_kind(StockIn, CLASSIFIER)] == [
        ("r1-1", "banana", 3)
    ]


def test_a_detectors_top_result_is_its_best_box_and_not_its_first():
    log = Log(task="detector").boxes([(0, 0.6, 1, 2, 3, 4), (1, 0.8, -4, 6, 7, 8)])
    (frame,) = of_kind(Frame, log.bytes())
    assert (frame.label, frame.boxes[1]) == ("banana", Box(1, 0.8, -4, 6, 7, 8, "banana"))


def test_tensors_and_previews_come_back_as_bytes():
    data = wire([k210_telemetry.tensor_line(7, 0, 8, b"abcdefgh"), k210_telemetry.preview(2, 1, b"\xf8\0\0\x1f")])
    assert meaning([data]) == [TensorPiece(7, 0, 8, b"abcdefgh"), Preview(2, 1, b"\xf8\0\0\x1f")]


@given(st.text(min_size=1, max_size=30))
def test_any_label_survives_the_wire(label):
    data = Log(labels=(label, label + "!")).see(label, 4).bytes()
    assert [frame.label for frame in of_kind(Frame, data)] == [label] * 4
    assert [event.label for event in of_kind(StockIn, data)] == [label]


@pytest.mark.parametrize("label", ["nan)", "a', 1.0), ('b", "[MaixPy] init end", "@S {x", "core dump: x", "\U0001f34c"])
def test_a_label_that_looks_like_a_record_is_only_a_label(label):
    (frame,) = parse([wire([bare_line(label)])])
    assert (frame.label, frame.decision, len(frame.ranking)) == (label, "?", 5)


def test_the_two_halves_of_an_emoji_are_joined():
    assert of_kind(Frame, wire([bare_line("X").replace("X", r"\ud83c\udf4c")]))[0].label == "\U0001f34c"


@pytest.mark.parametrize(
    "line",
    [
        bare_line()[:60],
        bare_line()[60:],
        bare_line()[-6:],
        ">>> " + bare_line()[:50],
        "V3_FO",
        bare_line().replace(", ('ginger', 3.0)", ""),
        bare_line().replace("3.0)", "3.0), ('leek', 2.0)"),
        bare_line().replace("7.5", "7.//"),
        bare_line().replace("7.5", "__import__('os')"),
        bare_line().replace("banana", "ban\0ana"),
        bare_line().replace("V3", "W3"),
    ],
)
def test_part_of_a_record_is_damage_and_is_never_repaired(line):
    assert [type(record) for record in parse([wire([line])])] == [Damage]


@pytest.mark.parametrize(
    "line",
    [
        '=== print("V3_FORWARD n=%d elapsed_ms=%d top5=%s" %',
        '    print("V3_FORWARD n=%d elapsed_ms=%d top5=%s" %',
        ">>> top5=[('a', 1.5)]",
        "===       [(labels[i]['en'], values[i]) for i in order]))",
        "[(3, 0.81, (41, 63, 132, 88))]",
        "[('banana', 0.81, (41, 63, 132, 88))]",
        "@micropython.native",
        '>>> print("[MaixPy] init end")',
        "ERR_KMODEL_VERSION: only support kmodel V3",
    ],
)
def test_echoed_source_and_chatter_are_not_damage(line):
    assert [type(record) for record in parse([wire([line])])] == [Message]


def test_a_model_with_fewer_than_five_classes_lists_them_all():
    line = "V3_FORWARD n=2 elapsed_ms=3 top5=[('a', 0.75), ('b', 0.25)]"
    assert of_kind(Frame, wire([line]))[0].scores == [("a", 0.75), ("b", 0.25)]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, -5.462543e37])
def test_values_that_no_network_gives_are_not_finite(value):
    assert of_kind(Frame, wire([bare_line(values=(7.5, 5.0, 4.0, 3.0, value))]))[0].decision == "F"


@pytest.mark.parametrize("stream", [CLASSIFIER, DETECTOR], ids=["classifier", "detector"])
def test_no_changed_or_dropped_byte_gives_a_frame_that_was_not_sent(stream):
    sent = of_kind(Frame, stream)
    first = stream.index(b"\n") + 1
    for offset in range(first, first + 330):
        for new in (b"", b"\n", bytes([stream[offset] ^ 1])):
            records = meaning([stream[:offset] + new + stream[offset + 1 :]])
            frames = [record for record in records if type(record) is Frame]
            assert all(frame in sent for frame in frames)
            assert len(frames) + sum(record.count for record in records if type(record) is Lost) == len(sent)


def test_a_damaged_frame_counts_as_one_damaged_line():
    for old, new in [(b"banana", b"bananb"), (b"top5", b"t\xffp5"), (b"@2 ", b"#2 "), (b"AC3", b"A\xff3")]:
        log = Log().see("banana", 5)
        log.lines[3] = log.lines[3].encode().replace(old, new).decode(errors="replace")
        assert (len(of_kind(Damage, log.bytes())), of_kind(Lost, log.bytes())) == (1, [Lost(1)]), new


def test_sequence_numbers_wrap_without_a_loss_or_a_reset():
    log = Log()
    log.sequence = 9998
    assert [type(record) for record in parse([wire(log.see(None, 4).lines[1:])])] == [Frame] * 4


def test_numbers_that_go_backwards_are_a_reset():
    data = wire(Log().see(None, 9).lines + Log().see(None, 3).lines[1:])
    assert of_kind(Reset, data) == [Reset(1)]


def test_a_quiet_line_releases_its_last_record():
    parser = Parser()
    records = parser.feed(CLASSIFIER) + parser.feed(b"")
    assert sum(type(record) is Frame for record in records) == 7


def test_an_endless_line_is_refused_by_name(tmp_path):
    (path := tmp_path / "model.bin").write_bytes(b"x" * 2 * MAX_LINE_BYTES)
    with pytest.raises(InputError, match=r"model\.bin: a line is over the limit"):
        list(read_log(path))


def test_a_newer_format_is_refused():
    with pytest.raises(InputError, match="format 4"):
        list(parse([wire([k210_telemetry.sealed('@S {"v": 4}')])]))


def test_the_version_1_sample_opens():
    records = list(read_log(SAMPLES.parent / "formats" / "telemetry-v1.log"))
    assert [record.settings.task for record in records if type(record) is Start] == ["classifier", "detector"]
    verdict = judge(records, "banana", 5)
    assert (verdict.whole_log.hits, verdict.runs, verdict.reason) == (5, 2, "camera_fault")
    assert not [record for record in records if type(record) is Damage]


TOKENS = sorted({*re.split(rb"(\W)", CLASSIFIER + DETECTOR + BARE), b"\x1b[", b"\xff\xfe", b"[10:15:02.064]", b"RX:"})
LINES = sorted({*(CLASSIFIER + DETECTOR + BARE).splitlines(keepends=True)})
JUMBLE = st.lists(st.sampled_from(TOKENS) | st.sampled_from(LINES) | st.binary(max_size=8), max_size=60).map(b"".join)


@given(JUMBLE, st.integers(1, 200), st.sampled_from(["banana", "empty"]))
def test_any_bytes_give_one_verdict_however_they_are_chunked(data, size, scene):
    assert judge(parse(pieces(data, size)), scene, 3) == judge(parse([data]), scene, 3)


@given(st.sampled_from("BSEXTP"), JUMBLE)
def test_nonsense_under_a_right_checksum_is_no_frame(kind, body):
    line = k210_telemetry.sealed(f"@{kind} ?" + re.sub(r"[^ -~]|V3|@", "", body.decode("latin-1")))
    assert [type(record) for record in parse([wire([line])])] == [Damage]


def test_utf16_that_starts_in_chinese_is_still_utf16():
    data = ("串口已经打开，请把香蕉放在摄像头前面\r\n" + BARE.decode()).encode("utf-16")
    assert of_kind(Frame, data) == of_kind(Frame, BARE) != []


def test_a_start_up_that_xcom_cuts_in_two_is_still_a_reset():
    data = wire([*[bare_line()] * 20, "[MaixPy] init end", *[bare_line()] * 20])
    cut = data.replace(b"[MaixPy] in", "[MaixPy] in\r\n[2026-03-09 10:15:02.064]\r\nRX：".encode())
    assert judge(parse([cut]), "banana").reason == "reset_mid_run"


def test_an_unknown_prefix_does_not_turn_rejected_frames_into_bare_hits():
    data = each_line(b"COM9 | ")(wire(Log().see("banana", 40, score=0.3).lines[1:]))
    assert not judge(parse([data]), "banana").passed


def test_a_classifier_frame_carries_its_items_under_the_checksum():
    log = Log().items([(1, 0.9731, 40, 52, 80, 76), (-1, 0.2, 0, 3, 50, 60)]).items([])
    first, second = (record for record in parse([log.bytes()]) if type(record) is Frame)
    assert [(one.label, one.score, one.x, one.h) for one in first.items] == [
        ("banana", 0.973, 40, 76),
        ("", 0.2, 0, 60),
    ]
    assert (first.label, first.boxes, second.items, second.decision) == ("banana", None, (), "N")
    damaged = parse([log.bytes().replace(b",973,", b",873,")])
    assert [record.sequence for record in damaged if type(record) is Frame] == [1]
