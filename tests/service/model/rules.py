"""What docs/verdicts.md says of commits and branches, worked out from all runs each time."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from .facts import BAD, CASES, ENOUGH_PAIRS, FAULTS, MACHINES, Commit, is_time


class InDoubt(Exception):
    """Here the statistics decide, and the model has none."""


class Result(NamedTuple):
    verdict: str
    base: Commit | None = None
    steps: int = 0
    base_failed: bool = False


class News(NamedTuple):
    case: str
    verdict: str
    commit: Commit
    base: Commit | None = None
    steps: int = 0


class Model:
    def __init__(self, runs, archived=()):
        self.runs = [run for run in runs if not (run.dirty or run.withdrawn)]
        self.series = {(run.machine, case) for run in runs for case in run.head.results} - set(archived)
        self.machines = {name: Machine(name, self.runs, self.series) for name in MACHINES}

    def line(self, branch):
        """Rule 5. It takes no date, since every run here brings its ancestors."""
        own = [run.head.commit for run in self.runs if run.head.branch == branch]
        bases = [run.base.commit for run in self.runs if run.base and run.base.branch == branch]
        end = _newest_end(own, [run.head.commit for run in self.runs])
        end = _newest_end([base for base in bases if not end or base.follows(end)], bases) or end
        return end.line if end else []

    def judge(self, commit):
        """The outcome of a whole commit, and the verdict of each (machine, case)."""
        machines = [machine for machine in self.machines.values() if machine.own[commit]]
        verdicts = {
            (name, case): verdict
            for name, machine in self.machines.items()
            for case, verdict in machine.verdicts(commit).items()
        }
        doubts = set().union(*(machine.doubts(commit) for machine in machines))
        if {"unchanged", "improved"} & set(verdicts.values()):
            doubts.discard("nothing compared")  # Some other machine did.
        if set(FAULTS) & set(verdicts.values()):
            return "broken", verdicts
        if "regressed" in verdicts.values():
            return "regressed", verdicts
        if "missing shard" not in doubts and not any(machine.baseline(commit) for machine in machines):
            return "no_baseline", verdicts
        return "undecided" if doubts else "clean", verdicts


def _newest_end(commits, arrivals):
    ends = [commit for commit in commits if not any(other.follows(commit) for other in commits)]
    unmerged = [end for end in ends if not any(end in other.ancestors for other in ends)]
    return max(unmerged, key=arrivals.index, default=None)


class Machine:
    """Other machines clear nothing, so each is worked out alone."""

    def __init__(self, name, runs, series):
        self.name = name
        self.cases = [case for case in CASES if (name, case) in series]
        self.own, self.plain, self.sides = defaultdict(list), defaultdict(list), defaultdict(list)
        self._all_sides = [side for run in runs for side in (run.base, run.head) if side]
        tips = (side.commit if side.branch == "main" else side.merge_base for side in self._all_sides)
        self._ever_on_main = {commit for tip in tips if tip for commit in tip.line}
        for run in runs:
            if run.machine == name:
                self.own[run.head.commit].append(run)
                self.sides[run.head.commit].append(run.head)
                if run.base:
                    self.sides[run.base.commit].append(run.base)
                else:
                    self.plain[run.head.commit].append(run.head)
        self.results = defaultdict(dict)
        for commit in list(self.sides):
            self.results[commit] = {case: found for case in CASES if (found := self._results(commit, case))}

    def said(self, commit, case):
        """What the commit's own runs gave, in order of arrival."""
        return _results_of(case, [run.head for run in self.own[commit]])

    def verdicts(self, commit):
        found = {case: results[0].verdict for case, results in self.results[commit].items()}
        if self.sides[commit] and not self.own[commit]:  # The last pair's base is then shown as the head.
            last = self.sides[commit][-1].results
            return {case: "failed" for case in last if last[case] == "failed"} | found
        return found

    def values(self, line, case):
        times = {commit: self._time(commit, case) for commit in line if not self._is_wrong(commit, case)}
        return {commit: time for commit, time in times.items() if time is not None}

    def baseline(self, commit):
        bases = self._pairs(commit)
        measured = [c for c in commit.line[:-1] if c in bases or (self.plain[c] and self.plain[commit])]
        forks = [side.merge_base for side in self._all_sides if side.commit is commit and side.merge_base]
        behind = [c for c in measured if forks and commit not in self._ever_on_main and c in forks[-1].line]
        return (behind or measured or [None])[-1]

    def _time(self, commit, case):
        return next(filter(is_time, _results_of(case, self.plain[commit])), None)

    def _is_wrong(self, commit, case):
        return "wrong" in _results_of(case, self.sides[commit])

    def _fault(self, commit, case):
        if self._is_wrong(commit, case):
            return "wrong"
        return "failed" if self.said(commit, case)[-1:] == ["failed"] else None

    def _pairs(self, commit):
        by_base = defaultdict(list)
        for run in self.own[commit]:
            if run.base and commit.follows(run.base.commit):
                by_base[run.base.commit].append(run)
        return by_base

    def _results(self, commit, case):
        """Rule 1 at one commit. The first result is the one shown, and any others are regressions."""
        baseline = self.baseline(commit)
        by_base = self._paired(commit, case)
        if plain := self._unpaired(commit, case, baseline):
            paired = by_base.setdefault(plain.base, plain)
            says_more = paired.verdict == "added" and plain.verdict != "added"
            if says_more or (paired.verdict, plain.verdict) == ("inconclusive", "regressed"):
                by_base[plain.base] = plain

        def weight(result):
            says = result.verdict == "regressed", result.steps > 0, result.verdict != "added"
            return *says, result.base is baseline, result is plain

        found = sorted(by_base.values(), key=weight)[::-1]
        if fault := self._fault(commit, case):
            found.insert(0, Result(fault))
        if found:
            return found[:1] + [result for result in found[1:] if result.verdict == "regressed"]
        for base in self._history(baseline)[-1:] if self.plain[commit] and case in self.cases else []:
            if self._fault(base, case) or _results_of(case, self.plain[base]):
                return [Result("removed", base_failed=bool(self._fault(base, case)))]
        return []

    def _history(self, baseline):
        return [commit for commit in baseline.line if self.plain[commit]][-20:] if baseline else []

    def _paired(self, commit, case):
        by_base = {}
        for base, runs in self._pairs(commit).items():
            runs = [run for run in runs if is_time(run.head.results.get(case))]
            timed = [run for run in runs if is_time(run.base.results[case])]
            pairs = sum(run.processes for run in timed)
            if timed and "wrong" not in _results_of(case, [run.base for run in runs]):
                if 1 < pairs < ENOUGH_PAIRS:
                    raise InDoubt
                steps = timed[0].head.results[case] - timed[0].base.results[case]
                by_base[base] = Result("inconclusive" if pairs == 1 else _verdict(steps), base, steps)
            elif runs:
                by_base[base] = Result("added", base, base_failed=True)
        return by_base

    def _unpaired(self, commit, case, baseline):
        if (value := self._time(commit, case)) is None:
            return None
        earlier = self._history(baseline)
        if not (history := self.values(earlier, case)):
            return Result("added", baseline, base_failed=bool(earlier and self._fault(earlier[-1], case)))
        levels = list(history.values())
        if len(levels) >= 6 and sum(a != b for a, b in pairwise(levels)) > (len(levels) - 1) // 5:
            raise InDoubt  # So many steps are taken for noise.
        return Result(_verdict(value - levels[-1]), list(history)[-1], value - levels[-1])

    def doubts(self, commit):
        """Rule 2."""
        shown = [results[0] for results in self.results[commit].values()]
        verdicts = [result.verdict for result in shown if result.verdict != "added"]
        reasons = {
            "too few pairs": "inconclusive" in verdicts,  # One pair gives no interval.
            "mostly open": 2 * (verdicts.count("inconclusive") + verdicts.count("removed")) > len(verdicts),
            "base did not work": any(result.base_failed for result in shown),
            "nothing compared": set(verdicts) <= {"removed", *FAULTS},
            "missing shard": any(self._lacks_shard(run) for run in self.own[commit] if run.shard),
        }
        return {reason for reason, holds in reasons.items() if holds}

    def _lacks_shard(self, shard):
        runs = self.own[shard.head.commit]
        job = [run for run in runs if run.group == shard.group]
        others = [run for run in runs if run not in job]
        return len({run.shard for run in job}) < 2 and not _cases_of(others) > _cases_of(job)

    def standing(self, line):
        """Rule 1 along a branch, before any decision."""
        news = [
            (News(case, result.verdict, commit, result.base, result.steps), line[index + 1 :])
            for index, commit in enumerate(line)
            for case in self.cases
            for result in self.results[commit].get(case, [])
            if result.verdict in BAD
        ]
        return [item for item, later in news if not self._is_cleared(item, later)]

    def _is_cleared(self, news, later):
        case = news.case
        if news.verdict in FAULTS:
            return any(self.said(c, case) and not self._fault(c, case) for c in later)
        old = list(self.values(news.base.line, case).values())[-1:]
        old = old or [value - news.steps for value in self.values([news.commit], case).values()]
        if old and any(value <= old[0] for value in self.values(later, case).values()):
            return True
        above_base = {news.base: 0, news.commit: news.steps}
        for commit in later:
            for base, result in self._paired(commit, case).items():
                if base in above_base and result.verdict in ("regressed", "unchanged", "improved"):
                    above_base[commit] = above_base[base] + result.steps
            if above_base.get(commit, 1) <= 0 and not self._is_wrong(commit, case):
                return True
        return False

    def measured(self, line):
        return [commit for commit in line if self.own[commit] and self.cases]

    def state(self, line, verdicts):
        """`verdicts` are those of the bad news that stands."""
        if verdicts:
            return "broken" if set(FAULTS) & set(verdicts) else "regressed"
        measured = self.measured(line)
        if not measured:
            return "unmeasured"
        *before, now = (len(_cases_of(self.own[commit]) & set(self.cases)) for commit in measured[-21:])
        is_narrow = before and 2 * now < sorted(before)[len(before) // 2]
        is_clean = self.baseline(measured[-1]) and not (is_narrow or self.doubts(measured[-1]))
        return (
            "clean" if is_clean and not any(self._has_gap(line, case) for case in self.cases) else "undecided"
        )

    def _has_gap(self, line, case):
        """Whether no comparison spans some step between the case's first and last measurement."""
        works = [c for c in line if self.said(c, case) and self.results[c][case][0].verdict not in FAULTS]
        timed = list(self.values(line, case))
        spans = [(timed[0], commit) for commit in timed if commit in works]
        for commit in works[-1].line if works else ():
            pairs = self._paired(commit, case).items()
            spans += [
                (base, commit) for base, result in pairs if result.verdict not in ("added", "inconclusive")
            ]
        spanned = {c for base, head in spans if base in line for c in head.line if c.follows(base)}
        steps = {c for c in works[-1].line if c.follows(works[0])} - spanned if works else set()
        last = next(commit for commit in reversed(line) if self.sides[commit])
        return bool(steps if last in self._ever_on_main else steps - self._ever_on_main)


def _results_of(case, sides):
    return [side.results[case] for side in sides if case in side.results]


def _cases_of(runs):
    return {case for run in runs for case in run.head.results}


def _verdict(steps):
    return "regressed" if steps > 0 else "improved" if steps < 0 else "unchanged"
