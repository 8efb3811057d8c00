"""The pages in real Chromium, against a real server."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from alert_kit import measure
from browser_kit import centre, drawn_points, point_at, sign_in, watched_tab
from playwright.sync_api import expect
from service_kit import MARKUP, add, matrix, result, sha

from pooldash.addresses import link
from poolservice.alerts import list_alerts
from poolservice.store import open_store

SERVE = """
import signal, sys
from pooldash.server import serve
from poolservice.store import open_store
signal.signal(signal.SIGINT, signal.default_int_handler)
serve(open_store(sys.argv[1]), port=0, on_ready=lambda url: print(url, flush=True))
"""
# What Plotly would turn into a link or a style, besides what a browser would run.
HOSTILE = f'<a href="/x">a</a><b>b</b>&lt;{MARKUP}'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server's address and its store. Project `p` slows at commit 12; tests that write have their own."""
    url = f"sqlite:///{tmp_path_factory.mktemp('site')}/results.db"
    with (
        open_store(url) as store,
        subprocess.Popen([sys.executable, "-c", SERVE, url], stdout=subprocess.PIPE, text=True) as server,
    ):
        machine = {"name": "ci", "copy_bytes_per_s": 16e9}
        for n in range(1, 17):
            add(store, n, n - 1, matrix(n, slowdown=1.5 if n >= 12 else 1), machine=machine)
        yield server.stdout.readline().strip(), store
        server.send_signal(signal.SIGINT)
        assert server.wait(20) == 0


@pytest.fixture
def tab(chromium, site):
    with watched_tab(chromium, site[0]) as (tab, faults):
        yield tab
    assert faults == []


def test_from_the_commits_to_a_cause_without_scripts(chromium, site):
    with watched_tab(chromium, site[0], java_script_enabled=False) as (tab, faults):
        tab.goto("/commits?project=p")
        tab.get_by_label(f"Base {sha(10)[:7]}").check()
        tab.get_by_label(f"Head {sha(13)[:7]}").check()
        tab.get_by_role("button", name="Compare the two picked").click()
        expect(tab.locator("h1")).to_contain_text("all 6 are bfloat16 and channels_last")
        rows = tab.locator("#cases tbody tr")
        expect(rows).to_have_count(6)
        expect(rows.locator(".spark")).to_have_count(6)

        tab.get_by_role("link", name="Show 18 cases with no flag").click()
        expect(rows).to_have_count(24)
        tab.locator(".map tr", has_text="1x3x7x7").get_by_role("link", name="▲").click()
        expect(rows).to_have_count(2)
        rows.first.locator("summary").click()
        command = f"poolbench compare {sha(10)[:12]} {sha(13)[:12]} -k '1x3x7x7 bfloat16 channels_last'"
        expect(rows.first.locator("pre")).to_have_text(command)

        rows.first.get_by_role("link", name="History").click()
        expect(tab.locator("h1")).to_contain_text(
            re.compile(rf"Regressed \(\+[45]\d\.\d%\) at {sha(12)[:7]}")
        )
        tab.get_by_role("link", name="Older commit").click()
        expect(tab.locator("#samples h3").first).to_contain_text("Commit 15")
    assert faults == []


def test_filtering_and_sorting_by_keyboard_end_up_in_the_address(tab):
    tab.goto(link("/compare", project="p", head=sha(12)))
    tab.keyboard.press("Tab")
    expect(tab.get_by_role("link", name="Skip to the content")).to_be_focused()
    tab.keyboard.press("/")
    tab.keyboard.type("x64X")
    with tab.expect_navigation():
        tab.keyboard.press("Enter")
    rows = tab.locator("#cases tbody tr")
    expect(rows).to_have_count(3)

    menu = tab.locator(".menu", has=tab.locator("summary", has_text="dtype"))
    menu.locator("summary").press("Enter")
    tab.keyboard.press("Escape")
    expect(menu.locator("ul")).to_be_hidden()
    for key in ("Enter", "Tab", "Tab", "Enter"):
        tab.keyboard.press(key)
    expect(rows).to_have_count(6)
    with tab.expect_navigation():
        tab.get_by_role("link", name="Head", exact=True).press("Enter")
    expect(tab.locator("[aria-sort=descending]")).to_have_text("Head")
    assert "q=x64X&only=dtype=float32&sort=-head" in tab.url
    shapes = [re.search(r"\d+x\S+", text)[0] for text in rows.locator("summary").all_inner_texts()]
    assert shapes[::2] == ["8x64x112x112", "1x64x224x224", "2x64x56x56"]


