"""What must agree with the model. Each check returns the states that it met, to be counted."""

from collections import Counter

from . import alert_rules
from .alert_rules import DECIDED, STANDING
from .facts import BAD, FAULTS

_STATES = ["broken", "regressed", "undecided", "clean", "unmeasured"]
_BADGES = {"clean": "no regression"}
_EXITS = {"broken": 3, "regressed": 1, "undecided": 4, "no_baseline": 4, "clean": 0}


def agree(what, shown, expected):
    assert shown == expected, f"{what}: the product has {shown}, and the model {expected}"


def check_alerts(alerts, model, decisions):
    """`decisions` has each touched alert as the person last saw it, with the state that they chose."""
    main = model.line("main")
    for number, alert in alerts.items():
        seen = decisions.get(number)
        chosen = seen.state if seen else "open"
        is_fixed = chosen in STANDING and all(listed.fixed_by for listed in alert.cases)
        agree("an alert's state", alert.state, "fixed" if is_fixed else chosen)
        if seen:
            agree("a touched alert's commit", alert.commit, seen.commit)
        if chosen in DECIDED:
            agree("cases that nobody saw in a decided alert", _sizes(alert) - _sizes(seen), set())
        yield f"alert {alert.state}"
    for machine in model.machines.values():
        cases = [
            (listed, number in decisions)
            for number, alert in alerts.items()
            for listed in alert.cases
            if listed.machine == machine.name
        ]
        _check_faults([case for case in cases if case[0].verdict in FAULTS], machine, main)
        yield from _check_slowdowns(
            [listed for listed, _ in cases if listed.verdict not in FAULTS], machine, main
        )


def _sizes(alert):
    return {(listed.machine, listed.case, listed.verdict, listed.steps) for listed in alert.cases}


def _check_faults(cases, machine, main):
    faults = list(alert_rules.faults(machine, main))
    shown = Counter()
    for listed, is_touched in cases:
        # A touched alert keeps its commit, wherever its fault now begins.
        same = [f.commit for f in faults if f[:2] == listed[1:3] and listed.commit in f.span and is_touched]
        shown[listed.case, listed.verdict, (same or [listed.commit])[0], listed.fixed_by] += 1
    agree(f"faults with alerts on {machine.name}", shown, Counter(fault[:4] for fault in faults))


def _check_slowdowns(cases, machine, main):
    for listed in cases:
        before, after = (c.code[machine.name, listed.case][0] for c in (listed.base, listed.commit))
        assert listed.commit in main, f"an alert off the branch: {listed}"
        assert listed.case in machine.cases, f"an alert for an archived case: {listed}"
        assert after > before, f"an alert for no slowdown: {listed}"
        fixes = alert_rules.possible_fixes(listed, machine, main)
        assert listed.fixed_by in fixes, f"a slowdown's fix is none of {fixes}: {listed}"
        yield "slowdown alert, fixed" if listed.fixed_by else "slowdown alert"
    for case, commit in alert_rules.overdue_slowdowns(machine, main):
        last = list(machine.values(commit.line[:-1], case))[-1]
        found = [c for c in cases if c.case == case and c.commit.follows(last) and commit.follows(c.base)]
        assert found, f"no alert for the slowdown of {case} on {machine.name} at {commit}"
        yield "slowdown alert that was due"


def check_messages(product, before, after, last_messages):
    expected = []
    for number, alert in sorted(after.items()):
        earlier = before[number].state if number in before else None
        if event := alert_rules.message(earlier, alert.state, last_messages.get(number)):
            expected.append((number, event))
            yield f"webhook {event}"
    agree("webhook messages", product.messages(), expected)
    last_messages.update(expected)


