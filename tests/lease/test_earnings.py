from hypothesis import given, settings
from hypothesis import strategies as st

from gpumarket.lease.earnings import by_day
from gpumarket.records.units import DAY_MS


def test_a_lease_is_spread_over_its_days_and_what_came_before_is_left_out():
    assert by_day([(-DAY_MS // 2, 2 * DAY_MS, 400), (2 * DAY_MS, 5, 7)], 0, 3) == [200, 100, 7]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 9 * DAY_MS), st.integers(1, 9 * DAY_MS), st.integers(0, 10**9))))
def test_no_micro_dollar_is_lost(leases):
    amounts = by_day(leases, 0, 7)
    assert sum(amounts) == sum(paid for *_, paid in leases) and min(amounts) >= 0
