"""Who may read and write."""

import base64
from dataclasses import dataclass
from ipaddress import ip_address

from fastapi import Request

from poolservice.errors import Forbidden, Unauthorized
from poolservice.store import Store
from poolservice.store.tokens import Grant

_HOW_TO_GET_ONE = "make one with `poolbench token create NAME`"


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine. Names are not looked up: DNS can lie."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_project(grant: Grant, project: str) -> None:
    if not grant.covers(project):
        raise Forbidden("Authorization", f"this token is for project {grant.project!r} only")


@dataclass(frozen=True)
class Access:
    """Its methods are FastAPI dependencies."""

    store: Store
    reads_need_token: bool

    def to_read(self, request: Request) -> Grant:
        if not self.reads_need_token:
            return Grant(project=None, read_only=True)
        return self._grant(_bearer_token(request) or _basic_password(request))

    def to_write(self, request: Request) -> Grant:
        # Not Basic: a browser would attach that by itself to a request from another site.
        grant = self._grant(_bearer_token(request))
        if grant.read_only:
            raise Forbidden("Authorization", "this token may only read")
        return grant

    def _grant(self, token: str | None) -> Grant:
        if not token:
            raise Unauthorized("Authorization", f"send `Bearer TOKEN`; {_HOW_TO_GET_ONE}")
        grant = self.store.find_grant(token)
        if grant is None:
            raise Unauthorized("Authorization", f"this server does not know the token; {_HOW_TO_GET_ONE}")
        return grant


def _credentials(request: Request, scheme: str) -> str | None:
    sent_scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    return credentials.strip() if sent_scheme.lower() == scheme else None


def _bearer_token(request: Request) -> str | None:
    return _credentials(request, "bearer")


def _basic_password(request: Request) -> str | None:
    try:
        return base64.b64decode(_credentials(request, "basic") or "").decode().partition(":")[2]
    except ValueError:
        return None
