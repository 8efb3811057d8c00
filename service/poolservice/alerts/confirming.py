"""Record a regression that paired measurement confirmed."""

from typing import get_args

from poolservice.alert_format import Confirmation, Recorded, Worse
from poolservice.alerts.ledger import Ledger
from poolservice.alerts.line import Line
from poolservice.alerts.matching import add_reported, known_entries
from poolservice.alerts.reading import read_alert
from poolservice.catalog import Catalog, catalog_of
from poolservice.errors import InvalidInput
from poolservice.run_format import case_key
from poolservice.store import Store
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member
from poolservice.store.reader import Reader


def record_regression(store: Store, project: str, confirmation: Confirmation) -> Recorded:
    """Open an alert, or narrow the one that the detector opened. Sending it again changes nothing."""
    ids = None
    while ids is None:
        with store.reader() as reader:
            catalog = catalog_of(reader, project)
            line = Line(catalog)
            members = _members(
                reader, catalog, confirmation, *line.resolve(confirmation.base, confirmation.commit)
            )
            revision = stored.progress(reader.connection, catalog.project).revision
            ledger = Ledger(reader, catalog.project, line)
            machine_ids = {reader.series(catalog.project)[member.series_id].machine_id for member in members}
            # The next scan must look at these machines, as the cases may have come back already.
            scans = [
                scan._replace(digest=b"")
                for scan in stored.scans(reader.connection, catalog.project).values()
                if scan.machine_id in machine_ids
            ]
        before = [known_entries(ledger, member) for member in members]
        findings = [
            [member for member in members if member.verdict == verdict] for verdict in get_args(Worse)
        ]
        add_reported(ledger, findings)
        after = [known_entries(ledger, member) for member in members]
        rewrites = list(ledger.rewrites())
        ids = (
            stored.save(store.database, catalog.project, revision, rewrites, stamp=None, new_scans=scans)
            if rewrites
            else {}
        )
    is_new = any(len(now) > len(earlier) for earlier, now in zip(before, after, strict=True))
    was_confirmed = all(any(entry.member.confirmed for entry in earlier) for earlier in before)
    worst = min(members, key=lambda member: member.rank)
    alert_id = known_entries(ledger, worst)[-1].draft.alert.id
    return Recorded(
        alert=read_alert(store, project, ids.get(alert_id, alert_id), wait=False),
        new=is_new,
        newly_confirmed=confirmation.paired and (is_new or not was_confirmed),
    )


def _members(
    reader: Reader, catalog: Catalog, confirmation: Confirmation, since: str, sha: str
) -> list[Member]:
    machines = {(machine.name, machine.device): machine.id for machine in catalog.machines.values()}
    names = {case.name for case in confirmation.cases}
    known = {
        (
            series.machine_id,
            series.impl,
            series.unit,
            series.better,
            case_key(series.name, series.params),
        ): series.id
        for series in reader.series(catalog.project).all
        if series.name in names
    }
    members = {}
    for index, case in enumerate(confirmation.cases):
        machine_id = machines.get((case.machine, case.device), 0)
        series_id = known.get(
            (machine_id, case.impl, case.unit, case.better, case_key(case.name, case.params))
        )
        if series_id is None:
            raise InvalidInput(f"cases[{index}]", "no stored run has this series; store the run first")
        ratio = case.ratio if case.verdict == "regressed" else None
        is_shown = series_id not in catalog.archived
        members[series_id] = Member(
            series_id,
            since,
            sha,
            case.verdict,
            ratio,
            None,
            confirmation.paired,
            is_shown=is_shown,
            is_reported=True,
        )
    return list(members.values())
