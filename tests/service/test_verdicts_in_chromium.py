"""No page turns bad news green: Overview, Commits, Compare and Samples in Chromium."""

import re
import time

import pytest
from alert_kit import confirm
from browser_kit import watched_tab
from playwright.sync_api import expect
from service_kit import add, matrix, result, sha, side

from pooldash import statuses
from pooldash.addresses import link

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
AGAIN = {"reproduce": "poolbench run --suite full --device cpu -k a"}
WRONG, FAILED = ({"name": "a", "impl": "mine", "status": status, **AGAIN} for status in ("wrong", "failed"))
BOX_B = {"name": "box-b"}


def pair(store, base, before, head, after, **fields):
    told = [(n, n - 1) for n in range(head)]
    base_side = side(base, base - 1, before, processes=8)
    return add(store, head, head - 1, after, base=base_side, ancestors=told, processes=8, **fields)


def compare(tab, **query):
    tab.goto(link("/compare", project="p", **query))
    return tab.locator("h1")


def open_row(tab, verdict):
    row = tab.locator(f"tr[data-verdict={verdict}]").first
    row.locator("summary").click()
    return row


def badge(tab):
    return re.search(r"benchmarks: ([^\"]*)", tab.request.get("/badge.svg?project=p").text())[1]


def test_a_failed_case_survives_a_narrower_pair_and_its_command_names_its_commit(store, tab):
    pair(store, 1, 100, 3, [FAILED])
    pair(store, 2, {"b": 100}, 3, {"b": 100})
    tab.goto("/commits?project=p")
    expect(tab.locator("tr", has_text="Commit 3")).to_contain_text("1 failed")
    assert badge(tab) == "1 failed"
    tab.get_by_role("link", name="Runs").click()
    tab.locator("tbody tr").first.get_by_role("link", name="undecided").click()
    expect(tab.locator("h1")).to_contain_text("only a part of")
    expect(tab.locator(".verdict dd").first).to_contain_text("one run")
    tab.get_by_role("link", name="See the whole commit").click()
    expect(tab.locator("h1")).to_contain_text("1 of 2 cases failed")
    expect(open_row(tab, "failed").locator(".command")).to_contain_text(
        f"compare {sha(3)[:12]} {sha(3)[:12]}"
    )


def test_a_fixed_but_slower_case_reads_regressed_and_leads_to_its_stand_in(store, tab):
    for label, cases in enumerate([100, [WRONG], [result("a", 500, **AGAIN)]], 1):
        add(store, label, label - 1, cases)
    compare(tab)
    row = open_row(tab, "regressed")
    expect(row.locator("td").first).to_have_text(re.compile(r"regressed\s+fixed"))
    expect(row.locator(".command")).to_contain_text(f"compare {sha(1)[:12]} {sha(3)[:12]} --suite full")
    row.get_by_role("link", name="Samples").click()
    expect(tab.locator("#samples h3")).to_contain_text(["Commit 3", "Commit 2", "Commit 1"])
    expect(tab.get_by_role("link", name="Samples as numbers")).to_have_count(0)


def test_another_machine_is_named_and_its_fault_is_neither_hidden_nor_fixed(store, tab):
    add(store, 1, 0, {"a": 100, "b": 100})
    add(store, 2, 1, {"a": 100, "b": 100})
    add(store, 2, 1, [WRONG, result("b", 500)], machine=BOX_B)
    expect(compare(tab, head=sha(2), machine="ci")).to_contain_text("which has 1 wrong elsewhere")
    tab.get_by_role("link", name="compare with box-b").click()
    expect(tab.locator(".verdict")).to_have_class(re.compile("undecided"))
    expect(tab.locator("main")).not_to_contain_text("fixed")
    open_row(tab, "improved").get_by_role("link", name="Samples").click()
    expect(tab.locator("#samples h3")).to_contain_text(["ci, cpu", "box-b, cpu"])


