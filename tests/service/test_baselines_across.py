"""Baselines across gaps in the ancestry, across shards and across machines."""

import pytest
from service_kit import add, as_run, compare, document, matrix, read_history, result, sha, side, verdicts

from poolservice.catalog import catalog_of
from poolservice.compare.stored import (
    carry_out,
    compare_commits,
    compare_group,
    compare_run,
    prepare_machines,
)
from poolservice.errors import InvalidInput, NotFound
from poolservice.run_format import Ancestor

H100, H200 = ({"name": "ci", "device": device} for device in ("H100", "H200"))


def dated(store, day, label, parent, cases, **fields):
    sent = document(label, parent, cases, **fields)
    sent["commit"]["time"] = f"2026-01-{day:02}T00:00:00Z"
    store.add_run(as_run(sent))


def line(store, **options):
    return [point.commit.sha for point in read_history(store, "p", **options).series[0].points]


def test_a_history_without_parents_goes_by_date(store):
    for day in (3, 1, 8, 2, 7, 4, 6, 5):
        dated(store, day, day, None, 130 if day == 8 else 100)
    found = compare(store, 8)
    assert (found.outcome, found.base.sha, found.cases[0].evidence) == ("regressed", sha(7), "history")
    assert "by date" in found.notes[0]
    assert compare(store, 1).outcome == "no_baseline"
    assert line(store, head=sha(3)) == [sha(1), sha(2), sha(3)]


def test_real_runs_continue_such_a_history(store):
    dated(store, 1, "imported", None, 100, branch=None)
    dated(store, 2, "first", "unknown", 100)
    dated(store, 3, "pr", "first", 130, branch="pr")
    assert compare(store, "first").base.sha == sha("imported")
    assert line(store, head="pr") == [sha("imported"), sha("first"), sha("pr")]


def test_dates_never_overrule_ancestry_or_reach_across_branches(store):
    dated(store, 5, "parent", None, 100)
    dated(store, 1, "child with a wrong clock", "parent", 100)
    dated(store, 9, "stranger", None, 130, branch="pr")
    assert compare(store, "child with a wrong clock").base.sha == sha("parent")
    assert compare(store, "parent").outcome == compare(store, "stranger").outcome == "no_baseline"


def test_ancestry_from_git_corrects_an_import(store):
    dated(store, 2, "older", None, 100, branch=None)
    dated(store, 1, "newer", None, 100, branch=None)
    assert line(store) == [sha("newer"), sha("older")]
    told = [Ancestor(sha=sha("newer"), parents=[sha("older")], time="2026-01-09T00:00:00Z")]
    epochs = []
    for _ in range(2):
        store.add_ancestry("p", told)
        with store.reader() as reader:
            epochs.append(reader.project("p").epoch)
    assert (line(store), epochs[0]) == ([sha("older"), sha("newer")], epochs[1])
    assert compare(store, "newer").head.time.day == 9


def test_a_count_may_be_zero(store):
    for number, count in enumerate([0, 0, 5]):
        add(store, number, number - 1, [{"name": "a", "unit": "allocs", "samples": [[count]] * 3}])
    assert [point.value for point in read_history(store, "p").series[0].points] == [0, 0, 5]
    assert compare(store, 1).outcome == "clean"
    found = compare(store, 2)
    assert (found.headline, found.cases[0].base_value) == ("1 of 1 case regressed (from 0).", 0)
    with pytest.raises(InvalidInput, match="greater than 0"):
        add(store, 3, 2, [{"name": "a", "unit": "ms", "samples": [0]}])


def test_a_merge_is_compared_with_its_first_parent(store):
    add(store, "fork", None, 100)
    add(store, "topic", "fork", 130, branch="topic")
    add(store, "main", "fork", 100)
    add(store, "merge", ["main", "topic"], 130)
    found = compare(store, "merge")
    assert (found.outcome, found.base.sha) == ("regressed", sha("main"))
    assert line(store) == [sha("fork"), sha("main"), sha("merge")]


