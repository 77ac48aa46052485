"""A token's caps and its revocation, in the simulator. A card here costs a micro-dollar a millisecond."""

from contextlib import suppress
from dataclasses import replace

import pytest
import trio

from gpumarket.lease.agreement import Limits
from gpumarket.lease.token import Scope
from gpumarket.market.search.request import Request
from gpumarket.records.errors import CannotDo
from sim.market import offer

BUY = frozenset([Scope.BUY])


@pytest.fixture
async def seller(market):
    return await market.add("seller", sells=offer(usd="3.6", cards=8))


async def rent(buyer):
    with suppress(CannotDo):
        await buyer.call(lambda: buyer.node.buyer.rent(Request(), Limits(), token="agent"))


@pytest.mark.parametrize("crash_every_s", [0.03, 0.4, 17])
async def test_no_burst_of_rents_or_crash_passes_a_cap(market, buyer, seller, crash_every_s):
    buyer.node.tokens.create("agent", BUY, budget=200_000, max_cards=3)
    for _ in range(12):
        for _ in range(5):
            market.nursery.start_soon(rent, buyer)
        await trio.sleep(crash_every_s)
        assert sum(not lease.ended for lease in buyer.leases()) <= 3
        buyer.crash()
        await buyer.start()
        await trio.sleep(1)
    await rent(buyer)
    await trio.sleep(600)
    paid = sum(lease.paid for lease in seller.leases())
    assert all(lease.ended for lease in seller.leases())
    assert 190_000 < paid == buyer.node.tokens.find("agent").paid <= 200_000


@pytest.mark.parametrize("after_s", [0.001, 0.02, 0.05, 0.1, 0.2])
async def test_a_rent_that_is_under_way_does_not_outlive_its_token(market, buyer, seller, after_s):
    token, _ = buyer.node.tokens.create("agent", BUY)
    market.nursery.start_soon(rent, buyer)
    await trio.sleep(after_s)
    await buyer.node.tokens.revoke(token)
    await trio.sleep(15)
    assert [lease.ended for lease in (*buyer.leases(), *seller.leases())] == [True, True]


async def test_a_revocation_is_finished_after_a_crash(market, buyer, seller):
    token, _ = buyer.node.tokens.create("agent", BUY)
    await seller.sell_jobs(offer("T4", "3.6"), [buyer.key])
    await trio.sleep(1)
    run = buyer.node.jobs.submit({"image": "job:0", "command": ["900000"]}, token="agent")
    bids = [
        await buyer.bid(token="agent", **order)
        for order in ({"gpu": ["H100"]}, {"gpu": ["4090"], "keep": True})
    ]
    await trio.sleep(5)
    await rent(buyer)
    owners = await buyer.rent()
    assert len(buyer.node.buyer.live()) == 4
    with buyer.store.atomic():
        buyer.store.tokens.save(replace(token, revoked=True))
    buyer.crash()
    await buyer.start()
    await trio.sleep(60)
    assert [lease.id for lease in seller.leases() if not lease.ended] == [owners.id]
    assert [buyer.job(run).state, *(buyer.store.bids.get(bid.id).state for bid in bids)] == ["cancelled"] * 3


async def test_a_bid_that_arrives_after_the_revocation_does_not_rest(buyer):
    await buyer.node.tokens.revoke(buyer.node.tokens.create("agent", BUY)[0])
    await buyer.bid(token="agent", gpu=["H100"])
    await trio.sleep(1)
    assert buyer.node.bids.live() == []
