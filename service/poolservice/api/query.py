"""Refuses query parameters that would be ignored: a misspelt `base` would answer another question."""

from fastapi import Request
from fastapi.dependencies.models import Dependant

from poolservice.errors import InvalidInput

_REPEATABLE = ("param",)
_MAX_ECHO = 80


async def refuse_ignored_parameters(request: Request) -> None:
    known = _parameter_names(request.scope["route"].dependant)
    for name in request.query_params:
        if name not in known:
            choices = ", ".join(sorted(known)) or "none"
            raise InvalidInput(name[:_MAX_ECHO] or "URL", f"unknown parameter; this endpoint takes {choices}")
        if name not in _REPEATABLE and len(request.query_params.getlist(name)) > 1:
            raise InvalidInput(name, "give this parameter only once")


def _parameter_names(dependant: Dependant) -> set[str]:
    own = {field.alias for field in dependant.query_params}
    return own.union(*map(_parameter_names, dependant.dependencies))
