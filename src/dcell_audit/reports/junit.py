"""JUnit XML, with one case for each run."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dcell_audit.core.results import Finding, Results, RunResult
from dcell_audit.core.status import Status
from dcell_audit.reports import wording
from dcell_audit.reports.safe_text import printable

_OUTCOMES = {"fail": "failure", "undecided": "error"}


def render(audit: Results) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="dcell-audit")
    names: set[str] = set()
    for run in audit.runs:
        name = printable(run.id)
        while name in names:  # two ids can differ only in what is unprintable
            name += "'"
        names.add(name)
        _add_case(suite, name, run)
    if audit.nothing_audited:  # or a viewer would show green beside exit status 3
        case = SubElement(suite, "testcase", classname="dcell-audit", name="(any run audited)")
        SubElement(case, "error", message=wording.headline(audit))
    for found in audit.findings:
        case = SubElement(suite, "testcase", classname="dcell-audit", name=f"({found.rule})")
        _add_outcome(case, found, found.message, [found])
    counted = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for attribute, child in counted.items():
        suite.set(attribute, str(len(suite.findall(f"testcase{child}"))))
    if audit.notes:
        SubElement(suite, "system-out").text = "\n".join(f"- {printable(n)}" for n in audit.notes)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_case(suite: Element, name: str, run: RunResult) -> None:
    case = SubElement(suite, "testcase", classname=f"dcell-audit.{run.loss or 'other'}", name=name)
    if shutting := [f for f in run.findings if f.gate != "pass" and f.accepted is None]:
        cause = next((found for found in shutting if found.gate == "fail"), shutting[0])
        _add_outcome(case, cause, f"{run.status}: {cause.message}", run.findings)
    elif run.status == Status.SKIPPED:
        SubElement(case, "skipped", message=_text(run.findings))
    else:
        SubElement(case, "system-out").text = f"{wording.status(run)}\n{_text(run.findings)}"


def _add_outcome(case: Element, cause: Finding, message: str, told: Iterable[Finding]) -> None:
    if cause.gate == "pass":
        SubElement(case, "system-out").text = _text(told)
    else:
        outcome = _OUTCOMES[cause.gate]
        SubElement(case, outcome, type=cause.rule, message=printable(message)).text = _text(told)


def _text(findings: Iterable[Finding]) -> str:
    return "\n".join(printable(f"[{found.rule}] {wording.in_full(found)}") for found in findings)
