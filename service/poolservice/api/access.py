"""Who may read and write. docs/access.md states the rules."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address

from fastapi import Request, Response

from poolservice.errors import Forbidden, NotFound, ServiceError, Unauthorized
from poolservice.store import Store, tokens
from poolservice.store.database import Database
from poolservice.store.records import Project
from poolservice.store.tokens import Token

_COOKIE = "poolbench_session"
_PROXY_HEADER = re.compile(r"forwarded|via|x-forwarded-.*|x-original-.*|.*-(real|client|connecting)-ip")
_HOW_TO_GET_ONE = "make one with `poolbench token create NAME`"


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine. Names are not looked up: DNS can lie."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_proxied(request: Request) -> bool:
    """Whether a proxy passed the request on. By default nginx adds no header, but speaks HTTP/1.0."""
    return request.scope["http_version"] == "1.0" or any(map(_PROXY_HEADER.fullmatch, request.headers))


@dataclass(frozen=True)
class Caller:
    """Whoever sent a request."""

    token: Token | None
    reads_all: bool
    database: Database

    def may_read(self, project: Project) -> bool:
        return project.public or self.covers(project.name)

    def may_write(self, project: str) -> bool:
        return self.token is not None and not self.token.read_only and self.token.covers(project)

    def covers(self, project: str) -> bool:
        """Whether the caller may read a project even if it is private."""
        return self.reads_all or (self.token is not None and self.token.covers(project))

    def require_write(self, project: str) -> Token:
        """Call this just before writing: it binds a token that awaits its project."""
        if self.token is None or not self.may_write(project):
            raise self.refusal(writing=True)
        if self.token.awaits_project:
            return replace(self, token=tokens.bind_token(self.database, self.token, project)).require_write(
                project
            )
        return self.token

    def refusal(self, *, writing: bool = False) -> ServiceError:
        """It depends on the caller alone, so it cannot tell which projects exist."""
        if self.token is None:
            return Unauthorized("Authorization", f"this needs a token; {_HOW_TO_GET_ONE}")
        if writing and self.token.read_only:
            return Forbidden("Authorization", "this token may only read")
        return Forbidden("Authorization", f"this token is for project {self.token.project!r} only")


@dataclass(frozen=True)
class Access:
    """Its methods ask the database on every request, so a revoked token stops working at once."""

    store: Store
    trusts_local_readers: bool  # Only a server that listens on loopback has any.

    def is_local(self, request: Request) -> bool:
        """Whether the request may read everything without a token."""
        return self.trusts_local_readers and not is_proxied(request)

    def caller(self, request: Request) -> Caller:
        """Identify a reader by a Bearer token, a Basic password or a session."""
        if sent := _bearer_token(request):
            return self._caller(request, self._find(sent) if self.is_local(request) else self._known(sent))
        # A password that is no token may be meant for a proxy in front.
        token = self._find(_basic_password(request))
        return self._caller(request, token) if token else self._signed_in(request)

    def require_read(self, request: Request, project: str) -> Caller:
        """A private project and one that does not exist get the same refusal."""
        caller = self.caller(request)
        if caller.covers(project):
            return caller
        with suppress(NotFound), self.store.reader() as reader:
            if reader.project(project).public:
                return caller
        raise caller.refusal()

    def bearer(self, request: Request) -> Token:
        """Not Basic or the cookie: a browser attaches those by itself to a request from another site."""
        if sent := _bearer_token(request):
            return self._known(sent)
        raise Unauthorized("Authorization", f"send `Bearer TOKEN`; {_HOW_TO_GET_ONE}")

    def writer(self, request: Request) -> Caller:
        """Identify an API caller that may write to some project."""
        caller = self._caller(request, token := self.bearer(request))
        if token.read_only:
            raise caller.refusal(writing=True)
        return caller

    def require_form_write(self, request: Request, project: str) -> Token:
        """Check a POST from one of our own pages, by a browser that has signed in."""
        _require_own_page(request)
        return self._signed_in(request).require_write(project)

    def sign_in(self, request: Request, response: Response, secret: str) -> None:
        _require_own_page(request)
        session = tokens.start_session(self.store.database, self._known(secret.strip()))
        self._end_session(request)
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        is_https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            _COOKIE, session, tokens.SESSION_SECONDS, secure=is_https, httponly=True, samesite="lax"
        )

    def sign_out(self, request: Request, response: Response) -> None:
        _require_own_page(request)
        self._end_session(request)
        response.delete_cookie(_COOKIE, httponly=True)

    def _end_session(self, request: Request) -> None:
        if self._signed_in(request).token:  # So that strangers cannot keep the writers waiting.
            tokens.end_session(self.store.database, request.cookies[_COOKIE])

    def _signed_in(self, request: Request) -> Caller:
        # A stale cookie is no error: it must not shut its browser out of public projects.
        session = request.cookies.get(_COOKIE)
        return self._caller(request, tokens.find_session(self.store.database, session) if session else None)

    def _caller(self, request: Request, token: Token | None) -> Caller:
        reads_all = self.is_local(request) or (token is not None and token.project is None)
        return Caller(token, reads_all, self.store.database)

    def _find(self, secret: str | None) -> Token | None:
        return tokens.find_token(self.store.database, secret) if secret else None

    def _known(self, secret: str) -> Token:
        if token := self._find(secret):
            return token
        raise Unauthorized("Authorization", f"the token is unknown or revoked; {_HOW_TO_GET_ONE}")


def _require_own_page(request: Request) -> None:
    """Browsers say where a POST comes from, and no page can forge that. SameSite alone trusts other ports."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    is_own_origin = origin is None or origin.partition("://")[2] == request.headers.get("host")
    # Sec-Fetch-Site is sent only over https and to loopback.
    if not (site == "same-origin" if site else is_own_origin):
        raise Forbidden("Origin", "this form was sent from another site")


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
