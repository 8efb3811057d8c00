"""The checks that every request passes, and the headers that every reply gets."""

from urllib.parse import unquote_to_bytes, urlsplit

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poolservice.api.access import Access, is_loopback
from poolservice.api.bodies import READS_OWN_BODY
from poolservice.api.problems import error_response
from poolservice.errors import InvalidInput, ServiceError, TooLarge, WrongHost

SMALL_BODY_BYTES = 64 * 2**10
_LOCKED_DOWN = (
    "default-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; "
    "img-src 'self' data:; connect-src 'self'"
)
PAGE_POLICY = f"{_LOCKED_DOWN}; script-src 'self'; style-src 'self'"
# Plotly adds a style sheet to the page.
CHART_POLICY = f"{PAGE_POLICY} 'unsafe-inline'"
# Swagger UI needs inline code. Its page holds no text from users.
_DOCS_POLICY = f"{_LOCKED_DOWN}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_little() -> Message:
            # FastAPI reads a form or a model whole, before it looks at the token.
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > SMALL_BODY_BYTES and not scope.get(READS_OWN_BODY):
                raise TooLarge("body", f"it may take {SMALL_BODY_BYTES // 2**10} KiB")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                _add_headers(MutableHeaders(scope=message), scope["path"])
            await send(message)

        app = self._app
        if scope["type"] == "http" and (problem := self._problem(request := Request(scope))):
            app = error_response(request, problem)
        await app(scope, receive_little, send_with_headers)

    def _problem(self, request: Request) -> ServiceError | None:
        # Another site could otherwise read an open server, by pointing its own name at loopback.
        if self._access.is_local(request) and not _names_loopback(request.headers.get("host", "")):
            return WrongHost("Host", "reach this server as localhost or 127.0.0.1")
        if not _is_text(unquote_to_bytes(request.scope["raw_path"] + b"?" + request.scope["query_string"])):
            return InvalidInput("URL", "it must be UTF-8 text without NUL")
        return None


def _add_headers(headers: MutableHeaders, path: str) -> None:
    headers.setdefault("Content-Security-Policy", _DOCS_POLICY if path == "/docs" else PAGE_POLICY)
    headers["X-Content-Type-Options"] = "nosniff"
    headers["Referrer-Policy"] = "same-origin"  # With no-referrer, our own forms would hide their Origin.
    # All but static files depend on who asks. With no-cache, Back would show a page after signing out.
    if "etag" not in headers:
        headers.setdefault("Cache-Control", "private, no-store")


def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _is_text(raw: bytes) -> bool:
    try:
        return "\0" not in raw.decode()
    except UnicodeDecodeError:
        return False
