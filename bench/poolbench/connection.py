"""HTTP to a poolbench server: the token, gzip, and replies that fail as the service's own errors."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from poolservice import errors
from poolservice.errors import Forbidden, InvalidInput, ServiceError, Unauthorized, Unreachable
from poolservice.listings import TokenInfo

Model = TypeVar("Model", bound=BaseModel)
_ERRORS = {
    kind.status: kind
    for kind in (
        *(errors.WrongHost, Unauthorized, Forbidden, errors.NotFound, errors.Conflict),
        *(errors.TooLarge, errors.UnknownEncoding, InvalidInput),
    )
}
_TRY_LATER = (408, 429)


class Connection:
    """Paths start after /api/v1/. Keyword arguments are the query, where None means absent.

    A refusal raises the `ServiceError` of its status. No answer, or a 5xx, raises `Unreachable`.
    """

    def __init__(self, url: str, token: str | None = None, *, timeout_s: float = 120) -> None:
        """The token defaults to POOLBENCH_TOKEN. Open servers and public projects need none."""
        token = (os.environ.get("POOLBENCH_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):  # httpx would repeat it in its error.
            raise InvalidInput("POOLBENCH_TOKEN", "this is no token; make one with `poolbench token create`")
        self.has_token = bool(token)
        self._http = httpx.Client(
            base_url=_checked_url(url),
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=httpx.Timeout(timeout_s, connect=min(timeout_s, 10)),
        )
        self.url = str(self._http.base_url).rstrip("/")

    def get(self, model: type[Model], path: str, /, **query: Any) -> Model:
        return self.send(model, "GET", path, **query)

    def send(
        self, model: type[Model], method: str, path: str, body: BaseModel | str | bytes = b"", /, **query: Any
    ) -> Model:
        """A model is sent as JSON. Text and bytes are sent zipped, for the endpoints that take uploads."""
        with self.stream(method, path, body, **query) as response:
            try:
                return model.model_validate_json(response.read())
            except ValidationError:
                raise ServiceError(self.url, "its answer is not one that this poolbench can read") from None

    @contextmanager
    def stream(
        self, method: str, path: str, body: BaseModel | str | bytes = b"", /, **query: Any
    ) -> Iterator[httpx.Response]:
        """Yield a successful reply whose body has not been read."""
        headers = {"Content-Type": "application/json"} if body else {}
        if isinstance(body, BaseModel):
            body = body.model_dump_json()
        elif body:
            body = gzip.compress(body.encode() if isinstance(body, str) else body, compresslevel=1)
            headers["Content-Encoding"] = "gzip"
        params = {name: value for name, value in query.items() if value is not None}
        try:
            with self._http.stream(
                method, f"api/v1/{path}", params=params, content=body or None, headers=headers
            ) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            raise Unreachable(
                self.url, f"cannot reach the server: {str(error) or type(error).__name__}"
            ) from None
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise InvalidInput("URL", str(error)) from None

    def check_can_write(self, project: str) -> None:
        """A wrong address or token should show before the measuring, not after it."""
        if not self.has_token:
            raise Unauthorized(
                "POOLBENCH_TOKEN", "--server needs a token; `poolbench token create` makes one"
            )
        token = self.get(TokenInfo, "token")
        if token.read_only or token.project not in (None, project):
            raise Forbidden("POOLBENCH_TOKEN", f"this token may not write to project {project!r}")

    def _refusal(self, response: httpx.Response) -> ServiceError:
        status = response.status_code
        response.read()
        try:
            problem = response.json()["error"]
            place, cause = str(problem["place"]), str(problem["cause"])
            kind = _ERRORS.get(status, ServiceError)
        except (ValueError, LookupError, TypeError):
            # Redirects are not followed: an upload would turn into a GET, and seem to succeed.
            moved = f"It moved to {response.headers['location']}" if response.has_redirect_location else None
            place, cause = self.url, f"status {status}. {moved or 'Is this a poolbench server?'}"
            kind = ServiceError
        error = (Unreachable if response.is_server_error or status in _TRY_LATER else kind)(place, cause)
        error.status = status
        return error

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _checked_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInput("--server", "write a URL such as https://bench.example.com")
    if url.userinfo or url.query:
        raise InvalidInput("--server", "give the URL without a password or a query; use POOLBENCH_TOKEN")
    return url
