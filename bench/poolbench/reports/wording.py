"""What every kind of report says of a comparison, as plain text."""

from collections.abc import Collection

from rich import filesize

from poolservice.compare.doubts import is_in_doubt, lacks_a_base
from poolservice.comparison import Case, Comparison
from poolservice.measurements import format_interval, format_params


def machine_label(name: str, device: str) -> str:
    return name if device in name else f"{name} ({device})"


def case_label(case: Case, axes: set[str]) -> str:
    """Name a case. `axes` is from `telling_axes`."""
    impl = f"{case.impl}: " * ("impl" in axes)
    machine = f" on {machine_label(case.machine, case.device)}" * ("machine" in axes)
    return f"{impl}{case.name} {format_params(case.params)}".rstrip() + machine


def telling_axes(cases: Collection[Case]) -> set[str]:
    """Return those of `impl` and `machine` that differ between cases."""
    values: dict[str, set[object]] = {
        "impl": {case.impl for case in cases},
        "machine": {(case.machine, case.device) for case in cases},
    }
    return {axis for axis, found in values.items() if len(found) > 1}


def counts_text(comparison: Comparison) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in comparison.summary.items()) or "no cases"


def remarks(comparison: Comparison) -> list[str]:
    """Return the sentences that follow the headline."""
    groups = [group for group in comparison.groups if group.text not in comparison.headline]
    return [*(f"{group.verdict.capitalize()}: {group.text}." for group in groups), *comparison.notes]


def verdict_text(case: Case) -> str:
    if case.is_fixed:
        return f"{case.verdict} (fixed: base wrong)"
    return f"{case.verdict} (base failed)" if lacks_a_base(case) else case.verdict


def interval_text(case: Case) -> str:
    return format_interval(case.interval)


def threshold_text(case: Case) -> str:
    return "" if case.threshold is None else f"{case.threshold:.1%}"


def memory_text(case: Case) -> str:
    if case.memory is None or case.memory.verdict == "unchanged":
        return ""
    return f"{filesize.decimal(case.memory.base_bytes)} to {filesize.decimal(case.memory.head_bytes)}"


def changed_cases(comparison: Comparison) -> list[Case]:
    """Return the cases that need a reader's eye. Noise does not."""
    return [case for case in comparison.cases if _has_changed(case)]


def quiet_cases(comparison: Comparison, verdict: str) -> list[Case]:
    return [case for case in comparison.cases if case.verdict == verdict and not _has_changed(case)]


def _has_changed(case: Case) -> bool:
    is_quiet = case.verdict in ("unchanged", "inconclusive")
    return not is_quiet or case.is_fixed or is_in_doubt(case) or bool(memory_text(case))
