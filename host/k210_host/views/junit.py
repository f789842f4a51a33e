"""JUnit XML, for every command that judges."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from k210_host.base.files import refuse_other_kind, replacing
from k210_host.base.text import printable
from k210_host.judging.verdict import FAILED, PASSED, Verdict
from k210_host.views.verdict_text import headline, verdict_text


class Case(NamedTuple):
    name: str
    status: int
    """The exit status: 0 passes, 1 is a failure, and any other is an error."""
    message: str = ""
    output: str = ""


def verdict_case(verdict: Verdict, where: str = "") -> Case:
    name = f"scene {verdict.scene} [{verdict.source}] {where}".strip()
    return Case(name, verdict.status, headline(verdict), verdict_text(verdict))


def write_junit(path: Path | None, suite: str, cases: Iterable[Case], properties: Mapping[str, object] = {}) -> None:
    """Does nothing without a path, so that a command can pass its --junit as it is."""
    if path is None:
        return
    import junitparser

    refuse_other_kind(path, b"<testsuite", "a JUnit report")
    element = junitparser.TestSuite(f"host {suite}")
    for name, value in properties.items():
        element.add_property(name, printable(str(value)))
    for case in cases:
        test = junitparser.TestCase(printable(case.name), classname=f"k210-host.{suite}")
        if case.status != PASSED:
            kind = junitparser.Failure if case.status == FAILED else junitparser.Error
            test.result = [kind(printable(case.message))]
        test.system_out = printable(case.output or case.message)
        element.add_testcase(test)
    report = junitparser.JUnitXml("k210-host")
    report.add_testsuite(element)
    report.update_statistics()
    with replacing(path) as scratch:
        report.write(str(scratch))
