"""From stored runs to a comparison: which baseline, which evidence, and what the report says."""

import pytest
from service_kit import add, as_run, compare, document, matrix, read_history, result, sha, side, verdicts

from poolservice.compare.pair import compare_pair
from poolservice.compare.stored import compare_commits, compare_run
from poolservice.errors import NotFound

WRONG = {"status": "wrong", "error": "output[3] is 0"}


def points(store, **filters):
    (series,) = read_history(store, "p", **filters).series
    return [(point.commit.sha, point.value and round(point.value * 1e6, -1)) for point in series.points]


def test_second_push(store):
    add(store, "main", None, 100)
    add(store, "push1", "main", 130, branch="pr")
    add(store, "push2", "push1", 130, branch="pr")
    for push in ("push1", "push2"):
        (case,) = compare(store, push).cases
        assert (case.verdict, case.ratio) == ("regressed", pytest.approx(1.3, rel=0.02))
    assert points(store) == [(sha("main"), 100)]


def test_merge_base(store):
    add(store, "fork", None, 100)
    add(store, "better", "fork", 80)
    add(store, "pr", "fork", 100, branch="pr")
    found = compare(store, "pr")
    assert (found.outcome, found.base.sha) == ("clean", sha("fork"))
    assert found.notes == [f"The baseline is {sha('fork')[:7]}, the merge-base with main."]


def test_merging_main_into_a_branch_moves_its_merge_base(store):
    add(store, "fork", None, 100)
    add(store, "slower", "fork", 130)
    add(store, "pr", "fork", 100, branch="pr")
    add(store, "merge", ["pr", "slower"], 130, branch="pr")
    found = compare(store, "merge")
    assert (found.outcome, found.base.sha) == ("clean", sha("slower"))


@pytest.mark.parametrize("runner_tells", [True, False])
def test_no_baseline_at_the_merge_base(store, runner_tells):
    add(store, "grandparent", None, 100)
    sent = document("pr", "fork", 130, branch="pr", ancestors=[("fork", "parent"), ("parent", "grandparent")])
    if runner_tells:
        sent["commit"]["merge_base"] = sha("fork")
    else:
        add(store, "later", "fork", 100)
    store.add_run(as_run(sent))
    found = compare(store, "pr")
    assert (found.outcome, found.base.sha) == ("regressed", sha("grandparent"))
    assert "2 commits back" in found.notes[0]


def test_no_baseline_at_all_is_not_a_pass(store):
    add(store, "unrelated", None, 100)
    add(store, "pr", "fork", 130, branch="pr")
    found = compare(store, "pr")
    assert (found.outcome, found.base, found.summary) == ("no_baseline", None, {"added": 1})
    assert found.headline.startswith("No baseline")


def test_unmeasured_commits_on_main_are_bridged(store):
    add(store, 1, None, 100)
    add(store, 3, 2, 130, ancestors=[(2, 1)])
    found = compare(store, 3)
    assert (found.outcome, found.machines[0].commits_back) == ("regressed", 2)
    assert "2 commits back" in found.notes[0]


def test_rebase(store):
    add(store, "old base", None, 100)
    add(store, "new base", "old base", 120)
    add(store, "dropped", "old base", 130, branch="pr")
    add(store, "rebased", "new base", 120, branch="pr")
    found = compare(store, "rebased")
    assert (found.outcome, found.base.sha) == ("clean", sha("new base"))
    assert points(store) == [(sha("old base"), 100), (sha("new base"), 120)]


def test_a_commit_rewritten_on_main_leaves_the_history(store):
    for day, (label, parent) in enumerate([("root", None), ("dropped", "root"), ("amended", "root")], 1):
        sent = document(label, parent, 100)
        sent["commit"]["time"] = f"2027-01-0{day}T00:00:00Z"
        store.add_run(as_run(sent))
    assert points(store) == [(sha("root"), 100), (sha("amended"), 100)]


