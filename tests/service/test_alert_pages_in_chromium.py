"""The alert pages, as the people who handle alerts use them."""

from threading import Event

import pytest
from alert_kit import alerts_of, measure
from browser_kit import sign_in, watched_tab
from playwright.sync_api import expect
from service_kit import sha

from poolservice.alert_format import StateChange
from poolservice.alerts import change_state, refreshing

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
STEP = [100] * 10 + [130] * 4


@pytest.fixture
def writer(chromium, local_url, store, token):
    """A tab that is signed in and shows an open alert. The browser logs a refused form as an error."""
    measure(store, STEP)
    alerts_of(store)
    with watched_tab(chromium, local_url) as (tab, faults):
        tab.goto("/sign-in")
        sign_in(tab, token)
        tab.goto("/alerts?project=p&id=1")
        yield tab
    assert [fault for fault in faults if "status of 4" not in fault] == []


def test_a_note_is_saved_whole_or_given_back(store, writer):
    add_note = writer.get_by_role("button", name="Add the note")
    add_note.click()
    expect(writer.get_by_label("Note")).to_be_focused()
    for note, cause in ((" ", "give a state, a note, or both"), ("x" * 8001, "8,000 characters at most")):
        writer.get_by_label("Note").fill(note)
        add_note.click()
        expect(writer.get_by_role("alert")).to_contain_text(cause)
        expect(writer.get_by_label("Note")).to_have_value(note.strip())
    writer.get_by_label("Note").fill(note := "é" * 7996 + "\nend")
    add_note.click()
    expect(writer.locator(".events li")).to_have_count(1)
    assert alerts_of(store)[0].note == note


@pytest.mark.parametrize("meanwhile", ["acknowledged", "fixed"])
def test_a_stale_page_overrides_nobody_and_keeps_the_note(store, writer, meanwhile):
    if meanwhile == "fixed":
        measure(store, [100] * 3, len(STEP))
    else:
        change_state(store, "p", 1, StateChange(state=meanwhile))
    alerts_of(store)
    writer.get_by_label("Note").fill("Noise.")
    writer.get_by_role("button", name="Dismiss").click()
    expect(writer.get_by_role("alert")).to_contain_text(f"it is {meanwhile} now")
    expect(writer.get_by_label("Note")).to_have_value("Noise.")
    assert alerts_of(store)[0].state == meanwhile


def test_the_commit_that_fixed_an_accepted_alert_did_not_accept_it(store, writer):
    writer.get_by_role("button", name="Accept").click()
    expect(writer.locator(".events li")).to_contain_text("accepted it")
    measure(store, [100] * 3, len(STEP))
    alerts_of(store)
    writer.reload()
    expect(writer.locator("dt:text-is('State') + dd")).not_to_contain_text("by")
    expect(writer.locator("dt:text-is('Fixed by') + dd")).to_contain_text(sha(len(STEP))[:7])


def test_a_page_past_the_end_shows_the_last(store, tab):
    measure(store, STEP)
    alerts_of(store)
    tab.goto("/alerts?project=p&page=3")
    expect(tab.locator("h2.headline")).to_contain_text("a regressed")


def test_the_list_gives_no_all_clear_before_the_scan_and_updates_itself(store, tab, monkeypatch):
    may_scan, scanner = Event(), refreshing.Scanner
    monkeypatch.setattr(refreshing, "Scanner", lambda *arguments: may_scan.wait(60) and scanner(*arguments))
    measure(store, STEP)
    try:
        tab.goto("/alerts?project=p")
        expect(tab.locator("h2.headline")).to_have_text("Still looking for changes")
    finally:
        may_scan.set()
    expect(tab.locator("h2.headline")).to_contain_text("a regressed")
