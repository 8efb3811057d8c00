"""The Overview's tiles and its list of machines."""

import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from import_kit import read, write
from playwright.sync_api import expect
from service_kit import add, result, sha

from poolservice.archiving import set_archived
from poolservice.browsing import Selection

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def machine_row(tab, name):
    return tab.locator("li", has_text="reported").filter(has_text=name)


def test_an_imported_machine_is_as_old_as_what_it_measured(store, tab, tmp_path):
    days = {0: 902, 1: 901, 2: 900, 3: 2, 4: 1}
    rows = [
        f"a,{1 + n},{sha(n)},{datetime.now(UTC) - timedelta(days[n]):%Y-%m-%d},{machine}"
        for machine, commits in (("retired-mac", (0, 1)), ("linux", days))
        for n in commits
    ]
    table = write(tmp_path / "history.csv", "\n".join(["name,time_ms,commit,date,machine", *rows]))
    read(table, store=store, commit=None)
    tab.goto("/?project=p")
    expect(machine_row(tab, "retired-mac")).to_contain_text(re.compile(r"silent\s+reported 2 years ago"))
    expect(machine_row(tab, "linux")).not_to_contain_text("silent")
    expect(tab.locator(".tiles a")).to_have_count(1)
    expect(tab.locator(".tiles a")).to_have_attribute("title", re.compile("on linux"))
    tab.goto("/series?project=p")
    expect(tab.locator("#cases tbody tr").last).to_contain_text(
        re.compile(r"retired-mac\s+2.00 ms\s+idle since")
    )


def test_a_machine_whose_series_are_all_archived_is_not_silent(store, tab, monkeypatch):
    with monkeypatch.context() as earlier:
        long_ago = time.time() - 30 * 86400
        earlier.setattr(time, "time", lambda: long_ago)
        add(store, 1, None, {"a": 100, "b": 100}, machine={"name": "old-box"})
    add(store, 2, 1, 100)
    set_archived(store, "p", Selection(machine="old-box", name="a"), True, None)
    tab.goto("/?project=p")
    expect(machine_row(tab, "old-box")).to_contain_text("silent")
    set_archived(store, "p", Selection(machine="old-box"), True, None)
    tab.reload()
    expect(tab.locator("main")).not_to_contain_text("silent")


def test_tiles_show_faults_counts_that_left_zero_and_the_way_a_rate_went(store, tab):
    for n in range(8):
        is_late = n >= 4
        broken = {"status": "failed", "samples": []} if is_late else {}
        cases = [
            result("breaks", 100) | broken,
            {"name": "allocations", "unit": "allocs", "samples": [8 * is_late]},
            {"name": "cleaned", "unit": "allocs", "samples": [0 if is_late else 8]},
            {"name": "throughput", "unit": "ops", "better": "higher", "samples": [50 if is_late else 100]},
            result("recovers", 100) | ({"status": "wrong", "samples": []} if n == 5 else {}),
        ]
        add(store, n, n - 1, cases)
    add(store, 8, 7, [result("recovers", 100)])  # A narrow run clears nothing.
    tab.goto("/?project=p")
    texts = [" ".join(text.split()) for text in tab.locator(".tiles a").all_inner_texts()]
    assert texts == [
        "breaks ✕ 1 failed 1 case",
        "allocations ▲ from 0 1 case",
        "throughput higher is better ▲ -50.0% 1 case",
        "recovers +0.0% 1 case",
        "cleaned ▼ to 0 1 case",
    ]
    line = tab.locator(".tiles a", has_text="throughput").locator("path").get_attribute("d")
    heights = [float(point.split(",")[1]) for point in line.split()]
    assert heights[-1] > heights[0], "SVG counts downwards, so the line must fall"
