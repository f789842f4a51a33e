from pathlib import Path

import pytest
from junitparser import JUnitXml

from support.logs import Log


@pytest.fixture
def earlier_pass(host):
    Log().see("banana", 30).save("banana.log")
    host("replay", "banana.log", "--scene", "banana", "--junit", "report.xml")
    assert errors() == []


def errors():
    return [result.message for suite in JUnitXml.fromfile("report.xml") for case in suite for result in case.result]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["replay", "gone.log", "--junit", "report.xml"], "gone.log"),
        (["replay", "--no-such-option", "banana.log", "--junit=report.xml"], "--no-such-option"),
        (["accept", "--junit", "report.xml", "--frames"], "--frames"),
        (["accept", "--frames", "many", "--junit", "report.xml"], "many"),
        (["regress", "gone", "--junit", "report.xml"], "gone"),
        (["gate", "gone", "--junit", "report.xml"], "gone"),
    ],
)
def test_a_usage_error_replaces_an_earlier_pass(host, earlier_pass, words, cause):
    host(*words, status=2)
    (message,) = errors()
    assert cause in message


def test_help_leaves_the_report_alone(host, earlier_pass):
    host("replay", "banana.log", "--junit", "report.xml", "--help")
    assert errors() == []


def test_another_file_is_not_taken_for_a_report(host, earlier_pass):
    log = Path("banana.log").read_bytes()
    assert "not a JUnit report" in host("replay", "banana.log", "--junit", "banana.log", status=2).output
    assert Path("banana.log").read_bytes() == log
