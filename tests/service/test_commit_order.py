"""Ancestry and arrival order a branch. No date that a client sent can freeze or reorder it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from service_kit import as_run, document, read_history, sha, side

from poolservice.archiving import set_archived
from poolservice.browsing import Selection
from poolservice.commit_graph import CommitGraph, Node
from poolservice.compare.stored import compare_commits

FUTURE, ANCIENT = "2936-01-01", "1971-01-01"


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/results.db"


def send(store, date, label, parent, cases=100, **fields):
    sent = document(label, parent, cases, **fields)
    sent["commit"]["time"] = f"{date}T00:00:00Z"
    store.add_run(as_run(sent))


def line(store):
    return [point.commit.sha for point in read_history(store, "p", name="a").series[0].points]


@pytest.mark.parametrize(("dropped", "amended"), [(FUTURE, "2026-01-03"), ("2026-01-02", ANCIENT)])
def test_the_last_side_of_a_fork_to_arrive_stands_whatever_the_dates(store, dropped, amended):
    send(store, "2026-01-01", "root", None)
    send(store, dropped, "dropped", "root")
    send(store, amended, "amended", "root", 200)
    send(store, dropped, "dropped", "root", seed="a rerun")
    send(store, "2026-01-09", "old pr", "dropped", branch="pr", base=side("dropped", "root", 100))
    found = compare_commits(store, "p", "main")
    assert (found.head.sha, found.outcome) == (sha("amended"), "regressed")
    assert line(store) == [sha("root"), sha("amended")]


def test_a_pull_request_s_base_is_not_the_branch_s_newest_commit_and_brings_no_dropped_one_back(store):
    send(store, "2026-01-01", "root", None)
    send(store, "2026-01-02", "tip", "root")
    for base, parent in (("unmeasured", "tip"), ("dropped", "root")):
        send(store, "2026-01-05", f"pr on {base}", base, branch="pr", base=side(base, parent, 100))
    assert compare_commits(store, "p", "main").head.sha == sha("tip")


def test_a_late_run_of_a_commit_that_was_merged_is_no_force_push(store):
    send(store, "2026-01-01", "root", None)
    send(store, "2026-01-03", "merge", ["local", "pushed"], ancestors=[("local", "root")])
    send(store, "2026-01-02", "pushed", "root")
    assert line(store) == [sha("root"), sha("merge")]


def test_without_ancestry_a_date_in_the_future_gives_way_to_arrival(store):
    for label, date in enumerate(["2026-01-02", "2026-01-01", FUTURE, "2026-01-03"]):
        send(store, date, label, None)
    assert line(store) == [sha(1), sha(0), sha(2), sha(3)]
    assert compare_commits(store, "p", "main").base.sha == sha(2)


def test_an_ancient_date_puts_no_branch_behind_its_imported_history(store):
    send(store, "2020-01-01", "imported", None, branch=None)
    send(store, "2026-01-01", 1, 0)
    send(store, ANCIENT, 2, 1)
    assert line(store) == [sha("imported"), sha(1), sha(2)]


def test_odd_dates_archive_no_live_series(store):
    send(store, "2026-01-01", 1, None, {"a": 1, "b": 1})
    send(store, ANCIENT, 2, 1, {"new": 1})
    send(store, FUTURE, "pr", 2, {"a": 1}, branch="pr")
    assert set_archived(store, "p", Selection(), True, idle_days=90) == []


@pytest.mark.parametrize("odd", [{"date": FUTURE}, {"date": "2026-02-01", "dirty": True}])
def test_no_run_fixes_the_default_branch_for_good(store, odd):
    def default_branch():
        with store.reader() as reader:
            return reader.project("p").default_branch

    send(store, "2026-01-01", 1, None, default_branch="main")
    send(store, label=2, parent=1, default_branch="mian", **odd)
    assert default_branch() == ("main" if "dirty" in odd else "mian")
    send(store, "2026-01-02", 3, 1, default_branch="trunk")
    assert default_branch() == "trunk"


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.data())
def test_dates_change_nothing_where_the_ancestry_is_known(data):
    parents = {str(n): [str(data.draw(st.integers(0, n - 1)))] if n else [] for n in range(8)}
    arrivals = dict.fromkeys(data.draw(st.permutations(list(parents))), 50.0)
    times = st.none() | st.floats(0, 100)
    graph = CommitGraph({n: Node(own, data.draw(times), None) for n, own in parents.items()}, arrivals)
    last_leaf = [n for n in arrivals if [n] not in parents.values()][-1]
    assert graph.history_of(list(arrivals)) == list(graph.first_parents(last_leaf))
