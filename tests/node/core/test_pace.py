"""Nodes at a hub that asks to be called seldom. A card here costs a micro-dollar a millisecond."""

from collections import Counter

import pytest
import trio

from gpumarket.hub.hub import Hub
from gpumarket.ports.hub import Call
from sim.market import offer
from tests.support.planting import wrap


@pytest.fixture
async def hub(market):
    return await market.add_hub(redeem_every_ms=300_000)


@pytest.fixture
async def seller(market, hub):
    return await market.add("seller", sells=offer(usd="3.6"))


@pytest.fixture
async def buyer(market, seller):
    return await market.add("buyer")


async def test_a_lease_is_redeemed_at_the_hubs_pace_and_at_once_when_it_ends(
    market, hub, seller, buyer, monkeypatch
):
    await hub.fund(buyer.key, "10")
    lease, calls = await buyer.rent(term_ms=1_900_000), Counter()
    await trio.sleep(60)
    wrap(monkeypatch, Hub, "answer", lambda answer, *args: (calls.update([args[1]]), answer(*args))[1])
    await trio.sleep(1800)
    assert calls[Call.REDEEM] == 6 and calls[Call.EARNINGS] <= 2
    await market.until(lambda: seller.lease(lease).ended)
    await trio.sleep(2)
    assert (hub.balance(seller.key), hub.balance(buyer.key)) == ((1_900_000, 0), (8_100_000, 0))


async def test_a_short_hold_is_redeemed_sooner_so_money_that_comes_late_saves_the_lease(
    market, hub, seller, buyer
):
    await hub.fund(buyer.key, "3.6")
    lease = await buyer.rent()
    await trio.sleep(3570)
    await hub.fund(buyer.key, "1")
    await trio.sleep(120)
    assert not seller.lease(lease).ended


async def test_a_seller_that_is_shut_down_first_redeems_what_it_has_let_wait(market, hub, seller, buyer):
    """It may stay off until its hold has lapsed, and then only the buyer's goodwill would pay it."""
    await hub.fund(buyer.key, "10")
    lease = await buyer.rent()
    await trio.sleep(285)
    buyer.crash()
    paid = seller.lease(lease).paid
    await seller.stop()
    assert hub.balance(seller.key)[0] == paid > 270_000
