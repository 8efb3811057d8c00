"""Histories that an earlier release got wrong, each for a reason of its own.

The assertions are those of `model.checks`, which run after every step.
"""

from collections import Counter

import pytest
from model.machine import Steps
from model.product import running


class Checked:
    def __init__(self, steps):
        self._steps = steps

    def __getattr__(self, name):
        def take(*arguments, **options):
            getattr(self._steps, name)(*arguments, **options)
            assert not self._steps.reached["not taken"]
            self._steps.check()

        return take


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with running(f"sqlite:///{folder}/results.db", folder) as found:
        yield found


@pytest.fixture
def steps(product):
    return Checked(Steps(product, Counter()))


def test_an_earlier_run_that_worked_does_not_hide_a_failure(steps):
    steps.start(nights=1)
    steps.run(flake="failed")


def test_a_nearer_baseline_does_not_hide_what_a_pair_found(steps):
    steps.start()
    steps.push("slower")
    steps.push()
    steps.pair(apart=2)


def test_a_run_that_works_clears_a_failure_in_a_pair(steps):
    steps.start(nights=1)
    steps.pair(flake="failed")
    steps.run()


def test_a_base_that_failed_is_no_fix(steps):
    steps.start()
    steps.pull_request("slower", base_flake="failed")


def test_an_unchanged_case_does_not_outvote_an_open_one(steps):
    steps.start(nights=1)
    steps.pair(cases="a", pairs=1)


def test_a_commit_with_most_cases_missing_is_not_clean(steps):
    steps.start()
    steps.push(on="")
    steps.run(cases="a")


def test_a_part_of_a_regressed_commit_is_not_clean(steps):
    steps.start()
    steps.push("slower")
    steps.run(cases="b")


def test_an_equally_slow_commit_does_not_turn_the_badge_green(steps):
    steps.start()
    steps.push("slower")
    steps.push()


def test_a_machine_that_is_behind_keeps_its_bad_news(steps):
    steps.start(on="cpu gpu")
    steps.push("slower", hits="gpu", on="cpu gpu")
    steps.push(on="cpu")


def test_the_base_of_a_pull_request_is_not_the_latest_commit_of_main(steps):
    steps.start(nights=1)
    steps.push(on="")
    steps.pull_request(base_flake="failed")


def test_an_archived_case_does_not_keep_the_badge_red(steps):
    steps.start()
    steps.push("slower")
    steps.archive()


def test_a_date_does_not_keep_a_dropped_commit_on_main(steps):
    steps.start()
    steps.push(date="future")
    steps.force_push(change="slower")


def test_a_dirty_run_does_not_change_the_default_branch(steps):
    steps.start()
    steps.push("slower")
    steps.push("revert", branch="feature")
    steps.dirty_run(branch="feature")


def test_a_wrong_case_opens_an_alert(steps):
    steps.start()
    steps.push("wrong")


def test_accepting_a_slowdown_does_not_accept_the_next(steps):
    steps.start(nights=11)
    steps.push_and_wait("slower", nights=1)
    steps.decide("accepted")
    steps.push_and_wait("slower", nights=5)


def test_a_dismissed_alert_takes_in_no_other_machine(steps):
    steps.start(nights=6, on="cpu gpu")
    steps.push_and_wait("slower", nights=3)
    steps.decide("dismissed")
    for back in range(4):
        steps.run(machine="gpu", back=back)


def test_the_webhook_hears_of_an_alert_that_returns(steps):
    steps.start(nights=6)
    steps.push_and_wait("slower", nights=3)
    steps.archive()
    steps.restore()


def test_a_pair_does_not_vouch_for_its_own_base(steps):
    steps.start(nights=1)
    steps.push("slower", on="")
    steps.push(on="")
    steps.pair()
    steps.pull_request()
    steps.pair(back=1)
