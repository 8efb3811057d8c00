"""`poolbench report --post`, against mocks of GitHub and GitLab."""

import ssl
import subprocess
import time
from pathlib import Path

import pytest
from mock_forges import NUMBER, READ_ONLY_TOKEN, TOKEN, GitHub, GitLab
from report_kit import comparison_of, report, sha

SLOWER, SAME = {"a": 1.3, "b": 1}, {"a": 1, "b": 1}
on_github = pytest.mark.parametrize("forge", [GitHub], indirect=True)
on_gitlab = pytest.mark.parametrize("forge", [GitLab], indirect=True)


@pytest.fixture(params=[GitHub, GitLab])
def forge(request, tmp_path):
    with request.param(tmp_path).serving() as served:
        yield served


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


def post(forge, *arguments, costs=SLOWER, head="head", status=1, variables=None, **job):
    variables = forge.job(sha(head), **job) | (variables or {})
    return report("--post", *arguments, given=comparison_of(costs, head), status=status, variables=variables)


def test_later_pushes_update_one_comment_and_set_their_own_status(forge):
    post(forge)
    assert "1 of 2 cases regressed" in forge.comments[0]["body"]
    forge.head = sha("fix")
    post(forge, costs=SAME, head="fix", status=0)
    assert [("No regression found" in comment["body"]) for comment in forge.comments] == [True]
    assert [(s["sha"], s["state"], s["context"], s["description"]) for s in forge.statuses] == [
        (sha("head"), forge.failure, "poolbench/demo", "1 regressed, 1 unchanged"),
        (sha("fix"), "success", "poolbench/demo", "2 unchanged"),
    ]
    assert forge.statuses[0]["target_url"].endswith("/99")


def test_long_comment(forge):
    costs = {f"case_{number:04}_{'é' * 30}": 1.1 + number / 1000 for number in range(3000)}
    comparison = comparison_of(costs)
    for push in ("first", "second", "third"):
        forge.head = comparison.head.sha = sha(push)
        full = report("--post", given=comparison, status=1, variables=forge.job()).stdout
    assert len(full.encode()) > 380_000
    (body,) = (comment["body"] for comment in forge.comments)
    assert sha("third")[:7] in body
    assert "**3,000 regressed**" in body
    assert body.index("case_2999") < body.index("case_2900")
    assert body.endswith("/99)")
    if isinstance(forge, GitHub):
        assert 60_000 < len(body.encode()) < 65_536
        assert f"no room here for {3000 - body.count('| regressed |'):,} more cases" in body


@on_github
def test_the_job_summary_stays_within_what_the_step_has_left(forge):
    forge.summary.write_text("x" * (2**20 - 5000))
    post(forge, costs={f"case_{number}": 1.3 for number in range(200)})
    assert 2**20 - 500 < forge.summary.stat().st_size <= 2**20
    assert "200 regressed" in forge.summary.read_text()


@on_github
def test_the_status_of_a_merge_commit_goes_on_the_pushed_commit(forge):
    forge.prefixes = ()  # As on github.com.
    for _ in range(2):
        report("--post", given=comparison_of(SLOWER, "merge"), status=1, variables=forge.job())
    assert (len(forge.comments), forge.statuses[0]["sha"]) == (1, sha("head"))


def test_a_comment_on_a_merge_names_the_push_and_says_how_to_get_the_merge(forge):
    report("--post", given=comparison_of(SLOWER, "merge"), status=1, variables=forge.job(merge=sha("merge")))
    assert sha("head")[:7] in forge.comments[0]["body"]
    assert f"git fetch origin {sha('merge')} && poolbench compare" in forge.comments[0]["body"]


@on_gitlab
def test_the_status_of_a_merged_result_joins_its_pipeline(forge):
    report("--post", given=comparison_of(SLOWER, "merge"), status=1, variables=forge.job(merge=sha("merge")))
    assert len(forge.comments) == 1
    assert (forge.statuses[0]["sha"], forge.statuses[0]["pipeline_id"]) == (sha("merge"), "314")


