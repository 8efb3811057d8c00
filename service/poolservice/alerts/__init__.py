"""Alerts: the changes in a project's histories that someone should look at. docs/alerts.md gives the rules.

line         the default branch's commits, in order   matching     which changes are known already
timeline     one machine's history as a table         ledger       which alert each change belongs to
scanning     the steps and drifts in it               refreshing   keeps the stored alerts up to date
following    what became of a known step or drift     confirming   takes the nightly job's word
faults       the wrong and failed cases               reading      lists alerts, and changes their state
wording      turns a stored alert into a document     standing     open alerts and decisions, for the status
webhooks     sends alerts, worded by `messages`       watcher      scans and sends in the server's background
"""

from poolservice.alerts.confirming import record_regression
from poolservice.alerts.reading import alerted_cases, change_state, list_alerts, read_alert

__all__ = ["alerted_cases", "change_state", "list_alerts", "read_alert", "record_regression"]
