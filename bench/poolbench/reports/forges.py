"""Comments and commit statuses, in GitHub's terms and in GitLab's."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol
from urllib.parse import quote

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from poolbench.ci import Job
from poolbench.reports.forge_api import ForgeApi, variable


class Comment(BaseModel):
    id: int
    body: str | None = None
    author_id: int | None = Field(
        default=None,  # A deleted account.
        validation_alias=AliasChoices(AliasPath("user", "id"), AliasPath("author", "id")),
    )


class Status(NamedTuple):
    name: str
    state: Literal["success", "failure", "error"]
    description: str
    link: str | None


class _Account(BaseModel):
    id: int = Field(validation_alias=AliasChoices("id", AliasPath("data", "viewer", "databaseId")))


class _Tip(BaseModel):
    sha: str = Field(validation_alias=AliasChoices(AliasPath("head", "sha"), "sha"))


class Forge(Protocol):
    api: ForgeApi
    comment_bytes: int

    def own_id(self) -> int: ...
    def head_of(self, number: int) -> str: ...
    def comments(self, number: int) -> Iterator[Comment]: ...
    def add_comment(self, number: int, body: str) -> None: ...
    def edit_comment(self, number: int, comment: Comment, body: str) -> None: ...
    def set_status(self, sha: str, status: Status) -> None: ...


class GitHub:
    comment_bytes = 65_535  # The limit counts characters, and none is shorter than a byte.

    def __init__(self, job: Job) -> None:
        needs = "the permissions `pull-requests: write` and `statuses: write`"
        self.api = ForgeApi("GITHUB_API_URL", "GITHUB_TOKEN", needs)
        self._repository = f"{self.api.url}/repos/{quote(variable('GITHUB_REPOSITORY'))}"

    def own_id(self) -> int:
        # A job's or an app's token may not GET /user. Enterprise Server has /api/graphql beside /api/v3.
        url = f"{self.api.url.removesuffix('/v3')}/graphql"
        return self.api.read(_Account, "POST", url, json={"query": "{ viewer { databaseId } }"}).id

    def head_of(self, number: int) -> str:
        return self.api.read(_Tip, "GET", f"{self._repository}/pulls/{number}").sha

    def comments(self, number: int) -> Iterator[Comment]:
        return self.api.each(Comment, f"{self._repository}/issues/{number}/comments")

    def add_comment(self, number: int, body: str) -> None:
        self.api.send("POST", f"{self._repository}/issues/{number}/comments", json={"body": body})

    def edit_comment(self, number: int, comment: Comment, body: str) -> None:
        self.api.send("PATCH", f"{self._repository}/issues/comments/{comment.id}", json={"body": body})

    def set_status(self, sha: str, status: Status) -> None:
        self.api.send("POST", f"{self._repository}/statuses/{sha}", json=_status_fields(status))


class GitLab:
    comment_bytes = 1_000_000

    def __init__(self, job: Job) -> None:
        needs = "the scope `api` and the role Developer, as CI_JOB_TOKEN cannot write"
        self.api = ForgeApi("CI_API_V4_URL", "GITLAB_TOKEN", needs)
        self._job = job
        self._project = f"{self.api.url}/projects/{quote(variable('CI_PROJECT_ID'), safe='')}"
        # A fork's pipeline runs in the fork, while its merge request belongs to the parent.
        owner = variable("CI_MERGE_REQUEST_PROJECT_ID" if job.pull else "CI_PROJECT_ID")
        self._requests = f"{self.api.url}/projects/{quote(owner, safe='')}/merge_requests"

    def own_id(self) -> int:
        return self.api.read(_Account, "GET", f"{self.api.url}/user").id

    def head_of(self, number: int) -> str:
        return self.api.read(_Tip, "GET", f"{self._requests}/{number}").sha

    def comments(self, number: int) -> Iterator[Comment]:
        return self.api.each(Comment, f"{self._requests}/{number}/notes", sort="asc")

    def add_comment(self, number: int, body: str) -> None:
        self.api.send("POST", f"{self._requests}/{number}/notes", json={"body": body})

    def edit_comment(self, number: int, comment: Comment, body: str) -> None:
        self.api.send("PUT", f"{self._requests}/{number}/notes/{comment.id}", json={"body": body})

    def set_status(self, sha: str, status: Status) -> None:
        fields = _status_fields(status) | {"state": "success" if status.state == "success" else "failed"}
        job = self._job
        # A status joins a pipeline of its commit, or else starts one, which would stand in for the real one.
        if job.commit and sha in (job.commit, job.pull and job.pull.head):
            sha, fields["pipeline_id"] = job.commit, variable("CI_PIPELINE_ID")
        self.api.send("POST", f"{self._project}/statuses/{sha}", json=fields)


def _status_fields(status: Status) -> dict[str, str]:
    fields = {"context": status.name, "state": status.state, "description": status.description}
    return fields | ({"target_url": status.link} if status.link else {})
