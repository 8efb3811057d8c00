"""The five rules of docs/verdicts.md, held against a model after each step of random histories.

A long run: MODEL_HISTORIES=300 MODEL_SEED=7 pytest tests/service/test_rules_by_model.py -s
"""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test
from model.machine import Steps
from model.product import running

HISTORIES = int(os.environ.get("MODEL_HISTORIES", "0"))
SEED = int(os.environ.get("MODEL_SEED", "0"))


@pytest.mark.parametrize("database_url", [os.environ.get("MODEL_DATABASE", "sqlite")], indirect=True)
def test_the_product_agrees_with_the_model_after_each_step(database_url, tmp_path):
    reached = Counter()
    # Shrinking takes minutes. A long run can afford that.
    phases = [Phase.generate, Phase.shrink] if HISTORIES else [Phase.generate]
    options = settings(
        max_examples=HISTORIES or 7,
        stateful_step_count=25,
        phases=phases,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with running(database_url, tmp_path) as product:
        run_state_machine_as_test(seed(SEED)(lambda: Steps(product, reached)), settings=options)
    print(*(f"{count:6} {state}" for state, count in sorted(reached.items())), sep="\n")
    assert {"main broken", "main regressed", "main undecided", "main clean", "webhook alert"} <= set(reached)
