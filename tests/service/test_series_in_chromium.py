"""The Series page and the list of series."""

import re

import numpy as np
import pytest
from alert_kit import measure
from browser_kit import centre, drawn_points, point_at, watched_tab
from playwright.sync_api import expect
from service_kit import add, as_run, document, result, sha

from pooldash.views import series as series_view

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
SERIES = "/series?project=p&id=1"


def short(label):
    return sha(label)[:7]


def dtypes(times, torch=None):
    cases = [result("pool", time, params={"dtype": dtype}, noise=0) for dtype, time in times.items()]
    if torch:
        cases.append(result("pool", torch, impl="torch", params=cases[0]["params"], noise=0))
    return cases


def ticks(tab):
    drawn_points(tab)
    return tab.locator(".ytick").all_text_contents()


def zoom(tab, left, right):
    (start, y), (end, _) = centre(left), centre(right)
    tab.mouse.move(start - 10, y - 20)
    tab.mouse.down()
    tab.mouse.move(end + 10, y - 20, steps=3)
    tab.mouse.up()


def test_a_click_shows_the_samples_of_the_line_that_was_clicked(store, tab):
    measure(store, [dtypes({"float32": 1000, "bfloat16": 500}, torch=4000)] * 4 + [dtypes({"bfloat16": 250})])
    tab.goto(f"{SERIES}&overlay=dtype")
    panel = tab.locator("[data-samples]")
    for line, point, name, value in (
        (1, 1, "bfloat16 · mine", r"(499|50\d) µs"),
        (2, 2, "float32 · torch", r"[34]\.\d\d ms"),
        (1, 4, "bfloat16 · mine", r"2[45]\d µs"),  # The page's own line has no such commit.
    ):
        tab.mouse.click(*point_at(tab, drawn_points(tab).nth(line).locator(".point").nth(point)))
        for _ in ("as clicked", "as its address shows it"):
            expect(panel.locator("h3").first).to_contain_text(f"Commit {point}")
            expect(panel.locator("h2")).to_contain_text(name)
            expect(panel.locator(".take b").first).to_have_text(re.compile(value))
            tab.reload()
    expect(tab.locator(".verdict")).to_contain_text("float32")


def test_the_largest_step_keeps_its_label_and_leads_the_headline(store, tab):
    measure(store, [1] * 60 + [150] * 6 + [120] * 6 + [100])
    tab.set_viewport_size({"width": 800, "height": 700})
    tab.goto(SERIES)
    expect(tab.locator("h1")).to_contain_text(re.compile(rf"Regressed \(\+1[45]\d\d\d\.\d%\) at {short(60)}"))
    expect(tab.locator("#changes")).to_contain_text("improved")
    expect(tab.locator(".annotation")).to_have_text([re.compile(r"▲ \+1[45]\d\d\d")])
    expect(tab.locator(".verdict .notes")).to_contain_text("too early to say")


def test_a_regression_that_was_fixed_does_not_lead(store, tab):
    measure(store, [100] * 8 + [200] * 8 + [100] * 8)
    tab.goto(SERIES)
    expect(tab.locator("h1")).to_contain_text(re.compile(rf"Improved .* at {short(16)}"))


@pytest.mark.parametrize("seed", [56, 18])
def test_a_step_stays_at_its_commit_however_much_is_drawn(store, tab, seed):
    """In this noise the detector alone puts the step one commit early, or one late."""
    random = np.random.default_rng(seed)
    before = random.normal(1.23, 0.05, 40) * np.where(random.random(40) < 0.15, 1.25, 1)
    values = [*before.tolist(), 194, 158, 156, 157, 153, 159, 155, 158]
    measure(store, [[{"name": "a", "samples": [value]}] for value in values])
    for commits in (12, 200):
        tab.goto(f"{SERIES}&commits={commits}")
        expect(tab.locator("h1")).to_contain_text(re.compile(rf"Regressed \S+ at {short(40)}"))
        expect(tab.locator("#changes tbody tr")).to_contain_text("Commit 40")


def test_the_window_counts_the_series_own_points_and_every_point_can_be_reached(store, tab, monkeypatch):
    measure(store, [{"a": 100, "b": 1}] * 6 + [{"a": 50, "b": 1}] * 6 + [{"b": 1}] * 32)
    tab.goto(f"{SERIES}&commits=30")
    expect(drawn_points(tab).first.locator(".point")).to_have_count(12)
    expect(tab.locator("h1")).to_contain_text("Improved")
    tab.goto("/series?project=p&id=2&commits=30")
    expect(tab.locator("main")).to_contain_text("the last 30 of 44 commits")
    monkeypatch.setattr(series_view, "MOST_COMMITS", 35)
    tab.goto(SERIES)
    tab.get_by_role("link", name="Earlier commits").click()
    expect(tab.locator("#samples h3").first).to_contain_text("Commit 8")


def test_a_step_among_unmeasured_commits_blames_them_all(store, tab):
    measure(store, [100] * 8 + [150] * 6, every=4)
    tab.goto(SERIES)
    expect(tab.locator("h1")).to_contain_text(f"in one of the 4 commits after {short(28)}, up to {short(32)}")
    expect(tab.locator("#changes .sha")).to_have_text([short(n) for n in (32, 31, 30, 29)])


def test_a_lasting_failure_names_its_first_commit(store, tab):
    measure(store, [100] * 3 + [[{"name": "a", "impl": "mine", "status": "failed"}]] * 10)
    tab.goto(SERIES)
    expect(tab.locator("h1")).to_contain_text(f"Failed since {short(3)}, at each of its last 10 commits.")


