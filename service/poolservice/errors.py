"""Errors that name a place and a cause. The API and the command line show them as they are."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

_MAX_ECHO = 80


class ServiceError(Exception):
    """Something the user can put right. `status` is the HTTP status it travels under."""

    status = 500

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(place, cause)
        self.place = place
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class WrongHost(ServiceError):
    status = 400


class Unauthorized(ServiceError):
    status = 401


class Forbidden(ServiceError):
    status = 403


class NotFound(ServiceError):
    status = 404


class Conflict(ServiceError):
    status = 409


class TooLarge(ServiceError):
    status = 413


class UnknownEncoding(ServiceError):
    status = 415


class InvalidInput(ServiceError):
    status = 422

    @classmethod
    def from_pydantic(cls, problems: Iterable[Mapping[str, Any]]) -> Self:
        """Report the first of pydantic's problems, at a path such as `results[3].samples[0]`."""
        first = next(iter(problems))
        steps = (f"[{s}]" if isinstance(s, int) else f".{s[:_MAX_ECHO]}" for s in first["loc"])
        place = "".join(steps).removeprefix(".") or "body"
        return cls(place, first["msg"].removeprefix("Value error, "))


class Unavailable(ServiceError):
    status = 503


class Unreachable(Unavailable):
    """A client got no answer, or the server was in trouble. The same request may succeed later."""
