"""Commands that show a verdict again, whatever is checked out where they are run."""

import re

from poolservice.compare.doubts import is_in_doubt
from poolservice.comparison import Case, Comparison, Revision

_COMMAND = re.compile(r"poolbench (?:run|compare(?: [0-9a-f]+)*) (?P<options>-.*)", re.DOTALL)
_FILTER = re.compile(r"(^| )-k .*", re.DOTALL)


def command_of(case: Case, head: Revision) -> str | None:
    """A run's own command measures the working tree. A change needs both sides, and a fault its commit."""
    is_fault = case.verdict in ("wrong", "failed") and not head.dirty
    base = head.sha if is_fault else None if case.base_machine else case.base_sha
    return comparing(case.reproduce, base, head)


def comparing(command: str | None, base: str | None, head: Revision) -> str | None:
    """Turn a command of poolbench into one that measures its cases at two commits. Leave any other alone."""
    found = _COMMAND.fullmatch(command or "")
    if not (found and base and head.sha) or head.environment:
        return command
    return _compare(base, head, found["options"])


def settling_command(comparison: Comparison) -> str | None:
    """Return what measures the inconclusive cases' suite in pairs."""
    open_cases = [case for case in comparison.cases if case.verdict == "inconclusive"]
    case = next(filter(is_in_doubt, open_cases), next(iter(open_cases), None))
    if not (case and case.base_sha) or comparison.head.environment or case.base_machine:
        return None
    found = _COMMAND.fullmatch(case.reproduce or "")
    return _compare(case.base_sha, comparison.head, _FILTER.sub("", found["options"]) if found else "")


def _compare(base: str, head: Revision, options: str) -> str:
    sides = [base[:12]] if head.dirty or not head.sha else [base[:12], head.sha[:12]]
    return " ".join(["poolbench compare", *sides, options]).rstrip()
