"""`poolbench report`."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option, Typer

from poolbench.cli import options
from poolbench.errors import ToolError, exit_status

commands = Typer()


def _web_address(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"https?://[!-~]{1,2000}", text):
        raise BadParameter("write a URL such as https://example.com/report.html")
    return text


@commands.command()
def report(
    files: Annotated[
        list[str] | None,
        Argument(metavar="FILE", help="The output of `compare --json`, or runs. Default: stdin."),
    ] = None,
    markdown: Annotated[
        str | None, Option(metavar="FILE", help="Write Markdown. - is stdout, which gets it by default.")
    ] = None,
    html: Annotated[str | None, Option(metavar="FILE", help="Write one self-contained page.")] = None,
    junit: Annotated[str | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the comparison.")] = False,
    post: Annotated[
        bool, Option("--post", help="In GitHub Actions or GitLab CI: job summary, comment and commit status.")
    ] = False,
    status: Annotated[bool, Option(help="Whether --post sets a commit status.")] = True,
    name: Annotated[
        str | None,
        Option(metavar="TEXT", help="Each name keeps its own comment and status. Default: the project."),
    ] = None,
    pull_request: Annotated[
        int | None, Option(metavar="N", min=1, help="Comment there. Default: the job's own.")
    ] = None,
    link: Annotated[
        str | None,
        Option(metavar="URL", callback=_web_address, help="The full report. Default with --post: the job."),
    ] = None,
    head: Annotated[str | None, Option(metavar="REF", help="Report a stored commit.")] = None,
    base: Annotated[str | None, Option(metavar="REF", help="With --head. Default: its baseline.")] = None,
    machine: Annotated[str | None, Option(metavar="NAME", help="With --head. Default: all.")] = None,
    group: Annotated[str | None, Option(metavar="NAME", help="Report the stored shards of a job.")] = None,
    run: Annotated[str | None, Option(metavar="ID", help="Report one stored run.")] = None,
    project: Annotated[
        str | None, Option(metavar="NAME", help="Of what is stored. Default: that of poolbench.toml.")
    ] = None,
    db: options.Db = None,
    server: options.Server = None,
) -> None:
    """Write a comparison as Markdown, HTML or JUnit XML, or post it on a pull request."""
    from poolbench.ci import current_job
    from poolbench.reports import sources
    from poolbench.reports.junit import render_junit
    from poolbench.reports.markdown import render_markdown
    from poolbench.reports.page import render_page

    job = current_job() if post else None
    if post and job is None:
        raise ToolError("--post works in GitHub Actions and GitLab CI, and finds the variables of neither")
    if not post and (name or pull_request):
        raise ToolError("--name and --pull-request need --post")
    if sum(map(bool, (files, head, group, run))) > 1:
        raise ToolError("give only one of FILE, --head, --group and --run")
    is_stored = bool(head or group or run)
    if (not head and (base or machine)) or (project and not is_stored):
        raise ToolError("--base and --machine go with --head, and --project with --head, --group or --run")
    if not (files or is_stored) and sys.stdin.isatty():
        raise ToolError("give a FILE, --head, --group or --run, or pipe `poolbench compare --json` in")
    if not (markdown or html or junit or as_json):
        markdown = "-"
    _refuse_overlap(files or [], [markdown, html, junit, "-" * as_json])

    if is_stored:
        selection = sources.Selection(head, base, machine, group, run)
        comparison = sources.from_store(selection, project, db, server)
    else:
        comparison = sources.from_files(files or ["-"])
    sources.mask_tokens(comparison)
    if as_json:
        # In a job's log, GitHub's runner would take the bracket for the start of a command.
        _write("-", comparison.model_dump_json().replace("##[", "##\\u005b") + "\n")
    if markdown:
        _write(markdown, render_markdown(comparison, link=link))
    if html:
        _write(html, render_page(comparison))
    if junit:
        _write(junit, render_junit(comparison))
    if job:
        from poolbench.reports.posting import Posting

        number = pull_request or (job.pull.number if job.pull else None)
        Posting(comparison, job, name or comparison.project, link or job.page, number).publish(
            with_status=status
        )
    raise Exit(exit_status([comparison.outcome]))


def _refuse_overlap(inputs: list[str], outputs: list[str | None]) -> None:
    taken = {Path(name).resolve() for name in inputs if name != "-"}
    for name in filter(None, outputs):
        if (path := Path(name).resolve()) in taken:
            raise ToolError(f"{'stdout' if name == '-' else name} is named twice, and would lose one content")
        taken.add(path)


def _write(name: str, text: str) -> None:
    if name == "-":
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    else:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
