"""Verdicts from runs made at different times, when the machine may have changed as well as the code."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, polygamma, stdtr, stdtrit

from poolservice.analysis import padded
from poolservice.analysis.disturbances import (
    ENOUGH_PROCESSES,
    bar_without_history,
    bars_for_two_levels,
    bars_from_history,
    largest_leap,
)
from poolservice.analysis.judgement import (
    MAD_TO_SD,
    MIN_CHANGE,
    Floats,
    Judgement,
    false_discovery_cutoff,
    judge,
)

_MIN_HISTORY = 6
_FALSE_DISCOVERY_RATE = 0.01
_MIN_SPREAD = 0.003
_ASSUMED_SPREAD = 0.1  # Between processes, when no case has two.
_WIDE_SPREAD = 0.05
_ASSUMED_FREEDOM = 30
_MEDIAN_ERROR = 1.2  # A median's standard error over a mean's, for a few normal values.
_ENOUGH_CASES = 5  # To learn anything from the other cases.
_LEAST_WEIGHT = 3.0  # What they say counts for so many degrees of freedom at least.
_ENOUGH_FREEDOM = 6  # Four processes a side, or a history of 13 commits.
# Two runs cannot show how much runs differ, so `samples` evidence also needs a change of some size.
_LEAST_CHANGE_IN_SPREADS = 3
_LEAST_CHANGE_RANGE = (0.05, 0.30)


@dataclass(frozen=True)
class Report:
    """Log costs on one machine, a row for each case, padded with NaN. Every row has a base and a head."""

    base: Floats  # A column for each process.
    head: Floats
    history: Floats  # A column for each commit, from the base back.
    is_subject: NDArray[np.bool_]
    is_control: NDArray[np.bool_]
    control_row: NDArray[np.int64]  # The row of each case's control, or -1.


@dataclass(frozen=True, slots=True)
class Finding:
    judgement: Judgement
    evidence: Literal["history", "samples"]
    control_ratio: float | None  # Set when the control's move kept this case from being flagged.


def judge_runs(report: Report) -> list[Finding]:
    """Judge every row, with false flags controlled over the subjects."""
    if not len(report.head):
        return []
    change = padded.medians(report.head) - padded.medians(report.base)
    spread, freedom = _process_spread(report)
    error = spread * np.hypot(_median_error(report.base), _median_error(report.head))
    # A neighbour that disturbed some cases in a few processes may have hit another in all of them.
    feared = np.maximum(spread, np.quantile(spread, 0.9))
    least = np.maximum(_LEAST_CHANGE_IN_SPREADS * feared, largest_leap(change, report.is_control))
    least = np.clip(least, *np.log1p(_LEAST_CHANGE_RANGE))
    if np.isnan(spread).all():
        error = np.full_like(change, _ASSUMED_SPREAD * np.sqrt(2))
    slower_side = np.where(change > 0, padded.counts(report.head), padded.counts(report.base))
    # The bars are for one process. Two are seldom disturbed alike, and need half as much.
    share_of_bar = np.where(slower_side < ENOUGH_PROCESSES, 1 / slower_side, 0)
    least = np.fmax(least, share_of_bar * bar_without_history(change, report.is_control))

    has_history = padded.counts(report.history) >= _MIN_HISTORY
    measured_error = np.where(np.isnan(spread), 0, error)
    error = np.hypot(error, _run_spread(report, change, error))
    if has_history.any():
        step, step_freedom = _history_step(report.history[has_history])
        error[has_history] = np.maximum(step, measured_error[has_history])
        freedom[has_history] = step_freedom
        least[has_history] = np.log1p(MIN_CHANGE)
        if share_of_bar[has_history].any():
            values = np.column_stack([padded.medians(report.head), report.history])[has_history]
            bars = bars_from_history(values, change[has_history], report.is_control[has_history], step)
            least[has_history] = np.maximum(least[has_history], share_of_bar[has_history] * bars)

    drift = _machine_drift(report, change, error)
    excused = np.maximum(drift * np.sign(change), 0)
    p_values = 2 * stdtr(freedom, -np.maximum(np.abs(change) - excused, 0) / error)
    family = p_values[report.is_subject] if report.is_subject.any() else p_values
    cutoff = false_discovery_cutoff(family, _FALSE_DISCOVERY_RATE)
    # Disturbances only ever slow a process, so the slower side's best processes must show the change too.
    slack = np.where(change > 0, _slack(report.head), _slack(report.base))
    threshold = np.maximum.reduce([least, least / 2 + slack, error * _t_quantile(freedom, cutoff)])
    threshold = np.maximum(threshold, bars_for_two_levels(report.base, report.head, change))
    half_width = error * _t_quantile(freedom, 0.1) + np.abs(drift)
    is_excused = (np.abs(change) >= threshold) & (np.abs(change) < threshold + excused)

    columns = (change, half_width, threshold + excused, has_history, np.where(is_excused, np.exp(drift), 0))
    return [
        Finding(judge(log_ratio, width, log_threshold), "history" if known else "samples", control or None)
        for log_ratio, width, log_threshold, known, control in zip(
            *(c.tolist() for c in columns), strict=True
        )
    ]


def _t_quantile(freedom: Floats, two_sided_p: float) -> Floats:
    distinct, where = np.unique(freedom, return_inverse=True)
    return np.asarray(-stdtrit(distinct, two_sided_p / 2)[where])


def _median_error(table: Floats) -> Floats:
    processes = padded.counts(table)
    return np.asarray(np.where(processes > 2, _MEDIAN_ERROR, 1) / np.sqrt(processes))


def _slack(table: Floats) -> Floats:
    """Return how far each median lies above the fastest process; with many, above the fastest seventh."""
    fast = np.sort(table, axis=1)[np.arange(len(table)), padded.counts(table) // 7]
    return np.asarray(padded.medians(table) - fast)


def _process_spread(report: Report) -> tuple[Floats, Floats]:
    """Return each case's standard deviation between processes, and its degrees of freedom."""
    sides = [table - padded.medians(table)[:, None] for table in (report.base, report.head)]
    freedom = (padded.counts(report.base) + padded.counts(report.head) - 2).astype(np.float64)
    if not freedom.any():
        return np.full_like(freedom, np.nan), np.full_like(freedom, _ASSUMED_FREEDOM)

    def variance(limit: Floats | float) -> Floats:
        squares = sum(padded.squared_deviations(np.clip(side, -limit, limit)) for side in sides)
        return np.asarray(squares / np.maximum(freedom, 1))

    # One disturbed process must not hide a change that all the others show.
    usual = min(float(np.sqrt(np.median(variance(np.inf)[freedom > 0]))), _WIDE_SPREAD)
    own = MAD_TO_SD * padded.medians(np.abs(np.hstack(sides)))
    return _moderate(variance(3 * np.maximum(own, usual)[:, None]), freedom)


