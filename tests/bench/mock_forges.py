"""The parts of GitHub's and GitLab's APIs that a report uses, on loopback, with their documented limits."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from report_kit import sha

TOKEN = "secret-token-0123"
READ_ONLY_TOKEN = "read-only-token"
OWN_ID, NUMBER = 41, 7


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        forge, url = self.server.forge, urlsplit(self.path)
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, document, headers = forge.handle(
            self.command, url.path, dict(parse_qsl(url.query)), sent, self.headers.get("Authorization")
        )
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = answer

    def log_message(self, *_):
        pass


class _Forge:
    def __init__(self, folder):
        self.folder = folder
        self.head = sha("head")
        self.comments, self.statuses, self.requests = [], [], []
        self.intercept = lambda method, path, serve: serve()
        self.url = self.url_in_links = None

    @contextmanager
    def serving(self, tls=None):
        with HTTPServer(("127.0.0.1", 0), _Handler) as server:
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.forge = self
            self.url = self.url_in_links = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.005,)).start()
            try:
                yield self
            finally:
                server.shutdown()

    def add_comment(self, body, author=OWN_ID):
        account = author and {"id": author}
        self.comments.append({"id": 1000 + len(self.comments), "body": body, self.author_field: account})
        return self.comments[-1]

    def fail_once(self, method, answer, after_serving=False):
        def intercept(sent_method, path, serve):
            if sent_method != method:
                return serve()
            self.intercept = lambda method, path, serve: serve()
            if after_serving:
                serve()
            return answer() if callable(answer) else answer

        self.intercept = intercept

    def handle(self, method, path, query, sent, authorization):
        self.requests.append((method, path))

        def serve():
            if authorization not in (f"Bearer {TOKEN}", f"Bearer {READ_ONLY_TOKEN}"):
                return 401, {"message": f"Bad credentials: {authorization}"}, {}
            if READ_ONLY_TOKEN in authorization and method != "GET" and "graphql" not in path:
                return 403, {"message": "Resource not accessible by integration"}, {}
            for route, action in self.routes().items():
                if found := re.fullmatch(route, f"{method} {path}"):
                    return action(*found.groups(), query=query, sent=sent, path=path)
            return 404, {"message": "Not Found"}, {}

        return self.intercept(method, path, serve)

    def list_comments(self, query, path, **_):
        size, page = min(int(query.get("per_page", self.page_size)), 100), int(query.get("page", 1))
        ordered = self.comments[:: 1 if query.get("sort", self.order) == "asc" else -1]
        following = f'<{self.url_in_links}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return 200, ordered[(page - 1) * size :][:size], {"Link": following} if ordered[page * size :] else {}

    def write_comment(self, comment_id=None, *, sent, **_):
        if len(sent["body"]) > self.comment_chars:
            return 422, {"message": "Body is too long"}, {}
        if comment_id is None:
            return 201, self.add_comment(sent["body"].strip()), {}
        # Whoever may write to a repository may edit anybody's comment there.
        comment = next(found for found in self.comments if found["id"] == int(comment_id))
        comment["body"] = sent["body"].strip()
        return 200, comment, {}

    def add_status(self, commit, *, sent, **_):
        is_valid = sent["state"] in self.states and len(sent["description"]) <= self.description_chars
        if (
            not is_valid
            or len(sent["context"]) > 255
            or max(sent["context"] + sent["description"]) > "\uffff"
        ):
            return 422, {"message": "Validation Failed"}, {}
        if len(self.statuses) >= 1000:
            return 422, {"message": "This SHA and context has reached the maximum number of statuses."}, {}
        self.statuses.append(sent | {"sha": commit})
        return 201, sent, {}


class GitHub(_Forge):
    """With the paths of Enterprise Server, unless `prefixes` is emptied."""

    author_field, page_size, order, comment_chars, description_chars = "user", 30, "asc", 65_536, 140
    states = ("error", "failure", "pending", "success")
    token_variable, failure = "GITHUB_TOKEN", "failure"
    prefixes = ("/api/v3", "/api")

    def routes(self):
        rest, graphql = self.prefixes or ("", "")
        repository = f"{rest}/repos/acme/kernels"
        viewer = {"data": {"viewer": {"databaseId": OWN_ID}}}
        return {
            f"POST {graphql}/graphql": lambda **_: (200, viewer, {}),
            f"GET {repository}/pulls/{NUMBER}": lambda **_: (200, {"head": {"sha": self.head}}, {}),
            f"GET {repository}/issues/{NUMBER}/comments": self.list_comments,
            f"POST {repository}/issues/{NUMBER}/comments": self.write_comment,
            rf"PATCH {repository}/issues/comments/(\d+)": self.write_comment,
            rf"POST {repository}/statuses/(\w+)": self.add_status,
        }

    @property
    def summary(self):
        return self.folder / "summary.md"

    def job(self, head=None, merge=None, *, fork=False, source="topic", target="main", token=TOKEN, **_):
        """Return the variables of a `pull_request` job."""
        head_repository = {"full_name": "someone/kernels" if fork else "acme/kernels"}
        pull = {"head": {"sha": head or self.head, "ref": source, "repo": head_repository}}
        pull |= {"number": NUMBER, "base": {"ref": target}}
        event = self.folder / "event.json"
        event.write_text(json.dumps({"pull_request": pull, "repository": {"default_branch": "main"}}))
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": f"{self.url}{self.prefixes[0] if self.prefixes else ''}",
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": "acme/kernels",
            "GITHUB_RUN_ID": "99",
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_SHA": merge or sha("merge"),
            "GITHUB_REF": f"refs/pull/{NUMBER}/merge",
            "GITHUB_REF_NAME": f"{NUMBER}/merge",
            "GITHUB_HEAD_REF": source,
            "GITHUB_BASE_REF": target,
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "GITHUB_TOKEN": token,
        }


class GitLab(_Forge):
    """Self-hosted, under a path."""

    author_field, page_size, order, comment_chars, description_chars = "author", 20, "desc", 1_000_000, 255
    states = ("pending", "running", "success", "failed", "canceled", "skipped")
    token_variable, failure = "GITLAB_TOKEN", "failed"

    def routes(self):
        request = f"/gitlab/api/v4/projects/5/merge_requests/{NUMBER}"
        return {
            "GET /gitlab/api/v4/user": lambda **_: (200, {"id": OWN_ID}, {}),
            f"GET {request}": lambda **_: (200, {"sha": self.head}, {}),
            f"GET {request}/notes": self.list_comments,
            f"POST {request}/notes": self.write_comment,
            rf"PUT {request}/notes/(\d+)": self.write_comment,
            r"POST /gitlab/api/v4/projects/5/statuses/(\w+)": self.add_status,
        }

    def job(self, head=None, merge=None, *, fork=False, source="topic", target="main", token=TOKEN, base=""):
        """Return the variables of a merge request's pipeline; with `merge`, of one on the merged result."""
        head, project = head or self.head, "6" if fork else "5"
        request = {
            "ID": "123456",
            "IID": str(NUMBER),
            "PROJECT_ID": "5",
            "SOURCE_PROJECT_ID": project,
            "EVENT_TYPE": "merged_result" if merge else "detached",
            "SOURCE_BRANCH_NAME": source,
            "TARGET_BRANCH_NAME": target,
            "SOURCE_BRANCH_SHA": head if merge else "",
            "DIFF_BASE_SHA": base,
        }
        return {f"CI_MERGE_REQUEST_{name}": value for name, value in request.items()} | {
            "GITLAB_CI": "true",
            "CI_API_V4_URL": f"{self.url}/gitlab/api/v4",
            "CI_JOB_URL": f"{self.url}/gitlab/acme/kernels/-/jobs/99",
            "CI_JOB_TOKEN": READ_ONLY_TOKEN,
            "CI_PROJECT_ID": project,
            "CI_PIPELINE_ID": "314",
            "CI_COMMIT_SHA": merge or head,
            "CI_COMMIT_REF_NAME": source,
            "CI_DEFAULT_BRANCH": "main",
            "GITLAB_TOKEN": token,
        }
