"""The page in real Chromium, against a real server."""

import shutil
import signal
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from service_kit import MARKUP, add, matrix, result, sha, side

from pooldash import view
from pooldash.server import serve
from poolservice.errors import InvalidInput
from poolservice.store import open_store

SERVE = """
import signal, sys
from pooldash.server import serve
from poolservice.store import open_store
signal.signal(signal.SIGINT, signal.default_int_handler)
serve(open_store(sys.argv[1]), port=0, on_ready=lambda url: print(url, flush=True))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server's address and its store. Each test keeps to a project of its own."""
    url = f"sqlite:///{tmp_path_factory.mktemp('site')}/results.db"
    with (
        open_store(url) as store,
        subprocess.Popen([sys.executable, "-c", SERVE, url], stdout=subprocess.PIPE, text=True) as server,
    ):
        yield server.stdout.readline().strip(), store
        server.send_signal(signal.SIGINT)
        assert server.wait(20) == 0


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def tab(chromium, site):
    """A tab that fails its test on a console error, a dialog or a request to another host."""
    tab = chromium.new_page(base_url=site[0])
    faults = []
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on(
        "request", lambda request: request.url.startswith((site[0], "data:")) or faults.append(request.url)
    )
    yield tab
    tab.close()
    assert faults == []


def test_from_a_regression_to_its_cases_and_back_to_the_first_run(site, tab):
    machine = {"name": "ci", "copy_bytes_per_s": 16e9}
    add(site[1], 1, None, matrix(1), machine=machine)
    add(site[1], 2, 1, matrix(2, slowdown=1.5), machine=machine)
    tab.goto("/?project=p")
    expect(tab.locator("h1")).to_contain_text("all 6 are bfloat16 and channels_last")
    expect(tab.locator("tbody tr:visible")).to_have_count(6)
    tab.locator("#flagged summary").first.press("Enter")
    expect(tab.locator("pre:visible")).to_contain_text("poolbench run -k")

    tab.get_by_label("Filter cases").fill("1x3x7x7 float32")
    tab.get_by_role("button", name="Filter").click()
    expect(tab.locator("tbody tr:visible")).to_have_count(2)
    assert "q=1x3x7x7+float32" in tab.url

    tab.locator("aside").get_by_text(sha(1)[:7]).click()
    expect(tab.locator("h1")).to_contain_text("No baseline")
    expect(tab.locator("tbody tr").first).to_contain_text("µs")
    figures = tab.locator("tbody tr").first.locator(".number").all_inner_texts()
    assert [float(text.split()[0].rstrip("%\u00d7")) for text in figures] == pytest.approx(
        [80, 8, 50, 6], rel=0.03
    )


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1300, "light")])
def test_users_text_stays_text_and_fits(site, tab, width, scheme):
    project = f"{MARKUP}{width}"
    wrong = result(MARKUP, 1, status="wrong", error=MARKUP, reproduce=MARKUP, params={MARKUP: "x" * 250})
    shared = {"project": project, "branch": MARKUP, "machine": {"name": MARKUP}}
    add(site[1], f"{MARKUP}1", None, matrix(1), **shared)
    add(site[1], MARKUP, f"{MARKUP}1", [wrong, *matrix(2, slowdown=2)], versions={MARKUP: MARKUP}, **shared)
    tab.set_viewport_size({"width": width, "height": 800})
    tab.emulate_media(color_scheme=scheme)
    reply = tab.goto(view.Address(project=project).link())
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    expect(tab.locator("tr[data-verdict=wrong] pre").first).to_have_text(MARKUP)
    expect(tab.locator("script, img[onerror]")).to_have_count(0)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_the_api_docs_work_offline(tab):
    tab.goto("/docs")
    tab.get_by_text("Add Run").click()
    expect(tab.locator(".opblock-body")).to_contain_text("samples")


def test_an_empty_store_says_what_to_run(client):
    assert "poolbench run" in client.get("/").text


@pytest.mark.parametrize("fields", [{"dirty": True}, {"commit": None}])
def test_a_run_that_counts_for_nothing_still_shows_its_measurements(client, store, fields):
    add(store, 1, None, matrix(1), **fields)
    assert client.get("/").text.count("\u00d7 faster") == 24


def test_a_paired_run_keeps_the_share_of_copy_bandwidth_on_the_page(client, store):
    cases = [result("a", 100, noise=0, bytes_moved=10**5)]
    add(store, 2, 1, cases, machine={"name": "ci", "copy_bytes_per_s": 4e9})
    add(store, 2, 1, cases, base=side(1, None, cases))
    page = client.get("/").text
    assert "paired;" in page
    assert '"Of copy">25%' in page


def test_a_new_run_changes_a_page_that_was_cached(client, store):
    add(store, 2, 1, 150)
    assert "No baseline" in client.get("/").text
    add(store, 1, None, 100)
    assert "1 of 1 case regressed" in client.get("/").text


def test_long_lists_are_paged(client, store):
    for n in range(view.COMMITS_PER_PAGE + 1):
        add(store, n, n - 1, dict.fromkeys(map(str, range(101 if n == 0 else 1)), 100))
    assert sha(0)[:7] not in client.get("/").text
    assert sha(0)[:7] in client.get("/", params={"older": view.COMMITS_PER_PAGE}).text
    pages = [client.get("/", params={"head": sha(0), "page": page}).text for page in (1, 2, 3)]
    assert [page.count("data-verdict") for page in pages] == [100, 1, 0]


def test_a_bad_link_gets_a_page_that_says_why(client, store):
    add(store, 1, None, 100)
    reply = client.get("/", params={"head": MARKUP})
    assert (reply.status_code, "is no commit" in reply.text, "<script" in reply.text) == (404, True, False)


def test_a_busy_port_is_named(store):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InvalidInput, match="--port"):
        serve(store, port=busy.getsockname()[1])
