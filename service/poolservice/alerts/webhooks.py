"""Send what is due to the operator's webhooks. An address is a secret: it is never logged or shown."""

import logging
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx

from poolservice.alert_format import Alert
from poolservice.alerts.messages import message_for
from poolservice.alerts.reading import read_alert
from poolservice.errors import InvalidInput
from poolservice.store import Store
from poolservice.store import webhooks as queue
from poolservice.store.webhooks import Delivery, Form, Status, Webhook

CASES_SENT = 100
_TIMEOUT_S = 10
_LEASE_S = 120  # After so long, a sender that went silent is taken to have died.
_ATTEMPTS = 30  # They span about a day.
_LONGEST_REST_S = 3600
_PACE_S: dict[Form, float] = {"json": 0, "slack": 1}  # Slack takes about one message a second.
_URL_CHARS = 2000
_HOST = re.compile(rb"[\w.:-]+")

_log = logging.getLogger(__name__)
_is_sending = ContextVar("is_sending", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _is_sending.get())  # It logs each request's address.


class Reply(NamedTuple):
    error: str | None = None
    may_retry: bool = False
    wait_s: float = 0


def add_webhook(
    store: Store,
    url: str,
    *,
    form: Form | None = None,
    project: str | None = None,
    dashboard: str | None = None,
) -> int:
    """It gets the alerts that are opened from now on. By default the form follows from the address."""
    address = _checked(url, "address")
    if dashboard and (
        (pages := _checked(dashboard, "--dashboard")).userinfo or pages.query or pages.fragment
    ):
        raise InvalidInput("--dashboard", "give the server's address without a password or a query")
    form = form or ("slack" if address.host in ("hooks.slack.com", "hooks.slack-gov.com") else "json")
    return queue.add(
        store.database, str(address), form, project, str(pages).rstrip("/") if dashboard else None
    )


def shown_address(webhook: Webhook) -> str:
    address = httpx.URL(webhook.url)
    return f"{address.scheme}://{address.netloc.decode()}/…"


def deliver(store: Store, *, patience_s: float = 0, stop: Callable[[], bool] = lambda: False) -> bool:
    """Send what is due, and wait for retries for `patience_s`. Return whether nothing is left waiting."""
    deadline = time.time() + patience_s
    while (due := queue.next_due(store.database)) is not None:
        if stop() or due > max(deadline, time.time()):
            return False
        time.sleep(max(due - time.time(), 0))
        if delivery := queue.claim(store.database, _LEASE_S):
            _attempt(store, delivery)
    return True


def post(webhook: Webhook, message: dict[str, Any], key: str) -> Reply:
    """Redirects are not followed, and the answer's body is not read."""
    token = _is_sending.set(True)
    try:
        headers = {"Idempotency-Key": f'"{key}"', "User-Agent": "poolbench"}
        with httpx.stream("POST", webhook.url, json=message, headers=headers, timeout=_TIMEOUT_S) as response:
            if response.is_success:
                return Reply()
            may_retry = response.is_server_error or response.status_code in (408, 429)
            return Reply(f"status {response.status_code}", may_retry, _retry_after_s(response))
    except (httpx.HTTPError, OSError, UnicodeError) as error:
        return Reply(type(error).__name__, may_retry=True)  # Its text may quote the address.
    finally:
        _is_sending.reset(token)


def _attempt(store: Store, delivery: Delivery) -> None:
    webhook = delivery.webhook
    alert: Alert = read_alert(store, delivery.project, delivery.alert_id, cases=CASES_SENT, wait=False)
    if alert.hidden:
        queue.finish(store.database, delivery, "skipped", 0, webhook.last_error)
        return
    key = f"alert-{alert.id}-{alert.created.timestamp():.0f}" + f"-{delivery.number}" * bool(delivery.number)
    reply = post(webhook, message_for(webhook, alert, delivery.event), key)
    status: Status = "sent"
    rest_s = _PACE_S[webhook.form]
    if reply.error:
        status = "waiting" if reply.may_retry and delivery.attempt < _ATTEMPTS else "failed"
        if status == "waiting":
            rest_s = min(max(3.0 ** (delivery.attempt - 1), reply.wait_s), _LONGEST_REST_S)
        outcome = f"trying again in {rest_s:.0f} s" if status == "waiting" else "giving up"
        _log.warning("Webhook %d did not take alert %d: %s; %s", webhook.id, alert.id, reply.error, outcome)
    queue.finish(store.database, delivery, status, rest_s, reply.error)


def _retry_after_s(response: httpx.Response) -> float:
    text = response.headers.get("Retry-After", "0")
    try:
        return float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _checked(text: str, place: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
        is_usable = (
            url.scheme in ("http", "https") and _HOST.fullmatch(url.raw_host) and 0 < (url.port or 80) < 2**16
        )
    except (httpx.InvalidURL, UnicodeError):
        is_usable = False
    if not is_usable or len(text) > _URL_CHARS:
        raise InvalidInput(
            place, f"write a URL that starts with https://, of {_URL_CHARS:,} characters at most"
        )
    return url
