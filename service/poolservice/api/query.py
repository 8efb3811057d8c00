"""Refuses query parameters that would be ignored: a misspelt `base` would answer another question."""

from typing import get_args, get_origin

from fastapi import Request
from fastapi.dependencies.models import Dependant

from poolservice.errors import InvalidInput

_MAX_ECHO = 80


async def refuse_ignored_parameters(request: Request) -> None:
    known = _repeatable_by_name(request.scope["route"].dependant)
    for name in request.query_params:
        if name not in known:
            choices = ", ".join(sorted(known)) or "none"
            raise InvalidInput(name[:_MAX_ECHO] or "URL", f"unknown parameter; this endpoint takes {choices}")
        if not known[name] and len(request.query_params.getlist(name)) > 1:
            raise InvalidInput(name, "give this parameter only once")


def _repeatable_by_name(dependant: Dependant) -> dict[str, bool]:
    found = {field.alias: _is_list(field.field_info.annotation) for field in dependant.query_params}
    for inner in dependant.dependencies:
        found |= _repeatable_by_name(inner)
    return found


def _is_list(annotation: object) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))
