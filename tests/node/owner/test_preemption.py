"""An owner's rules, in the simulator. A card here costs a micro-dollar a millisecond."""

from datetime import UTC, datetime
from unittest.mock import patch

import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from gpumarket.node.owner.card_watch import CardWatch
from gpumarket.node.seller.owner_rules import OwnerRules
from gpumarket.ports.rig import Reading, User
from gpumarket.records.errors import BadInput, CannotDo


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


@pytest.fixture
def add_gamer(market, buyer):
    async def add(count=1, **order):
        gamer = await market.add()
        gamer.rig.install(count=count)
        await gamer.sell_cards([buyer.key], **(order or {"price": "3.6"}))
        await trio.sleep(2)
        return gamer

    return add


def states(gamer):
    return [card.state for card in gamer.node.preemption.cards()]


async def test_a_game_ends_the_job_and_the_card_comes_back_after_a_quiet_spell(market, buyer, add_gamer):
    gamer = await add_gamer()
    run = buyer.run_job(10**7)
    await trio.sleep(600)  # A desktop's spikes end nothing.
    (lease,) = gamer.leases()
    assert states(gamer) == ["allocated"] and gamer.rig.is_kept_awake
    with gamer.rig.spell("owner"):
        played_ms = gamer.clock.now_ms()
        await trio.sleep(60)
        assert states(gamer) == ["busy"] and not buyer.search() and not gamer.rig.is_kept_awake
    assert (buyer.lease(lease).reason, buyer.lease(lease).why) == ("reclaimed", "owner")
    assert 0 < buyer.lease(lease).paid - (played_ms - lease.started_ms) < 2000
    assert "its owner is using it" in buyer.job(run).status.detail
    await trio.sleep(295)
    assert not buyer.search()
    await market.until(buyer.search, 10)


@pytest.mark.parametrize("kind", ["owner", "program"])
async def test_a_quiet_spell_outlasts_a_restart_at_one_write_a_minute(market, buyer, add_gamer, kind):
    gamer = await add_gamer()
    notes = gamer.node.context.store.notes
    with patch.object(notes, "put", wraps=notes.put) as put, gamer.rig.spell(kind):
        await trio.sleep(600)
    assert put.call_count <= 11
    await trio.sleep(100)
    await gamer.stop()
    await gamer.start()
    await trio.sleep(190)
    assert states(gamer) == ["busy"] and not buyer.search()
    await market.until(buyer.search, 80)


async def test_a_spike_on_either_side_of_a_suspend_is_no_game(buyer, add_gamer):
    gamer = await add_gamer()
    lease = await buyer.rent()
    with gamer.rig.spell("owner"):
        await trio.sleep(0.6)
        gamer.sleep()
        await trio.sleep(5)
        gamer.wake()
        await trio.sleep(0.3)
    await trio.sleep(5)
    assert not gamer.lease(lease).ended


def test_two_spikes_are_no_game_though_a_lease_ends_in_one_and_begins_in_the_other():
    watch = CardWatch()
    for at_ms, load in ((0, 90), (40, 90), (1040, 0), (2040, 0), (3040, 90), (3140, 90)):
        watch.take(Reading(users=(User("thumbnailer", load),)), at_ms, OwnerRules(), False)
    assert watch.hindrance is None


@given(st.sets(st.integers(-5, 26).map(lambda step: 50 * step), min_size=4))
@example({-150, 0, 250, 500, 750, 1100})
def test_a_spike_is_no_game_whenever_the_looks_come(times_ms):
    watch = CardWatch()
    for at_ms in sorted(times_ms):
        watch.take(
            Reading(users=(User("thumbnailer", 90 * (0 <= at_ms <= 1200)),)), at_ms, OwnerRules(), False
        )
    assert watch.hindrance is None


@pytest.mark.parametrize(("kind", "within_s"), [("owner", 3.1), ("program", 1.1), ("hot", 1.1)])
async def test_a_calm_card_seldom_wakes_the_node_and_still_goes_off_sale_at_once(add_gamer, kind, within_s):
    gamer = await add_gamer()
    with patch.object(gamer.rig, "look", wraps=gamer.rig.look) as look:
        await trio.sleep(600)
    assert look.call_count < 300  # Most are for the spikes of its desktop.
    for phase_s in range(12):
        await trio.sleep(400 + phase_s)
        assert states(gamer) == ["idle"]
        with gamer.rig.spell(kind):
            await trio.sleep(within_s)
            assert states(gamer) != ["idle"]


async def test_only_the_card_that_is_played_on_is_taken_back(buyer, add_gamer):
    gamer = await add_gamer(count=3)
    first, second = await buyer.rent(), await buyer.rent()
    with gamer.rig.spell("owner", 0):
        await trio.sleep(15)
        assert states(gamer) == ["busy", "allocated", "idle"]
        assert (buyer.lease(first).ended, buyer.lease(second).ended) == (True, False)
        await buyer.rent()
        assert states(gamer) == ["busy", "allocated", "allocated"]


async def test_a_pause_ends_leases_and_outlasts_a_restart(market, buyer, add_gamer):
    gamer = await add_gamer()
    lease = await buyer.rent()
    gamer.node.preemption.set_paused(True)
    gamer.crash()
    await gamer.start()
    await trio.sleep(30)
    assert buyer.lease(lease).why == "paused" and not buyer.search()
    gamer.node.preemption.set_paused(False)
    await market.until(buyer.search, 3)