@on_github
def test_a_report_of_the_target_does_not_pass_the_pull_request(forge):
    on_target = forge.job() | {"GITHUB_SHA": sha("main"), "GITHUB_REF": "refs/heads/main"}
    report("--post", given=comparison_of(SAME, "main"), variables=on_target)
    assert (forge.comments, [status["sha"] for status in forge.statuses]) == ([], [sha("main")])


def test_our_comment_is_found_on_any_page_and_nobody_elses_is_touched(forge):
    post(forge)
    ours = forge.comments.pop()["body"]
    for number in range(230):  # Copies by a person and a deleted account, and a quote by another job of ours.
        forge.add_comment(*[(ours, 8), (ours, None), (f"> {ours}",)][number % 3])
    others = [dict(comment) for comment in forge.comments]
    forge.add_comment(ours)
    post(forge, costs=SAME, status=0)
    assert forge.comments[:-1] == others
    assert "No regression found" in forge.comments[-1]["body"]


def test_each_name_keeps_its_own_comment_and_status(forge):
    for name in ("cpu", "gpu --> 🚀", "cpu"):
        post(forge, "--name", name)
    assert len(forge.comments) == len({status["context"] for status in forge.statuses}) == 2


def test_an_older_job_leaves_the_newer_pushs_comment(forge):
    forge.head = sha("newer")
    post(forge, costs=SAME, head="newer", status=0)
    assert "not the latest push" in post(forge).stderr
    assert "No regression found" in forge.comments[0]["body"]
    assert forge.statuses[-1]["sha"] == sha("head")


def test_a_push_during_a_wait_is_noticed(forge):
    def overtaken():
        forge.head = sha("newer")
        return 429, {}, {"Retry-After": 30}

    forge.fail_once("POST", overtaken)
    post(forge)
    assert forge.comments == []


def test_a_comment_whose_answer_was_lost_is_not_sent_twice(forge):
    forge.fail_once("POST", (502, {}, {}), after_serving=True)
    post(forge)
    assert len(forge.comments) == 1


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait_s"),
    [
        (429, {"Retry-After": 17}, "", 17),
        (403, {"Retry-After": 3, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 2_000_000_090}, "", 3),
        (403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 2_000_000_090}, "", 91),
        (429, {"RateLimit-Remaining": 0, "RateLimit-Reset": 2_000_000_020}, "", 21),
        (403, {"X-RateLimit-Remaining": 900}, "You have exceeded a secondary rate limit", 60),
        (409, {}, "Another update to this commit status is in progress", 1),
    ],
)
@on_github
def test_a_limit_is_waited_out(forge, waits, monkeypatch, status, headers, message, wait_s):
    monkeypatch.setattr(time, "time", lambda: 2_000_000_000)
    forge.fail_once("POST", (status, {"message": message}, headers))
    post(forge)
    assert (waits, len(forge.comments), len(forge.statuses)) == ([wait_s], 1, 1)


@pytest.mark.parametrize(("headers", "expected"), [({}, [60, 120, 240, 480]), ({"Retry-After": 3600}, [])])
def test_a_lasting_limit_is_an_error_after_the_files_are_written(forge, waits, tmp_path, headers, expected):
    forge.intercept = lambda *_: (429, {}, headers)
    assert "status 429" in post(forge, "--no-status", "--html", tmp_path / "r.html", status=2).stderr
    assert waits == expected
    assert "regressed" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("token", ["", READ_ONLY_TOKEN])
def test_only_a_fork_may_lack_a_token_that_writes(forge, token):
    assert "No comment" in post(forge, fork=True, token=token).stderr
    assert f"{forge.token_variable} needs" in post(forge, token=token, status=2).stderr
    assert forge.comments == forge.statuses == []


@on_github
def test_dependabot_is_treated_as_a_fork(forge):
    post(forge, token=READ_ONLY_TOKEN, variables={"GITHUB_ACTOR": "dependabot[bot]"})
    assert "1 of 2 cases regressed" in forge.summary.read_text()


def test_a_refused_status_does_not_cost_the_comment(forge):
    forge.statuses += [{}] * 1000
    assert "maximum number of statuses" in post(forge, status=2).stderr
    assert len(forge.comments) == 1


