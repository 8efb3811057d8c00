"""What the pages say, read as HTML."""

import html
import json
import math
import re
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
from alert_kit import measure
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from service_kit import MARKUP, add, matrix, result, sha, side

from pooldash.addresses import Filtered
from pooldash.forges import commit_url
from pooldash.listing import ROWS_PER_PAGE, Listing
from pooldash.server import create_app, serve
from pooldash.views.commits import COMMITS_PER_PAGE
from pooldash.views.sign_in import own_page
from pooldash.views.trends import chained
from poolservice.alerts import list_alerts
from poolservice.errors import InvalidInput
from poolservice.measurements import format_speedup
from poolservice.run_format import param_text
from poolservice.speed import speed_report
from poolservice.status.pulse import pulse_of
from poolservice.store.records import StoredMachine

PAGES = ["/", "/commits", "/compare", "/series", "/kernels", "/alerts"]
DAY_S = 86400
only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def words(client, path, **query):
    page = client.get(path, params=query or None).raise_for_status().text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def links(page):
    return [html.unescape(found) for found in re.findall(r'(?:href|data-load)="(/[^"#]*)', page)]


def chart_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def crawl(client):
    """Follow one link of each form, and return the paths reached."""
    pending, seen = [*PAGES], set()
    while pending:
        address = urlsplit(pending.pop())
        form = (
            address.path,
            *sorted(set(re.findall(r"(?:^|&)(\w+)=", address.query)) - {"only", "sort", "noise"}),
        )
        if form not in seen and address.path != "/docs":
            seen.add(form)
            reply = client.get(address.geturl())
            assert reply.status_code == 200, (address.geturl(), reply.text[-600:])
            pending += links(reply.text)
    return {form[0] for form in seen}


def test_every_link_leads_to_a_page(client, store):
    measure(store, [100] * 10 + [130] * 4, repository="https://gitlab.com/me/kernels")
    list_alerts(store, "p")
    for name in ("ci", "other"):
        add(store, 14, 13, [*matrix(1)[:8], result("a", 130)], machine={"name": name})
    add(store, 15, 14, matrix(2)[:8], base=side(14, 13, matrix(3)[:8]), branch="topic")
    add(store, 14, 13, matrix(4)[:4], group="job")
    add(store, 14, 13, matrix(5)[:8], dirty=True)
    assert crawl(client) >= {*PAGES, "/samples", "/api/v1/compare"}


ODD_RESULTS = {
    "failed": [{"name": "a", "status": "failed", "error": "boom"}],
    "a count of 0": [{"name": "a", "unit": "bytes", "samples": [0], "params": {"n": n}} for n in (1, 2)],
    "a rate": [{"name": "a", "unit": "iter/sec", "better": "higher", "samples": [5]}],
    "torch alone": [result("a", 5, impl="torch", bytes_moved=0, params={"size": [[1, 2], None]})],
}


@only_sqlite
@pytest.mark.parametrize("kind", ODD_RESULTS)
def test_odd_results_can_be_shown(client, store, kind):
    usual = [found | {"status": "ok", "samples": [3]} for found in ODD_RESULTS[kind]]
    measure(store, [usual] * 5 + [ODD_RESULTS[kind]] * 4 + [usual] * 4 + [ODD_RESULTS[kind]], branch=None)
    assert crawl(client) >= {*PAGES, "/samples"}


@only_sqlite
def test_empty_states_say_what_to_run(client, store):
    assert all("poolbench run" in words(client, path) for path in PAGES)
    run = add(store, 1, None, 100)
    list_alerts(store, "p")
    assert all(re.search("poolbench (run|nightly)", words(client, path)) for path in set(PAGES) - {"/series"})
    assert "poolbench run" in words(client, "/series", id=1)
    store.withdraw_run("p", run.id)
    list_alerts(store, "p")
    assert all(
        re.search("poolbench (run|nightly)", client.get(path).text) for path in set(PAGES) - {"/series"}
    )


@only_sqlite
@pytest.mark.parametrize("fields", [{"dirty": True}, {"commit": None}])
def test_a_run_that_counts_for_nothing_still_shows_its_measurements(client, store, fields):
    add(store, 1, None, matrix(1), **fields)
    assert client.get("/kernels").text.count("x</span>") == 24
    assert "Latest run" in words(client, "/")
    assert "vs torch" in words(client, "/")
    assert "for viewing only" in words(client, "/commits")


