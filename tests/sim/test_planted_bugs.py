"""Each checker can fail: a bug is planted in the product, and the promise that it breaks must be named."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import trio

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.lease import Lease
from gpumarket.lease.serving import Service
from gpumarket.market import book as book_module
from gpumarket.market.book import Book
from gpumarket.market.offers.pricing import Pricing
from gpumarket.node.buyer.payer import Payer
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.node.core import journal
from gpumarket.node.gossip.feed import Feed
from gpumarket.node.seller import live_leases as live_leases
from gpumarket.node.seller.listings import Listings
from gpumarket.records.errors import CannotDo
from gpumarket.records.packing import join_list
from gpumarket.store.leases import LeaseRows
from gpumarket.store.outbox import OutboxRows
from sim.actors.cheats import Freeloader, Overstater, Vandal
from sim.checks import CHECKERS, books, check, hooks, leases, money, survival
from sim.market import offer, open_market
from sim.run import Plan, calm_down, measure, simulate
from tests.support.planting import assert_caught, wrap


async def story():
    """A little of everything that the planted bugs need."""
    async with open_market() as market:
        seller = await market.add("seller", sells=offer("A10", "3.7"))
        buyer, rival = await market.add("buyer"), await market.add("rival")
        cheats = {cheat: market.machine(cheat.__name__) for cheat in (Overstater, Freeloader, Vandal)}
        for cheat, machine in cheats.items():
            machine.conduct = cheat(machine)
            await machine.start()
        cheats[Overstater].sell(offer("L4"))
        seller.sell([offer("T4"), offer("A40")])
        old = seller.search(gpu="A40")[0].ask
        await trio.sleep(1)

        async def attempt(machine, **request):
            with suppress(CannotDo):
                await machine.rent(**request)

        def look():
            if buyer.is_up:
                market.evidence.looks.append(buyer.look())
                measure(buyer)

        look()
        seller.hook.failure_rate = 1
        async with trio.open_nursery() as race:
            for machine in (buyer, rival):
                race.start_soon(lambda machine=machine: attempt(machine, gpu="A10", key="k"))
        seller.sell(offer("A40", "9"))
        await attempt(cheats[Freeloader], gpu="T4")
        await attempt(buyer, gpu="L4", key="l", term_ms=200_000)
        await trio.sleep(25)
        look()
        cheats[Freeloader].network.whisper(join_list([old.packed]), [seller.key])
        with market.partition([buyer, rival], [seller], one_way=True):
            await trio.sleep(12)
        look()
        seller.hook.failure_rate = 0
        await trio.sleep(190)
        await attempt(buyer, gpu="L4", key="l", term_ms=200_000)
        await calm_down(market)
        return check(market.evidence)


async def flood():
    """Fresh keys list an offer each and vanish. Before that, each takes a lease that it never pays."""
    async with open_market() as market:
        victim = market.machine("victim")
        victim.max_asks, victim.max_idle_leases = 4, 1
        await victim.start()
        victim.sell(offer("T4"))
        for _ in range(8):
            stranger = await market.add(sells=offer())
            await trio.sleep(1)
            await stranger.rent(gpu="T4")
            stranger.crash()
            await victim.release(victim.leases()[-1])
        for _ in range(25):
            await trio.sleep(10)
            market.evidence.looks.append(victim.look())
            measure(victim)
        return check(market.evidence)


def sells_what_is_leased(patch):
    patch.setattr(Listings, "free", lambda self, offer_id: self._offers[offer_id].pricing.capacity)


def adds_a_micro_dollar_to_the_rate(patch):
    wrap(patch, Pricing, "rate", lambda rate, *args: rate(*args) + 1)


def ignores_the_card_that_was_asked_for(patch):
    def best(original, self, request, *args, **more):
        return original(self, replace(request, models=()), *args, **more)

    wrap(patch, Shortlist, "best", best)


def believes_the_sellers_total(patch):
    wrap(patch, Lease, "payable_ms", lambda payable, self, _: payable(self, 10**12))


def has_no_credit_window(patch):
    patch.setattr(Service, "limit_ms", lambda _, lease: lease.agreement.cap_ms)


def forgets_its_intents(patch):
    patch.setattr(LeaseRows, "of_intent", lambda *_: None)


def sends_vouchers_without_saving_them(patch):
    def commit(original, self, new):
        if new.state is self.lease.state and not new.ended:
            self.lease = new
        else:
            original(self, new)

    wrap(patch, Payer, "_commit", commit)


def gives_up_at_the_first_error(patch):
    patch.setattr(Payer, "_window_ms", -10_000)


def rounds_money_up(patch):
    patch.setattr(Agreement, "value", lambda self, duration_ms: -(-duration_ms * self.rate // 3_600_000))


def takes_whatever_ask_comes_last(patch):
    def add(original, self, ask, now_ms, **more):
        if (entry := self._entries.get(ask.key)) and entry.id != ask.id and ask.seq < entry.seq:
            entry.seq = -1
        return original(self, ask, now_ms, **more)

    wrap(patch, Book, "add", add)


def never_announces_a_freed_card(patch):
    wrap(
        patch,
        Listings,
        "free",
        lambda free, self, key: (
            free(self, key)._replace(cards=0)
            if any(self._store.leases.pages()) and key == "t4"
            else free(self, key)
        ),
    )


def never_expires_an_ask(patch):
    patch.setattr(Book, "expire", lambda *_: None)


def lets_its_book_grow(patch):
    patch.setattr(Book, "_has_room", lambda *_: True)


def keeps_every_lapsed_reservation(patch):
    patch.setattr(LeaseRows, "prune_idle", lambda *_: None)


def delivers_the_newest_event_first(patch):
    def first(original, self, hook, lease_id):
        self._sql.connection.executescript("UPDATE outbox SET number = -number WHERE number > 0")
        return original(self, hook, lease_id)

    wrap(patch, OutboxRows, "first", first)


def drops_the_last_event(patch):
    wrap(
        patch,
        journal,
        "events_between",
        lambda between, *args: [e for e in between(*args) if ".ended." not in e.type],
    )


def trusts_gossip_to_be_small(patch):
    wrap(
        patch,
        Feed,
        "judge",
        lambda judge, self, peer, data: judge(self, peer, data) if len(data) < 9000 else [][0],
    )


def has_no_limit_for_a_seller(patch):
    patch.setattr(book_module, "MAX_OFFERS_PER_SELLER", 10**6)


BUGS = {
    sells_what_is_leased: (leases.no_card_is_leased_twice, "cards hold"),
    adds_a_micro_dollar_to_the_rate: (
        leases.a_lease_is_what_was_asked_at_the_signed_price,
        "is not the ask's",
    ),
    ignores_the_card_that_was_asked_for: (
        leases.a_lease_is_what_was_asked_at_the_signed_price,
        "does not meet gpu",
    ),
    believes_the_sellers_total: (money.a_buyer_signs_only_for_time_served, "had passed"),
    has_no_credit_window: (money.a_seller_serves_one_window_unpaid, "unpaid"),
    forgets_its_intents: (leases.a_retry_makes_no_second_lease, "two leases"),
    sends_vouchers_without_saving_them: (survival.what_was_acknowledged_survives, "had not committed"),
    gives_up_at_the_first_error: (survival.what_was_acknowledged_survives, "nothing was wrong"),
    rounds_money_up: (money.money_is_conserved, "micro-dollars"),
    takes_whatever_ask_comes_last: (books.old_asks_stay_gone_and_books_agree, "returned"),
    never_announces_a_freed_card: (books.old_asks_stay_gone_and_books_agree, "still wrong"),
    delivers_the_newest_event_first: (hooks.every_event_arrives_in_order, "was given"),
    drops_the_last_event: (hooks.every_event_arrives_in_order, "never got"),
    trusts_gossip_to_be_small: (survival.no_peer_crashes_or_swells_a_node, "IndexError"),
    has_no_limit_for_a_seller: (survival.no_peer_crashes_or_swells_a_node, "offers of one seller"),
}


FLOOD_BUGS = {
    never_expires_an_ask: (books.old_asks_stay_gone_and_books_agree, "expired long ago"),
    lets_its_book_grow: (survival.no_peer_crashes_or_swells_a_node, "keys in its book"),
    keeps_every_lapsed_reservation: (survival.no_peer_crashes_or_swells_a_node, "unpaid ended leases"),
}


async def hang_ups():
    """Callers that leave at every stage of a rent."""
    async with open_market() as market:
        await market.add("seller", sells=[offer(model) for model in ("A10", "T4", "L4", "A40")])
        buyer = await market.add("buyer")
        await trio.sleep(1)
        for leave_after_ms in range(0, 120, 10):
            with suppress(CannotDo):
                await buyer.rent(leave_after_ms=leave_after_ms, term_ms=1000)
            await trio.sleep(2)
        await calm_down(market)
        return check(market.evidence)


def test_with_no_bug_the_story_breaks_no_promise():
    assert trio.run(story) == trio.run(flood) == trio.run(hang_ups) == []


def test_a_lease_that_begins_after_its_caller_has_left_is_caught(monkeypatch):
    monkeypatch.setattr(Payer, "call_off", lambda self: None)
    assert_caught(hang_ups, leases.a_caller_that_left_buys_nothing, "had left")


@pytest.mark.parametrize("plant", FLOOD_BUGS, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught_in_a_flood(monkeypatch, plant):
    plant(monkeypatch)
    assert_caught(flood, *FLOOD_BUGS[plant])


def test_an_ordinary_run_fills_a_book(monkeypatch):
    lets_its_book_grow(monkeypatch)
    assert "keys in its book" in check(simulate(Plan(seed=3, peers=20, minutes=0.5, faults=False)))[0].what


def test_every_checker_has_a_planted_bug():
    planted = "".join(path.read_text() for path in Path(__file__).parent.glob("test_planted_*.py"))
    assert [each for some in CHECKERS.values() for each in some if each.__name__ not in planted] == []


@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught(monkeypatch, plant):
    plant(monkeypatch)
    assert_caught(story, *BUGS[plant])
