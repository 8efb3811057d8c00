"""The steps that people and CI jobs take. After each, `check` holds the product to the model."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from . import checks
from .alert_rules import DECIDED, STANDING
from .facts import CASES, ENOUGH_PAIRS, MACHINES, Commit, Run, Side
from .rules import InDoubt, Model

_SHARDS = {1: "ab", 2: "c"}
_FIRST_DAY = datetime(2020, 1, 1, tzinfo=UTC)
_ODD_DATES = {"future": "2099-01-01T00:00:00Z", "past": "2001-01-01T00:00:00Z", "none": None}


def _one_of(*values):
    """Hypothesis shrinks towards the first. A value that is repeated comes more often."""
    return st.sampled_from(values)


_BRANCH = _one_of("main", "main", "main", "feature")
_MACHINE = _one_of("cpu", "cpu", "gpu")
_MEASURED_ON = _one_of("cpu", "cpu gpu", "gpu", "")
_SOME_CASES = _one_of("a", "a", "b", "ab", "abc")
_SELECTED = _one_of("abc", "abc", "a", "b", "bc")
_CHANGE = _one_of(None, "slower", "slower", "slower", "faster", "wrong", "failed", "mend", "revert")
_FLAKE = _one_of(None, None, None, None, "failed", "failed", "wrong")
_DATE = _one_of("usual", "usual", "usual", *_ODD_DATES)
_BACK = _one_of(0, 0, 0, 1, 1, 2, 3)
_INDEX = st.integers(0, 5)  # Counted from the newest.


class Steps(RuleBasedStateMachine):
    def __init__(self, product, reached):
        super().__init__()
        self.product, self.reached = product, reached
        product.start_project()
        self.commits, self.runs, self.archived = [], [], set()
        self.tips = {"main": self._new_commit(None, {(m, c): (0, None) for m in MACHINES for c in CASES})}
        self.model = Model([])
        self.alerts, self.decisions, self.last_messages = {}, {}, {}
        self.changed = []

    @initialize(nights=_one_of(0, 2, 6, 11, 16), on=_one_of("cpu", "cpu gpu"))
    def start(self, nights=0, on="cpu"):
        self._measure("main", on)
        self.nights(nights, on)

    @rule(
        change=_CHANGE,
        cases=_SOME_CASES,
        hits=_one_of("cpu gpu", "cpu", "gpu"),
        on=_MEASURED_ON,
        branch=_BRANCH,
        date=_DATE,
    )
    def push(self, change=None, cases="a", hits="cpu gpu", on="cpu", branch="main", date="usual"):
        """Commit a change to some cases on the machines that it `hits`, and measure it `on` some."""
        parent = self._at(branch)
        code = parent.code | {
            (m, c): _changed(parent.code[m, c], change) for m in hits.split() for c in cases
        }
        self.tips[branch] = self._new_commit(parent, code, date)
        self._measure(branch, on)

    @rule(
        change=_one_of("slower", "slower", "wrong", "failed", "revert"),
        cases=_SOME_CASES,
        nights=st.integers(0, 3),
        on=_one_of("cpu", "cpu gpu"),
    )
    def push_and_wait(self, change, cases="a", nights=2, on="cpu"):
        self.push(change, cases, on=on)
        self.nights(nights, on)

    @rule(nights=st.integers(1, 4), on=_MEASURED_ON)
    def nights(self, nights, on="cpu"):
        for _ in range(nights):
            self.push(on=on)

    @rule(drop=st.integers(1, 3), change=_CHANGE, on=_MEASURED_ON, branch=_BRANCH, date=_DATE)
    def force_push(self, drop=1, change=None, on="cpu", branch="main", date="usual"):
        self.tips[branch] = self._at(branch, drop)
        self.push(change, on=on, branch=branch, date=date)

    @rule(change=_CHANGE, back=_BACK, machine=_MACHINE, cases=_SELECTED, base_flake=_FLAKE)
    def pull_request(self, change=None, back=0, machine="cpu", cases=CASES, base_flake=None):
        self.tips["feature"] = self._at("main", back)
        self.push(change, on="", branch="feature")
        self.pair("feature", machine=machine, cases=cases, base_flake=base_flake)

    @precondition(lambda self: self._merge_base(self._at("feature")) is not self._at("feature"))
    @rule(on=_MEASURED_ON, fast_forward=st.booleans())
    def merge(self, on="cpu", fast_forward=False):
        main, feature = self._at("main"), self.tips.pop("feature")
        can_forward = fast_forward and feature.follows(main)
        self.tips["main"] = feature if can_forward else self._new_commit(main, feature.code, merged=feature)
        self._measure("main", on)

    @rule(branch=_BRANCH, back=_BACK, machine=_MACHINE, cases=_SELECTED, flake=_FLAKE)
    def run(self, branch="main", back=0, machine="cpu", cases=CASES, flake=None):
        self._send(Run(machine, self._side(self._at(branch, back), branch, machine, cases, flake)))

    @rule(
        branch=_BRANCH,
        back=_BACK,
        apart=_one_of(1, 1, 2, 3),
        machine=_MACHINE,
        cases=_SELECTED,
        flake=_FLAKE,
        base_flake=_FLAKE,
        pairs=_one_of(ENOUGH_PAIRS, ENOUGH_PAIRS, ENOUGH_PAIRS, 1),
    )
    def pair(
        self,
        branch="main",
        back=0,
        apart=1,
        machine="cpu",
        cases=CASES,
        flake=None,
        base_flake=None,
        pairs=ENOUGH_PAIRS,
    ):
        head, base = self._at(branch, back), self._at(branch, back + apart)
        base_side = self._side(
            base, "main" if base in self._at("main").line else branch, machine, cases, base_flake
        )
        if head is not base:
            self._send(Run(machine, self._side(head, branch, machine, cases, flake), base_side, pairs))

    @rule(shard=_one_of(1, 2), change=_CHANGE, machine=_MACHINE, paired=st.booleans())
    def first_shard(self, shard=1, change=None, machine="cpu", paired=False):
        self.push(change, on="")
        head, base = (self._side(self._at("main", back), "main", machine, _SHARDS[shard]) for back in (0, 1))
        self._send(Run(machine, head, base if paired else None, group=f"job-{len(self.runs)}", shard=shard))

    @precondition(lambda self: any(run.shard for run in self.runs))
    @rule(index=_INDEX, flake=_FLAKE)
    def other_shard(self, index=0, flake=None):
        run = _pick([run for run in self.runs if run.shard], index)
        self._send(self._again(replace(run, shard=3 - run.shard), _SHARDS[3 - run.shard], flake))

    @rule(index=_INDEX, flake=_FLAKE)
    def rerun(self, index=0, flake=None):
        run = _pick(self.runs, index)
        self._send(self._again(run, list(run.head.results), flake))

    @rule(branch=_BRANCH, machine=_MACHINE, result=_one_of(0, 3, "wrong"))
    def dirty_run(self, branch="main", machine="cpu", result=0):
        """It also claims that its own branch is the default one."""
        self._send(Run(machine, Side(self._at(branch), branch, dict.fromkeys(CASES, result)), dirty=True))

    @rule(index=_INDEX)
    def withdraw(self, index=0):
        self._set_withdrawn(_pick(self.runs, index), True)

    @precondition(lambda self: any(run.withdrawn for run in self.runs))
    @rule(index=_INDEX)
    def reinstate(self, index=0):
        self._set_withdrawn(_pick([run for run in self.runs if run.withdrawn], index), False)

    @rule(machine=_MACHINE, case=_one_of("a", "a", "b", None))
    def archive(self, machine="cpu", case="a"):
        """A case, or a whole machine."""
        if chosen := {(machine, name) for name in case or CASES} & self.model.series:
            self.product.call("PATCH", "/api/v1/series", {"archived": True}, machine=machine, name=case)
            self.archived |= chosen
            self._update_model()

    @precondition(lambda self: self.archived)
    @rule()
    def restore(self):
        self.product.call("PATCH", "/api/v1/series", {"archived": False})
        self.archived.clear()
        self._update_model()

    @precondition(lambda self: self._regressions())
    @rule(index=_INDEX)
    def record(self, index=0):
        """Open an alert for a regression, as `poolbench nightly` does."""
        self.product.record(*_pick(self._regressions(), index))

    @precondition(lambda self: self.alerts)
    @rule(state=_one_of(*DECIDED, *DECIDED, *STANDING), index=_one_of(0, 0, 1, 2))
    def decide(self, state="accepted", index=0):
        number = _pick(sorted(self.alerts), index)
        self.product.decide(number, state, self.alerts[number].version)
        self.decisions[number] = self.alerts[number]._replace(state=state)
        self.alerts = self.product.alerts(self.commits)  # What people do sends no message.

    @invariant()
    def check(self):
        product, model = self.product, self.model
        before, self.alerts = self.alerts, product.alerts(self.commits)
        met = [
            *checks.check_alerts(self.alerts, model, self.decisions),
            *checks.check_messages(product, before, self.alerts, self.last_messages),
        ]
        for branch in ["main", "feature"] if model.line("feature") else ["main"]:
            met += checks.check_status(product, model, branch, self.alerts)
        measured = list(dict.fromkeys(run.head.commit for run in model.runs))
        # Evidence also changes the commits that have it as their base.
        touched = {side.commit for run in self.changed[-2:] for side in (run.head, run.base) if side}
        for commit in measured:
            if commit is measured[-1] or {commit, commit.parent} & touched:
                met += checks.check_commit(product, model, commit)
        for run in [run for run in self.changed if run in model.runs][-1:]:
            parts = list(_parts_of(run, model))
            for view in parts:
                met += checks.check_part(product, model, run, view)
            # These take longest, so the views take turns.
            views = [{"head": run.head.commit.sha}, *parts[:2]]
            checks.check_renderings(product, **views[len(self.runs) % len(views)])
        self.changed.clear()
        self.reached.update({"step", *met})

    def _new_commit(self, parent, code, date="usual", merged=None):
        usual = (_FIRST_DAY + timedelta(days=len(self.commits))).isoformat()
        self.commits.append(Commit(len(self.commits), parent, code, _ODD_DATES.get(date, usual), merged))
        return self.commits[-1]

    def _at(self, branch, back=0):
        return self.tips.get(branch, self.tips["main"]).line[-1 - back :][0]

    def _merge_base(self, commit):
        return [older for older in commit.line if older in self._at("main").line][-1]

    def _side(self, commit, branch, machine, cases, flake=None):
        """A `flake` is a fault of the first case in this run alone."""
        results = {case: commit.code[machine, case][1] or commit.code[machine, case][0] for case in cases}
        merge_base = None if branch == "main" else self._merge_base(commit)
        return Side(commit, branch, results | ({cases[0]: flake} if flake else {}), merge_base)

    def _again(self, run, cases, flake):
        head = self._side(run.head.commit, run.head.branch, run.machine, cases, flake)
        base = run.base and self._side(run.base.commit, run.base.branch, run.machine, cases)
        return Run(run.machine, head, base, run.processes, run.group, run.shard, run.dirty)

    def _measure(self, branch, on):
        for machine in on.split():
            self.run(branch, machine=machine)

    def _send(self, run):
        run.id = f"run-{len(self.runs)}"
        self.runs.append(run)
        if self._update_model():
            self.product.send(run)
            self.changed.append(run)
        else:
            self.runs.pop()

    def _set_withdrawn(self, run, withdrawn):
        before, run.withdrawn = run.withdrawn, withdrawn
        if self._update_model():
            self.product.call("PATCH", f"/api/v1/runs/{run.id}", {"withdrawn": withdrawn})
            self.changed.append(run)
        else:
            run.withdrawn = before

    def _update_model(self):
        """Return False if that would leave a verdict to the statistics. Such a step is not taken."""
        try:
            self.model = Model(self.runs, self.archived)
        except InDoubt:
            self.reached["not taken"] += 1
            return False
        return True

    def _regressions(self):
        main = self.model.line("main")
        news = [
            (name, item) for name, machine in self.model.machines.items() for item in machine.standing(main)
        ]
        return [(name, item) for name, item in news if item.verdict == "regressed"]


def _changed(code, change):
    level, fault = code
    return {
        None: (level, fault),
        "slower": (level + 1, None),
        "faster": (level - 1, None),
        "wrong": (level, "wrong"),
        "failed": (level, "failed"),
        "mend": (level, None),
        "revert": (0, None),
    }[change]


def _parts_of(run, model):
    """The queries of the views that show a run, and not the whole of its commit."""
    commit = run.head.commit
    yield {"group": run.group} if run.group else {"run": run.id}
    yield {"head": commit.sha, "machine": run.machine}
    if commit.line[2:]:
        yield {"head": commit.sha, "base": commit.line[-3].sha}
    if all(machine.plain[commit] for machine in model.machines.values()):
        (other,) = set(MACHINES) - {run.machine}
        yield {"head": commit.sha, "machine": run.machine, "base_machine": other}


def _pick(items, index):
    return items[-1 - index % len(items)]