def test_a_history_can_be_clicked_zoomed_and_overlaid_and_its_address_shows_the_same(tab):
    tab.goto("/series?project=p&q=1x3x7x7+bfloat16+channels_last")
    tab.locator("#cases tbody a").click()
    lines = drawn_points(tab)
    expect(tab.locator(".legendtext")).to_have_text(["mine", "torch, the control"])
    expect(tab.locator(".annotation")).to_contain_text("▲ +")
    points = lines.first.locator(".point")
    tab.mouse.click(*point_at(tab, points.nth(4)))
    expect(tab.locator("#samples h3").first).to_contain_text("Commit 5")
    tab.get_by_role("link", name="Newer commit").press("Enter")
    expect(tab.locator("#samples h3").first).to_contain_text("Commit 6")

    drawn_points(tab)
    (left, y), (right, _) = centre(points.nth(2)), centre(points.nth(8))
    tab.mouse.move(left - 10, y - 30)
    tab.mouse.down()
    tab.mouse.move(right + 10, y - 30, steps=3)
    tab.mouse.up()
    expect(tab).to_have_url(re.compile(f"start={sha(3)[:12]}&end={sha(9)[:12]}"))
    tab.get_by_role("link", name="dtype", exact=True).click()
    expect(tab.locator(".legendtext")).to_have_text(["bfloat16", "float32", "torch, the control"])
    expect(tab.locator(".xtick")).to_have_text([sha(n)[:7] for n in range(3, 10)])
    expect(tab.locator("#samples h3").first).to_contain_text("Commit 6")
    drawn_points(tab)
    tab.mouse.dblclick(*centre(tab.locator(".plot")))
    expect(tab).not_to_have_url(re.compile("start="))
    expect(tab.locator(".annotation")).to_contain_text("▲ +")


def test_kernels_lead_from_a_dot_to_its_history(tab):
    tab.goto("/kernels?project=p")
    expect(tab.locator("#cases tbody tr").first).to_contain_text("bfloat16 channels_last")
    dots = drawn_points(tab)
    expect(tab.locator(".legendtext")).to_have_text(["mine", "torch", "a plain copy"])
    # Starting Plotly's other kinds of chart would hold the page for a second.
    assert tab.evaluate("Object.keys(Plotly.PlotSchema.get().traces)") == ["scatter"]
    tab.mouse.click(*point_at(tab, dots.first.locator(".point").first))
    expect(tab).to_have_url(re.compile(r"/series\?project=p&id=\d+"))


def test_verdicts_that_take_long_arrive_after_the_page(site, tab):
    measure(site[1], [100] * 2 + [200] * 12, project="late", processes=5)
    assert "not compared yet" in tab.goto("/commits?project=late").text()
    tab.locator("tbody tr").last.scroll_into_view_if_needed()
    expect(tab.locator("[data-load]")).to_have_count(0)
    expect(tab.locator("tr", has_text="Commit 2")).to_contain_text("1 regressed")
    expect(tab.locator("tbody tr").last).to_contain_text("no baseline")


