"""A bug that strikes one lease, job or bid, planted in each kind of task. A card costs a micro-dollar a millisecond."""

import hashlib

import pytest
import trio

from gpumarket.lease.serving import Service
from gpumarket.node.bidding.bid_lifecycle import BidLifecycle
from gpumarket.node.bidding.fill_attempt import FillAttempt
from gpumarket.node.bidding.matcher import Matcher
from gpumarket.node.buyer.payer import Payer
from gpumarket.node.buyer_jobs.renter import Renter
from gpumarket.node.buyer_jobs.runner import Runner
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.node.seller_jobs.hosted_job import HostedJob
from gpumarket.records.errors import CannotDo
from sim.market import offer
from tests.support.planting import wrap


@pytest.fixture
async def pair(market):
    """With a lease between them that must outlast whatever else fails."""
    await market.add_hub()
    buyer, seller = await market.add("buyer"), await market.add("seller")
    await market.hub.fund(buyer.key, "100")
    await seller.sell_jobs(offer(usd="3.6", cards=4))
    await trio.sleep(1)
    buyer.faults.is_fatal = seller.faults.is_fatal = False
    bystander = await buyer.rent()
    yield buyer, seller
    billed_ms = seller.lease(bystander).billed_ms
    await trio.sleep(30)
    assert not seller.lease(bystander).ended and seller.lease(bystander).billed_ms > billed_ms


@pytest.fixture
def plant(monkeypatch):
    def plant(owner, name, is_struck):
        def buggy(original, *arguments, **more):
            return 1 / 0 if is_struck(*arguments) else original(*arguments, **more)

        wrap(monkeypatch, owner, name, buggy)

    return plant


def noted(machine):
    return [(kind, error.partition("(")[0]) for (kind, _), error in machine.faults.latest.items()]


def is_double(lease):
    return lease.agreement.size.cards == 2


async def test_a_bought_lease_fails_alone_and_pays_what_was_served(market, pair, plant, caplog):
    buyer, seller = pair
    lease = await buyer.rent(count=2)
    await trio.sleep(15)
    plant(Payer, "_after", lambda payer, *_: is_double(payer.lease) and not payer.lease.ended)
    await market.until(lambda: buyer.lease(lease).settled)
    assert (seller.lease(lease).reason, seller.lease(lease).unpaid) == ("failed", 0)
    assert noted(buyer) == [("lease", "ZeroDivisionError")] and "Traceback" in caplog.text


async def test_a_rent_that_fails_before_it_runs_says_so_and_costs_nothing(market, pair, plant):
    buyer, seller = pair
    plant(Payer, "_exchange", lambda payer, *_: is_double(payer.lease) and not payer.lease.ended)
    with pytest.raises(CannotDo, match="gpumarket itself failed"):
        await buyer.rent(count=2)
    await market.until(lambda: seller.leases()[-1].ended)
    assert (seller.leases()[-1].paid, seller.node.listings.free("rtx-4090").cards) == (0, 3)


@pytest.mark.parametrize(
    ("owner", "name", "is_struck"),
    [
        (Service, "due", lambda service, lease, _: is_double(lease) and not service.reason),
        (LiveLeases, "_update", lambda _, lease, *__: is_double(lease) and not lease.ended),
    ],
    ids=["tick", "voucher"],
)
async def test_a_sold_lease_fails_alone_and_frees_its_cards(market, pair, plant, owner, name, is_struck):
    buyer, seller = pair
    lease = await buyer.rent(count=2)
    plant(owner, name, is_struck)
    await market.until(lambda: buyer.lease(lease).settled)
    assert (buyer.lease(lease).reason, seller.node.listings.free("rtx-4090").cards) == ("failed", 3)
    assert noted(seller) == [("lease", "ZeroDivisionError")]


async def test_a_lease_that_cannot_be_redeemed_holds_up_no_other_and_is_tried_again(market, pair, plant):
    buyer, seller = pair
    is_mended = False
    plant(Redeemer, "_after", lambda _, lease, *__: is_double(lease) and not is_mended)
    lease, other = await buyer.rent(count=2), await buyer.rent()
    await market.until(lambda: seller.store.covers.get(other.id).receipt and noted(seller))
    assert not seller.store.covers.get(lease.id).receipt
    is_mended = True
    await market.until(lambda: seller.store.covers.get(lease.id).receipt)