def test_kernels_are_held_against_torch_and_the_floor_worst_first(client, store):
    cases = [
        {"name": name, "impl": impl, "samples": [seconds], "bytes_moved": 10**6}
        for name, times in {"quick": (0.001, 0.008), "slow": (0.004, 0.002)}.items()
        for impl, seconds in zip(("mine", "torch"), times, strict=True)
    ]
    add(store, 2, 1, cases, machine={"name": "ci", "copy_bytes_per_s": 1e9})
    add(store, 2, 1, [result("quick", 5000)], base=side(1, None, [result("quick", 5000)]))
    page = words(client, "/kernels")
    assert "2.00x as fast as torch, at 50% of the floor; 1 of 2 cases slower than torch" in page
    assert page.index("0.2 25% 0.50x") < page.index("1.0 100% 8.00x")


def test_kernels_say_what_the_speed_command_says_and_keep_a_wrong_answer_from_any_run(client, store):
    shared = {"bytes_moved": 10**6, "processes": 4, "noise": 0.2}
    cases = [
        result("a", 100, reproduce="again a", **shared),
        result("a", 300, impl="torch", status="wrong", **shared),
        result("a", 150, impl="onnx", role="peer", **shared),
        result("b", 100, **shared),
        {"name": "count", "impl": "mine", "samples": [3], "unit": "ops"},
    ]
    speeds = speed_report(add(store, 2, 1, cases, machine={"name": "ci", "copy_bytes_per_s": 1e10})).cases
    add(store, 1, None, 100)
    wrong = [result("b", 1, status="wrong", error="12 values differ", reproduce="again b")]
    add(store, 2, 1, wrong, base=side(7, None, {"b": 100}))
    page = words(client, "/kernels", head=sha(2), base=sha(1), sort="case")
    [a] = (speed for speed in speeds if speed.name == "a")
    figures = f"{a.share_of_floor:.0%} {format_speedup(a.over_eager)} \\* {format_speedup(a.over_best_peer)}"
    assert re.search(rf"wrong b 12 values differ .* again b .* again a .* {figures} onnx", page)
    assert "count" not in page


@only_sqlite
def test_a_crowded_chart_keeps_its_outliers(client, store):
    sizes = np.random.default_rng(0).integers(10**6, 10**7, 400).tolist()
    cases = [{"name": str(size), "samples": [size * 1e-10], "bytes_moved": size} for size in sizes]
    add(store, 1, None, [*cases, {"name": "outlier", "samples": [1], "bytes_moved": 5 * 10**6}])
    chart = chart_of(client.get("/kernels").text)
    drawn = [point["case"].strip() for point in chart["sets"][0]["points"]]
    assert ("outlier" in drawn, len(drawn) < 300, len(drawn) + chart["left_out"]) == (True, True, 401)


@only_sqlite
def test_compare_keeps_faults_on_top_and_says_what_else_changed(client, store):
    kernel = {"name": "pool<4>", "impl": "mine", "architecture": "sm_90"}
    before = [kernel | {"code": "a", "registers": 40}]
    add(store, 1, None, {"a": 100, "b": 100, "z": 100}, versions={"driver": "550"}, kernels=before)
    cases = [result("a", 150), result("b", 100), result("z", 1, status="wrong")]
    add(store, 2, 1, cases, versions={"driver": "560"}, kernels=[kernel | {"code": "b", "registers": 72}])
    page = client.get("/compare", params={"sort": "case"}).text
    assert re.findall(r'data-verdict="(\w+)"', page) == ["wrong", "regressed"]
    text = words(client, "/compare")
    assert "driver 550 560" in text.partition("What changed in the environment")[2]
    assert "registers 40 to 72" in text.partition("What changed in the compiled kernels")[2]


@only_sqlite
def test_shards_show_together_and_machines_apart_unless_asked(client, store):
    add(store, 1, None, {"a": 100, "b": 100})
    add(store, 2, 1, {"a": 150}, group="job")
    add(store, 2, 1, {"b": 150}, group="job")
    add(store, 2, 1, {"a": 300}, machine={"name": "slow"})
    assert "2 of 2 cases regressed" in words(client, "/compare", group="job")
    assert "2 shards" in words(client, "/commits", show="runs")
    assert "No baseline" in words(client, "/compare", head=sha(2), machine="slow")
    across = words(client, "/compare", head=sha(2), machine="slow", base_machine="ci")
    assert re.search(r"1 of 1 case regressed \(\+(9|10)\d\.\d%\).*different machines", across)


