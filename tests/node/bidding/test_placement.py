"""Measuring a group's links before it starts, and choosing sellers by them."""

from dataclasses import replace

import pytest
import trio

from gpumarket.api.views.bids import bid_json
from gpumarket.cli.mcp import results
from gpumarket.client import values
from gpumarket.lease.links import LINK_PROTOCOL
from gpumarket.node.seller import link_server
from gpumarket.records.errors import CannotDo
from sim.checks import check
from sim.fakes.fabric import Line
from sim.market import offer

MBIT = 10**6
JOB = {"image": "job:0", "command": ["600000"]}
NEAR = Line(5, 20 * MBIT, 100 * MBIT)
FAR, SLOW, RELAYED = (
    replace(NEAR, delay_ms=60),
    replace(NEAR, up_bps=2 * MBIT),
    replace(NEAR, is_relayed=True),
)


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


async def sellers_on(market, buyer, *lines, countries=(), no_network=(), cards=1):
    """Each is a little dearer than the last."""
    sellers = [market.machine() for _ in lines]
    for at, (seller, line) in enumerate(zip(sellers, lines, strict=True)):
        market.fabric.lines[seller.key] = replace(line)
        seller.sandbox.no_tun = "it has no TUN device" if at in no_network else None
        place = {"location": {"countries": [countries[at]]}} if countries else {}
        await seller.start()
        await seller.sell_jobs(offer(usd=f"{1 + at / 100:.2f}", cards=cards) | place, [buyer.key])
    await trio.sleep(1)
    return sellers


def ranks_of(buyer, bid, sellers):
    """By rank, which of the sellers has it."""
    keys = [seller.key for seller in sellers]
    return [keys.index(buyer.store.leases.get(each).agreement.seller) for each in buyer.latest(bid).current]


def shown(buyer, bid):
    """As it is read back from the disk."""
    return bid_json(buyer.node, buyer.store.bids.get(bid.id))["placement"]


def warnings_of(buyer, bid):
    return {each["code"]: each["detail"] for each in shown(buyer, bid)["warnings"]}


def cannot_measure(seller):
    del seller.network._stream_handlers[LINK_PROTOCOL]


async def test_a_group_is_shown_its_links_each_way_and_warned_if_they_are_slow(market, buyer):
    sellers = await sellers_on(
        market, buyer, replace(RELAYED, up_bps=8 * MBIT), replace(RELAYED, delay_ms=15)
    )
    began_s = trio.current_time()
    bid = await buyer.bid(nodes=2, now=True, **JOB)
    assert trio.current_time() - began_s < 5
    (link,) = (placement := shown(buyer, bid))["links"]
    sent = [(8 * MBIT, 20 * MBIT)[at] for at in ranks_of(buyer, bid, sellers)]
    assert [link["out_bps"], link["back_bps"]] == pytest.approx(sent, rel=0.05)
    assert link["relayed"] and placement["network"] and placement["latency_ms"] == pytest.approx(40, abs=2)
    assert [*warnings_of(buyer, bid)] == ["slow_links"]
    told = results.bid_json(values.Bid._read(bid_json(buyer.node, bid)))["placement"]
    assert told["relayed_links"] == 1 and "data-parallel" in told["warnings"][0] and "links" not in told


async def test_fast_links_get_no_warning_and_one_large_machine_is_suggested(market, buyer):
    await sellers_on(market, buyer, *[Line(1, 500 * MBIT)] * 2, cards=2)
    bid = await buyer.bid(nodes=2, now=True, **JOB)
    assert len(bid.current) == 2 and not warnings_of(buyer, bid)
    assert shown(buyer, bid)["one_machine"]["usd_per_hour"] == "2.000000"
    await buyer.cancel(bid)
    await trio.sleep(15)
    with pytest.raises(CannotDo, match=r"(?s)fewer than 2 matching sellers.*--count 2 in place of --nodes"):
        await buyer.bid(nodes=2, now=True, max_price="1.00")


@pytest.mark.parametrize("nodes", [2, 3])
@pytest.mark.parametrize(
    ("line", "limit"), [(FAR, {"max_latency_ms": 50}), (SLOW, {"min_bandwidth_bps": 10 * MBIT})]
)
async def test_the_seller_that_spoils_a_link_goes_though_it_is_the_cheapest(
    market, buyer, line, limit, nodes
):
    sellers = await sellers_on(market, buyer, line, *[NEAR] * 4)
    bid = await buyer.bid(nodes=nodes, now=True, **limit)
    assert sorted(ranks_of(buyer, bid, sellers)) == [*range(1, nodes + 1)]
    if nodes > 2:  # With a third, there is no doubt whose fault it is.
        assert len(buyer.leases()) == nodes + 1
    assert not sellers[0].node.live_leases.live() and not any(each.paid for each in sellers[0].leases())


