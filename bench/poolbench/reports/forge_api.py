"""Requests to a forge's REST API. The token goes to one host, and into no message."""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx
import tenacity
from pydantic import BaseModel, TypeAdapter, ValidationError

from poolbench.errors import ToolError
from poolbench.progress import say
from poolbench.reports.markup import one_line

_TIMEOUT_S = 30
_ATTEMPTS = 5
_LONGEST_WAIT_S = 600
_MOST_PAGES = 200

Answer = TypeVar("Answer")
Model = TypeVar("Model", bound=BaseModel)


class Refused(ToolError):
    """There is no token, or it may not do this."""


class _TryAgain(ToolError):
    def __init__(self, message: str, *, wait_s: float, is_told: bool = False) -> None:
        super().__init__(message)
        self.wait_s, self.is_told = wait_s, is_told


def variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise ToolError(f"{name} is not set")


def with_retries(operation: Callable[[], Answer]) -> Answer:
    """Repeat all of an operation after a rate limit or a fault: what it had read may no longer hold."""

    def wait_s(state: tenacity.RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, _TryAgain)
        return error.wait_s * (1 if error.is_told else 1 << (state.attempt_number - 1))

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_TryAgain),
        wait=wait_s,
        stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_before_delay(_LONGEST_WAIT_S),
        before_sleep=lambda state: say(f"The forge is busy. Trying again in {state.upcoming_sleep:.0f} s."),
        reraise=True,
    )(operation)


class ForgeApi:
    """Close it after use."""

    def __init__(self, url_variable: str, token_variable: str, needs: str) -> None:
        self._advice = f"{token_variable} needs {needs}"
        self._token = os.environ.get(token_variable, "").strip()
        if not self._token:
            raise Refused(f"there is no token: {self._advice}")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise ToolError(f"{token_variable} holds characters that no token has")
        # There is no default address, which would get the token of a self-hosted forge.
        self.url = variable(url_variable).rstrip("/")
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", self.url, re.ASCII):
            raise ToolError(f"{url_variable}: write a URL such as https://example.com/api")
        trust = httpx.create_ssl_context()
        # GitLab's runner hands on the authority behind a self-hosted server's certificate.
        if authority := os.environ.get("CI_SERVER_TLS_CA_FILE"):
            trust.load_verify_locations(authority)
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._token}", "User-Agent": "poolbench"},
            timeout=_TIMEOUT_S,
            verify=trust,
            follow_redirects=False,
        )

    def close(self) -> None:
        self._client.close()

    def send(self, method: str, url: str, **options: Any) -> httpx.Response:
        try:
            response = self._client.request(method, url, **options)
        except httpx.InvalidURL as error:
            raise ToolError(f"{self.url}: {error}") from None
        except httpx.HTTPError as error:
            raise _TryAgain(f"cannot reach {self.url}: {self._shown(str(error))}", wait_s=1) from None
        if response.is_success:
            return response
        status = response.status_code
        problem = f"{method} {url}: status {status}: {self._shown(response.text)}"
        if status in (403, 429):
            if (told_s := _told_wait_s(response.headers)) is not None:
                raise _TryAgain(f"{problem}. The limit ends in {told_s:.0f} s", wait_s=told_s, is_told=True)
            if status == 429 or "rate limit" in response.text.lower():
                raise _TryAgain(problem, wait_s=60)
        if status == 409 or status >= 500:  # GitLab sends 409 while another status of the commit is written.
            raise _TryAgain(problem, wait_s=1)
        if status in (401, 403, 404):
            raise Refused(f"{problem}. {self._advice}")
        raise ToolError(problem)

    def read(self, kind: type[Answer], method: str, url: str, **options: Any) -> Answer:
        return _parsed(TypeAdapter(kind), self.send(method, url, **options))

    def each(self, kind: type[Model], url: str, **query: str) -> Iterator[Model]:
        """Yield the items of every page."""
        page = TypeAdapter(list[kind])  # type: ignore[valid-type]
        params = httpx.QueryParams(per_page=100, **query)
        for _ in range(_MOST_PAGES):
            response = self.send("GET", url, params=params)
            yield from _parsed(page, response)
            if "next" not in response.links:
                return
            # Only its query: behind a proxy the link may name another host, or plain HTTP.
            params = httpx.QueryParams(response.links["next"]["url"].partition("?")[2])
        raise ToolError(f"{url} has over {_MOST_PAGES} pages")

    def _shown(self, text: str) -> str:
        return one_line(text.replace(self._token, "***"))


def _parsed(adapter: TypeAdapter[Answer], response: httpx.Response) -> Answer:
    try:
        return adapter.validate_json(response.content)
    except ValidationError:
        raise ToolError(f"{response.url.path}: the answer is not what this API documents") from None


def _told_wait_s(headers: httpx.Headers) -> float | None:
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    for prefix in ("x-ratelimit", "ratelimit"):  # GitHub's and GitLab's.
        if (
            headers.get(f"{prefix}-remaining") == "0"
            and (end := headers.get(f"{prefix}-reset", "")).isdecimal()
        ):
            return max(float(end) - time.time(), 0) + 1
    return None
