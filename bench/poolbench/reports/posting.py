"""Put a comparison before a pull request's readers: a job summary, one comment, and a commit status."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from textwrap import shorten
from urllib.parse import quote

from poolbench import ci
from poolbench.errors import ToolError
from poolbench.progress import say
from poolbench.reports.forge_api import Refused, with_retries
from poolbench.reports.forges import Forge, GitHub, GitLab, Status
from poolbench.reports.markdown import render_markdown
from poolbench.reports.wording import counts_text
from poolservice.comparison import Comparison

_DESCRIPTION_CHARS = 139
_STATUS_CHARS = 255  # Of a name, and of a link.
_UNDECIDED = {"no_baseline": "No baseline: ", "undecided": "Undecided: "}


@dataclass(frozen=True)
class Posting:
    comparison: Comparison
    job: ci.Job
    name: str  # Reports of different names keep different comments and statuses.
    link: str | None
    number: int | None  # Of the pull request.

    def publish(self, *, with_status: bool) -> None:
        """Do all that can be done, and then raise `ToolError` for what could not."""
        problems: list[str] = []
        ci.append_job_summary(self._markdown(ci.job_summary_room()))
        steps: list[tuple[str, Callable[[Forge], str]]] = []
        steps += [("comment", partial(self._comment, self.number))] if self.number else []
        steps += [("commit status", self._set_status)] if with_status else []
        for what, step in steps:
            with self._noting(what, problems):
                forge = (GitHub if self.job.forge == "GitHub" else GitLab)(self.job)
                with closing(forge.api):
                    say(with_retries(partial(step, forge)))
        if problems:
            raise ToolError("\n".join(problems))

    @contextmanager
    def _noting(self, what: str, problems: list[str]) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            if isinstance(error, Refused) and self.job.is_denied_secrets:
                say(f"No {what}: {self.job.forge} gives this job no token that may write.")
            else:
                problems.append(f"no {what} on {self.job.forge}: {error}")

    @property
    def _pushed(self) -> str:
        """The commit that the report is about. Nobody sees a status on the forge's own merge commit."""
        pull, measured = self.job.pull, self.comparison.head.sha or self.job.commit or ""
        if not re.fullmatch(r"[0-9a-f]{4,64}", measured):
            raise ToolError("the comparison's head is not a commit")
        if pull and any(sha and sha.startswith(measured) for sha in (pull.head, pull.merge)):
            if pull.head is None:
                raise ToolError("the pushed commit is unknown, as the file in GITHUB_EVENT_PATH is missing")
            return pull.head
        return self.job.commit if self.job.commit and self.job.commit.startswith(measured) else measured

    def _markdown(self, most_bytes: int) -> str:
        shown, pull = self.comparison, self.job.pull
        if pull and pull.head and pull.merge and pull.merge == shown.head.sha:
            # Readers know the commit that they pushed, and their clones lack the forge's merge.
            fetch = f"git fetch origin {pull.merge} && "
            cases = [
                c.model_copy(update={"reproduce": c.reproduce and fetch + c.reproduce}) for c in shown.cases
            ]
            notes = [f"The head is the push {pull.head[:7]}, merged into its target.", *shown.notes]
            shown = shown.model_copy(update={"cases": cases, "notes": notes})
        return render_markdown(shown, most_bytes=most_bytes, link=self.link)

    def _comment(self, number: int, forge: Forge) -> str:
        marker = f"<!-- poolbench report {sha256(self.name.encode()).hexdigest()[:16]} -->\n"
        body = marker + self._markdown(forge.comment_bytes - len(marker))
        own_id = cache(forge.own_id)
        marked = (found for found in forge.comments(number) if (found.body or "").startswith(marker.strip()))
        ours = next((comment for comment in marked if comment.author_id == own_id()), None)
        # Asked last, so that no slow step lies between this check and the writing.
        if not forge.head_of(number).startswith(self._pushed):
            return f"No comment: {self._pushed[:7]} is not the latest push to #{number}."
        if ours is None:
            forge.add_comment(number, body)
            return f"Commented on #{number}."
        forge.edit_comment(number, ours, body)
        return f"Updated the comment on #{number}."

    def _set_status(self, forge: Forge) -> str:
        outcome = self.comparison.outcome
        # Only our own words, as GitHub refuses some characters.
        description = _UNDECIDED.get(outcome, "") + counts_text(self.comparison)
        status = Status(
            name=f"poolbench/{quote(self.name, safe=' /(),:+=')}"[:_STATUS_CHARS],
            state="error" if outcome in _UNDECIDED else "success" if outcome == "clean" else "failure",
            description=shorten(description, _DESCRIPTION_CHARS, placeholder="..."),
            link=self.link if self.link and len(self.link) <= _STATUS_CHARS else None,
        )
        forge.set_status(self._pushed, status)
        return f"Set the status of {self._pushed[:7]} to {status.state}."