@pytest.mark.parametrize("in_a_pair", [False, True])
def test_samples_show_a_wrong_run_whatever_followed(store, tab, in_a_pair):
    add(store, 2, 1, [WRONG | {"error": "12 values differ"}], base=side(7, 6, 100) if in_a_pair else None)
    for seed in range(1, 7):
        add(store, 2, 1, 100, seed=seed)
    tab.goto(link("/samples", project="p", id=1))
    expect(tab.locator("#samples")).to_contain_text(
        re.compile("2 earlier runs not shown.*wrong.*12 values", re.S)
    )


def test_picks_stay_from_page_to_page_without_scripts(store, chromium, local_url):
    for label in range(33):
        add(store, label, label - 1, 100 if label < 2 else 200)
    with watched_tab(chromium, local_url, java_script_enabled=False) as (tab, _):
        tab.goto("/commits?project=p")
        expect(tab.locator("[name=base]:checked")).to_have_count(0)
        tab.get_by_label(f"Head {sha(30)[:7]}").check()
        tab.get_by_role("button", name="Older").click()
        tab.get_by_label(f"Base {sha(1)[:7]}").check()
        tab.get_by_role("button", name="Compare the two picked").click()
        expect(tab.locator("h1")).to_contain_text("1 of 1 case regressed")
        expect(tab.locator(".verdict dd").first).to_contain_text("Commit 30")


def by_name(tab, **fields):
    if not tab.get_by_label("Base").is_visible():
        tab.get_by_text("Compare by name").click()
    for label, text in fields.items():
        tab.get_by_role("textbox", name=label).fill(text)
    with tab.expect_navigation():
        tab.get_by_role("button", name="Compare", exact=True).click()
    return tab.locator("h1")


def test_comparing_by_name_keeps_a_dirty_tree_and_lets_a_name_be_corrected(store, chromium, local_url):
    add(store, 1, 0, 400)
    add(store, 2, 1, 100)
    add(store, 2, 1, 200, dirty=True)
    with watched_tab(chromium, local_url) as (tab, _):
        compare(tab)
        expect(by_name(tab)).to_contain_text("1 of 1 case regressed")
        expect(by_name(tab, Base=f" {sha(1)[:7]} ")).to_contain_text(re.compile(r"improved \(-[45]\d"))
        expect(compare(tab, base=sha(1))).to_contain_text(re.compile(r"improved \(-[45]\d"))
        expect(compare(tab, head="mian")).to_have_text("This cannot be compared")
        expect(by_name(tab, Head="main")).to_contain_text(re.compile(r"improved \(-7\d"))


def test_two_devices_with_different_baselines_stay_apart(store, tab):
    cpu, gpu = ({"name": "box", "device": device} for device in ("cpu", "gpu"))
    add(store, 1, 0, matrix(1), machine=gpu, versions={"driver": "1"})
    add(store, 2, 1, matrix(2), machine=cpu)
    add(store, 3, 2, matrix(3), machine=cpu)
    add(store, 3, 2, matrix(4, slowdown=1.5), machine=gpu, versions={"driver": "2"})
    compare(tab)
    expect(tab.locator("dt:text-is('Base') + dd")).to_contain_text(["on box, cpu", "on box, gpu"])
    expect(tab.locator(".map:has(.regressed) caption")).to_have_text("max_pool2d box, gpu")
    expect(tab.locator("#environment tbody")).to_contain_text("box, gpu")
    expect(by_name(tab)).to_contain_text("6 of 48 cases regressed")
    tab.goto("/commits?project=p&show=runs")
    expect(tab.locator("tbody tr").first).to_contain_text("box, gpu")


def test_lists_say_that_a_job_is_incomplete_and_compare_how_to_settle_its_suite(store, tab):
    add(store, 1, 0, [result("a", 100, noise=0.2)])
    add(store, 2, 1, [result("a", 100, noise=0.2, seed=1, **AGAIN)], group="job", shard="1/2")
    for show in ("commits", "runs"):
        tab.goto(link("/commits", project="p", show=show))
        expect(tab.locator("tbody tr").first).to_contain_text("incomplete")
    compare(tab)
    expect(tab.locator(".notes code")).to_have_text(re.compile(r"\w{12} \w{12} --suite full --device cpu$"))


