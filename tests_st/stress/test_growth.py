"""Changing shapes cost no more memory than they do for a built-in operator."""

import pytest

from tests_st.stress.children import report_of

ALLOCATOR_NOISE = 4 << 20


@pytest.mark.parametrize("calls", [2000, pytest.param(100_000, marks=pytest.mark.full)])
def test_memory_does_not_grow_with_the_shapes_seen(calls):
    growth = report_of("growth", calls, timeout=1800)
    allowed = max(growth["built-in"], 0) + ALLOCATOR_NOISE
    assert growth["ours"] <= allowed, growth
    assert growth["control"] > allowed, f"a leak of 4 KiB per call went unseen: {growth}"
