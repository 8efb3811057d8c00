"""Replies as JSON or CSV."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from poolservice.api.problems import ErrorBody
from poolservice.tabular import Row, columns_of, csv_pieces, flatten

TOTAL = "X-Total-Count"
FormatName = Literal["json", "csv"]
CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}


async def _format(
    request: Request,
    format: Annotated[FormatName | None, Query(description="By default it follows `Accept`.")] = None,
) -> FormatName:
    return format or ("csv" if request.headers.get("accept", "").startswith("text/csv") else "json")


Format = Annotated[FormatName, Depends(_format)]


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Declare a route's errors to the OpenAPI schema."""
    return {status: {"model": ErrorBody} for status in statuses}


def json_reply(model: BaseModel, status: int = 200) -> Response:
    # Returning the model itself would have FastAPI validate all of it again.
    return Response(model.model_dump_json(), status, media_type="application/json")


def csv_stream(
    columns: Sequence[str], batches: Iterable[Iterable[Row]], total: int | None = None
) -> Response:
    """Send flat rows as they are made. `total` counts the items on all pages."""
    headers = {} if total is None else {TOTAL: str(total)}
    return StreamingResponse(csv_pieces(columns, batches), media_type="text/csv", headers=headers)


def csv_reply(records: Iterable[Row], total: int, columns: Sequence[str] = ()) -> Response:
    """`columns` head a table that has no records."""
    rows = list(map(flatten, records))
    text = "".join(csv_pieces(columns_of(rows) or columns, [rows]))
    return Response(text, media_type="text/csv", headers={TOTAL: str(total)})


def list_reply(
    format: FormatName,
    whole: BaseModel,
    items: Sequence[BaseModel],
    total: int,
    kind: type[BaseModel] | None = None,
) -> Response:
    """Return `whole` as JSON, or a row of CSV for each of the `items` in it, which are of this `kind`."""
    if format == "csv":
        return csv_reply(
            (item.model_dump() for item in items), total, list(kind.model_fields) if kind else ()
        )
    reply = json_reply(whole)
    reply.headers[TOTAL] = str(total)
    return reply
