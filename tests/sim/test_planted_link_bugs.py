"""The checker of a group's limits can fail: a bug is planted, and it must be named."""

import trio

from gpumarket.lease.links import Figures
from gpumarket.node.bidding import placer
from gpumarket.node.bidding.link_survey import LinkSurvey
from sim.checks import bids, check
from sim.fakes.fabric import Line
from sim.market import offer, open_market
from sim.run import calm_down
from tests.support.planting import story_tests


async def story():
    async with open_market() as market:
        buyer, *sellers = [await market.add() for _ in range(5)]
        sellers[1].sandbox.no_tun = "it has no TUN device"
        for number, (seller, up_mbps) in enumerate(zip(sellers, (2, 20, 20, 20), strict=True), 1):
            market.fabric.lines[seller.key] = Line(5, up_mbps * 10**6)
            await seller.sell_jobs(offer(usd=str(number)), [buyer.key], credit_window_ms=20_000)
        await trio.sleep(1)
        await buyer.bid(nodes=2, image="job:0", command=["1000"], network=True, min_bandwidth_bps=10**7)
        await trio.sleep(40)
        assert any(lease.paid for lease in buyer.leases())
        await calm_down(market)
        return check(market.evidence)


def swaps_nobody(patch):
    patch.setattr(LinkSurvey, "_blame", lambda _: [])


def looks_one_way(patch):
    patch.setattr(Figures, "bandwidth_bps", property(lambda link: link.out_bps and max(link[2:])))


def takes_any_seller(patch):
    patch.setattr(placer, "_obstacle", lambda *_: None)


BUGS = {
    swaps_nobody: (bids.no_group_starts_beyond_its_limits, "beyond its limits"),
    looks_one_way: (bids.no_group_starts_beyond_its_limits, "beyond its limits"),
    takes_any_seller: (bids.no_group_starts_beyond_its_limits, "insists on a network"),
}

test_with_no_bug_the_story_breaks_no_promise, test_a_planted_bug_is_caught = story_tests(story, BUGS)