def test_nothing_decided_is_not_a_pass(forge):
    comparison = comparison_of(SAME).model_copy(update={"outcome": "no_baseline"})
    report("--post", given=comparison, status=4, variables=forge.job())
    assert forge.statuses[0]["state"] in ("error", "failed")


@pytest.mark.parametrize("token", ["wrong-token", "two\nlines"])
def test_a_token_is_never_shown(forge, token):
    done = post(forge, token=token, status=2)
    assert forge.token_variable in done.stderr
    assert token.split()[-1] not in done.stdout + done.stderr


def test_a_token_that_an_error_quotes_is_masked(forge):
    comparison = comparison_of({"a": "failed"})
    comparison.cases[0].error = f"cannot parse {TOKEN}"
    done = report("--post", given=comparison, status=3, variables=forge.job())
    assert "cannot parse ***" in done.stdout
    assert "cannot parse ***" in forge.comments[0]["body"]


@on_github
def test_a_job_that_cannot_see_its_event_says_so(forge):
    variables = forge.job() | {"GITHUB_EVENT_PATH": "/not/mounted"}
    done = report("--post", given=comparison_of(SAME, "merge"), status=2, variables=variables)
    assert ("GITHUB_EVENT_PATH" in done.stderr, forge.statuses) == (True, [])


def test_a_token_follows_neither_a_link_nor_a_redirect(forge, tmp_path):
    with GitHub(tmp_path).serving() as elsewhere:
        forge.url_in_links = elsewhere.url
        for _ in range(150):
            forge.add_comment("Looks good", author=8)
        post(forge)
        post(forge)
        assert len(forge.comments) == 151
        forge.intercept = lambda method, path, serve: (307, {}, {"Location": elsewhere.url + path})
        assert "status 307" in post(forge, status=2).stderr
    assert elsewhere.requests == []


def test_nothing_is_sent_unasked_or_to_a_default_address(forge):
    report(given=comparison_of(SLOWER), status=1, variables=forge.job())
    for url in ("", f"http://user:{TOKEN}@{forge.url.removeprefix('http://')}"):
        done = post(forge, status=2, variables={"GITHUB_API_URL": url, "CI_API_V4_URL": url})
        assert "_URL" in done.stderr
        assert TOKEN not in done.stderr
    assert "finds the variables of neither" in report("--post", given=comparison_of(SAME), status=2).stderr
    assert forge.requests == []


def test_a_head_that_is_no_commit_reaches_no_path(forge):
    comparison = comparison_of(SAME)
    comparison.head.sha = "../hooks"
    assert "not a commit" in report("--post", given=comparison, status=2, variables=forge.job()).stderr
    assert [method for method, _ in forge.requests if method != "GET"] == []


def test_a_page_that_is_not_the_api_is_named(forge):
    forge.intercept = lambda *_: (200, "Please sign in", {})
    assert "not what this API documents" in post(forge, "--no-status", status=2).stderr


def test_a_push_gets_a_status_and_a_comment_only_where_told(forge):
    push = {name: value for name, value in forge.job().items() if "MERGE_REQUEST" not in name}
    if "GITHUB_EVENT_PATH" in push:
        Path(push["GITHUB_EVENT_PATH"]).write_text("{}")
        push["GITHUB_REF"] = "refs/heads/topic"
    report("--post", given=comparison_of(SAME), variables=push)
    assert (len(forge.comments), len(forge.statuses)) == (0, 1)
    report("--post", "--pull-request", NUMBER, "--no-status", given=comparison_of(SAME), variables=push)
    assert (len(forge.comments), len(forge.statuses)) == (1, 1)


def test_a_self_hosted_gitlab_is_trusted_by_its_runners_authority(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = (
        "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    command = ["openssl", "req", "-x509", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with GitLab(tmp_path).serving(tls) as forge:
        assert "CERTIFICATE_VERIFY_FAILED" in post(forge, "--no-status", status=2).stderr
        assert forge.requests == []
        post(forge, variables={"CI_SERVER_TLS_CA_FILE": str(certificate)})
    assert len(forge.comments) == 1
