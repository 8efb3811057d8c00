"""A status badge for READMEs: the verdict on a branch's latest measured commit."""

import math
from typing import Annotated

from fastapi import APIRouter, Query, Response

from pooldash.rendering import templates
from pooldash.subjects import Subject, latest_commit
from pooldash.verdicts import Budget, entry_of
from pooldash.visit import Visit, heavy
from poolservice.compare.cache import Brief
from poolservice.errors import Forbidden, NotFound, Unauthorized
from poolservice.fields import Name

router = APIRouter()

_RED, _GREEN, _AMBER, _GREY = "#c4291c", "#1a7f37", "#9a6700", "#6a737d"


@router.get("/badge.svg")
@heavy
def badge(visit: Visit, project: Annotated[Name, Query()], branch: Name | None = None) -> Response:
    brief = None
    try:
        with visit.project(project) as scope:
            if sha := latest_commit(scope.catalog, branch):
                brief = entry_of(scope, Subject(project=project, head=sha), Budget(math.inf)).brief
    except (Unauthorized, Forbidden, NotFound):
        pass  # A private project looks like one that does not exist.
    text, colour = _wording(brief) if brief else ("unknown", _GREY)
    svg = templates.get_template("badge.svg").render(text=text, colour=colour)
    return Response(svg, media_type="image/svg+xml")


def _wording(brief: Brief) -> tuple[str, str]:
    for verdict in ("wrong", "failed", "regressed"):
        if count := brief.summary.get(verdict):
            return f"{count:,} {verdict}", _RED
    if brief.outcome == "clean":
        return "no regression", _GREEN
    return ("no baseline", _GREY) if brief.outcome == "no_baseline" else ("undecided", _AMBER)
