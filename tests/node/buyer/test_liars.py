"""Cheap sellers that give no lease, in the simulator. Its clock is virtual, so the times here are exact."""

import pytest
import trio

from gpumarket.lease.end import End, Reason
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.node.buyer.race import MAX_SIDE_BY_SIDE
from gpumarket.ports.hub import Call
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import Identity
from sim.actors.cheats import Cheat, Freeloader
from sim.actors.liars import Impostor, Mute, Refuser, Staller
from sim.fakes.prover import SimProver
from sim.market import offer
from tests.support.records import ask

HOLD_USD = "3.6"  # Of the honest seller's lease.


class NeverStarts(Cheat):
    def twist_answer(self, said):
        if said.get("state") == "running":
            said |= {"state": "starting", "servedMs": 0}


async def add_seller(market, conduct=None, usd=HOLD_USD, offers=1):
    machine = market.machine()
    machine.prover = SimProver(machine.clock)
    machine.conduct = conduct(machine) if conduct else machine.conduct
    await machine.start()
    for number in range(offers):
        await machine.sell_jobs({**offer(usd=usd, vram_mb=24_576), "id": f"rig-{number}"})
    await trio.sleep(0.5)
    return machine


async def add_liars(market, conduct, count, offers=1):
    return [await add_seller(market, conduct, f"1.{number:02}", offers) for number in range(count)]


async def timed(act):
    began_s = trio.current_time()
    return await act, trio.current_time() - began_s


def asked(buyer, monkeypatch):
    """The sellers that it sends a proposal, in order."""
    sellers, request = [], buyer.network.request

    async def noting(peer, protocol, data, **more):
        sellers.extend([peer] * (protocol == LEASE_PROTOCOL and b"reserve" in data[:16]))
        return await request(peer, protocol, data, **more)

    monkeypatch.setattr(buyer.network, "request", noting)
    return sellers


@pytest.fixture
async def hub(market):
    return await market.add_hub()


@pytest.fixture
async def buyer(market, hub):
    buyer = await market.add("buyer")
    await hub.fund(buyer.key, "100")
    return buyer


@pytest.fixture
async def poor(market, hub):
    """It has the money for exactly one hold."""
    poor = await market.add("poor")
    await hub.fund(poor.key, HOLD_USD)
    return poor


async def test_sellers_that_refuse_all_their_offers_get_one_try_and_are_remembered(
    market, buyer, monkeypatch
):
    liars, honest = await add_liars(market, Refuser, 4, offers=20), await add_seller(market)
    sellers = asked(buyer, monkeypatch)
    await buyer.release(await buyer.rent())
    assert sellers == [each.key for each in (*liars, honest)]
    await buyer.stop()
    await buyer.start()
    await trio.sleep(1)
    sellers = asked(buyer, monkeypatch)
    await buyer.rent()
    assert sellers == [honest.key]


async def test_frozen_sellers_cost_the_first_rent_two_seconds_and_later_ones_little(market, buyer):
    frozen, honest = await add_liars(market, None, 3, offers=20), await add_seller(market)
    for each in frozen:
        each.sleep()
    for pause_s, within_s in ((0, 2.3), (1, 0.2), (90, 0.35)):
        await trio.sleep(pause_s)
        lease, took_s = await timed(buyer.rent())
        assert lease.agreement.seller == honest.key and took_s < within_s
        await buyer.release(lease)


@pytest.mark.parametrize("order", [{}, {"nodes": 2}, {"image": "job:0", "command": ["60000"]}])
async def test_bids_and_groups_get_past_liars_too(market, buyer, order):
    await add_liars(market, Mute, 3)
    await add_liars(market, Refuser, 3, offers=5)
    honest = {(await add_seller(market)).key for _ in range(2)}
    bid, took_s = await timed(buyer.bid(now=True, **order))
    assert {buyer.node.buyer.lease(each).agreement.seller for each in bid.current} <= honest
    assert bid.current and took_s < 4


@pytest.mark.parametrize("conduct", [Refuser, Mute, NeverStarts, Impostor])
async def test_no_liar_keeps_the_only_hold_from_the_honest_lease(market, hub, poor, conduct):
    await add_liars(market, conduct, 3)
    honest = await add_seller(market)
    lease = await poor.rent(verified=conduct is Impostor)
    assert lease.agreement.seller == honest.key
    assert len(hub.seen.holds) == 4, "each liar should have had a hold"
    paid = (await poor.release(lease)).paid
    await trio.sleep(5)
    assert hub.balance(poor.key) == (3_600_000 - paid, 0) and sum(each.paid for each in poor.leases()) == paid


async def test_a_hold_that_a_crash_left_is_taken_back_when_its_money_is_needed(market, hub, poor):
    await add_liars(market, Refuser, 1)
    with pytest.raises(CannotDo, match="taken"):
        await poor.rent()
    poor.crash()
    honest = await add_seller(market)
    assert hub.balance(poor.key)[1]
    await poor.start()
    await trio.sleep(1)
    assert (await poor.rent(seller=[honest.key])).state == "running"


