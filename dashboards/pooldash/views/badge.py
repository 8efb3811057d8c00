"""A badge for READMEs: a branch's status in a few words."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Response

from pooldash import statuses
from pooldash.rendering import templates
from pooldash.visit import Visit
from poolservice.api.lanes import lanes
from poolservice.errors import Forbidden, NotFound, Unauthorized
from poolservice.fields import Name
from poolservice.status import branch_status
from poolservice.status_format import BranchStatus

router = APIRouter()

_RED, _GREEN, _AMBER, _GREY = "#c4291c", "#1a7f37", "#9a6700", "#6a737d"
_WITHOUT_BAD_NEWS = {
    "clean": ("no regression", _GREEN),
    "undecided": ("undecided", _AMBER),
    "unmeasured": ("unmeasured", _GREY),
}


@router.get("/badge.svg")
async def badge(visit: Visit, project: Annotated[Name, Query()], branch: Name | None = None) -> Response:
    try:
        quick = await to_thread.run_sync(statuses.quick_ones, visit, [project])
    except (Unauthorized, Forbidden, NotFound):
        text, colour = "unknown", _GREY  # A private project looks like one that does not exist.
    else:
        await statuses.scan(visit, quick)
        heavy = lanes(visit.request).heavy
        text, colour = _wording(
            await to_thread.run_sync(branch_status, visit.store, project, branch, limiter=heavy)
        )
    svg = templates.get_template("badge.svg").render(text=text, colour=colour)
    return Response(svg, media_type="image/svg+xml")


def _wording(status: BranchStatus) -> tuple[str, str]:
    for verdict, count in status.summary.items():
        return f"{count:,} {verdict}", _RED
    return _WITHOUT_BAD_NEWS[status.state]
