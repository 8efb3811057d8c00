"""A comparison as JUnit XML: one test for each case."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from poolbench.progress import printable
from poolbench.reports import wording
from poolbench.reports.markup import inert_in_logs
from poolservice.comparison import Case, Comparison
from poolservice.measurements import format_change, format_value

_TAGS = {
    "wrong": "failure",
    "regressed": "failure",
    "failed": "error",
    "inconclusive": "skipped",
    "added": "skipped",
    "removed": "skipped",
}


def render_junit(comparison: Comparison) -> str:
    suite = Element("testsuite", name=printable(comparison.project))
    axes = wording.telling_axes(comparison.cases) - {"impl"}
    for case in comparison.cases:
        test = _test(suite, f"{comparison.project}.{case.impl}", wording.case_label(case, axes))
        if case.unit == "s" and case.head_value:
            test.set("time", f"{case.head_value:.9f}")
        result = SubElement(test, _TAGS.get(case.verdict, "system-out"))
        message = printable(_message(case))
        if result.tag != "system-out":
            result.set("message", message)
        details = [case.note, case.error, *case.kernel_changes, case.reproduce]
        result.text = "\n".join([message, *map(printable, filter(None, details))])
    if comparison.outcome in ("no_baseline", "undecided"):  # Skipped tests alone would read as a pass.
        test = _test(suite, comparison.project, "the comparison is decided")
        SubElement(test, "error", message=printable(comparison.headline))

    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {name: str(len(suite.findall(path))) for name, path in counts.items()}
    suite.attrib |= totals
    root = Element("testsuites", totals)
    root.append(suite)
    indent(root)
    document = inert_in_logs(tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _test(suite: Element, group: str, name: str) -> Element:
    # XML cannot hold most control characters, even as references.
    return SubElement(suite, "testcase", classname=printable(group), name=printable(name))


def _message(case: Case) -> str:
    values = [format_value(value, case.unit) for value in (case.base_value, case.head_value)]
    figures = [" to ".join(values) * all(values), format_change(case.ratio)]
    return ", ".join(filter(None, [wording.verdict_text(case), *figures]))