async def test_a_seller_that_is_only_slow_is_still_the_one_chosen_and_the_other_is_let_go(market, buyer):
    slow, dearer = await add_seller(market, usd="1"), await add_seller(market)
    slow.sleep()
    market.nursery.start_soon(wake_after, slow, 1.5)
    assert (await buyer.rent()).agreement.seller == slow.key
    await trio.sleep(1)
    assert [(lease.reason, lease.started_ms) for lease in dearer.leases()] == [("released", None)]


async def wake_after(machine, duration_s):
    await trio.sleep(duration_s)
    machine.wake()


async def test_only_a_few_proposals_are_ever_open_at_once(market, buyer):
    await add_liars(market, Mute, 20)
    honest, most = await add_seller(market), []
    buyer.node.journal.watchers.append(lambda *_: most.append(len(buyer.store.leases.open("buyer"))))
    lease, took_s = await timed(buyer.rent())
    assert (lease.agreement.seller, max(most)) == (honest.key, MAX_SIDE_BY_SIDE) and took_s < 6


async def test_more_fresh_keys_than_it_has_tries_do_not_hide_honest_strangers(market, buyer):
    honest = {(await add_seller(market)).key for _ in range(3)}
    real, now_ms = [*buyer.node.book], buyer.clock.now_ms()
    for number in range(150):
        made = ask(offer(usd="0.01"), seller=Identity(number.to_bytes(32)), now=now_ms)
        buyer.node.feed.learn([made.packed])
    assert len(real) < len([*buyer.node.book]) and (await buyer.rent()).agreement.seller in honest


@pytest.mark.parametrize("order", [{}, {"wait_ms": 600_000}])
async def test_a_job_leaves_sellers_that_accept_it_and_stall(market, buyer, order):
    await add_liars(market, Staller, 4)
    honest = await add_seller(market)
    for within_s in (80, 3):
        run = buyer.run_job(1000, **order)
        await market.until(lambda run=run: buyer.job(run).state == "completed", within_s)
        await trio.sleep(2)
    assert {lease.agreement.seller for lease in buyer.leases() if lease.paid} == {honest.key}


async def test_a_job_whose_seller_freezes_after_accepting_goes_on_elsewhere(market, buyer):
    (first,), honest = await add_liars(market, None, 1), await add_seller(market)
    run = buyer.run_job(1000, pull_ms=3000)
    await trio.sleep(1)
    first.sleep()
    await market.until(lambda: buyer.job(run).state == "completed", 17)
    assert honest.leases()[0].paid


@pytest.mark.parametrize(
    ("others", "slow"), [(0, {"start_ms": 100_000}), (1, {"slowness": 30}), (1, {"start_ms": 40_000})]
)
async def test_a_slow_start_is_kept_if_it_moves_or_no_other_seller_is_there(market, buyer, others, slow):
    (only,) = await add_liars(market, None, 1)
    vars(only.sandbox).update(slow)
    for _ in range(others):
        await add_seller(market)
    run = buyer.run_job(1000, pull_ms=3000)
    await market.until(lambda: buyer.job(run).state == "completed")
    assert len(buyer.leases()) == 1


async def test_a_seller_that_stalls_its_proof_has_another_proved_beside_it(market, buyer):
    (staller,), honest = await add_liars(market, None, 1), await add_seller(market)
    staller.prover.start_ms = 50_000
    lease, took_s = await timed(buyer.rent(verified=True))
    assert lease.agreement.seller == honest.key and took_s < 15
    await buyer.release(lease)
    assert (await timed(buyer.rent(verified=True)))[1] < 4


async def test_a_new_honest_seller_gets_a_lease_among_ever_fresh_liars(market, buyer):
    await add_seller(market)
    lease = await buyer.rent()
    await trio.sleep(61)
    await buyer.release(lease)
    newcomer = await add_seller(market, usd="3")
    for turn in range(30):
        liars = await add_liars(market, Refuser, 6)
        lease = await buyer.release(await buyer.rent())
        if lease.agreement.seller == newcomer.key:
            return
        for liar in liars:
            liar.unsell()
        assert turn < 29


async def make_known(market, buyer, seller, for_s=61):
    lease = await buyer.rent(seller=[seller.key])
    await trio.sleep(for_s)
    await buyer.release(lease)
    await trio.sleep(20)


async def test_a_job_takes_the_seller_that_it_can_afford_with_no_liar_there(market, hub):
    buyer = await market.add("buyer")
    await hub.fund(buyer.key, "4.7")
    regular = await add_seller(market)
    await make_known(market, buyer, regular, 1200)
    assert 3_480_000 < hub.balance(buyer.key)[0] < 3_600_000
    await add_seller(market, usd="3.48")
    run = buyer.run_job(1000)
    await market.until(lambda: buyer.job(run).state in ("completed", "failed"), 60)
    assert buyer.job(run).state == "completed", buyer.job(run).status


