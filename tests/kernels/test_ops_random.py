"""Random shapes, layouts and arguments in every dtype, on inputs large enough to be split among threads."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import EXTREMA, FLOATS, INTEGERS, POOLS
from random_calls import extremum_calls, pool_calls, seeded

MOST_ELEMENTS = 60_000


@pytest.mark.parametrize("op", POOLS)
@seeded(100)
@given(data=st.data())
def test_pool_of_floats(op, device, data):
    data.draw(pool_calls(op, FLOATS, MOST_ELEMENTS)).check(device)


@pytest.mark.parametrize("op", [op for op in POOLS if "adaptive" not in op])
@seeded(50)
@given(data=st.data())
def test_pool_of_integers(op, device, data):
    data.draw(pool_calls(op, INTEGERS if "max" in op else ["int64"], MOST_ELEMENTS)).check(device)


@pytest.mark.parametrize("op", EXTREMA)
@pytest.mark.parametrize("dtypes", [FLOATS, (*FLOATS, *INTEGERS, "bool")], ids=["floats", "all"])
@seeded(100)
@given(data=st.data())
def test_extremum(op, dtypes, device, data):
    data.draw(extremum_calls(op, dtypes, MOST_ELEMENTS)).check(device)
