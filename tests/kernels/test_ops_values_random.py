"""Random shapes, layouts and arguments on small inputs, in one wide and one narrow dtype."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import EXTREMA, POOLS
from random_calls import extremum_calls, pool_calls, seeded

DTYPES = ("float32", "float16")


@pytest.mark.parametrize("op", POOLS)
@seeded(40)
@given(data=st.data())
def test_pool(op, device, data):
    data.draw(pool_calls(op, DTYPES, most_elements=3000)).check(device)


@pytest.mark.parametrize("op", EXTREMA)
@seeded(60)
@given(data=st.data())
def test_extremum(op, device, data):
    data.draw(extremum_calls(op, DTYPES, most_elements=3000)).check(device)
