from functools import reduce
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from gpumarket.lease.ledger import Entry, Period, Totals

AMOUNTS = st.integers(0, 2000)


def entry(started_ms, billed_ms, paid, unpaid=0, redeemed=0, fee=0):
    served_ms = billed_ms + unpaid
    return Entry(
        "", "seller", "", "", 1, "ended", "hub", started_ms, served_ms, billed_ms, paid, unpaid, redeemed, fee
    )


def test_a_lease_that_crosses_midnight_is_split_by_its_time():
    whole = entry(900, 400, 800, redeemed=800, fee=8)
    assert whole.within(Period(0, 1000)) == entry(900, 100, 200, redeemed=200, fee=2)._replace(served_ms=400)
    assert whole.within(Period(1000)).paid == 600
    assert whole.within(Period(0, 900)) is whole.within(Period(1300)) is None


@given(st.tuples(*[AMOUNTS] * 6), st.sets(AMOUNTS))
def test_adjacent_periods_add_up_to_the_whole(figures, edges):
    whole = entry(*figures)
    parts = [part for edge in pairwise(sorted({0, *edges, 10_000})) if (part := whole.within(Period(*edge)))]
    assert reduce(Totals.plus, parts, Totals())[1:] == Totals().plus(whole)[1:]
    assert min(min(Totals().plus(part)) for part in parts) >= 0
