import pytest
import trio

from gpumarket.lease.end import Reason
from gpumarket.lease.serving import ENDS, Serving
from gpumarket.records.errors import BadInput, CannotDo
from sim.market import offer


def running(machine):
    return [lease for lease in machine.leases() if lease.state == "running"]


async def filled(market, machine, bid, starts=1):
    await market.until(lambda: machine.latest(bid).starts == starts)
    return [machine.store.leases.get(each) for each in machine.latest(bid).current]


async def test_a_bid_rests_until_an_ask_is_cheap_enough(market, seller, buyer):
    bid = await buyer.bid(max_price="1")
    await trio.sleep(100)
    assert buyer.latest(bid).state == "open" and not buyer.leases()
    seller.sell(offer(usd="1"))
    await trio.sleep(1)
    assert buyer.latest(bid).state == "filled"
    assert [lease.agreement.rate for lease in running(buyer)] == [10**6]


async def test_a_bid_outlives_a_crash_and_a_key_places_it_once(market, seller, buyer):
    bid = await buyer.bid(key="k", gpu="H100")
    buyer.crash()
    await market.add(sells=offer("H100"))
    await buyer.start()
    assert (await buyer.bid(key="k", gpu="H100")).id == bid.id
    with pytest.raises(BadInput, match="another bid"):
        await buyer.bid(key="k", gpu="A100")
    assert len(await filled(market, buyer, bid)) == len(buyer.leases()) == 1


async def test_a_bid_expires_and_then_rents_nothing(market, seller, buyer):
    bid = await buyer.bid(max_price="1", expires_in_ms=5000)
    await trio.sleep(5.1)
    assert buyer.latest(bid).state == "expired"
    seller.sell(offer(usd="1"))
    await trio.sleep(60)
    assert not buyer.leases()
    with pytest.raises(CannotDo, match="expired"):
        buyer.change_bid(bid, max_price="9")


async def test_a_raised_price_fills_it_and_cancelling_ends_its_lease(market, seller, buyer):
    bid = await buyer.bid(max_price="1")
    buyer.change_bid(bid, max_price="4")
    await filled(market, buyer, bid)
    over = await buyer.cancel(bid)
    assert (over.state, over.finished, running(buyer)) == ("cancelled", True, [])


async def test_cancelling_can_leave_the_lease_which_is_then_not_replaced(market, seller, buyer):
    bid = await buyer.bid(keep=True)
    (lease,) = await filled(market, buyer, bid)
    await buyer.cancel(bid, leave=True)
    await trio.sleep(30)
    assert running(buyer)
    await seller.release(lease)
    await trio.sleep(60)
    assert buyer.latest(bid).finished and len(buyer.leases()) == 1


async def test_bids_are_served_by_priority_then_price_then_age(market):
    buyer = await market.add()
    orders = [{"max_price": "5"}, {"max_price": "5"}, {"max_price": "6"}, {"max_price": "4", "priority": 1}]
    bids = [await buyer.bid(term_ms=3000, **order) for order in orders]
    await market.add(sells=offer(usd="3.6"))
    await market.until(lambda: all(buyer.latest(bid).finished for bid in bids))
    served = [lease.sponsor.bid for lease in buyer.leases()]
    assert served == [bids[n].id for n in (3, 2, 0, 1)]


async def test_small_bids_do_not_starve_a_large_one(market):
    buyer = await market.add()
    await market.add(sells=offer(usd="1", cards=4))
    for n in range(4):
        await buyer.bid(max_price="1", term_ms=10_000 * (n + 1))
    await trio.sleep(3)
    large = await buyer.bid(count=4, max_price="4", term_ms=5000)
    small = [await buyer.bid(max_price="1", term_ms=60_000) for _ in range(8)]
    await trio.sleep(25)
    assert buyer.node.matcher.waiting(small[0].id).reason == "yielding"
    await filled(market, buyer, large)
    assert not any(buyer.latest(bid).starts for bid in small)
    await filled(market, buyer, small[-1])


async def test_a_large_bid_that_nobody_can_fill_holds_nothing_up(market, seller, buyer):
    await buyer.bid(count=8, priority=9)
    await buyer.bid(nodes=3, priority=9)
    for _ in range(2):
        await filled(market, buyer, await buyer.bid(term_ms=2000))


@pytest.mark.parametrize("how", ["reclaimed", "lost"])
async def test_keep_replaces_a_lease_within_one_term(market, seller, buyer, how):
    spare = await market.add(peers=[buyer], sells=offer(usd="7.2"))
    bid = await buyer.bid(keep=True, term_ms=300_000)
    (first,) = await filled(market, buyer, bid)
    await trio.sleep(30)
    seller.unsell()
    await seller.release(first) if how == "reclaimed" else seller.crash()
    (second,) = await filled(market, buyer, bid, starts=2)
    assert second.agreement.seller == spare.key
    await market.until(lambda: buyer.latest(bid).finished)
    assert buyer.latest(bid).ending.reason == "term"
    assert sum(lease.billed_ms for lease in buyer.leases()) <= 300_000


async def test_keep_does_not_replace_a_lease_that_its_user_released(market, seller, buyer):
    bid = await buyer.bid(keep=True)
    await buyer.release(*await filled(market, buyer, bid))
    await trio.sleep(60)
    assert buyer.latest(bid).finished and len(buyer.leases()) == 1


async def test_a_silent_seller_is_tried_ever_more_rarely(market, seller, buyer):
    with market.partition([buyer], [seller]):
        bid = await buyer.bid()
        await trio.sleep(120)
        assert 2 <= len(buyer.leases()) <= 8
    await filled(market, buyer, bid)