@only_sqlite
def test_a_heat_map_s_cell_leads_to_its_cases_whatever_the_parameters_are_called(client, store):
    for n in (1, 2):
        cases = [
            result("bench", 100 * n if (op, size) == ("add", 8) else 100, params={"op": op, "device": size})
            for op in ("add", "mul")
            for size in (8, 16, 32)
        ]
        add(store, n, n - 1, cases)
    [cell] = re.findall(r'<a class="regressed shade\d" href="([^"#]+)', client.get("/compare").text)
    page = client.get(html.unescape(cell)).text
    assert re.findall(r'data-verdict="(\w+)".*?"params">([^<]*)', page, re.DOTALL) == [
        ("regressed", "op=add device=8")
    ]


@only_sqlite
def test_a_heat_map_s_cell_narrows_the_filters_on_its_own_axes(client, store):
    add(store, 1, None, matrix(1))
    add(store, 2, 1, matrix(2, slowdown=2))
    only = ["dtype=float32", "dtype=bfloat16", "layout=channels_last"]
    cell = re.search(
        r'"regressed shade\d" href="([^"#]+)', client.get("/compare", params={"only": only}).text
    )
    assert re.findall(r'data-verdict="(\w+)"', client.get(html.unescape(cell[1])).text) == ["regressed"]


@only_sqlite
def test_counts_read_well_also_where_they_were_zero(client, store):
    for n, counts in enumerate([(0, 1e8), (0, 1e8), (4, 2e8)]):
        cases = [
            {"name": "op", "params": {"size": size}, "unit": "bytes", "samples": [[count]] * 3}
            for size, count in enumerate(counts)
        ]
        add(store, n, n - 1, cases)
    page = words(client, "/compare")
    assert "2 of 2 cases regressed (at least one from 0)" in page
    assert "from 0 0 bytes 4 bytes" in page
    assert "100M bytes 200M bytes" in page
    assert client.get("/compare").text.count('class="spark') == 2
    assert "op ▲ one from 0 2 cases" in words(client, "/")


@only_sqlite
def test_a_history_sees_a_count_leave_zero(client, store):
    for n in range(16):
        add(store, n, n - 1, [{"name": "a", "unit": "allocs", "samples": [[4 * (n >= 10)]] * 3}])
    first = words(client, "/series", id=1, head=sha(10))
    assert "has 4 allocs (from 0), against the usual 0 allocs" in first
    assert f"base={sha(9)}&amp;head={sha(10)}" in client.get("/series?id=1").text.partition('id="changes"')[2]


@only_sqlite
def test_a_parameter_called_impl_is_an_overlay_of_its_own(client, store):
    cases = [
        result("a", 100, impl=impl, params={"impl": way}) for impl in ("mine", "torch") for way in ("x", "y")
    ]
    add(store, 1, None, cases)
    for overlay, names in (("impl", ["mine", "torch"]), ("param.impl", ["x", "y", "torch, the control"])):
        page = client.get("/series", params={"id": 1, "overlay": overlay}).text
        assert [line["name"] for line in chart_of(page)["lines"]] == names


@only_sqlite
def test_two_devices_of_one_machine_have_a_trend_each(client, store):
    for n in (1, 2):
        for device, time_us in (("cpu", 100), ("gpu", 100 * n)):
            add(store, n, n - 1, time_us, machine={"name": "ci", "device": device})
    assert re.search(r"a ▲ \S+ ci, gpu a \S+ ci, cpu", words(client, "/"))
    tile = next(found for found in links(client.get("/").text) if "only=op" in found)
    assert "1 series" in words(client, tile)


@only_sqlite
def test_a_drift_blames_no_single_commit(client, store):
    measure(store, [100 * 1.005**n for n in range(40)])
    list_alerts(store, "p")
    page = words(client, "/alerts")
    assert ("Drifted until" in page, "First bad" in page) == (True, False)


