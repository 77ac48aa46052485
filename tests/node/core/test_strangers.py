"""Floods of fresh keys, and a wrong clock, in the simulator."""

from contextlib import suppress

import pytest
import trio

from gpumarket.market.book import Book, Outcome
from gpumarket.node.gossip.sync import EACH, LEAST_BYTES
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import Identity
from gpumarket.schema.views import clock_warning
from sim.market import offer
from tests.support.records import NOW, SELLER, ask


def fresh(number, written=None, **more):
    return ask(written, seller=Identity(number.to_bytes(32)), **more)


async def become_known(buyer, **request):
    lease = await buyer.rent(**request)
    await trio.sleep(61)
    await buyer.release(lease)


@pytest.mark.parametrize("limit", [{"max_asks": 20}, {"max_bytes": 20 * len(ask().packed)}])
def test_a_full_book_keeps_whom_it_has_and_lets_in_whom_it_knows(limit):
    book = Book(**limit, is_known=SELLER.key.__eq__)
    outcomes = [book.add(fresh(number), NOW) for number in range(40)]
    assert outcomes == [Outcome.ACCEPTED] * 20 + [Outcome.BOOK_FULL] * 20
    assert book.add(fresh(0, seq=2), NOW) is book.add(ask(), NOW) is Outcome.ACCEPTED


def test_strangers_that_are_in_a_book_cannot_swell_into_the_room_of_the_known():
    book = Book(max_bytes=20 * len(ask().packed), is_known=SELLER.key.__eq__)
    for seq, padding in enumerate((0, 100, 5000)):
        for number in range(20):
            book.add(fresh(number, {**offer(), **({"x": "x" * padding} if padding else {})}, seq=seq), NOW)
    assert sum(len(each.packed) for each in book) <= 22 * len(ask().packed)
    assert book.add(ask(), NOW) is Outcome.ACCEPTED


async def test_cheap_asks_that_lead_nowhere_do_not_hide_a_known_seller(seller, buyer):
    await become_known(buyer)
    buyer.node.feed.learn([fresh(n, offer(usd="0.01"), now=buyer.clock.now_ms()).packed for n in range(100)])
    assert (await buyer.rent()).agreement.seller == seller.key


async def test_fresh_keys_that_never_pay_hold_a_card_for_little_of_the_time(market, seller, buyer):
    await become_known(buyer)
    for number in range(30):  # For an hour.
        stranger = await market.add(f"stranger-{number}")
        with suppress(CannotDo):
            await stranger.rent()
        stranger.crash()
        await trio.sleep(121)
    assert 5 < sum(lease.reason == "unpaid" for lease in seller.leases()) <= 9
    while not seller.node.live_leases.live():
        with suppress(CannotDo):
            await (stranger := await market.add()).rent()
        stranger.crash()
        await trio.sleep(60)
    await trio.sleep(65)
    with pytest.raises(CannotDo, match="only to buyers that have paid"):
        await (await market.add()).rent()
    assert (await buyer.rent()).state == "running"


async def test_a_peer_that_asks_for_syncs_without_end_is_refused_and_others_are_not(market, seller, buyer):
    for _ in range(int(EACH.at_once // LEAST_BYTES) + 2):
        await seller.node.sync.answer(buyer.key, b"")
    assert seller.node.context.counts["sync_refused"] and (await market.add()).search()


async def test_a_wrong_clock_is_named_beside_the_empty_book(market, seller):
    buyer = market.machine()
    buyer.set_clock_error(-7_200_000)
    await buyer.start()
    await trio.sleep(1)
    assert not buyer.search() and "your clock is 2 h behind" in clock_warning(
        *buyer.node.sync.clocks.ahead_ms()
    )


async def test_a_sellers_own_sleep_is_held_against_nobody(market, seller, buyer):
    await buyer.rent()
    await trio.sleep(40)
    seller.sleep()
    await trio.sleep(1200)
    seller.wake()
    await market.until(lambda: not seller.node.live_leases.live())
    assert (await (await market.add()).rent()).state == "running"
