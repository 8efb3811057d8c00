"""Alerts: the changes in a project's histories that someone should look at. docs/alerts.md gives the rules.

timeline     one machine's history as a table       ledger       which alert each change belongs to
scanning     what changed in it, and why            refreshing   keeps the stored alerts up to date
reading      lists alerts, and changes their state  confirming   takes the nightly job's word
wording      turns a stored alert into a document   webhooks     sends them
watcher      does all this in the server's background  standing     open alerts and decisions, for the status
"""

from poolservice.alerts.confirming import record_regression
from poolservice.alerts.reading import alerted_cases, change_state, list_alerts, read_alert

__all__ = ["alerted_cases", "change_state", "list_alerts", "read_alert", "record_regression"]
