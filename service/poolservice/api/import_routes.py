"""The endpoint for other tools' results."""

from inspect import Parameter, Signature
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from poolservice.api.bodies import alone, with_body
from poolservice.api.needs import TheStore, WritableProject
from poolservice.api.replies import errors, json_reply
from poolservice.importers.batch import open_batch
from poolservice.importers.options import ImportOptions, checked_options
from poolservice.importers.report import ImportReport
from poolservice.importers.sources import UPLOAD_LIMITS
from poolservice.importers.storing import add_imported

router = APIRouter(tags=["imports"])
_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


async def _options(project: str, **given: Any) -> ImportOptions:
    return checked_options(project=project, **given)


# A query parameter for each option.
_options.__signature__ = Signature(  # type: ignore[attr-defined]
    [
        Parameter("project", Parameter.KEYWORD_ONLY, annotation=WritableProject),
        *(
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=Annotated[field.rebuild_annotation(), Query(description=field.description)],
            )
            for name, field in ImportOptions.model_fields.items()
            if name != "project"
        ),
    ]
)


@router.post(
    "/imports",
    status_code=201,
    response_model=ImportReport,
    responses={
        200: {"model": ImportReport, "description": "Nothing new was stored"},
        **errors(409, 413, 415),
    },
    openapi_extra={"requestBody": {"required": True, **_FILE}},
)
async def import_results(
    request: Request,
    store: TheStore,
    options: Annotated[ImportOptions, Depends(_options)],
    dry_run: Annotated[bool, Query(description="Read and report, but store nothing.")] = False,
) -> Response:
    """Import a result file, or a zip or tar.gz of a folder. If any file is bad, nothing is stored."""

    def run_import() -> ImportReport:
        with open_batch(options, UPLOAD_LIMITS) as batch:
            batch.read_upload("body", Path(body.name))
            batch.require_runs()
            batch.note_missing_links()
            if not dry_run:
                batch.report.created = add_imported(store, batch.runs())
            return batch.report

    with NamedTemporaryFile(buffering=0) as body:
        await with_body(request, Path(body.name).write_bytes)
        report = await alone(request, run_import)  # Even a small body may unpack to a long history.
    return json_reply(report, 201 if report.created else 200)
