"""A group that loses a rank: all start again, or the others run on while it is replaced."""

import pytest
import trio

from gpumarket.lease.jobs.job import Cause
from gpumarket.lease.jobs.trees import Attachments
from gpumarket.records.errors import CannotDo
from sim.checks import check
from sim.fakes.clock import true_ms
from sim.market import offer, open_market
from sim.run import calm_down

SAVES = {"SAVES_EVERY_MS": "8000", "GOOD_SAVES": "1000"}


async def sellers_of(market, buyer, count):
    sellers = [await market.add() for _ in range(count)]
    for number, seller in enumerate(sellers, 1):
        await seller.sell_jobs(offer(usd=f"{3.6 * number:.1f}"), [buyer.key])
    await trio.sleep(1)
    return sellers


async def start(market, buyer, work_ms=600_000, nodes=3, **order):
    bid = await buyer.bid(nodes=nodes, image="job:0", command=[str(work_ms)], **{"now": True, **order})
    await market.until(lambda: buyer.latest(bid).state == "filled")
    await trio.sleep(20)
    return buyer.latest(bid)


def seller_of(market, buyer, bid, rank):
    key = buyer.store.leases.get(buyer.latest(bid).current[rank]).agreement.seller
    return next(machine for machine in market.machines if machine.key == key)


async def reclaim(seller):
    seller.unsell()
    await seller.release(seller.node.live_leases.live()[0])


def jobs_of(buyer, bid):
    return [buyer.node.jobs.find(job) for job in bid.jobs]


async def finished(market, buyer, bid):
    await market.until(lambda: not buyer.store.runs.unfinished(), 7200)
    return [(job.state, len(job.leases)) for job in jobs_of(buyer, bid)]


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


@pytest.mark.parametrize("how", ["reclaimed", "loses power"])
async def test_the_others_run_on_and_hear_of_the_new_rank(market, buyer, how):
    *_, spare = await sellers_of(market, buyer, 4)
    bid = await start(market, buyer, 300_000, replace_ms=60_000)
    lost = seller_of(market, buyer, bid, 1)
    await reclaim(lost) if how == "reclaimed" else lost.reboot()
    await market.until(lambda: spare.sandbox.containers)
    await trio.sleep(2)
    now = buyer.latest(bid)
    assert (now.current[0], now.current[2], now.gaps) == (bid.current[0], bid.current[2], ())
    for rank in range(3):
        (group,) = [job.spec.group for job in seller_of(market, buyer, bid, rank).store.hosted.all()]
        assert (group.rank, group.members[1].seller, group.has_network) == (rank, spare.key, True)
    assert await finished(market, buyer, bid) == [("completed", 1), ("cancelled", 2), ("completed", 1)]
    assert buyer.latest(bid).ending.reason == "completed"


@pytest.mark.parametrize(
    ("words", "order", "is_told"),
    [("torchrun", {}, True), ("torchrun --standalone", {}, False), ("torchrun", {"network": True}, False)],
)
async def test_a_buyer_that_did_not_ask_for_one_training_is_told_of_it(market, buyer, words, order, is_told):
    await sellers_of(market, buyer, 2)
    bid = await buyer.bid(nodes=2, image="job:0", command=["1000", *words.split()], now=True, **order)
    await finished(market, buyer, bid)
    told = [sum("one training" in each.detail for each in job.events) for job in jobs_of(buyer, bid)]
    assert told == [is_told, 0]


async def test_the_wait_for_a_replacement_and_its_cost_are_bounded(market, buyer):
    await sellers_of(market, buyer, 2)
    bid = await start(market, buyer, nodes=2, replace_ms=60_000)
    await reclaim(seller_of(market, buyer, bid, 1))
    await finished(market, buyer, bid)
    leader, lost = jobs_of(buyer, bid)
    assert (leader.status.cause, leader.status.detail) == (
        "group",
        "rank 1 was lost, and not replaced in 1m.",
    )
    kept, gone = map(buyer.store.leases.get, bid.current)
    assert 59_000 < kept.billed_ms - gone.billed_ms < 75_000
    assert any(
        f"costs at most ${kept.agreement.value(60_000) / 1e6:.2f}" in each.detail for each in lost.events
    )


async def test_a_replacement_that_stalls_is_replaced_in_turn(market, buyer):
    *_, staller, spare = await sellers_of(market, buyer, 4)
    staller.sandbox.is_stuck = lambda: True
    bid = await start(market, buyer, nodes=2, replace_ms=60_000)
    await reclaim(seller_of(market, buyer, bid, 1))
    await market.until(lambda: spare.sandbox.containers, 60)
    assert buyer.latest(bid).current[0] == bid.current[0]


