"""What a webhook is sent: plain JSON, or Slack's blocks."""

import html
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from poolservice.alert_format import Alert
from poolservice.measurements import format_change, format_params
from poolservice.store.webhooks import Event, Webhook

_SECTION_CHARS = 3000
_CASES_LISTED = 10
_OPENINGS: dict[Event, str] = {"alert": "", "fixed": "Fixed: ", "returned": "Returned: "}


def message_for(webhook: Webhook, alert: Alert, event: Event) -> dict[str, Any]:
    query = urlencode({"project": alert.project, "id": alert.id})
    link = f"{webhook.dashboard}/alerts?{query}" if webhook.dashboard else None
    text = f"{alert.project}: {_OPENINGS[event]}{alert.headline}"
    if webhook.form == "json":
        return {"event": event, "text": text, "url": link, "alert": alert.model_dump(mode="json")}
    blocks = [_section(text), _section("\n".join(_details(alert)))]
    if link:
        blocks.append(
            {"type": "section", "text": {"type": "mrkdwn", "text": f"<{_escaped(link)}|Open the alert>"}}
        )
    return {"text": _escaped(text), "mrkdwn": False, "blocks": blocks}


def trial_message(webhook: Webhook) -> dict[str, Any]:
    text = "This is a test. poolbench will send its alerts here."
    return {"event": "test", "text": text} if webhook.form == "json" else {"text": text}


def _details(alert: Alert) -> Iterator[str]:
    if alert.commit.subject and alert.commits == 1:
        yield f"{alert.commit.label} {alert.commit.subject[:200]}"
    yield from alert.notes
    for case in alert.cases[:_CASES_LISTED]:
        change = format_change(case.ratio) or case.verdict
        yield f"• {change} {case.name} {format_params(case.params)} ({case.impl}, {case.machine})"
    if (more := sum(alert.summary.values()) - _CASES_LISTED) > 0:
        yield f"and {more:,} more"


def _section(text: str) -> dict[str, Any]:
    # As plain text, the underscores and stars in a case's name stay what they are.
    return {"type": "section", "text": {"type": "plain_text", "text": _escaped(text), "emoji": False}}


def _escaped(text: str) -> str:
    """Unescaped, `<!channel>` in a commit's subject would call everyone."""
    escaped = html.escape(text, quote=False)
    if len(escaped) <= _SECTION_CHARS:
        return escaped
    kept = escaped[: _SECTION_CHARS - 1]
    return (kept[: kept.rfind("&")] if kept.rfind("&") > kept.rfind(";") else kept) + "…"