async def test_direct_swaps_one_end_of_a_relayed_link_and_the_next_group_avoids_that_pair(market, buyer):
    sellers = await sellers_on(market, buyer, RELAYED, RELAYED, NEAR)
    for leases in (3, 5):
        bid = await buyer.bid(nodes=2, now=True, direct=True)
        assert sorted(ranks_of(buyer, bid, sellers)) == [0, 2] and len(buyer.leases()) == leases
        await buyer.cancel(bid)
        await trio.sleep(5)


async def test_if_no_group_meets_the_limits_nothing_is_billed_and_the_best_link_is_named(market, buyer):
    sellers = await sellers_on(market, buyer, FAR, NEAR, replace(NEAR, delay_ms=25))
    with pytest.raises(CannotDo, match=r"--max-latency 50ms\. The best .*\n.*: 6. ms, direct") as caught:
        await buyer.bid(nodes=2, now=True, max_latency_ms=50, **JOB)
    assert caught.value.code == "no_match" and not market.evidence.containers
    assert all(lease.ended and not lease.paid for lease in buyer.leases())
    assert not any(seller.node.live_leases.live() for seller in sellers)


async def test_a_standing_bid_says_why_it_waits_seldom_tries_again_and_takes_a_new_seller(market, buyer):
    sellers = await sellers_on(market, buyer, FAR, NEAR)
    bid = await buyer.bid(nodes=2, max_latency_ms=50)
    await trio.sleep(240)
    assert "--max-latency 50ms" in buyer.node.matcher.waiting(bid.id).detail and len(buyer.leases()) == 2
    sellers += await sellers_on(market, buyer, NEAR)
    await market.until(lambda: buyer.latest(bid).state == "filled", 30)
    assert sorted(ranks_of(buyer, bid, sellers)) == [1, 2]


async def test_links_that_share_a_line_are_not_blamed_for_each_others_traffic(market, buyer):
    sellers = await sellers_on(market, buyer, *[NEAR] * 4)
    market.fabric.lines |= dict.fromkeys((seller.key for seller in sellers), replace(NEAR))
    bid = await buyer.bid(nodes=4, now=True, min_bandwidth_bps=17 * MBIT)
    assert len(buyer.leases()) == 4 and shown(buyer, bid)["bandwidth_bps"] >= 17 * MBIT


async def test_a_seller_that_flatters_its_link_is_not_believed(market, buyer, monkeypatch):
    async def flattering(self, wire, test, *args, **more):
        answer = await run(self, wire, test, *args, **more)
        lies = {"latencyUs": 1, "relayed": False, "sentBps": 10**9, "receivedBps": 10**9}
        return lies if test.lease.agreement.seller == sellers[0].key else answer

    run = link_server.LinkServer._run
    monkeypatch.setattr(link_server.LinkServer, "_run", flattering)
    sellers = await sellers_on(market, buyer, replace(RELAYED, up_bps=2 * MBIT), RELAYED)
    placement = shown(buyer, await buyer.bid(nodes=2, now=True))
    assert placement["latency_ms"] >= 20 and placement["bandwidth_bps"] < 3 * MBIT
    assert placement["links"][0]["relayed"]


async def test_a_seller_that_cannot_measure_joins_only_a_group_with_no_limits(market, buyer):
    sellers = await sellers_on(market, buyer, NEAR, NEAR, NEAR)
    cannot_measure(sellers[0])
    bid = await buyer.bid(nodes=3, now=True)
    assert len(shown(buyer, bid)["links"]) == 1 and "unmeasured" in warnings_of(buyer, bid)
    await buyer.cancel(bid)
    await trio.sleep(5)
    with pytest.raises(CannotDo, match=r"took no part in measuring, which release 0\.1\.0 cannot"):
        await buyer.bid(nodes=3, now=True, direct=True)
    assert sorted(ranks_of(buyer, await buyer.bid(nodes=2, now=True, direct=True), sellers)) == [1, 2]


async def test_sellers_that_cannot_reach_each_other_are_a_warning_or_with_limits_a_miss(market, buyer):
    sellers = await sellers_on(market, buyer, NEAR, NEAR, NEAR)
    with market.partition(sellers[:1], sellers[1:]):
        bid = await buyer.bid(nodes=2, now=True, by_price=True)
        assert "could not reach each other" in warnings_of(buyer, bid)["unreachable"]
        await buyer.cancel(bid)
        await trio.sleep(5)
        assert sorted(ranks_of(buyer, await buyer.bid(nodes=2, now=True, direct=True), sellers)) == [1, 2]