def check_status(product, model, branch, alerts):
    """The alerts have passed `check_alerts`, so the model's status may build on them."""
    line, main = model.line(branch), model.line("main")
    decided = [listed for alert in alerts.values() if alert.state in DECIDED for listed in alert.cases]
    standing = [alert for alert in alerts.values() if alert.state in STANDING and branch == "main"]
    alerted = [listed for alert in standing for listed in alert.cases if not listed.fixed_by]
    bad, states, latest = {}, {}, {}
    for name, machine in model.machines.items():
        news = machine.standing(line)
        left = alert_rules.uncovered(news, decided, machine, main)
        own = sorted(
            (listed for listed in alerted if listed.machine == name), key=lambda c: len(c.commit.line)
        )
        for item in sorted(left + own, key=lambda item: BAD.index(item.verdict)):
            bad.setdefault((name, item.case), (item.verdict, item.commit.sha))
        states[name] = machine.state(line, [item.verdict for item in left + own])
        if measured := machine.measured(line):
            latest[name] = measured[-1].sha
        yield from (f"{item.verdict} covered" for item in news if item not in left)
        yield from (f"{item.verdict} stands" for item in left if item.commit not in measured[-1:])
    state = min(states.values(), key=_STATES.index)
    summary = Counter(verdict for verdict, _ in bad.values())
    words = [f"{summary[verdict]} {verdict}" for verdict in BAD if verdict in summary]
    asked = None if branch == "main" else branch  # So the product must know its default branch.
    agree(f"the badge of {branch}", product.badge(asked), (*words, _BADGES.get(state, state))[0])

    status = product.status(asked)
    machines = status["machines"]
    cases = {(m["name"], c["name"]): (c["verdict"], c["since"]["sha"]) for m in machines for c in m["cases"]}
    agree(f"bad news on {branch}", cases, bad)
    shown = dict.fromkeys(states, "unmeasured") | {m["name"]: m["state"] for m in machines}
    agree(f"the machines of {branch}", shown, states)
    agree(f"the end of {branch}", {m["name"]: m["commit"]["sha"] for m in machines if m["commit"]}, latest)
    agree(f"the state of {branch}", (status["state"], status["summary"]), (state, summary))
    agree(f"open alerts of {branch}", status["open_alerts"], len(standing))
    if branch == "main" and machines:
        agree("the Overview", product.overview(), (state, status["headline"]))
    yield f"{branch} {state}"


def check_commit(product, model, commit):
    outcome, verdicts = model.judge(commit)
    comparison = product.compare(head=commit.sha)
    agree(f"bad news at {commit}", _bad(_verdicts(comparison)), _bad(verdicts))
    agree(f"the outcome of {commit}", comparison["outcome"], outcome)
    yield f"commit {outcome}"
    if outcome == "undecided":
        yield from (doubt for m in model.machines.values() if m.own[commit] for doubt in m.doubts(commit))


def check_part(product, model, run, view):
    """A view of a part of a commit is never clean while the whole has bad news."""
    comparison = product.compare(**view)
    shown, whole = _bad(_verdicts(comparison)), _bad(model.judge(run.head.commit)[1])
    if whole:
        assert comparison["outcome"] != "clean", f"a clean view {view} of a commit with {whole}"
    if whole and not shown:
        yield "bad news elsewhere"
    if "group" in view and len({other.shard for other in model.runs if other.group == run.group}) < 2:
        assert comparison["outcome"] not in ("clean", "no_baseline"), f"a shard is missing from {view}"


def check_renderings(product, **view):
    comparison = product.compare(**view)
    outcome, headline = comparison["outcome"], comparison["headline"]
    agree("the Compare page", product.compare_page(**view), (outcome, headline))
    exit_status, markdown = product.report(**view)
    agree("the report's exit status", exit_status, _EXITS[outcome])
    title = markdown.splitlines()[0].replace("\\", "").replace("`", "")
    agree(f"the report's title: {title}", ("✅" in title, headline in title), (outcome == "clean", True))


def _verdicts(comparison):
    return {(case["machine"], case["name"]): case["verdict"] for case in comparison["cases"]}


def _bad(verdicts):
    return {key: verdict for key, verdict in verdicts.items() if verdict in BAD}