async def test_all_start_again_when_rank_0_is_lost(market, buyer):
    await sellers_of(market, buyer, 3)
    bid = await start(market, buyer, 60_000, nodes=2, replace_ms=60_000)
    await reclaim(seller_of(market, buyer, bid, 0))
    assert await finished(market, buyer, bid) == [("completed", 2)] * 2


@pytest.mark.parametrize("how", ["reclaimed", "loses power", None])
async def test_a_rank_that_fails_because_another_is_gone_is_retried_whichever_is_heard_first(
    market, buyer, how
):
    await sellers_of(market, buyer, 3)
    bid = await start(market, buyer, 60_000, nodes=2, keep=True)
    first, other = (seller_of(market, buyer, bid, rank) for rank in (0, 1))
    if how:
        await reclaim(other) if how == "reclaimed" else other.reboot()
    first.sandbox.crash(bid.current[0])
    states = await finished(market, buyer, bid)
    assert states == ([("completed", 2)] * 2 if how else [("failed", 1)] * 2)


@pytest.mark.parametrize("order", [{}, {"now": False, "wait_ms": 10_000, "expires_in_ms": 10_000}])
async def test_a_group_that_starts_again_waits_an_hour_for_its_machines(market, buyer, order):
    await sellers_of(market, buyer, 2)
    bid = await start(market, buyer, nodes=2, keep=True, **order)
    await reclaim(seller_of(market, buyer, bid, 1))
    await trio.sleep(30)
    again = buyer.latest(bid)
    assert again.is_resting and 3_560_000 < again.expires_ms - buyer.clock.now_ms() < 3_600_000


@pytest.mark.parametrize(
    ("order", "is_shared"),
    [
        ({"env": {"TALKS": "1"}}, True),
        ({"network": True}, True),
        ({"env": {"TALKS": "1"}, "ports": [80]}, False),
        ({}, False),
    ],
)
async def test_a_rank_that_saves_nothing_gets_rank_0s_newest_checkpoint_if_they_work_together(
    market, buyer, order, is_shared
):
    await sellers_of(market, buyer, 4)
    env = SAVES | {"SAVING_RANK": "0"} | order.get("env", {})
    bid = await start(market, buyer, nodes=2, keep=True, **order | {"env": env})
    for starts in (2, 3):
        await reclaim(seller_of(market, buyer, bid, 1))
        await market.until(lambda starts=starts: buyer.latest(bid).starts == starts)
        saves = [
            seller_of(market, buyer, bid, rank).sandbox.restored.get(lease)
            for rank, lease in enumerate(buyer.latest(bid).current)
        ]
        assert saves[0] >= 3 * (starts - 1) and saves[1] == (saves[0] if is_shared else None)
        await trio.sleep(20)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_buyer_that_dies_at_any_commit_replaces_the_rank_once(moment):
    async def story(skip):
        async with open_market() as market:
            buyer = await market.add("buyer")
            await sellers_of(market, buyer, 3)
            bid = await start(market, buyer, nodes=2, replace_ms=120_000)
            buyer.crash_at_commit(moment, skip)
            await reclaim(seller_of(market, buyer, bid, 1))
            for _ in range(45):
                await trio.sleep(1)
                await buyer.start()
            now = buyer.latest(bid)
            (group,) = [job.spec.group for job in seller_of(market, buyer, bid, 0).store.hosted.all()]
            assert now.current[0] == bid.current[0] and not now.gaps
            assert group.members[1].lease == now.current[1] != bid.current[1]
            await calm_down(market)
            assert check(market.evidence) == []

    for skip in range(0, 16, 4):
        trio.run(story, skip + (moment == "after"))


def running(buyer, bid):
    return [not buyer.store.leases.get(lease).ended for lease in bid.current]


async def test_a_group_that_has_lost_its_secrets_and_a_rank_leaves_no_lease_running(market, buyer):
    await sellers_of(market, buyer, 3)
    order = {"nodes": 3, "image": "job:0", "command": ["36000000"], "now": True, "replace_ms": 60_000}
    attached = Attachments(secrets={"TOKEN": "x"})
    bid = buyer.node.bids.place({**order, "secrets": {"TOKEN": ""}}, attached=attached)
    market.evidence.bids[buyer.key, bid.id] = order
    await market.until(lambda: buyer.latest(bid).state == "filled")
    await trio.sleep(20)
    bid = buyer.latest(bid)
    buyer.crash()
    await trio.sleep(1)
    await buyer.start()
    await trio.sleep(10)
    assert running(buyer, bid) == [True] * 3
    await reclaim(seller_of(market, buyer, bid, 1))
    await trio.sleep(20)
    await buyer.node.bids.cancel(bid)
    await trio.sleep(60)
    assert running(buyer, bid) == [False] * 3, buyer.latest(bid).ending