@only_sqlite
def test_the_maps_of_ops_with_no_flag_wait_behind_a_link(client, store):
    for n in (1, 2):
        times = {f"op{op}": 100 * n if op >= 4 else 100 for op in range(8)}
        add(
            store,
            n,
            n - 1,
            [result(op, times[op], params={"shape": size}) for op in times for size in (1, 2)],
        )
    shown = [re.findall(r"(op\d) shape change", words(client, "/compare", maps=every)) for every in (0, 1)]
    assert [sorted(ops) for ops in shown] == [list(times)[4:], list(times)]


@only_sqlite
def test_a_new_run_changes_the_pages_that_were_cached(client, store):
    add(store, 2, 1, 150)
    assert all("No baseline" in words(client, path) for path in ("/", "/compare"))
    assert "1 series" in words(client, "/series")
    add(store, 1, None, {"a": 100, "b": 1})
    assert all("1 of 1 case regressed" in words(client, path) for path in ("/", "/compare"))
    assert "2 series" in words(client, "/series")


@only_sqlite
def test_links_of_the_first_release_still_show_their_comparison(client, store):
    add(store, 1, None, matrix(1))
    run = add(store, 2, 1, matrix(2, slowdown=2))
    for query in ({"head": sha(2), "base": sha(1), "older": 0}, {"run": run.id}):
        page = client.get("/", params={"project": "p", "q": "1x3x7x7", **query}, follow_redirects=False).text
        assert page.count('data-verdict="regressed"') == 1


@only_sqlite
def test_long_lists_are_paged(client, store):
    for n in range(COMMITS_PER_PAGE + 1):
        add(store, n, n - 1, dict.fromkeys(map(str, range(ROWS_PER_PAGE + 1 if n == 0 else 1)), 100))
    assert [sha(0)[:7] in words(client, "/commits", page=page) for page in (1, 2)] == [False, True]
    pages = [client.get("/compare", params={"head": sha(0), "page": page}).text for page in (1, 2)]
    assert [page.count("data-verdict") for page in pages] == [ROWS_PER_PAGE, 1]


@only_sqlite
@pytest.mark.parametrize(
    ("address", "status", "cause"),
    [
        (f"/compare?head={MARKUP}", 404, "is no commit"),
        ("/compare?sort=colour", 422, "this page sorts by"),
        ("/?head=main&page=0", 422, "page"),
        ("/series?project=p&id=2", 404, "no series of this project"),
        ("/samples?project=p&id=2", 404, "no series of this project"),
        ("/static/..%2Fpages.py", 404, "Not Found"),
    ],
)
def test_a_bad_link_gets_a_page_that_says_why(client, store, address, status, cause):
    add(store, 1, None, 100)
    add(store, 1, None, 100, project="other")
    reply = client.get(address)
    assert (reply.status_code, cause in reply.text, "<script>" in reply.text) == (status, True, False)


@only_sqlite
def test_a_private_project_shows_nothing_not_even_in_its_badge(store):
    for project in ("secret", "open"):
        add(store, 1, None, 100, project=project)
        add(store, 2, 1, 150, project=project)
    store.set_public("open", True)
    stranger = TestClient(create_app(store, host="0.0.0.0"))
    for path in [*PAGES, "/samples", "/parts/verdict", "/parts/trends", "/parts/samples", "/badge.svg"]:
        private, unknown = (
            stranger.get(path, params={"project": name, "id": 1}) for name in ("secret", "nosuch")
        )
        assert private.status_code == unknown.status_code == (200 if path == "/badge.svg" else 401)
        assert private.text.replace("secret", "nosuch") == unknown.text
    assert all("secret" not in stranger.get(path).raise_for_status().text for path in PAGES)
    assert "benchmarks: 1 regressed" in stranger.get("/badge.svg?project=open").text

    assert stranger.post("/sign-in", data={"token": "guess"}).status_code == 401
    stranger.post("/sign-in", data={"token": store.create_token("reader", read_only=True)})
    assert "benchmarks: 1 regressed" in stranger.get("/badge.svg?project=secret").text


@only_sqlite
def test_changing_an_alert_takes_a_sign_in_that_may_write(client, store):
    measure(store, [100] * 10 + [130] * 4)
    address = f"/alerts?project=p&id={list_alerts(store, 'p').alerts[0].id}"
    assert client.post(address, data={"state": "accepted"}).status_code == 401
    for name, narrowed in (("reader", {"read_only": True}), ("neighbour", {"project": "other"})):
        client.post("/sign-in", data={"token": store.create_token(name, **narrowed)})
        assert client.post(address, data={"state": "accepted"}).status_code == 403
    client.post("/sign-in", data={"token": store.create_token("writer")})
    for form in ({"state": "fixed"}, {"note": " "}, {"note": "a\0"}):
        assert client.post(address, data=form).status_code == 422
    assert "1 open alert" in words(client, "/")