def test_an_alert_is_handled_after_signing_in(site, tab):
    store = site[1]
    measure(store, [100] * 10 + [130] * 4, project="handled")
    tab.goto("/alerts?project=handled")
    expect(tab.get_by_role("button", name="Accept")).to_have_count(0)
    tab.locator("main").get_by_role("link", name="Sign in").click()
    sign_in(tab, store.create_token("night shift"))
    for verb, state in (("Acknowledge", "acknowledged"), ("Accept", "accepted"), ("Dismiss", "dismissed")):
        tab.get_by_label("Note").fill(f"{verb} {MARKUP}")
        tab.get_by_role("button", name=verb).press("Enter")
        expect(tab.locator(".events li").last).to_contain_text(f"night shift {state} it")
        [alert] = list_alerts(store, "handled").alerts
        assert (alert.state, alert.note) == (state, f"{verb} {MARKUP}")
    expect(tab.locator("blockquote").last).to_have_text(f"Dismiss {MARKUP}")
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_role("link", name="Sign in")).to_be_visible()


@contextmanager
def other_site(page):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_form_on_another_site_changes_no_alert(chromium, site):
    address, store = site
    measure(store, [100] * 10 + [130] * 4, project="guarded")
    target = address + link("/alerts", project="guarded", id=list_alerts(store, "guarded").alerts[0].id)
    form = f'<form method="post" action="{target}"><button name="state" value="dismissed">Go</button></form>'
    with watched_tab(chromium, address) as (tab, _), other_site(form) as elsewhere:
        tab.goto("/sign-in")
        sign_in(tab, store.create_token("visitor"))
        tab.goto(elsewhere)  # Only its port differs, so the browser sends the cookie.
        tab.get_by_role("button").click()
        expect(tab.locator("main")).to_contain_text("this form was sent from another site")
    assert list_alerts(store, "guarded").alerts[0].state == "open"


def test_users_text_stays_text_on_every_page_and_in_tooltips_and_fits_a_phone(site, tab):
    shared = {"project": HOSTILE, "machine": {"name": HOSTILE}, "default_branch": HOSTILE, "branch": HOSTILE}
    params = {HOSTILE: "x" * 250, "dtype": HOSTILE}
    for n in range(14):
        timed = result(
            HOSTILE, 100 if n < 10 else 150, seed=n, impl=HOSTILE, params=params, bytes_moved=10**6
        )
        wrong = result(
            HOSTILE, 1, status="wrong", error=HOSTILE, reproduce=HOSTILE, params={"dtype": HOSTILE}
        )
        add(
            site[1],
            f"{HOSTILE}{n}",
            f"{HOSTILE}{n - 1}",
            [timed, wrong],
            versions={HOSTILE: str(n)},
            **shared,
        )
    tab.set_viewport_size({"width": 360, "height": 800})
    tab.emulate_media(color_scheme="dark")

    def check(reply):
        assert "script-src 'self';" in reply.headers["content-security-policy"]
        expect(tab.locator("main")).to_contain_text(HOSTILE)
        expect(
            tab.locator("img[onerror], a[href='/x'], script:not([src], [type='application/json'])")
        ).to_have_count(0)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360, tab.url

    for path in ("/alerts", "/", "/commits", "/series", "/compare"):
        check(tab.goto(link(path, project=HOSTILE)))
    expect(tab.locator("tr[data-verdict=wrong] pre").first).to_have_text(HOSTILE)
    series_id = list_alerts(site[1], HOSTILE).alerts[0].cases[-1].series_id
    check(tab.goto(link("/samples", project=HOSTILE, id=series_id)))

    for address in (link("/kernels", project=HOSTILE), link("/series", project=HOSTILE, id=series_id)):
        reply = tab.goto(address)
        point_at(tab, drawn_points(tab).first.locator(".point").first)
        check(reply)
        for label in (tab.locator(".hovertext"), tab.locator(".legendtext").first):
            expect(label).to_contain_text('<a href="/x">a</a><b>b</b>&lt;')
        expect(tab.locator(".plot a")).to_have_count(0)


def test_the_api_docs_work_offline(tab):
    tab.goto("/docs")
    tab.get_by_text("Add Run").click()
    expect(tab.locator(".opblock-body")).to_contain_text("samples")