async def test_a_bid_carries_a_job_across_a_reclaim(market):
    buyer, first, second = [await market.add() for _ in range(3)]
    bid = await buyer.bid(image="job:1000", command=["30000"], keep=True)
    await trio.sleep(20)
    for seller, usd in ((first, "1"), (second, "2")):
        await seller.sell_jobs(offer(usd=usd), [buyer.key])
        await trio.sleep(5)
    first.unsell()
    await first.release(first.leases()[0])
    await market.until(lambda: buyer.latest(bid).finished and not buyer.store.runs.unfinished())
    run = buyer.node.jobs.find(bid.id)
    assert (run.state, len(run.leases), buyer.latest(bid).ending.reason) == ("completed", 2, "completed")


async def test_a_mistyped_image_is_not_tried_for_ever(market):
    buyer, seller = await market.add(), await market.add()
    await seller.sell_jobs(offer(), [buyer.key])
    bid = await buyer.bid(image="job:typo", keep=True)
    await market.until(lambda: not buyer.store.runs.unfinished())
    assert buyer.latest(bid).ending.reason == buyer.node.jobs.find(bid.id).status.cause == "image"
    assert len(buyer.leases()) == 1


async def test_a_job_that_waits_ends_with_its_bid_and_the_other_way_round(market, buyer):
    expiring = await buyer.bid(image="job:0", expires_in_ms=1000)
    stopped = await buyer.bid(image="job:0")
    await buyer.node.jobs.cancel(buyer.node.jobs.find(stopped.id))
    await trio.sleep(2)
    assert buyer.node.jobs.find(expiring.id).status.cause == "expired"
    assert buyer.latest(stopped).state == buyer.node.jobs.find(stopped.id).state == "cancelled"


async def test_a_large_bid_is_not_overtaken_while_a_released_card_is_on_its_way_back(market):
    buyer = await market.add()
    await market.add(sells=offer(usd="1", cards=2))
    held = await buyer.rent()
    large, small = await buyer.bid(count=2), await buyer.bid(priority=-1)
    await trio.sleep(5)
    await buyer.release(held)
    await trio.sleep(5)
    assert (buyer.latest(large).state, buyer.latest(small).state) == ("filled", "open")


async def test_a_large_bid_that_was_once_refused_is_not_starved(market):
    buyer, seller = await market.add(), await market.add(sells=offer(usd="1", cards=2))
    with market.partition([buyer], [seller]):
        large = await buyer.bid(count=2)
        await market.until(lambda: buyer.node.matcher.waiting(large.id))
    await buyer.rent()
    await trio.sleep(340)
    small = await buyer.bid(priority=-1)
    await trio.sleep(5)
    assert (buyer.latest(large).state, buyer.latest(small).state) == ("open", "open")


async def test_a_bid_that_expires_while_it_reserves_rents_nothing(market, seller, buyer):
    with market.partition([buyer], [seller]):
        bid = await buyer.bid(expires_in_ms=500)
        await trio.sleep(1)
    await trio.sleep(60)
    assert buyer.latest(bid).state == "expired" and not any(lease.started_ms for lease in buyer.leases())


async def test_a_seller_that_ends_each_lease_at_once_as_unpaid_is_tried_ever_more_rarely(
    market, seller, buyer, monkeypatch
):
    monkeypatch.setitem(ENDS, Serving.METERED, lambda *_: Reason.UNPAID)
    await buyer.bid(keep=True)
    await trio.sleep(100)
    assert 2 <= len(buyer.leases()) <= 8


async def test_a_token_cannot_take_all_of_a_nodes_bids(market, buyer, monkeypatch):
    monkeypatch.setattr("gpumarket.node.bidding.bids.MAX_BIDS_OF_A_TOKEN", 1)
    buyer.add_token("agent")
    await buyer.bid(gpu="H100", token="agent")
    with pytest.raises(CannotDo, match="a token may have 1"):
        await buyer.bid(gpu="H100", token="agent")
    assert (await buyer.bid(gpu="H100")).state == "open"


async def test_a_tokens_priority_counts_for_no_more_than_it_may_have(market, buyer):
    buyer.add_token("agent")
    owners = await buyer.bid(gpu="H100", priority=1)
    agents = await buyer.bid(gpu="H100", priority=1000, token="agent")
    await market.add(sells=offer("H100"))
    await trio.sleep(5)
    assert [buyer.latest(bid).state for bid in (owners, agents)] == ["filled", "open"]


async def test_small_bids_do_not_keep_their_tokens_quota_from_a_large_one_ahead_of_them(market, buyer):
    await market.add(sells=[offer("H100", cards=2), offer("A10", cards=2)])
    buyer.add_token("agent", max_cards=2)
    first = [await buyer.bid(gpu="A10", token="agent", term_ms=term_ms) for term_ms in (10_000, 25_000)]
    await filled(market, buyer, first[1])
    large = await buyer.bid(gpu="H100", count=2, token="agent", term_ms=10_000)
    small = [await buyer.bid(gpu="A10", token="agent", term_ms=20_000) for _ in range(6)]
    await filled(market, buyer, large)
    assert not any(buyer.latest(bid).starts for bid in small)
    await filled(market, buyer, small[-1])


async def test_a_bid_that_can_never_fit_its_quota_holds_up_no_other(market, buyer):
    await market.add(sells=offer("H100", cards=4))
    buyer.add_token("agent", max_cards=2)
    await buyer.bid(gpu="H100", count=4, token="agent")
    await trio.sleep(1)
    assert await filled(market, buyer, await buyer.bid(gpu="4090", token="agent"))


async def test_a_token_is_not_told_the_figures_of_the_daily_budget(seller, buyer):
    buyer.add_token("agent")
    buyer.set_daily("0")
    with pytest.raises(CannotDo, match=r"^the node's daily budget has too little left\.$"):
        await buyer.bid(token="agent", now=True)
