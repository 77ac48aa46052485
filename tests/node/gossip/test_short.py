"""Short lists, and following only a part of the market, between real nodes on a virtual clock."""

from unittest.mock import Mock

import pytest
import trio

from gpumarket.market.interest import Interest
from gpumarket.market.prices import rate_per_card
from gpumarket.market.refresh import REFRESH_BYTES, shortened
from gpumarket.node.gossip import feed
from gpumarket.node.gossip.fetcher import FETCH_PROTOCOL
from gpumarket.ports.network import NoAnswer, Verdict
from gpumarket.rate_limits import RateLimit
from gpumarket.records.keys import Identity
from gpumarket.records.packing import join_list, pack, unpack
from sim.actors.members import Club
from sim.hosts.conduct import Honest
from sim.market import offer
from tests.support.records import STRANGER, ask


class Listener(Honest):
    def __init__(self, machine):
        super().__init__(machine)
        self.whole, self.short = [], []

    def heard(self, data):
        self.whole += unpack(data)

    def heard_short(self, data):
        refreshes, *asks = unpack(data)
        self.short += [refreshes[at : at + REFRESH_BYTES] for at in range(0, len(refreshes), REFRESH_BYTES)]
        self.whole += asks


async def add(market, *peers, follow="all", takes_short=True, sells=None):
    machine = market.machine(peers=peers)
    machine.interest, machine.takes_short = Interest.of([follow]), takes_short
    machine.conduct = Listener(machine)
    await machine.start()
    if sells:
        machine.sell(sells)
    await trio.sleep(1)
    return machine


def counts(machine):
    return machine.node.context.counts


def models(machine):
    return sorted(each.offer.gpu.model for each in machine.node.book)


def in_list(*asks, short=()):
    return join_list([pack(b"".join(map(shortened, short))), *(each.packed for each in asks)])


async def test_refreshes_and_changes_of_stock_travel_short_and_a_new_price_whole_and_at_once(
    market, seller, buyer
):
    far = await add(market, buyer)
    await buyer.rent()
    await trio.sleep(400)
    assert far.node.book.digest() == seller.node.book.digest()
    assert len(far.conduct.short) > 6 and not far.conduct.whole and counts(far)["asks_fetched"] == 1
    seller.sell(offer(usd="5"))
    await trio.sleep(0.15)
    assert len(far.conduct.whole) == 1 and counts(far)["asks_fetched"] == 1


@pytest.mark.parametrize("kinds", ["non", "ono", "onno", "noon"])
async def test_a_mixed_chain_carries_refreshes_both_ways_and_each_link_has_one_form(market, kinds):
    chain = []
    for at, kind in enumerate(kinds):
        sells = offer(f"A{at + 1}0") if at in (0, len(kinds) - 1) else None
        chain.append(await add(market, *chain[-1:], takes_short=kind == "n", sells=sells))
    for _ in range(40):
        await trio.sleep(10)
        assert all(
            each.clock.now_ms() - held.created_ms < 61_000 for each in chain for held in each.node.book
        )
        assert len(chain[0].search()) == len(chain[-1].search()) == 2
    for each in chain:
        assert len(each.conduct.whole + each.conduct.short) <= counts(each)["asks_accepted"] + 2


async def test_a_node_that_missed_a_change_fetches_it_once_when_the_refresh_comes_and_blames_nobody(
    market, seller
):
    left, right = await add(market, seller), await add(market, seller)
    far = await add(market, left, right)
    first, changed, again = (
        ask(offer(usd=usd), seller=STRANGER, seq=seq, now=far.clock.now_ms()) for seq, usd in enumerate("122")
    )
    far.node.feed.learn([first.packed])
    await trio.sleep(1)
    with market.partition([left, right], [far], one_way=True):
        seller.node.feed.learn([changed.packed])
        await trio.sleep(1)
    before = counts(far)["asks_fetched"]
    seller.node.feed.judge("", join_list([again.packed]))
    await trio.sleep(1)
    assert far.node.book.get(again.key).id == again.id
    assert counts(far)["asks_fetched"] == before + 1 and len(far.network.peers()) == 2


async def test_a_forged_refresh_changes_nothing_and_goes_no_further(market, seller, buyer):
    far, held = await add(market, buyer), buyer.search()[0].ask
    forged = bytearray(shortened(held))
    forged[12 + 4] += 1  # A higher seq.
    forged[-1] ^= 1
    assert buyer.node.feed.judge_short(seller.key, pack([bytes(forged)])) is Verdict.IGNORE
    await trio.sleep(2)
    assert buyer.search()[0].ask is held and not far.conduct.short


async def test_a_peer_whose_short_forms_do_not_fit_gets_no_more_of_them_verified(market, seller, monkeypatch):
    monkeypatch.setattr(feed, "WASTED", RateLimit(2, 0.01))
    buyer = await add(market, seller)
    forged = pack([shortened(buyer.search()[0].ask)[:-1] + b"\xff"])
    expanded = Mock(wraps=feed.expand)
    monkeypatch.setattr(feed, "expand", expanded)
    for _ in range(9):
        buyer.node.feed.judge_short(seller.key, forged)
    assert expanded.call_count == 3
    await trio.sleep(65)
    assert buyer.node.book.digest() == seller.node.book.digest()


@pytest.mark.parametrize(
    "data", [b"junk", pack([]), pack(["x"]), pack([b"x"]), pack([b"", "junk"]), pack([bytes(REFRESH_BYTES)])]
)
async def test_a_malformed_list_is_rejected(seller, data):
    assert seller.node.feed.judge_short("", data) is Verdict.REJECT