async def test_one_seller_that_cannot_pull_the_image_does_not_end_the_ranks_that_run_it(market, buyer):
    *_, bad, spare = await sellers_of(market, buyer, 4)

    async def pull(*_):
        raise CannotDo(Cause.IMAGE, "toomanyrequests: You have reached your pull rate limit.")

    bad.sandbox.pull = pull
    bid = await start(market, buyer, nodes=2, replace_ms=600_000)
    await reclaim(seller_of(market, buyer, bid, 1))
    await trio.sleep(90)
    assert buyer.latest(bid).ending is None
    assert spare.sandbox.containers


async def test_a_survivor_that_crashes_just_after_the_replacement_starts_is_retried(market, buyer):
    *_, spare = await sellers_of(market, buyer, 3)
    bid = await start(market, buyer, 120_000, nodes=2, replace_ms=600_000)
    leader = seller_of(market, buyer, bid, 0)
    await reclaim(seller_of(market, buyer, bid, 1))
    await market.until(lambda: spare.sandbox.containers)
    await trio.sleep(3)
    leader.sandbox.crash(bid.current[0])
    await trio.sleep(60)
    assert not buyer.latest(bid).finished, buyer.latest(bid).ending


async def test_cancel_with_leave_lets_the_ranks_run_while_one_is_missing(market, buyer):
    await sellers_of(market, buyer, 3)
    bid = await start(market, buyer, replace_ms=60_000)
    await reclaim(seller_of(market, buyer, bid, 1))
    await trio.sleep(20)
    await buyer.node.bids.cancel(bid, leave=True)
    await trio.sleep(120)
    assert running(buyer, bid) == [True, False, True], buyer.latest(bid).ending


@pytest.mark.parametrize(("limits", "second"), [({}, "reclaimed"), ({"max_latency_ms": 500}, "loses power")])
async def test_two_ranks_lost_at_once_are_both_replaced(market, buyer, limits, second):
    await sellers_of(market, buyer, 5)
    bid = await start(market, buyer, 3_000_000, replace_ms=120_000, **limits)
    one, two = (seller_of(market, buyer, bid, rank) for rank in (1, 2))
    await reclaim(two) if second == "reclaimed" else two.reboot()
    await reclaim(one)
    await trio.sleep(170)
    now = buyer.latest(bid)
    assert (now.ending, now.gaps) == (None, ()) and running(buyer, now) == [True] * 3


async def test_a_replacement_ends_with_the_groups_term(market, buyer):
    await sellers_of(market, buyer, 3)
    bid = await start(market, buyer, 3_000_000, nodes=2, replace_ms=60_000, term_ms=200_000)
    await trio.sleep(100)
    await reclaim(seller_of(market, buyer, bid, 1))
    await trio.sleep(120)
    assert buyer.latest(bid).finished


async def test_a_rank_is_replaced_within_a_quota_of_exactly_the_group(market, buyer):
    await sellers_of(market, buyer, 3)
    buyer.add_token("t", max_cards=2)
    bid = await start(market, buyer, nodes=2, replace_ms=120_000, token="t")
    seller_of(market, buyer, bid, 1).reboot()
    await trio.sleep(240)
    assert buyer.latest(bid).ending is None


async def test_rank_0_that_completed_is_not_run_again_for_a_worker_that_exits_with_it(market, buyer):
    await sellers_of(market, buyer, 3)
    bid = await start(market, buyer, 100_000, replace_ms=600_000)
    leader, worker = (seller_of(market, buyer, bid, rank) for rank in (0, 2))
    await reclaim(seller_of(market, buyer, bid, 1))
    done = leader.sandbox.containers[bid.current[0]]
    await market.until(lambda: leader.store.leases.get(bid.current[0]).served_ms > 60_000)
    done.done_ms = done.end_ms = true_ms()
    leader.crash()  # Its node is back in 3 s, so the worker is heard first.
    worker.sandbox.crash(bid.current[2])
    await trio.sleep(3)
    await leader.start()
    await trio.sleep(60)
    assert jobs_of(buyer, bid)[0].state == "completed", buyer.latest(bid).state
