"""The Kernels page."""

import re

import pytest
from browser_kit import centre, drawn_points
from playwright.sync_api import expect
from service_kit import add, matrix, sha, side

from poolbench.tables import Terminal
from poolservice.compare.stored import compare_run

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
KERNELS = "/kernels?project=p"
MACHINE = {"name": "ci", "copy_bytes_per_s": 1e10}


def case(name, time_us, torch_us=None, size=10**6, **torch):
    own = {"name": name, "impl": "mine", "samples": [time_us * 1e-6], "bytes_moved": size}
    return [own, own | {"impl": "torch", "samples": [torch_us * 1e-6]} | torch] if torch_us else [own]


def choose(tab, menu, entry):
    tab.get_by_label(menu, exact=True).click()
    tab.locator(".menu[open]").get_by_role("link", name=entry).click()


def test_it_shows_the_last_run_and_leads_to_other_branches_commits_and_machines(store, tab):
    add(store, 0, None, case("pool", 300, 600), machine={"name": "gpu"})
    add(store, 1, 0, case("pool", 200, 600))
    add(store, "trial", 2, case("pool", 100, 600), branch="experiment")
    add(store, 2, 1, case("pool", 400, 600))
    tab.goto(KERNELS)
    time = tab.locator("td[data-label=Time]")
    expect(time).to_have_text("400 µs")
    tab.get_by_role("link", name="see its latest commit").click()
    expect(time).to_have_text("300 µs")
    choose(tab, "Commit", "Commit 1")
    expect(time).to_have_text("200 µs")
    tab.get_by_label("Another commit").fill(sha(2)[:8])
    tab.keyboard.press("Enter")
    expect(time).to_have_text("400 µs")
    choose(tab, "Branch", "experiment")
    expect(time).to_have_text("100 µs")
    tab.locator("#cases summary").click()
    tab.get_by_role("link", name="History").click()
    expect(tab.locator("#samples .take b").first).to_have_text("100 µs")


def test_a_later_pair_does_not_hide_the_last_times_beside_torch(store, tab):
    time = tab.locator("td[data-label=Time]")
    add(store, 1, 0, case("pool", 200), base=side(0, None, case("pool", 200)))
    tab.goto(KERNELS)
    expect(time).to_have_text("200 µs")
    add(store, 2, 1, case("pool", 300, 600))
    add(store, 3, 2, case("pool", 400), base=side(2, 1, case("pool", 400)))
    tab.goto(KERNELS)
    expect(time).to_have_text("300 µs")


@pytest.mark.parametrize(
    ("size", "means"),
    [(10**6, "2.00x as fast as torch, at 50%"), (10**3, "4.00x as fast as torch, at 0%")],
    ids=["one tiny case", "only tiny cases"],
)
def test_the_terminal_and_the_page_say_the_same(store, tab, capsys, size, means):
    headline = f"{means} of the floor; 1 of 3 cases slower than torch; the least is 0.50x."
    cases = [
        *case("a", 100, 800, size),
        *case("b", 400, 200, size, status="wrong", error="3 values differ"),
        *case("tiny", 10, 160, 10**3),
    ]
    run = add(store, 1, None, cases, machine=MACHINE)
    Terminal().show_run(run, compare_run(store, "p", run.id))
    printed = capsys.readouterr().out
    tab.goto(KERNELS)
    expect(tab.locator("h1")).to_have_text(headline)
    expect(tab.locator("td[data-label='vs torch']").first).to_have_text("0.50x*")
    notes = tab.locator(".verdict .notes li").first.inner_text()
    assert [text for text in (headline, notes, "of floor", "0.50x") if text not in printed] == []


def test_cases_without_figures_count_for_nothing_and_come_last(store, tab):
    failed = {"name": "broken", "impl": "mine", "status": "failed"}
    cases = [*case("bare", 100, size=None), *case("quick", 100, 300), *case("slow", 400, 500), failed]
    add(store, 1, None, cases, machine=MACHINE)
    tab.goto(KERNELS)
    expect(tab.locator("h1")).to_contain_text("none of 2 cases slower than torch")
    expect(tab.locator(".verdict")).to_contain_text("No time of torch for 1 other case.")
    expect(tab.locator("#cases summary b")).to_have_text(["broken", "slow", "quick", "bare"])


def test_sorting_keeps_the_zoom(store, tab):
    add(store, 1, None, matrix(1), machine=MACHINE)
    tab.goto(KERNELS)
    drawn_points(tab)
    x, y = centre(tab.locator(".plot"))
    tab.mouse.move(x - 100, y - 50)
    tab.mouse.down()
    tab.mouse.move(x + 100, y + 50, steps=3)
    tab.mouse.up()
    expect(tab).to_have_url(re.compile("zoom="))
    ranges = "['xaxis', 'yaxis'].flatMap((axis) => document.querySelector('.plot').layout[axis].range)"
    zoomed = tab.evaluate(ranges)
    for heading in ("Time", "Moves"):
        with tab.expect_navigation():
            tab.get_by_role("link", name=heading).click()
        drawn_points(tab)
        assert tab.evaluate(ranges) == pytest.approx(zoomed, abs=0.001)
