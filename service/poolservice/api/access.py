"""Who may read and write. docs/access.md states the rules."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address

from fastapi import Request, Response

from poolservice.errors import Forbidden, NotFound, ServiceError, Unauthorized
from poolservice.store import Store
from poolservice.store.records import Project
from poolservice.store.tokens import Token, find_token

_COOKIE = "poolbench_token"
_COOKIE_SECONDS = 30 * 24 * 3600
_HOW_TO_GET_ONE = "make one with `poolbench token create NAME`"


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine. Names are not looked up: DNS can lie."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Caller:
    """Whoever sent a request."""

    token: Token | None
    reads_all: bool

    def may_read(self, project: Project) -> bool:
        return project.public or self.covers(project.name)

    def may_write(self, project: str) -> bool:
        return self.token is not None and not self.token.read_only and self.token.covers(project)

    def covers(self, project: str) -> bool:
        """Whether the caller may read a project even if it is private."""
        return self.reads_all or (self.token is not None and self.token.covers(project))

    def require_write(self, project: str) -> Token:
        if self.token is None or not self.may_write(project):
            raise self.refusal(writing=True)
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
    reads_need_token: bool

    def caller(self, request: Request) -> Caller:
        """Identify a reader by a Bearer token, a Basic password or the cookie."""
        if sent := _bearer_token(request):
            return self._caller(self._known(sent) if self.reads_need_token else self._find(sent))
        # A password that is no token may be meant for a proxy in front.
        token = self._find(_basic_password(request))
        return self._caller(token) if token else self._signed_in(request)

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
        token = self.bearer(request)
        if token.read_only:
            raise self._caller(token).refusal(writing=True)
        return self._caller(token)

    def require_form_write(self, request: Request, project: str) -> Token:
        """Check a POST from one of our own pages, by a browser that has signed in."""
        _require_own_page(request)
        return self._signed_in(request).require_write(project)

    def sign_in(self, request: Request, response: Response, secret: str) -> None:
        _require_own_page(request)
        self._known(secret := secret.strip())
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        is_https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_COOKIE, secret, _COOKIE_SECONDS, secure=is_https, httponly=True, samesite="lax")

    def sign_out(self, request: Request, response: Response) -> None:
        _require_own_page(request)
        response.delete_cookie(_COOKIE, httponly=True)

    def _signed_in(self, request: Request) -> Caller:
        # A stale cookie is no error: it must not shut its browser out of public projects.
        return self._caller(self._find(request.cookies.get(_COOKIE)))

    def _caller(self, token: Token | None) -> Caller:
        return Caller(token, not self.reads_need_token or (token is not None and token.project is None))

    def _find(self, secret: str | None) -> Token | None:
        return find_token(self.store.database, secret) if secret else None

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