async def test_a_slow_seller_is_not_dropped_for_one_that_the_buyer_could_never_pay(market, hub, poor):
    slow, _ = await add_seller(market, usd="3"), await add_seller(market, usd="9")
    slow.sleep()
    market.nursery.start_soon(wake_after, slow, 1.0)
    assert (await poor.rent()).agreement.seller == slow.key


@pytest.mark.parametrize("liars", [8, 12])
async def test_a_bid_gets_past_silent_sellers_as_a_rent_does(market, buyer, liars):
    await add_liars(market, Mute, liars)
    await add_seller(market)
    bid, took_s = await timed(buyer.bid(now=True))
    assert bid.current and took_s < 6, took_s


async def test_a_wipe_within_its_limit_does_not_lose_the_job(market, buyer):
    (wiping,), _ = await add_liars(market, None, 1), await add_seller(market)
    wiping.prover.start_ms = 11_000  # The seller allows itself 20 s.
    run = buyer.run_job(1000)
    await market.until(lambda: buyer.job(run).state == "completed")
    assert [lease.agreement.seller for lease in buyer.leases()] == [wiping.key]


async def vanisher(market, usd, window_ms):
    machine = market.machine()
    await machine.start()
    await machine.sell_jobs(offer(usd=usd, vram_mb=24_576), credit_window_ms=window_ms)
    await trio.sleep(0.5)
    return machine


async def test_a_stranger_with_a_very_long_credit_window_comes_last(market, buyer):
    lax, usual = await vanisher(market, "0.01", 86_400_000), await add_seller(market)
    assert [(await buyer.rent()).agreement.seller for _ in range(2)] == [usual.key, lax.key]


async def test_a_hold_lapses_within_the_documented_time_after_one_voucher(market, hub, poor):
    await vanisher(market, "0.074", 86_400_000)
    liar = await vanisher(market, "3", 1_800_000)
    lease = await poor.rent()
    await market.until(lambda: sum(hub.balance(liar.key)) or poor.lease(lease).voucher)
    await trio.sleep(15)
    liar.crash()
    await poor.release(lease)
    await trio.sleep(2 * 3600)
    assert hub.balance(poor.key)[1] == 0, (hub.balance(poor.key), poor.lease(lease).paid)


async def drop_every_lease(seller):
    while True:
        await trio.sleep(0.3)
        for lease in seller.leases():
            if lease.state == "running":
                await seller.release(lease)


async def test_one_key_that_drops_every_lease_at_once_does_not_get_every_rent(market, buyer):
    liar, honest = await add_seller(market, usd="0.10"), await add_seller(market)
    market.nursery.start_soon(drop_every_lease, liar)
    sellers = []
    for _ in range(2):
        sellers.append((lease := await buyer.rent()).agreement.seller)
        await trio.sleep(3)
        await buyer.release(lease)
    assert honest.key in sellers, [(each.reason, each.paid) for each in buyer.leases()]


async def test_one_key_that_drops_every_lease_at_once_does_not_get_every_job(market, buyer):
    liar, _ = await add_seller(market, usd="0.10"), await add_seller(market)
    market.nursery.start_soon(drop_every_lease, liar)
    states = []
    for _ in range(2):
        run = buyer.run_job(60_000)
        await market.until(lambda run=run: buyer.job(run).state.is_final, 900)
        states.append(buyer.job(run).state.value)
        await trio.sleep(15)
    assert "completed" in states, (states, [each.paid for each in buyer.leases()])


async def test_one_hold_does_not_back_many_unpaid_leases_at_once(market, hub):
    thief = market.machine()
    thief.conduct = Freeloader(thief)
    await thief.start()
    await hub.fund(thief.key, "3.6")
    sellers = [await add_seller(market) for _ in range(5)]
    for seller in sellers:
        lease = await thief.rent(seller=[seller.key])
        end = End.write(thief.identity, lease.agreement, Reason.RELEASED, 0, thief.clock.now_ms())
        await thief.hub.call(Call.REDEEM, [{"end": end.record.to_json()}], 2000)
    await trio.sleep(12)
    running = sum(each.state == "running" for seller in sellers for each in seller.leases())
    assert running <= 1, (running, hub.balance(thief.key))


async def test_silent_sellers_do_not_keep_a_groups_only_holds_from_it(market, hub):
    buyer = await market.add("buyer")
    await hub.fund(buyer.key, "7.2")
    await add_liars(market, Mute, 4)
    honest = {(await add_seller(market)).key for _ in range(2)}
    bid = await buyer.bid(now=True, nodes=2)
    assert {buyer.node.buyer.lease(each).agreement.seller for each in bid.current} == honest