@pytest.mark.parametrize(
    ("order", "chosen", "has_network", "is_warned"),
    [
        ({}, [1, 2], True, False),
        ({"by_price": True}, [0, 1], False, True),
        ({"network": False}, [0, 1], False, False),
        ({"network": True, "by_price": True}, [1, 2], True, False),
        ({"nodes": 3}, [0, 1, 2], False, True),
    ],
)
async def test_sellers_that_give_the_network_are_preferred(
    market, buyer, order, chosen, has_network, is_warned
):
    sellers = await sellers_on(market, buyer, NEAR, NEAR, NEAR, no_network=[0])
    bid = await buyer.bid(now=True, **{"nodes": 2, **JOB, **order})
    ranks = ranks_of(buyer, bid, sellers)
    assert sorted(ranks) == chosen and shown(buyer, bid)["network"] == has_network
    warning = warnings_of(buyer, bid).get("no_network")
    assert f"the seller of rank {ranks.index(0)} cannot" in warning if is_warned else warning is None


async def test_insisting_on_the_network_says_why_it_misses_and_reserves_nothing(market, buyer):
    await sellers_on(market, buyer, NEAR, NEAR, no_network=[0])
    with pytest.raises(CannotDo, match=r"--network\.\n  1 matching seller cannot give a network"):
        await buyer.bid(nodes=2, now=True, network=True, **JOB)
    assert not buyer.leases()


@pytest.mark.parametrize(("order", "chosen"), [({}, [1, 2]), ({"by_price": True}, [0, 1])])
async def test_sellers_of_one_country_are_preferred(market, buyer, order, chosen):
    sellers = await sellers_on(market, buyer, NEAR, NEAR, NEAR, countries=["AU", "DE", "DE"])
    assert sorted(ranks_of(buyer, await buyer.bid(nodes=2, now=True, **order), sellers)) == chosen


async def test_a_link_that_was_found_slow_is_avoided_for_an_hour(market, buyer):
    sellers = await sellers_on(market, buyer, NEAR, NEAR, NEAR)
    market.fabric.detours_ms[frozenset(seller.key for seller in sellers[:2])] = 100
    for chosen, pause_s in (([0, 1], 5), ([0, 2], 3600), ([0, 1], 0)):
        bid = await buyer.bid(nodes=2, now=True)
        assert sorted(ranks_of(buyer, bid, sellers)) == chosen
        await buyer.cancel(bid)
        await trio.sleep(pause_s)


async def test_a_new_rank_is_measured_against_those_that_run_and_only_it_is_swapped(market, buyer):
    sellers = await sellers_on(market, buyer, NEAR, NEAR, NEAR, FAR, replace(NEAR, delay_ms=15))
    bid = await buyer.bid(nodes=3, now=True, max_latency_ms=50, replace_ms=60_000, **JOB)
    await trio.sleep(15)
    first, lost, last = ranks_of(buyer, bid, sellers)
    sellers[lost].unsell()
    await sellers[lost].release(sellers[lost].leases()[0])
    await market.until(lambda: sellers[4].sandbox.containers, 60)
    assert ranks_of(buyer, bid, sellers) == [first, 4, last] and len(buyer.leases()) == 5
    latencies = {tuple(link["ranks"]): link["latency_ms"] for link in shown(buyer, bid)["links"]}
    assert latencies == pytest.approx({(0, 1): 40, (0, 2): 20, (1, 2): 40}, abs=2)
    assert check(market.evidence) == []


async def test_32_sellers_stay_reserved_while_all_links_are_pinged_and_a_sample_is_timed(market, buyer):
    line = Line(10, 2 * MBIT)
    sellers = await sellers_on(market, buyer, replace(line, up_bps=MBIT // 2), *[line] * 32)
    began_s = trio.current_time()
    bid = await buyer.bid(nodes=32, now=True, min_bandwidth_bps=MBIT)
    assert 10 < trio.current_time() - began_s < 90
    assert sorted(ranks_of(buyer, bid, sellers)) == [*range(1, 33)] and len(buyer.leases()) == 33
    links = shown(buyer, bid)["links"]
    timed = [link for link in links if link["out_bps"]]
    assert len(links) == 496 and len(timed) < 80 and len({r for link in timed for r in link["ranks"]}) == 32
