"""The edge cases of kernel-cases.json that are small enough for any device."""

import pytest
from edge_cases import cases, check_case


@pytest.mark.parametrize("case", cases("cpu"))
def test_edge_case(case, device):
    check_case(case, device)
