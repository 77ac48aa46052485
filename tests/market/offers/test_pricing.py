from decimal import Decimal
from fractions import Fraction
from math import floor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.market.offers.pricing import Size
from tests.support.records import parsed

AMOUNTS = st.decimals(0, 20, places=7)


def price(amount, interval="hour", **more):
    return {"amount": Decimal(amount), "currency": "USD", "interval": interval, **more}


def span(key, least, most, step, amount, per=1):
    return {"key": key, "min": least, "max": most, "step": step, "price": price(amount, per=per)}


def pricing(base, count=1, cards=None, interval="hour", **blocks):
    gpu = {"model": "X1", "count": count, "range": cards}
    return parsed({"name": "x", "gpu": gpu, "price": price(base, interval), **blocks}).pricing


@given(AMOUNTS, AMOUNTS, st.data())
def test_a_request_gets_the_smallest_size_on_sale_at_the_exact_price(base, extra, data):
    count, least, more, step, per, wanted = (data.draw(st.integers(1, 9)) for _ in range(6))
    interval, hours = data.draw(st.sampled_from([("hour", 1), ("month", 720), ("year", 8760)]))
    line = pricing(base, count, span("count", least, least + more, step, extra, per), interval)

    costs = {
        n: Fraction(base) / hours + Fraction(n - count, per) * Fraction(extra)
        for n in {count, *range(least, least + more + 1, step)}
    }
    on_sale = {n: cost for n, cost in costs.items() if cost > 0 or cost == base == 0}
    expected = min((n for n in on_sale if n >= wanted), default=None)

    assert line.size_for(wanted) == (expected and Size(expected))
    assert [n for n in range(20) if line.sells(Size(n))] == sorted(on_sale)
    for n, cost in on_sale.items():
        assert line.rate(Size(n)) == floor(cost * 10**6)


def test_the_total_is_rounded_once():
    third = span("vcpu", 1, 9, 1, "0.000001", per=3)
    line = pricing("1", 1, span("count", 1, 9, 1, "0.000001", per=3), compute={"vcpu": 1, "range": third})
    assert line.rate(Size(3, 2)) == 1_000_001


def test_what_is_not_asked_for_comes_as_stated():
    line = pricing(
        "1",
        compute={"vcpu": 8, "ram_mb": 1, "range": span("vcpu", 2, 32, 2, "0.01")},
        memory={"ram_mb": 2048, "range": span("ram_mb", 1024, 8192, 1024, "0.1", per=1024)},
    )
    assert line.size_for(1) == Size(1, 8, 2048)
    assert line.size_for(1, 3, 3000) == Size(1, 4, 3072)
    assert line.rate(Size(1, 4, 3072)) == 1_060_000
    assert line.size_for(1, 33) is None


def test_two_discounts_never_reach_zero_together():
    line = pricing(
        "1", 2, span("count", 1, 2, 1, "0.6"), compute={"vcpu": 8, "range": span("vcpu", 1, 8, 1, "0.1")}
    )
    assert line.size_for(1, 1) == Size(1, 5)
    assert not line.sells(Size(1, 4))


def test_a_range_over_cores_is_counted_in_processors():
    line = pricing("1", compute={"vcpu": 8, "cores": 4, "range": span("cores", 2, 8, 2, "0.1")})
    assert (line.size_for(1, 9), line.rate(Size(1, 12))) == (Size(1, 12), 1_200_000)


@pytest.mark.parametrize(("cpus", "left"), [(None, 16), (span("vcpu", 4, 40, 4, "0"), 8)])
def test_processors_are_shared_unless_they_have_a_range(cpus, left):
    line = pricing("1", 1, span("count", 1, 8, 1, "1"), compute={"vcpu": 16, "range": cpus})
    assert line.free_after([Size(2, 16), Size(1, 16)]) == Size(5, left)