@pytest.mark.parametrize(
    ("ailment", "state"),
    [("hot", "degraded"), ("errors", "degraded"), ("vanished", "failed"), ("silent", "failed")],
)
async def test_a_sick_card_is_drained_and_comes_back_when_well(market, buyer, add_gamer, ailment, state):
    gamer = await add_gamer()
    lease = await buyer.rent()
    with gamer.rig.spell(ailment):
        await trio.sleep(90)
        assert (states(gamer), buyer.lease(lease).why, buyer.search()) == ([state], ailment, [])
    await trio.sleep(55)
    assert not buyer.search()
    await market.until(buyer.search, 10)


def opens_ms(gamer):
    (card,) = gamer.node.preemption.cards()
    return gamer.node.availability.opens_ms(
        card.offer.id, gamer.node.listings.rules(card.offer.id), card.device
    )


@pytest.mark.parametrize("kind", ["owner", "program", "hot", "errors"])
async def test_a_card_goes_on_sale_again_at_the_time_that_was_named(market, add_gamer, kind):
    gamer = await add_gamer()
    assert opens_ms(gamer) is None
    with gamer.rig.spell(kind):
        await trio.sleep(30)
        assert states(gamer) != ["idle"] and opens_ms(gamer) is None
    await trio.sleep(5)
    named_ms = opens_ms(gamer)
    if kind == "hot":
        assert next(gamer.node.preemption.cards()).hindrance.detail == "it reached 99 °C, and has cooled down"
    await market.until(lambda: states(gamer) == ["idle"], 400)
    assert abs(gamer.clock.now_ms() - named_ms) < 2000


async def test_no_time_is_named_in_a_pause_and_none_outside_the_hours(buyer, add_gamer):
    now_s = buyer.clock.now_ms() // 1000
    opens, closes = (datetime.fromtimestamp(now_s + s, UTC) for s in (1800, 180))
    gamer = await add_gamer(price="3.6", hours=[f"{opens:%H:%M}-{closes:%H:%M}"])
    with gamer.rig.spell("owner"):
        await trio.sleep(10)
    await trio.sleep(5)
    assert opens_ms(gamer) == opens.replace(second=0).timestamp() * 1000
    gamer.node.preemption.set_paused(True)
    assert opens_ms(gamer) is None


@pytest.mark.parametrize("ailment", ["hot", "silent"])
async def test_a_passing_ailment_spares_the_lease(buyer, add_gamer, ailment):
    gamer = await add_gamer()
    lease = await buyer.rent()
    with gamer.rig.spell(ailment):
        await trio.sleep(12)
    await trio.sleep(90)
    assert not buyer.lease(lease).ended and states(gamer) == ["allocated"]


async def test_a_game_on_a_hot_card_ends_the_lease_and_does_not_hide_the_heat(buyer, add_gamer):
    gamer = await add_gamer()
    lease = await buyer.rent()
    with gamer.rig.spell("hot"), gamer.rig.spell("owner"):
        await trio.sleep(15)
        assert (states(gamer), buyer.lease(lease).why) == (["degraded"], "owner")


async def test_an_ask_states_its_closing_time_and_a_term_must_fit_in_it(buyer, add_gamer):
    now_s = buyer.clock.now_ms() // 1000
    opens, closes = (datetime.fromtimestamp(now_s + s, UTC) for s in (-60, 600))
    await add_gamer(price="3.6", hours=[f"{opens:%H:%M}-{closes:%H:%M}"])
    (match,) = buyer.search()
    assert match.ask.offer.closes_ms == closes.replace(second=0).timestamp() * 1000
    assert '"commitment":' in match.ask.offer.text
    with pytest.raises(CannotDo, match="no ask"):
        await buyer.rent(term_ms=900_000)
    assert buyer.search(term_ms=300_000)
    lease = await buyer.rent()
    await trio.sleep(620)
    assert buyer.lease(lease).why == "closed" and not buyer.search()


async def test_selling_again_keeps_the_owners_rules_until_they_are_given_again(add_gamer):
    async def after(**order):
        await gamer.sell_cards(price="0.4", **order)
        rules = gamer.node.listings.rules("rtx-4090")
        return rules.hours, rules.programs, rules.quiet_ms, rules.max_temperature_c

    gamer = await add_gamer(
        price="3.6", hours=["sat"], playing=["cs2, Dota2.exe"], quiet_ms=9000, max_temp_c=70
    )
    assert await after() == (("sat",), ("cs2", "dota2", "steamlaunch"), 9000, 70)
    assert await after(hours=["always"], playing=["none"]) == ((), (), 9000, 70)
    assert await after(max_temp_c=80) == ((), (), 9000, 80)
    gamer.unsell()
    assert await after() == ((), ("steamlaunch",), 300_000, None)


async def test_the_buyer_sees_the_gauges_of_its_card(buyer, add_gamer):
    await add_gamer()
    lease = await buyer.rent()
    await trio.sleep(12)
    assert [tuple(each) for each in buyer.node.buyer.payer(lease.id).gauges] == [(100, 1300, 24_576, 60, 200)]


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ({"price": "auto"}, "no price to follow"),
        ({"price": "0.05", "electricity": "0.3"}, "300 W"),
        ({"electricity": "30"}, r"Did you mean 0\.30\?"),
        ({"electricity": "0"}, "free power"),
    ],
)
async def test_a_price_that_cannot_be_kept_is_refused(add_gamer, order, words):
    with pytest.raises(BadInput, match=words):
        await add_gamer(**order)
