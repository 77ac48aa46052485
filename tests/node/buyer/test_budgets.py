from contextlib import suppress

import pytest
import trio

from gpumarket.lease.agreement import Limits
from gpumarket.market.search.request import Request
from gpumarket.records.errors import CannotDo
from sim.market import offer


def spent(buyer):
    return sum(lease.paid for lease in buyer.leases())


async def all_settled(market, buyer):
    await market.until(lambda: all(lease.settled for lease in buyer.leases()), 2000)


@pytest.fixture
async def seller(market):
    return await market.add("seller", sells=offer(usd="3.6", cards=8))


@pytest.mark.parametrize("usd", ["0.002", "0.25"])
async def test_a_bids_budget_is_used_up_and_the_seller_is_paid_for_all_that_it_served(
    market, seller, buyer, usd
):
    bid = await buyer.bid(budget=usd, keep=True)
    await market.until(lambda: buyer.latest(bid).finished)
    await all_settled(market, buyer)
    assert buyer.latest(bid).ending.reason == "budget"
    assert spent(buyer) == float(usd) * 10**6
    assert [(lease.reason, lease.unpaid) for lease in seller.leases()] == [("budget", 0)]


async def test_requests_at_once_and_restarts_stay_within_a_tokens_budget(market, seller, buyer):
    async def rent():
        with suppress(CannotDo):
            await buyer.call(lambda: buyer.node.buyer.rent(Request(), Limits(), token="agent"))

    buyer.add_token("agent", "0.5")
    for _ in range(6):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(rent)
        await trio.sleep(17)
        buyer.reboot()
        await buyer.start()
    await all_settled(market, buyer)
    assert 490_000 <= spent(buyer) <= 500_000
    with pytest.raises(CannotDo, match="the token agent's budget"):
        await buyer.bid(token="agent", now=True)


async def test_a_quota_keeps_a_bid_waiting_until_a_card_is_given_back(market, seller, buyer):
    buyer.add_token("agent", max_cards=2)
    first = await buyer.bid(token="agent", count=2, now=True)
    second = await buyer.bid(token="agent")
    others = await buyer.bid()
    await trio.sleep(20)
    assert buyer.node.matcher.waiting(second.id).reason == "over_quota" and buyer.latest(others).starts
    await buyer.cancel(first)
    await trio.sleep(1)
    assert buyer.latest(second).state == "filled"


async def test_setting_the_clock_frees_none_of_the_daily_budget_and_a_day_does(market, seller, buyer):
    buyer.set_daily("0.05")
    await buyer.rent()
    await all_settled(market, buyer)
    assert spent(buyer) == 50_000
    buyer.set_clock_error(3 * 86_400_000)
    assert buyer.store.spending.signed_in_a_day(buyer.clock) == 50_000
    buyer.set_clock_error(0)
    with pytest.raises(CannotDo, match="daily budget"):
        await buyer.rent()
    seller.crash()
    buyer.crash()
    await trio.sleep(86_400 - 60)
    assert buyer.store.spending.signed_in_a_day(buyer.clock) == 50_000
    await trio.sleep(700)
    assert buyer.store.spending.signed_in_a_day(buyer.clock) == 0


async def test_a_lowered_budget_ends_a_running_lease_and_a_raised_one_lets_it_go_on(market, seller, buyer):
    lowered, raised = [await buyer.bid(budget=usd, now=True) for usd in ("5", "0.06")]
    await trio.sleep(45)
    buyer.change_bid(lowered, budget="0.01")
    buyer.change_bid(raised, budget="1")
    await trio.sleep(60)
    assert buyer.latest(lowered).ending.reason == "budget" and not buyer.latest(raised).finished
    assert 45_000 <= seller.leases()[0].paid < 47_000 and not seller.leases()[0].unpaid


async def test_a_daily_budget_that_is_set_later_binds_a_running_lease(market, seller, buyer):
    await buyer.rent()
    await trio.sleep(30)
    buyer.set_daily("0.1")
    await all_settled(market, buyer)
    assert spent(buyer) == 100_000
