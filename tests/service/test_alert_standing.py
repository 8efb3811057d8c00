"""What the status of a branch is told of alerts."""

import pytest
from alert_kit import alerts_of, measure
from service_kit import sha

from poolservice.alert_format import StateChange
from poolservice.alerts import change_state
from poolservice.alerts.standing import standing
from poolservice.catalog import catalog_of

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def standing_of(store):
    with store.reader() as reader:
        return standing(reader, catalog_of(reader, "p"))


def test_only_machines_with_new_runs_of_the_default_branch_are_unscanned(store):
    for name in ("ci", "other"):
        measure(store, [100] * 3, machine={"name": name})
    assert standing_of(store).unscanned == {1, 2}
    alerts_of(store)
    measure(store, [100], 3, branch="topic")
    assert standing_of(store).unscanned == set()
    measure(store, [100], 2, machine={"name": "other"})
    assert standing_of(store).unscanned == {2}


def test_a_decision_covers_its_cases_at_its_commit_up_to_its_size(store):
    measure(store, [{"a": value, "b": 100} for value in [100] * 8 + [130] * 4], noise=0.002)
    (alert,) = alerts_of(store)
    (found,) = standing_of(store).open_alerts[1]
    assert (found.id, [(case.series_id, case.verdict) for case in found.cases]) == (1, [(1, "regressed")])
    change_state(store, "p", alert.id, StateChange(state="acknowledged"))
    assert not standing_of(store).covers(1, "regressed", sha(8), sha(7), 1.3)

    change_state(store, "p", alert.id, StateChange(state="accepted"))
    now = standing_of(store)
    assert now.open_alerts == {}
    assert now.covers(1, "regressed", sha(8), sha(7), 1.32)
    assert now.covers(1, "regressed", sha(10), sha(5), 1.3)
    assert not now.covers(1, "regressed", sha(8), sha(7), 1.5)
    assert not now.covers(1, "regressed", sha(9), sha(8), 1.1)
    assert not now.covers(2, "regressed", sha(8), sha(7), 1.1)
    assert not now.covers(1, "wrong", sha(8))
