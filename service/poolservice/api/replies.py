"""Replies as JSON or CSV."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel

from poolservice.api.problems import ErrorBody
from poolservice.tabular import Row, csv_table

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


def csv_reply(records: Iterable[Row], total: int, columns: Sequence[str] = ()) -> Response:
    """`total` counts the items on all pages."""
    return Response(csv_table(records, columns), media_type="text/csv", headers={"X-Total-Count": str(total)})


def list_reply(format: FormatName, whole: BaseModel, items: Sequence[BaseModel], total: int) -> Response:
    """Return `whole` as JSON, or a row of CSV for each of the `items` in it."""
    if format == "json":
        return json_reply(whole)
    return csv_reply((item.model_dump(mode="json") for item in items), total)