def test_every_tick_has_its_unit_and_commits_have_dates(store, tab):
    for n in range(4):
        ratios = [
            {"name": name, "unit": "ratio", "samples": [0.5 * step**n]} for name, step in (("r", 1), ("s", 3))
        ]
        sent = document(n, n - 1, [result("a", 300 * 2.5**n), *ratios])
        sent["commit"]["time"] = f"{2020 + n}-01-02T00:00:00Z"
        store.add_run(as_run(sent))
    tab.goto(SERIES)
    assert ticks(tab) == ["500 µs", "1 ms", "2 ms", "5 ms"]
    expect(tab.locator(".xtick").first).to_have_text(f"{short(0)}2020-01-02")
    tab.goto(f"{SERIES}&scale=relative")
    assert ticks(tab) == [f"{ratio}\u00d7" for ratio in (1, 2, 5, 10)]
    for series_id in (2, 3):
        tab.goto(f"/series?project=p&id={series_id}")
        assert "0.5" in ticks(tab)


def test_samples_that_cannot_be_loaded_leave_no_old_ones(store, chromium, local_url):
    measure(store, [100] * 4)
    with watched_tab(chromium, local_url) as (tab, _):
        for failure in (lambda route: route.abort(), lambda route: route.fulfill(status=503)):
            tab.goto(SERIES)
            drawn_points(tab)
            tab.route("**/parts/samples*", failure, times=1)
            tab.get_by_role("link", name="Older commit").click()
            expect(tab.locator("#samples")).to_have_text(
                re.compile(f"samples of {short(2)} could not be loaded")
            )
        tab.get_by_role("link", name="Older commit").click()
        expect(tab.locator("#samples h3").first).to_contain_text("Commit 1")


def test_the_zoom_outlasts_the_branch_menu_and_the_latest_values(store, tab):
    measure(store, [100] * 10)
    add(store, "topic", 9, 100, branch="topic")
    tab.goto(SERIES)
    points = drawn_points(tab).first.locator(".point")
    zoom(tab, points.nth(2), points.nth(6))
    zoomed = [short(n) for n in range(2, 7)]
    expect(tab.locator(".xtick")).to_have_text(zoomed)
    tab.locator("summary", has_text="The latest values").click()
    with tab.expect_navigation():
        tab.locator(".fold tr", has_text="Commit 4").get_by_role("link").click()
    expect(tab.locator(".xtick")).to_have_text(zoomed)
    expect(tab.locator("#samples h3").first).to_contain_text("Commit 4")
    tab.goto(SERIES)
    drawn_points(tab)
    zoom(tab, points.nth(2), points.nth(6))
    expect(tab).to_have_url(re.compile("start="))
    tab.locator("summary", has_text="main").first.click()
    with tab.expect_navigation():
        tab.get_by_role("link", name="topic").click()
    expect(tab.locator(".xtick")).to_have_text(zoomed)


def test_stepping_works_outside_the_chart_and_keeps_the_focus_at_the_end(store, tab):
    measure(store, [100] * 34)
    tab.goto(f"{SERIES}&at={sha(2)}&commits=30")
    drawn_points(tab)
    tab.get_by_role("link", name="Older commit").click()
    expect(tab.locator("#samples h3").first).to_contain_text("Commit 1")
    tab.goto(f"{SERIES}&at={sha(32)}")
    drawn_points(tab)
    tab.get_by_role("link", name="Newer commit").press("Enter")
    expect(tab.locator("#samples h3").first).to_contain_text("Commit 33")
    expect(tab.get_by_role("link", name="Older commit")).to_be_focused()


def test_the_panel_says_how_many_runs_it_leaves_out(store, tab):
    for seed in range(1, 8):
        add(store, 1, None, 100, seed=seed)
    tab.goto(SERIES)
    expect(tab.locator("#samples")).to_contain_text("3 earlier runs not shown")


def test_any_of_many_lines_can_be_chosen(store, tab):
    measure(store, [dtypes({f"t{n}": 100 + 10 * n for n in range(8)})] * 2)
    tab.goto(f"{SERIES}&overlay=dtype")
    for label, drawn in (("t7", "0 2 3 4 5 7"), ("t3", "0 2 4 5 7")):
        tab.locator("summary", has_text="Choose lines").click()
        tab.get_by_role("link", name=label).click()
        expect(tab.locator(".legendtext")).to_have_text([f"t{n}" for n in drawn.split()])


def test_the_list_leads_with_what_broke_or_slowed_and_every_row_has_a_figure(store, tab):
    for n in range(34):
        is_late = n >= 30
        times = (
            {"idle": 70}
            if n < 2
            else {"steady": 100, "quicker": 50 if is_late else 100, "slower": 130 if is_late else 100}
        )
        cases = [{"name": name, "samples": [time * 1e-6]} for name, time in times.items()]
        cases.append({"name": "rate", "unit": "ops", "better": "higher", "samples": [5 if is_late else 10]})
        cases += [
            {"name": status, "samples": [1], "status": status if is_late else "ok"}
            for status in ("failed", "wrong")
        ]
        add(store, n, n - 1, cases)
    tab.goto("/series?project=p")
    rows = tab.locator("#cases tbody tr")
    expect(rows).to_have_text(
        [
            "wrong ✕ wrong",
            "failed ✕ failed",
            "rate 5 ops ▲ -50.0%",
            "slower 130 µs ▲ +30.0%",
            "steady 100 µs +0.0%",
            "quicker 50.0 µs ▼ -50.0%",
            f"idle 70.0 µs idle since {short(1)}",
        ]
    )
    tab.locator("summary", has_text="status").click()
    tab.get_by_role("link", name="worse").click()
    expect(rows).to_have_count(2)
    for first in ("rate", "slower"):
        with tab.expect_navigation():
            tab.get_by_role("link", name="Change").click()
        expect(rows.first).to_contain_text(first)