def test_the_word_filter_tells_float16_from_bfloat16_and_a_wrong_case_leads_any_order(store, tab):
    failed = [FAILED | {"params": {"dtype": "bfloat16", "size": size}} for size in range(60)]
    add(store, 1, 0, [*failed, WRONG | {"name": "z", "params": {"dtype": "float16"}}])
    compare(tab, sort="case")
    expect(tab.locator("#cases tbody tr").first).to_have_attribute("data-verdict", "wrong")
    compare(tab, q="float16")
    expect(tab.locator("#cases tbody tr")).to_have_count(1)


def test_the_overview_leads_with_a_wrong_machine_that_is_one_commit_behind(store, tab):
    for label in range(4):
        add(store, label, label - 1, 100)
    for label, cases in enumerate([100, [WRONG], [WRONG]]):
        add(store, label, label - 1, cases, machine={"name": "gpu-ci"})
    tab.goto("/?project=p")
    expect(tab.locator(".headline")).to_contain_text("1 case wrong on gpu-ci")
    expect(tab.locator("main")).not_to_contain_text("No regression")
    assert badge(tab) == "1 wrong"
    tab.get_by_role("link", name=f"since {sha(1)[:7]}").click()
    expect(tab.locator("h1")).to_contain_text("1 of 1 case is wrong")


def test_projects_that_need_attention_come_first_also_if_their_status_arrives_late(store, tab, monkeypatch):
    with monkeypatch.context() as earlier:
        long_ago = time.time() - 9 * 86400
        earlier.setattr(time, "time", lambda: long_ago)
        for label in (1, 2):
            add(store, label, label - 1, 100, project="silent one")
    for project, last in {"the oldest": [FAILED], **dict.fromkeys("abcdef", 100)}.items():
        add(store, 1, 0, 100, project=project)
        add(store, 2, 1, last, project=project)
    monkeypatch.setattr(statuses, "_RESULTS_PER_PAGE", 0)
    first = tab.goto("/").text()
    assert ("Still looking for changes" in first, "No open alerts" in first, "✓" in first) == (
        True,
        False,
        False,
    )
    expect(tab.locator("#attention li")).to_contain_text(["1 case failed", "silent one"])
    expect(tab.locator("h2.name").first).to_have_text("the oldest")
    expect(tab.locator("main")).not_to_contain_text("Still looking")


def test_pages_without_a_subject_show_the_branch_of_the_last_run(store, tab):
    add(store, 1, 0, 100)
    add(store, "experiment", 1, 10, branch="experiment")
    add(store, 1, 0, 100, seed="again")
    for path in ("/kernels", "/compare"):
        tab.goto(link(path, project="p"))
        expect(tab.locator("main")).to_contain_text("Commit 1")
        expect(tab.locator("main")).not_to_contain_text("Commit experiment")


def test_a_short_history_gives_no_all_clear_beside_its_open_alert(store, tab):
    for label, cases in enumerate([100, 300, [WRONG], 310], 1):
        add(store, label, label - 1, cases)
    confirm(store, 1, 2, ratio=3)
    tab.goto("/series?project=p&id=1")
    expect(tab.locator("h1")).to_contain_text("An alert about this case stands")


def test_the_overview_says_how_to_get_out_of_a_state_that_no_further_run_ends(store, tab):
    add(store, 1, 0, 100)
    add(store, 2, 1, 200)
    tab.goto("/?project=p")
    expect(tab.locator("main")).to_contain_text("get an alert that you can accept")
    expect(tab.locator("main")).not_to_contain_text("db archive")
    add(store, 1, 0, 100, machine=BOX_B)
    tab.reload()
    expect(tab.locator("main")).to_contain_text("poolbench db archive --machine NAME")