def test_other_gpu(store):
    add(store, 1, None, 100, machine={"name": "ci", "device": "H100"})
    add(store, 2, 1, 70, machine={"name": "ci", "device": "H200"})
    assert compare(store, 2).outcome == compare(store, 2, base=1).outcome == "no_baseline"
    assert read_history(store, "p").total == 2
    add(store, 2, 1, 100, machine={"name": "ci", "device": "H100", "clocks": {"sm_mhz": 1900}})
    assert {c.device: c.verdict for c in compare(store, 2).cases} == {"H100": "unchanged", "H200": "added"}


def test_no_match(store):
    add(store, 1, None, dict.fromkeys("abc", 100))
    add(store, 2, 1, dict.fromkeys("xy", 100), branch="one")
    add(store, 3, 1, {"b": 100}, branch="other")
    nothing = compare(store, 2)
    assert nothing.outcome == "undecided"
    assert nothing.headline.startswith("Nothing compared")
    assert verdicts(compare(store, 3)) == {"a": "removed", "b": "unchanged", "c": "removed"}


def test_upload_order(store):
    times = {1: 100, 2: 100, 3: 130, 4: 130, 5: 130}
    runs = {n: add(store, n, n - 1, times[n]) for n in (5, 1, 3, 2, 4)}
    assert store.add_run(runs[3]) is False
    add(store, 2, 1, 100, seed="again")
    assert points(store) == [(sha(n), time) for n, time in times.items()]
    assert [len(point.processes) for point in read_history(store, "p").series[0].points] == [5, 10, 5, 5, 5]
    assert [compare(store, n).outcome for n in (2, 3, 4, 5)] == ["clean", "regressed", "clean", "clean"]


def test_new_param(store):
    for n in range(30):
        add(store, n, n - 1, [result("a", 100, seed=n, params={"size": 8, "dtype": "float32"})])
    # The runner leaves `workers` out at its default. Order and spelling of the others do not matter.
    same = {"dtype": "float32", "size": "8"}
    add(store, 30, 29, [result("a", 100, params=same), result("a", 30, params=same | {"workers": 4})])
    assert [len(series.points) for series in read_history(store, "p").series] == [31, 1]
    assert [(c.verdict, c.evidence) for c in compare(store, 30).cases] == [
        ("added", None),
        ("unchanged", "history"),
    ]


def test_a_new_version_is_marked_within_one_series(store):
    add(store, 1, None, 100, versions={"driver": "550.14"})
    add(store, 2, 1, 100, versions={"driver": "550.15"})
    assert compare(store, 2).notes == ["driver changed from 550.14 to 550.15."]
    assert read_history(store, "p").series[0].points[1].changed_versions == {"driver": ("550.14", "550.15")}


@pytest.mark.parametrize("mark", [{"dirty": True}, {"environment": "torch 2.14"}])
def test_runs_for_viewing_feed_nothing(store, mark):
    add(store, 1, None, 100)
    add(store, 1, None, 500, **mark)
    add(store, 2, 1, 500, **mark)
    add(store, 3, 2, 100)
    found = compare(store, 3)
    assert (found.outcome, found.base.sha) == ("clean", sha(1))
    assert points(store) == [(sha(1), 100), (sha(3), 100)]
    with pytest.raises(NotFound, match="no run of a clean tree"):
        compare(store, 2)


def test_local_changes_are_compared_with_their_own_commit(store):
    add(store, 1, None, 50)
    add(store, 2, 1, 100)
    found = compare_run(store, "p", add(store, 2, 1, 150, dirty=True).id)
    assert (found.outcome, found.base.sha, found.head.dirty) == ("regressed", sha(2), True)


def test_a_run_outside_git_is_kept_without_a_verdict(store):
    assert compare_run(store, "p", add(store, 1, None, 100, commit=None).id).outcome == "no_baseline"


def test_a_wrong_case_is_no_speed_up_and_no_baseline(store):
    add(store, 1, None, 100)
    add(store, 2, 1, [result("a", 20, **WRONG)])
    add(store, 2, 1, 20)  # A lucky rerun does not clear it.
    add(store, 3, 2, 100)
    (wrong,) = compare(store, 2).cases
    assert (wrong.verdict, wrong.ratio, wrong.head_value, wrong.error) == (
        "wrong",
        None,
        None,
        WRONG["error"],
    )
    (mended,) = compare(store, 3).cases
    assert mended.verdict == "unchanged"
    assert sha(1)[:7] in mended.note
    assert verdicts(compare(store, 3, base=2)) == {"a": "added"}
    assert points(store) == [(sha(1), 100), (sha(2), None), (sha(3), 100)]