def _moderate(variance: Floats, freedom: Floats) -> tuple[Floats, Floats]:
    """Pull each variance towards the report's, the more so the more alike the cases are (as limma does)."""
    variance = np.maximum(variance, _MIN_SPREAD**2)
    known = freedom > 0
    logs, half = np.log(variance[known]), freedom[known] / 2
    # Wilson and Hilferty: by this factor a sample variance's median falls short of the true variance.
    usual = np.median(variance[known] / (1 - 1 / (9 * np.maximum(half, 0.5))) ** 3)
    weight = _LEAST_WEIGHT
    if len(logs) >= _ENOUGH_CASES:
        unexplained = logs.var(ddof=1) - polygamma(1, np.median(half))
        weight = float(np.clip(2 / max(unexplained, 1e-9) + 1, weight, min(50, len(logs))))
    # Jumpy neighbours must not pull a quiet case further than its own data can bear.
    distinct, where = np.unique(np.maximum(freedom, 1), return_inverse=True)
    bearable = np.where(known, variance * (distinct / chdtri(distinct, 0.999))[where], np.inf)
    pulled = (weight * np.minimum(usual, bearable) + freedom * variance) / (weight + freedom)
    # With few values, a case cannot show that it is jumpier than the others, so they vouch for little.
    return np.sqrt(pulled), freedom + np.where(freedom < _ENOUGH_FREEDOM, _LEAST_WEIGHT, weight)


def _run_spread(report: Report, change: Floats, error: Floats) -> float:
    """Return how much more the cases scatter between the two runs than their processes explain."""
    has_controls = report.is_control.sum() >= _ENOUGH_CASES
    rows = report.is_control if has_controls else np.ones_like(report.is_control)
    if rows.sum() < _ENOUGH_CASES:
        return 0.0
    scatter = MAD_TO_SD * np.median(np.abs(change[rows] - np.median(change[rows])))
    usual_error = float(np.median(error[rows]))
    excess = float(np.sqrt(max(scatter**2 - usual_error**2, 0)))
    # Subjects also scatter when a commit changes most of them, and that must not hide the change.
    return excess if has_controls else min(excess, 2 * usual_error)


def _history_step(history: Floats) -> tuple[Floats, Floats]:
    """Return the usual size of a step from one commit to the next, and its degrees of freedom."""
    steps = np.sort(np.abs(np.diff(padded.closed_up(history)[0], axis=1)), axis=1)
    # The largest fifth may be real changes or spikes, so they count only as much as the next.
    count = padded.counts(steps)
    ceiling = steps[np.arange(len(steps)), count - 1 - count // 5]
    capped_share = 0.69  # Of the variance of normal steps, this much is left.
    variance = np.nansum(np.minimum(steps, ceiling[:, None]) ** 2, axis=1) / count / capped_share
    return _moderate(variance, count / 2)


def _machine_drift(report: Report, change: Floats, error: Floats) -> Floats:
    """Return how far torch says the machine moved: on this case if that stands out, else on all."""
    if not report.is_control.any():
        return np.zeros_like(change)
    overall = np.median(change[report.is_control])
    own = change[report.control_row]
    stands_out = (report.control_row >= 0) & (np.abs(own - overall) > 2 * error[report.control_row])
    direction = np.sign(change)
    drift = np.where(stands_out & (own * direction > overall * direction), own, overall)
    return np.where(report.is_control, 0, drift)
