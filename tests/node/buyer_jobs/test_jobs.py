"""Jobs and their bills, in the simulator. A card here costs a micro-dollar a millisecond."""

import pytest
import trio

from gpumarket.daemon.restored import take_precautions
from gpumarket.node.seller_jobs.job_server import JobServer
from gpumarket.records.errors import CannotDo
from sim.market import offer


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


@pytest.fixture
def add_seller(market, buyer):
    async def add(usd="3.6", allowed=None):
        seller = await market.add()
        await seller.sell_jobs(offer(usd=usd), [buyer.key] if allowed is None else allowed)
        await trio.sleep(1)
        return seller

    return add


@pytest.fixture
async def seller(add_seller):
    return await add_seller()


async def outcome(market, buyer, run, within_s=600):
    run = await market.until(lambda: found if (found := buyer.job(run)).finished else None, within_s)
    return run.state, run.status.cause, [lease.paid for lease in buyer.leases() if lease.granted]


def job_terms(buyer):
    ((listed, _),) = buyer.node.book.offers(buyer.clock.now_ms())
    return listed.jobs


async def test_a_slow_image_costs_nothing_and_outlasts_the_credit_window(market, buyer, seller):
    state, _, (paid,) = await outcome(market, buyer, buyer.run_job(20_000, pull_ms=300_000))
    assert state == "completed" and 19_900 < paid <= 20_000


async def test_a_long_pull_that_moves_neither_fails_its_job_nor_locks_its_buyer_out(market, buyer, seller):
    for pull_ms in (1_950_000, 0):
        state, _, bills = await outcome(market, buyer, buyer.run_job(1000, pull_ms=pull_ms), 2500)
        assert state == "completed" and max(bills) <= 1000
        await trio.sleep(1)


@pytest.mark.parametrize("bytes_a_ms", [0, 10])
async def test_a_pull_that_stalls_or_trickles_counts_as_holding_the_card(market, buyer, seller, bytes_a_ms):
    seller.sandbox.bytes_a_ms = bytes_a_ms
    assert (await outcome(market, buyer, buyer.run_job(1000, pull_ms=600_000), 700))[0] == "completed"
    await trio.sleep(1)
    assert (await outcome(market, buyer, buyer.run_job(1000)))[0] == "failed"


async def test_the_card_is_on_sale_again_when_a_job_is_finished(market, buyer, seller):
    seller.sandbox.removal_ms = 2000
    for _ in range(3):
        assert (await outcome(market, buyer, buyer.run_job(1000)))[0] == "completed"
        assert seller.node.listings.free("rtx-4090").cards == 1
        await trio.sleep(0.2)


async def test_a_start_that_takes_longer_than_was_paid_for_costs_nothing(market, buyer, seller):
    seller.sandbox.start_ms = 200_000
    state, _, (paid,) = await outcome(market, buyer, buyer.run_job(20_000))
    assert state == "completed" and 19_900 < paid <= 20_000


async def test_after_a_failed_start_an_offer_runs_no_jobs_until_its_machine_is_mended(market, buyer, seller):
    seller.sandbox.fault = "the driver is gone."
    assert await outcome(market, buyer, run := buyer.run_job(1000)) == ("failed", "no_match", [0])
    assert any("the driver is gone" in event.detail for event in buyer.job(run).events)
    await trio.sleep(35)
    assert job_terms(buyer) is None
    seller.sandbox.fault = None
    await trio.sleep(305)
    assert (await outcome(market, buyer, buyer.run_job(1000)))[0] == "completed"


async def test_jobs_get_capabilities_once_their_machine_is_mended(market, buyer):
    seller = await market.add()
    seller.sandbox.shortfall = "no subuid range."
    await seller.sell_jobs(offer(), [buyer.key])
    await trio.sleep(5)
    assert not job_terms(buyer).capabilities
    seller.sandbox.shortfall = None
    await trio.sleep(305)
    assert job_terms(buyer).capabilities


async def test_a_buyer_cannot_live_on_the_notices_of_jobs_that_it_stops(market, buyer, seller):
    for _ in range(60):
        run = buyer.run_job(10**6)
        await market.until(lambda run=run: buyer.job(run).state != "pending")
        if buyer.job(run).state == "failed":
            break
        await buyer.call(lambda run=run: buyer.node.jobs.cancel(run))
        await trio.sleep(1)
    containers = market.evidence.containers
    assert 30 <= len(containers) < 60 and {each.end_ms - each.warned_ms for each in containers} == {10_000}