def test_a_rerun_clears_a_failure(store):
    add(store, 1, None, 100)
    add(store, 2, 1, [{"name": "a", "impl": "mine", "status": "failed", "error": "out of memory"}])
    assert compare(store, 2).outcome == "broken"
    add(store, 2, 1, 100)
    assert compare(store, 2).outcome == "clean"


def test_peers_decide_nothing_unless_torch_is_the_subject(store):
    add(
        store,
        1,
        None,
        [result("a", 100), result("a", 100, impl="torch"), result("a", 9, impl="x", role="peer")],
    )
    add(
        store,
        2,
        1,
        [result("a", 100), result("a", 100, impl="torch", **WRONG), result("a", 90, impl="x", role="peer")],
    )
    found = compare(store, 2)
    assert (found.outcome, found.summary, len(found.peers)) == ("clean", {"unchanged": 1}, 2)
    add(store, 3, 2, [result("a", 200, impl="torch")])
    assert compare(store, 3).outcome == "regressed"


def test_shards_add_up(store):
    add(store, 1, None, {"a": 100, "b": 100})
    add(store, 2, 1, {"a": 100}, group="job")
    add(store, 2, 1, {"b": 150}, group="job")
    assert verdicts(compare(store, 2)) == {"a": "unchanged", "b": "regressed"}


@pytest.mark.parametrize("paired", [False, True])
def test_a_lower_rate_is_a_regression(store, paired):
    before, after = (
        [result("a", rate, seed=rate, unit="items/s", better="higher", processes=8)] for rate in (100, 50)
    )
    add(store, 1, None, before)
    add(store, 2, 1, after, base=side(1, None, before) if paired else None)
    (case,) = compare(store, 2).cases
    assert (case.verdict, case.ratio) == ("regressed", pytest.approx(0.5, rel=0.03))
    assert case.interval[0] < case.ratio < case.interval[1]


def test_the_headline_names_the_axes_that_explain_the_flags(store):
    add(store, 1, None, matrix(1))
    add(store, 2, 1, matrix(2, slowdown=1.5))
    found = compare_commits(store, "p", "main")
    assert found.headline.startswith("6 of 24 cases regressed (up to +5")
    assert found.headline.endswith(": all 6 are bfloat16 and channels_last.")


def test_peak_memory_is_compared_but_decides_nothing(store):
    for n, sizes in enumerate([(2**20, 2**20, 100), (2**21, 2**20 + 9, 900)]):
        add(
            store,
            n,
            n - 1,
            [result(name, 100, peak_memory_bytes=b) for name, b in zip("abc", sizes, strict=True)],
        )
    found = compare(store, 1)
    assert [case.memory.verdict for case in found.cases] == ["regressed", "unchanged", "unchanged"]
    assert (found.outcome, found.notes) == ("clean", ["Peak memory grew in 1 case."])


def add_pair(store, head_us, *, processes=12, seed=0, **fields):
    shared = {"noise": 0.003, "processes": processes}
    return add(
        store,
        2,
        1,
        head_us,
        seed=(2, seed),
        base=side(1, None, 100, seed=(1, seed), **shared),
        **shared,
        **fields,
    )


def test_paired_evidence_is_preferred_case_by_case(store):
    add(store, 1, None, {"a": 100, "b": 100})
    add(store, 2, 1, {"a": 100, "b": 100})
    add_pair(store, 103)
    found = [(case.name, case.verdict, case.evidence) for case in compare(store, 2).cases]
    assert found == [("a", "regressed", "paired"), ("b", "unchanged", "samples")]
    assert verdicts(compare(store, 1, base=2))["a"] == "improved"


def test_a_stored_pair_reads_as_it_did_when_measured(store):
    run = add_pair(store, 110)
    for stored in (compare(store, 2), compare_run(store, "p", run.id)):
        assert (stored.headline, stored.base) == (compare_pair(run).headline, compare_pair(run).base)
    assert compare(store, 1).outcome == "no_baseline"


