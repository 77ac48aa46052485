import pytest
import trio

from gpumarket.records.errors import CannotDo
from gpumarket.records.packing import pack, unpack
from sim.hosts.machine import MARKET
from sim.market import offer
from tests.support.records import ask


def twins_ask(seller, after_ms=0):
    now_ms = seller.clock.now_ms() + after_ms
    return ask(offer(usd="3.6"), seller=seller.identity, seq=now_ms, now=now_ms)


async def test_a_twins_ask_ends_all_selling_but_no_lease_until_the_owner_resumes(market):
    seller = await market.add("seller", sells=offer(usd="3.6", cards=2))
    buyer = await market.add("buyer")
    lease = await buyer.rent()
    seller.node.feed.learn([twins_ask(seller).packed])
    with pytest.raises(CannotDo, match="no longer on sale"):
        await buyer.rent()
    with pytest.raises(CannotDo, match="two machines"):
        seller.sell(offer())
    await trio.sleep(600)
    assert not buyer.search() and not seller.lease(lease).ended
    seller.node.listings.twins.forget()
    await market.until(buyer.search)


async def test_its_own_asks_from_before_a_restart_or_a_jump_of_the_clock_are_no_twins(market, seller, buyer):
    heard = []
    for error_ms in (0, 20_000, 0, -20_000):
        seller.set_clock_error(error_ms)
        await trio.sleep(6)
        heard += [each.packed for each in buyer.node.book]
    for _ in range(2):
        seller.node.feed.learn([*heard, twins_ask(seller, -60_000).packed])
        assert not seller.node.listings.twins.has_twin
        seller.crash()
        await seller.start()


async def test_a_sync_gives_a_node_its_own_asks_whole(seller, buyer):
    request = pack({"market": MARKET, "digest": bytes(2048), "short": True})
    own, others = [unpack(await buyer.node.sync.answer(key, request)) for key in (seller.key, buyer.key)]
    assert [ask["seller"] for ask in own[1:]] == [seller.key]
    assert others[0]["refreshes"] and not others[1:]