async def test_the_wait_for_an_image_has_a_limit(market, buyer, seller):
    seller.sandbox.bytes_a_ms = 0
    run = buyer.run_job(1000, pull_ms=10**8)
    await trio.sleep(1810)
    assert await outcome(market, buyer, run) == ("failed", "no_match", [0])
    assert any("did not start in time" in event.detail for event in buyer.job(run).events)
    assert seller.node.listings.free("rtx-4090").cards == 1


async def test_a_buyer_that_vanishes_before_its_job_starts_holds_the_card_for_one_window(
    market, buyer, seller
):
    buyer.run_job(1000, pull_ms=10**6)
    await trio.sleep(5)
    buyer.crash()
    await trio.sleep(121)
    assert [lease.reason for lease in seller.leases()] == ["lost"]


async def test_a_job_whose_term_passes_while_its_seller_is_down_stops_and_is_lost(market, buyer, seller):
    run = buyer.run_job(10**6, term_ms=60_000)
    await trio.sleep(40)
    seller.crash()
    await trio.sleep(60)
    await seller.start()
    state, cause, (paid,) = await outcome(market, buyer, run)
    (container,) = market.evidence.containers
    assert (state, cause) == ("failed", "lost") and 35_000 < paid <= 40_000
    assert 60_000 < container.warned_ms - container.start_ms < 65_000


async def test_a_stranger_with_nothing_at_stake_runs_no_job(market, buyer, add_seller):
    await add_seller(allowed=[])
    assert await outcome(market, buyer, buyer.run_job(1000)) == ("failed", "no_match", [])


async def test_retries_share_one_budget(market, buyer, seller, add_seller):
    await add_seller("7.2")
    run = buyer.run_job(10**6, retry=True, budget="0.1")
    await trio.sleep(30)
    await seller.release(seller.leases()[0])
    state, cause, bills = await outcome(market, buyer, run)
    assert (state, cause, len(bills)) == ("failed", "budget", 2) and 99_998 <= sum(bills) <= 100_000


async def test_a_job_whose_seller_vanishes_goes_on_elsewhere(market, buyer, seller, add_seller):
    run = buyer.run_job(60_000, retry=True)
    await add_seller("7.2")
    await trio.sleep(15)
    seller.reboot()
    assert (await outcome(market, buyer, run))[0] == "completed"


async def test_a_prepaid_job_outlasts_a_buyer_that_is_awake_but_offline(market, buyer, seller):
    run = buyer.run_job(600_000, prepay_ms=900_000)
    await market.until(lambda: buyer.job(run).state == "running")
    with market.partition([buyer], [seller]):
        await trio.sleep(700)
    state, _, (paid,) = await outcome(market, buyer, run)
    assert state == "completed" and 599_900 < paid <= 600_000


@pytest.mark.parametrize("who", ["buyer", "seller"])
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("commit", range(11))
async def test_a_crash_at_any_commit_runs_a_job_once(market, buyer, seller, who, moment, commit):
    run, victim = buyer.run_job(3000, retry=True), {"buyer": buyer, "seller": seller}[who]
    victim.crash_at_commit(moment, skip=commit)
    for _ in range(20):
        await trio.sleep(1)
        await victim.start()
    victim.store.at_commit = lambda _: None
    state, cause, bills = await outcome(market, buyer, run)
    assert (state, len(market.evidence.containers)) == ("completed", 1) or (
        cause in ("refused", "no_match") and not any(bills)
    )
    assert sum(bills) <= 3000


async def test_a_restored_node_does_not_rent_again_for_a_job_that_may_have_finished(market, buyer, seller):
    run = buyer.run_job(600_000, retry=True)
    await market.until(lambda: buyer.job(run).state == "running")
    take_precautions(buyer.node)
    buyer.crash()
    await buyer.start()
    seller.node.preemption.set_paused(True)
    _, cause, bills = await outcome(market, buyer, run)
    assert (cause, len(bills)) == ("preempted", 1)


async def test_a_sellers_odd_refusal_is_stored_so_that_the_node_starts_again(
    market, buyer, seller, monkeypatch
):
    def refuse(*_):
        raise CannotDo("HTTP 2", "no\nway")

    monkeypatch.setattr(JobServer, "_admitted", refuse)
    assert await outcome(market, buyer, buyer.run_job(1000)) == ("failed", "refused", [0])
    buyer.crash()
    await buyer.start()