async def test_an_old_short_form_does_not_bring_back_what_was_withdrawn_or_has_expired(seller, buyer):
    old = buyer.search()[0].ask
    seller.unsell()
    for _ in range(2):
        await trio.sleep(100)
        assert buyer.node.feed.judge_short(seller.key, in_list(short=[old])) is Verdict.IGNORE
    await trio.sleep(1)
    assert not list(buyer.node.book) and counts(buyer)["asks_stale"] == 2


async def test_an_early_ask_is_passed_on_but_does_not_go_round_for_ever(market):
    first = await add(market)
    second = await add(market, first)
    ring = [first, second, await add(market, first, second)]
    early = ask(seller=STRANGER, now=first.clock.now_ms() + 600_000)
    first.node.feed.judge_short("", in_list(early))
    await trio.sleep(200)
    assert all(1 <= counts(each)["asks_early"] <= 3 for each in ring)


async def test_a_node_whose_clock_is_behind_still_carries_refreshes(market, seller):
    middle = await add(market, seller)
    far = await add(market, middle)
    middle.set_clock_error(-600_000)
    await trio.sleep(400)
    assert far.clock.now_ms() - far.search()[0].ask.created_ms < 61_000


async def test_a_newcomer_fetches_each_ask_once_from_all_of_its_peers_together(market, seller, buyer):
    large = {**offer(), "notes": "x" * 3000}  # So that an answer has no room for all that was asked.
    crowd = [ask(large, seller=Identity(n.to_bytes(32)), now=seller.clock.now_ms()) for n in range(300)]
    seller.node.feed.learn([each.packed for each in crowd])
    await trio.sleep(2)
    late = await add(market, seller, buyer)
    assert late.node.book.digest() == seller.node.book.digest() and counts(late)["asks_fetched"] == 301


async def test_a_peer_that_withholds_an_ask_delays_it_by_a_second(market, seller, buyer):
    silent = await add(market, buyer)
    silent.network.serve(FETCH_PROTOCOL, lambda *_: trio.sleep_forever())
    new = ask(offer("T4"), seller=STRANGER, now=seller.clock.now_ms())
    seller.node.book.add(new, seller.clock.now_ms())
    for peer in (silent, seller):
        buyer.node.feed.judge_short(peer.key, in_list(short=[new]))
        await trio.sleep(0.01)
    assert await market.until(lambda: buyer.search(gpu="T4"), within_s=1.3)


async def test_a_narrow_node_hears_only_its_cards_by_sync_and_by_gossip(market):
    full = await add(market, sells=[offer("T4"), offer("RTX 4090")])
    narrow = await add(market, full, follow="4090")
    assert models(narrow) == ["RTX 4090"] and not full.network.peers()
    full.sell([offer("A10"), offer("NVIDIA GeForce RTX 4090")])
    await trio.sleep(400)
    assert models(narrow) == ["NVIDIA GeForce RTX 4090", "RTX 4090"]
    assert len(narrow.conduct.whole) == 1 and counts(narrow)["asks_duplicate"] == 0


async def test_a_narrow_node_hears_that_an_offer_has_become_another_card(market):
    full = await add(market, sells={**offer("T4"), "id": "rig"})
    narrow = await add(market, full, follow="T4")
    full.sell({**offer("A10"), "id": "rig"})
    assert await market.until(lambda: not narrow.search(gpu="T4"), within_s=1)


@pytest.mark.parametrize("takes_short", [True, False])
async def test_a_seller_that_follows_nothing_hears_nothing_and_is_listed_everywhere(market, takes_short):
    full = await add(market, takes_short=takes_short, sells=offer("T4"))
    far, metered = await add(market, full), await add(market, follow="none", sells=offer("A10"))
    market.fabric.link(metered.key, full.key)
    await market.until(lambda: far.search(gpu="A10"), within_s=6)
    await trio.sleep(400)
    assert (await far.rent(gpu="A10")).agreement.seller == metered.key
    assert models(metered) == ["A10"] and not (metered.conduct.whole or metered.conduct.short)


async def test_a_narrow_node_among_old_peers_still_hears_of_its_cards(market):
    old = await add(market, takes_short=False, sells=offer("T4"))
    narrow = await add(market, old, follow="T4")
    old.sell(offer("T4", "9"))
    assert await market.until(lambda: narrow.search()[0].rate == 9_000_000, within_s=1)


@pytest.mark.parametrize("takes_short", [True, False])
@pytest.mark.parametrize("is_amended", [False, True])
async def test_an_automatic_price_starts_from_sellers_that_the_node_does_not_follow(
    market, takes_short, is_amended
):
    full = await add(market, takes_short=takes_short, sells=offer(usd="0.30", vram_mb=24_576))
    gamer = await add(market, full, follow="none")
    gamer.rig.install()
    await gamer.sell_cards(**({"price": "9"} if is_amended else {}))
    if is_amended:
        await gamer.node.amending.amend(gamer.node.listings.listed()[0].id, {"price": "auto"})
    assert rate_per_card(gamer.node.listings.listed()[0], None) == 300_000


async def test_an_outsider_of_a_private_market_is_told_nothing_and_can_fetch_nothing(market):
    await market.add_hub()
    await (club := Club(market)).machine.start()
    seller = await club.add(sells=offer())
    outsider = await add(market, seller, follow="4090")
    await trio.sleep(100)
    request = pack({"market": "sim", "tags": seller.node.listings.asks()[0].tag})
    with pytest.raises(NoAnswer):
        await outsider.network.request(seller.key, FETCH_PROTOCOL, request, timeout_ms=5000)
    assert not (outsider.conduct.short or outsider.conduct.whole or models(outsider))