def test_after_a_force_push_the_branch_means_its_new_tip(store):
    dated(store, 1, "root", None, 100)
    dated(store, 2, "dropped", "root", 50)
    dated(store, 3, "amended", "root", 100)
    dated(store, 4, "next", "amended", 100)
    assert [compare(store, head).outcome for head in ("amended", "next")] == ["clean", "clean"]
    assert line(store, head="main") == [sha("root"), sha("amended"), sha("next")]


def across(store, base_device="H100", base=None):
    with store.reader() as reader:
        catalog = catalog_of(reader, "p")
        sides = [catalog.one_machine("ci", device, "machine") for device in ("H200", base_device)]
        return carry_out(reader, catalog, *prepare_machines(catalog, sha(1), base, *sides))


def test_machines_are_compared_when_asked(store):
    for machine, times in ((H100, {"old": 9, "a": 100, "b": 100}), (H200, {"b": 100, "a": 70, "new": 9})):
        results = [result(name, time, seed=machine["device"]) for name, time in times.items()]
        add(store, 1, None, [*results, result("a", times["a"], impl="torch")], machine=machine)
    found = across(store)
    # That torch moves too is no excuse here: the machine is what is being compared.
    assert verdicts(found) == {"a": "improved", "b": "unchanged", "new": "added", "old": "removed"}
    assert found.cases[0].ratio == pytest.approx(0.7, rel=0.02)
    assert "the base is ci (H100), and the head is ci (H200)" in found.notes[0]
    with pytest.raises(InvalidInput, match="same machine"):
        across(store, "H200")
    with pytest.raises(InvalidInput, match=r"ci \(H100\), ci \(H200\)"):
        across(store, None)
    add(store, 2, 1, 100, machine=H200)
    with pytest.raises(NotFound, match="no unpaired run on ci"):
        across(store, base=sha(2))


@pytest.mark.parametrize("paired", [False, True])
def test_shards_are_judged_together(store, paired):
    before, after = matrix(1), matrix(2, slowdown=1.3)
    add(store, 1, None, before)
    shards = []
    for index, part in enumerate((slice(24), slice(24, None)), 1):
        if shards:
            assert "shard 2 of 2 is missing" in compare_group(store, "p", "job").headline
        base = {"base": side(1, None, before[part])} if paired else {}
        shards.append(add(store, 2, 1, after[part], group="job", shard=f"{index}/2", dirty=True, **base))
    assert sum(compare_run(store, "p", shards[0].id).summary.values()) == 12
    found = compare_group(store, "p", "job")
    assert (found.summary["regressed"], len(found.cases)) == (6, 24)


@pytest.mark.parametrize("other_is_sharded", [False, True])
def test_another_machines_job_does_not_stand_in_for_a_missing_shard(store, other_is_sharded):
    for machine in (H100, H200):
        add(store, 1, None, {"a": 100, "b": 50, "gone": 9}, machine=machine)
    for index, cases in enumerate(({"a": 100}, {"b": 50}), 1):
        label = {"group": "h100", "shard": f"{index}/2"} if other_is_sharded else {}
        add(store, 2, 1, cases, machine=H100, **label)
    add(store, 2, 1, {"a": 100}, machine=H200, group="h200", shard="1/2")
    found = compare(store, 2)
    assert (found.outcome, found.headline.split(".")[0]) == (
        "undecided",
        "Incomplete: shard 2 of 2 is missing",
    )
    add(store, 2, 1, {"b": 50}, machine=H200, group="h200", shard="2/2")
    found = compare(store, 2)
    assert ("Incomplete" in found.headline, found.summary["removed"]) == (False, 2)


def test_a_branch_means_its_newest_commit_on_the_machine_that_is_named(store):
    nightly = {"name": "nightly"}
    for number in range(1, 5):
        add(store, number, number - 1 or None, 100)
    add(store, 1, None, 100, machine=nightly)
    add(store, 3, 2, 130, machine=nightly)
    add(store, "pr", 4, 100, branch="topic")
    found = compare_commits(store, "p", "main", machine="nightly")
    assert (found.head.sha, found.base.sha, found.outcome) == (sha(3), sha(1), "regressed")
    assert compare_commits(store, "p", "main").head.sha == sha(4)
    with pytest.raises(NotFound, match="no run of a clean tree on 'nightly'"):
        compare_commits(store, "p", "topic", machine="nightly")