@pytest.mark.parametrize(
    "address", ["//example.com", "/\\example.com", "https://example.com", "/\t/x", "/?\n"]
)
def test_signing_in_leads_to_no_other_site(address):
    assert own_page(address) == "/"


@only_sqlite
def test_plotly_is_compressed_kept_and_asked_for_only_by_charts(client, store):
    add(store, 1, None, matrix(1))
    assert [path for path in PAGES if "plotly" in client.get(path).text] == ["/kernels"]
    reply = client.get(re.search(r'data-plotly="([^"]+)"', client.get("/kernels").text)[1])
    assert (reply.headers["content-encoding"], "immutable" in reply.headers["cache-control"]) == (
        "gzip",
        True,
    )
    assert "plotly.js" in reply.text[:100]


@pytest.mark.parametrize(
    ("repository", "path"),
    [
        ("https://github.com/me/gitlab-tools.git", "https://github.com/me/gitlab-tools/commit/abcd"),
        ("https://gitlab.example.com/me/sub/k", "https://gitlab.example.com/me/sub/k/-/commit/abcd"),
        ("https://bitbucket.org/me/k", "https://bitbucket.org/me/k/commits/abcd"),
        (None, None),
    ],
)
def test_commits_link_to_their_forge(repository, path):
    assert commit_url(repository, "abcd") == path


@pytest.mark.parametrize(
    ("days", "now", "is_silent"),
    [
        (range(20), 20.2, False),
        (range(20), 21, True),
        ([day for day in range(19) if day % 7 < 5], 21, False),  # A weekend off.
        ([0, 1, 2, 30, 31, 32], 34, True),  # An earlier outage is no habit.
        ([0, 7, 14, 21], 29, False),
        ([0, 0.01], 5, False),
        ([0], 8, True),
    ],
)
def test_a_machine_is_silent_when_it_breaks_its_rhythm(days, now, is_silent):
    pulse = pulse_of(StoredMachine(1, "ci", "cpu"), [day * DAY_S for day in days], now * DAY_S)
    assert pulse.is_silent == is_silent


def test_a_trend_moves_with_its_series_and_not_with_their_coming_and_going():
    gap = math.nan
    values = [[1, 1, 1, gap, 4, 4], [gap, 1000, 1000, gap, gap, 1000]]
    assert chained(np.log(values)) == pytest.approx([1, 1, 1, 2, 2])


def test_an_op_s_trend_leaves_torch_out_and_counts_a_lower_rate_as_worse(client, store):
    for n, (time_us, rate) in enumerate([(100, 50), (150, 25)]):
        cases = [
            {"name": "op", "impl": "mine", "samples": [time_us]},
            {"name": "op", "impl": "torch", "samples": [1000]},
            {"name": "rate", "samples": [rate], "unit": "ops", "better": "higher"},
        ]
        add(store, n, n - 1, cases)
    assert "rate higher is better ▲ -50.0% 1 case op ▲ +50.0% 1 case" in words(client, "/")


AXES, VALUES = st.sampled_from(["a", "b", "c"]), st.sampled_from([1, "1", 1.0, True, "x=y", [1, 2], None])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.dictionaries(AXES, VALUES), max_size=12), st.lists(st.tuples(AXES, VALUES), max_size=3))
def test_filters_widen_within_an_axis_and_narrow_across_axes(rows, picked):
    listing = Listing(rows, rows, {})
    selected, _ = listing.select(Filtered(only=[f"{axis}={param_text(value)}" for axis, value in picked]))
    wanted = {axis: {param_text(value) for own, value in picked if own == axis} for axis, _ in picked}
    assert listing.ordered(selected) == [
        row for row in rows if all(axis in row and param_text(row[axis]) in wanted[axis] for axis in wanted)
    ]


@only_sqlite
def test_a_busy_port_is_named(store):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InvalidInput, match="--port"):
        serve(store, port=busy.getsockname()[1])
