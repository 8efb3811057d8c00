"""Record a regression that paired measurement confirmed."""

from poolservice.alert_format import Confirmation, Recorded
from poolservice.alerts.ledger import Ledger
from poolservice.alerts.reading import read_alert
from poolservice.alerts.timeline import positions_on, span_on
from poolservice.catalog import Catalog, catalog_of
from poolservice.errors import InvalidInput
from poolservice.run_format import case_key
from poolservice.store import Store
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member
from poolservice.store.reader import Reader


def record_regression(store: Store, project: str, confirmation: Confirmation) -> Recorded:
    """Open an alert, or narrow the one that the detector opened. Sending it again changes nothing."""
    new_ids = None
    while new_ids is None:
        with store.reader() as reader:
            catalog = catalog_of(reader, project)
            positions = positions_on(catalog)
            members = _members(
                reader,
                catalog,
                confirmation,
                *span_on(catalog, positions, confirmation.base, confirmation.commit),
            )
            revision = stored.progress(reader.connection, catalog.project).revision
            ledger = Ledger(reader, catalog.project, positions)
            machine_ids = {reader.series(catalog.project)[member.series_id].machine_id for member in members}
            # The next scan must look at these machines, as the cases may have come back already.
            scans = [
                scan._replace(digest=b"")
                for scan in stored.scans(reader.connection, catalog.project).values()
                if scan.machine_id in machine_ids
            ]
        draft, is_new, is_newly_confirmed = ledger.confirm(members)
        rewrites = list(ledger.rewrites())
        new_ids = (
            stored.save(store.database, catalog.project, revision, rewrites, stamp=None, new_scans=scans)
            if rewrites
            else {}
        )
    alert = read_alert(store, project, new_ids.get(draft.alert.id, draft.alert.id), wait=False)
    return Recorded(alert=alert, new=is_new, newly_confirmed=is_newly_confirmed)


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
            series_id, since, sha, case.verdict, ratio, None, confirmed=True, is_shown=is_shown
        )
    return list(members.values())
