"""The call counts that docs/measuring.md promises."""

import pytest

from poolbench.turns import repeats


@pytest.mark.parametrize(
    ("call_s", "timed_calls", "expected"),
    [(2e-5, 72, 324), (1e-6, 1200, 8), (1e-4, 24, 8), (0.005, 8, 20), (0.1, 8, 20), (0.25, 8, 8), (3, 2, 0)],
)
def test_repeats_fill_up_the_calls_within_two_seconds(call_s, timed_calls, expected):
    assert repeats(call_s, timed_calls) == expected
