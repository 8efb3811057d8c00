"""What GitHub Actions or GitLab CI says of the job that this process runs in."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from poolbench.errors import ToolError


@dataclass(frozen=True)
class PullRequest:
    """A pull or merge request, as it was when the job began."""

    number: int
    head: str | None  # The commit that was pushed.
    merge: str | None  # What the forge made of the head and the target, if the job runs on that.
    merge_base: str | None  # Of the head and the target, if the forge tells.
    source_branch: str | None
    target_branch: str | None
    is_from_fork: bool


@dataclass(frozen=True)
class Job:
    forge: Literal["GitHub", "GitLab"]
    commit: str | None
    page: str | None
    default_branch: str | None
    pull: PullRequest | None
    is_denied_secrets: bool  # By the forge, on purpose. So a missing token is nobody's mistake.


def current_job() -> Job | None:
    try:
        if os.environ.get("GITLAB_CI"):
            return _gitlab_job(os.environ)
        return _github_job(os.environ) if os.environ.get("GITHUB_ACTIONS") else None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ToolError(f"cannot read this CI job's variables and event: {error!r}") from None


def append_job_summary(markdown: str) -> None:
    """Leave out what does not fit, which would cost the step's whole summary."""
    if (path := os.environ.get("GITHUB_STEP_SUMMARY")) and len(markdown.encode()) <= job_summary_room():
        with Path(path).open("a", encoding="utf-8") as summary:
            summary.write(markdown + "\n")


def job_summary_room() -> int:
    """Return how many bytes may be appended. GitHub drops a step's summary of over 1 MiB."""
    path = Path(os.environ.get("GITHUB_STEP_SUMMARY") or os.devnull)
    return 2**20 - len("\n") - (path.stat().st_size if path.exists() else 0)


def _github_job(variables: Mapping[str, str]) -> Job:
    # A container that is handed the job's variables need not see its files.
    path = Path(variables.get("GITHUB_EVENT_PATH", ""))
    event = json.loads(path.read_bytes()) if path.is_file() else {}
    told, commit, pull = event.get("pull_request", {}), variables.get("GITHUB_SHA"), None
    # On `pull_request_target` the job's commit is the target's own, and no merge.
    merge_ref = re.fullmatch(r"refs/pull/([0-9]+)/merge", variables.get("GITHUB_REF", ""))
    if number := merge_ref[1] if merge_ref else told.get("number"):
        head, ours = told.get("head", {}), {"full_name": variables.get("GITHUB_REPOSITORY")}
        pull = PullRequest(
            number=int(number),
            head=head.get("sha"),
            merge=commit if merge_ref else None,
            merge_base=None,
            source_branch=head.get("ref") or variables.get("GITHUB_HEAD_REF"),
            target_branch=told.get("base", {}).get("ref") or variables.get("GITHUB_BASE_REF"),
            # A deleted fork is null.
            is_from_fork=(head.get("repo", ours) or {}).get("full_name") != ours["full_name"],
        )
    place = [variables.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    return Job(
        forge="GitHub",
        commit=commit,
        page="{}/{}/actions/runs/{}".format(*place) if all(place) else None,
        default_branch=event.get("repository", {}).get("default_branch"),
        pull=pull,
        is_denied_secrets=(pull is not None and pull.is_from_fork)
        or variables.get("GITHUB_ACTOR") == "dependabot[bot]",
    )


def _gitlab_job(variables: Mapping[str, str]) -> Job:
    prefix = "CI_MERGE_REQUEST_"
    told = {name.removeprefix(prefix): value for name, value in variables.items() if name.startswith(prefix)}
    commit, pull = variables.get("CI_COMMIT_SHA"), None
    if told.get("IID"):
        # The source's SHA is empty unless the pipeline runs on a merged result.
        head = told.get("SOURCE_BRANCH_SHA") or commit
        pull = PullRequest(
            number=int(told["IID"]),
            head=head,
            merge=commit if commit != head else None,
            merge_base=told.get("DIFF_BASE_SHA") or None,
            source_branch=told.get("SOURCE_BRANCH_NAME") or variables.get("CI_COMMIT_REF_NAME"),
            target_branch=told.get("TARGET_BRANCH_NAME"),
            is_from_fork=told.get("SOURCE_PROJECT_ID") not in (None, told.get("PROJECT_ID")),
        )
    return Job(
        forge="GitLab",
        commit=commit,
        page=variables.get("CI_JOB_URL"),
        default_branch=variables.get("CI_DEFAULT_BRANCH"),
        pull=pull,
        is_denied_secrets=pull is not None and pull.is_from_fork,
    )