def test_pairs_of_several_runs_are_pooled(store):
    add_pair(store, 110, processes=2)
    assert compare(store, 2).outcome == "undecided"
    add_pair(store, [{"name": "a", "impl": "mine", "status": "failed"}], seed=1)
    add_pair(store, 110, processes=4, seed=2)
    (case,) = compare(store, 2).cases
    assert (case.verdict, case.processes) == ("regressed", 6)


def test_a_dirty_pair_is_no_evidence_about_its_commit(store):
    add(store, 1, None, 100)
    add(store, 2, 1, 100)
    run = add_pair(store, 150, dirty=True)
    assert (compare(store, 2).outcome, compare_run(store, "p", run.id).outcome) == ("clean", "regressed")


def test_a_cycle_of_parents_ends(store):
    add(store, 1, 2, 100)
    add(store, 2, 1, 100)
    assert compare(store, 2).base.sha == sha(1)
    assert len(points(store)) == 2


@pytest.mark.parametrize("wrong_in", ["run", "pair with another base", "base of a pair", "pair with itself"])
@pytest.mark.parametrize("passes_in_a_pair", [False, True])
def test_a_case_that_was_wrong_in_any_run_of_a_commit_stays_wrong(store, wrong_in, passes_in_a_pair):
    wrong = [result("a", 100, **WRONG)]
    add(store, 1, 0, 100)
    head, base = {
        "run": ((2, 1, wrong), None),
        "pair with another base": ((2, 1, wrong), side(0, None, 100)),
        "base of a pair": ((3, 2, 100), side(2, 1, wrong)),
        "pair with itself": ((2, 1, 100), side(2, 1, wrong)),
    }[wrong_in]
    add(store, *head, base=base)
    add(store, 2, 1, 100)
    if passes_in_a_pair:
        add_pair(store, 100)
    for found in (compare(store, 2), compare(store, 2, base=1)):
        (case,) = found.cases
        assert (found.outcome, case.verdict) == ("broken", "wrong")
        assert (case.head_value, case.error) == (None, WRONG["error"])
    assert points(store) == [(sha(1), 100), (sha(2), None)]


def test_a_wrong_answer_on_another_machine_or_with_local_changes_stays_there(store):
    add_pair(store, [result("a", 100, **WRONG)], dirty=True)
    add_pair(store, [result("a", 100, **WRONG)], machine={"name": "other"})
    add_pair(store, 100)
    found = compare(store, 2, machine="ci")
    assert (found.summary, found.elsewhere) == ({"unchanged": 1}, {"wrong": 1})


@pytest.mark.parametrize(("base", "its_parent"), [(2, 1), (3, 2), ("sibling", 1)])
@pytest.mark.parametrize("also_alone", [False, True])
def test_a_pair_with_no_ancestor_is_served_only_when_asked_for(store, base, its_parent, also_alone):
    shared = {"noise": 0.003, "processes": 12}
    add(store, 2, 1, 150, base=side(base, its_parent, 100, **shared), **shared)
    if also_alone:
        add(store, 2, 1, 150)
    assert (compare(store, 2).outcome, compare(store, 2).base) == ("no_baseline", None)
    (case,) = compare(store, 2, base=base).cases
    assert (case.verdict, case.evidence) == ("regressed", "paired")


def test_a_pair_with_a_merged_ancestor_is_a_baseline(store):
    add(store, "merge", [1, "topic"], 100, base=side("topic", 1, 100))
    add(store, "merge", [1, "topic"], 100, base=side("merge", [1, "topic"], 100))
    assert compare(store, "merge").base.sha == sha("topic")


def test_a_fix_hides_no_regression(store):
    add(store, 1, None, [result("a", 100, **WRONG), result("b", 100)])
    add(store, 2, 1, {"a": 100, "b": 200})
    found = compare(store, 2)
    assert found.outcome == "regressed"
    assert found.headline.startswith("1 of 2 cases regressed")
    assert found.headline.endswith(". 1 case fixed: the base was wrong, and the head is right.")