@pytest.mark.parametrize("step", ["_rent", "_take", "_goes_on", "_settle"])
@pytest.mark.parametrize("by_a_bid", [False, True])
async def test_an_ordered_job_fails_alone_and_leaves_no_lease(market, pair, plant, step, by_a_bid):
    buyer, seller = pair
    plant(
        Renter if step in ("_rent", "_take") else Runner,
        "_await_lease" if by_a_bid and step == "_rent" else step,
        lambda *_: True,
    )
    if by_a_bid:
        bid = await buyer.bid(image="job:0", command=["5000"])
        await market.until(lambda: buyer.latest(bid).finished)
    else:
        buyer.run_job(5000)
    (run,) = await market.until(lambda: [run for run in buyer.jobs() if run.finished])
    await trio.sleep(15)
    assert (run.status.cause, noted(buyer)) == ("internal", [("job", "ZeroDivisionError")])
    assert seller.node.listings.free("rtx-4090").cards == 3


@pytest.mark.parametrize("step", ["_prepare", "_start", "_keep_running", "_outcome"])
async def test_a_hosted_job_fails_alone_and_frees_its_card(market, pair, plant, step):
    buyer, seller = pair
    plant(HostedJob, step, lambda *_: True)
    run = buyer.run_job(5000)
    await market.until(lambda: buyer.job(run).finished)
    assert any("the seller's gpumarket failed" in event.detail for event in buyer.job(run).events)
    await market.until(lambda: seller.node.listings.free("rtx-4090").cards == 3)
    assert noted(seller) == [("job", "ZeroDivisionError")]


@pytest.mark.parametrize(
    ("owner", "name", "is_struck"),
    [
        (Matcher, "_serve", lambda _, resting, *__: resting.bid.order.priority),
        (FillAttempt, "_is_wanted", lambda attempt: attempt._bid.order.priority),
        (BidLifecycle, "_advance", lambda lifecycle, bid_id: lifecycle._bids.latest(bid_id).order.priority),
    ],
    ids=["matching", "filling", "leases"],
)
async def test_a_bid_fails_alone_and_leaves_no_lease(market, pair, plant, owner, name, is_struck):
    buyer, seller = pair
    plant(owner, name, is_struck)
    struck, other = await buyer.bid(priority=1), await buyer.bid()
    await trio.sleep(15)
    assert (buyer.latest(struck).finished, buyer.latest(struck).ending.reason) == (True, "internal")
    assert (buyer.latest(other).state, noted(buyer)) == ("filled", [("bid", "ZeroDivisionError")])
    assert seller.node.listings.free("rtx-4090").cards == 2


async def test_rows_that_cannot_be_read_are_named_and_the_rest_open(market, pair):
    buyer, seller = pair
    lease, bid = await buyer.rent(count=2), await buyer.bid(gpu="B200")
    run = buyer.run_job(10**6)
    await market.until(lambda: buyer.job(run).state == "running")
    spoilt = {("leases", "voucher"): lease.id, ("bids", "text"): bid.id, ("runs", "text"): run.id}
    for machine in pair:
        machine.crash()
        with machine.store.connection as behind_its_back:
            for (table, column), name in spoilt.items():
                behind_its_back.execute(f"UPDATE {table} SET {column} = '{{}}' WHERE id = ?", [name])
        await machine.start()
    assert {name for _, name in buyer.faults.latest} == set(spoilt.values())
    assert (len(buyer.leases()), seller.node.listings.free("rtx-4090").cards) == (2, 0)


async def test_a_change_that_was_committed_but_not_taken_in_stops_the_node(market):
    seller, buyer = await market.add(sells=offer()), await market.add()
    seller.faults.is_fatal = False
    seller.node.journal.watchers.append(lambda *_: 1 / 0)
    await trio.sleep(1)
    with pytest.raises(CannotDo):
        await buyer.rent()
    assert not seller.is_up and "InDoubt" in market.evidence.failures[-1][-1]
    market.evidence.failures.clear()


async def test_a_callers_key_cannot_name_the_intent_of_a_job(market):
    buyer, seller = await market.add(), await market.add()
    await seller.sell_jobs(offer(cards=2), [buyer.key])
    await trio.sleep(1)
    job_id = hashlib.sha256(b"step-1").hexdigest()[:24]
    lease = await buyer.rent(key=f"job {job_id} 0")
    run = buyer.run_job(1000, key="step-1")
    await market.until(lambda: buyer.job(run).finished)
    assert (run.id, buyer.job(run).state, buyer.lease(lease).ended) == (job_id, "completed", False)


async def test_a_job_whose_key_gives_it_the_id_of_a_bid_can_still_be_named(market):
    buyer = await market.add()
    bid = await buyer.bid(key="a", image="job:0")
    run = buyer.run_job(1000, key="bid a")
    assert buyer.node.jobs.find(run.id).id == run.id == bid.id
