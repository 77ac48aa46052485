"""Asks between real nodes, on a virtual clock."""

import trio

from gpumarket.ports.network import Verdict
from gpumarket.records.packing import join_list, pack
from sim.fakes.clock import EPOCH_MS
from sim.market import offer
from tests.support.records import STRANGER, ask


async def test_an_ask_is_refreshed_after_a_third_of_its_life(buyer):
    ages_ms = []
    for _ in range(600):
        await trio.sleep(1)
        ages_ms.append(buyer.clock.now_ms() - buyer.search()[0].ask.created_ms)
    assert 48_000 <= max(ages_ms) <= 60_100


async def test_a_dead_sellers_ask_stays_until_it_expires(seller, buyer):
    seller.crash()
    await trio.sleep((buyer.search()[0].ask.expires_ms - buyer.clock.now_ms() - 1) / 1000)
    assert buyer.search()
    await trio.sleep(0.001)
    assert not buyer.search()


async def test_stopping_withdraws_and_starting_lists_again(market, seller, buyer):
    await seller.stop()
    await market.until(lambda: not buyer.search(), within_s=1)
    await seller.start()
    assert await market.until(buyer.search, within_s=1)


async def test_a_late_joiner_learns_of_a_withdrawal_so_a_replay_fails(market, seller, buyer):
    old = buyer.search()[0].ask
    seller.unsell()
    late = await market.add()
    assert late.node.feed.judge("", join_list([old.packed])) is Verdict.IGNORE
    assert not late.search()


async def test_asks_listed_before_joining_reach_two_hops_at_once(market):
    middle = await market.add()
    far, alone = await market.add(), await market.add(peers=[], sells=offer())
    market.fabric.link(alone.key, middle.key)
    assert await market.until(far.search, within_s=1)


async def test_a_withdrawal_that_gossip_lost_is_repaired(market, seller, buyer):
    with market.partition([seller], [buyer], one_way=True):
        seller.unsell()
        await trio.sleep(1)
    assert buyer.search()
    await market.until(lambda: not buyer.search(), within_s=91)


async def test_seq_rises_past_a_restored_backup_and_a_clock_set_back(market, seller, buyer):
    seller.crash()
    seller.store.connection.executescript("UPDATE offers SET seq = 0")
    await seller.start()
    seller.set_clock_error(-20_000)
    await trio.sleep(0.1)
    seller.set_clock_error(0)
    seller.sell(offer(usd="5"))
    seller.set_clock_error(-20_000)
    seller.sell(offer(usd="7"))
    await trio.sleep(1)
    assert buyer.search()[0].rate == 7_000_000


async def test_a_bad_ask_stops_its_message_and_is_counted_but_the_good_ones_travel_on(market, seller, buyer):
    good, foreign = (
        ask(offer(m), seller=STRANGER, now=EPOCH_MS, market=n) for m, n in (("A10", "sim"), ("L4", "x"))
    )
    await market.add()
    assert (
        seller.node.feed.judge("", join_list([pack("junk"), good.packed, foreign.packed])) is Verdict.REJECT
    )
    assert seller.node.feed.judge("", b"junk") is Verdict.REJECT
    counts = seller.node.context.counts
    assert counts["rejected_shape"] == counts["rejected_market"] == counts["rejected_message"] == 1
    assert await market.until(lambda: buyer.search(gpu="A10"), within_s=1)


async def test_a_forged_ask_is_rejected_even_where_it_is_stale(seller, buyer):
    forged = buyer.search()[0].ask.packed.replace(b"3.6", b"0.1")
    seller.sell(offer(usd="4"))
    assert seller.node.feed.judge("", join_list([forged])) is Verdict.REJECT
