"""Whole nodes on real libp2p hosts, many in one process."""

import trio

from gpumarket.lease.agreement import Limits
from gpumarket.market.search.request import Request
from gpumarket.records.errors import CannotDo
from sim.market import offer
from tests.support.hosts import start_host, until


async def star(nursery, leaves):
    centre = await start_host(nursery, with_node=True)
    hosts = [await start_host(nursery, centre, with_node=True) for _ in range(leaves)]
    await until(lambda: all(host.node.sync.caught_up.is_set() for host in hosts))
    return centre, hosts


async def test_twenty_nodes_that_know_one_common_peer_all_receive_every_ask(nursery):
    _, leaves = await star(nursery, 20)
    for leaf in leaves:
        leaf.node.sync._repair_ms += 10**9  # Gossip alone must do it.
        leaf.sell([{**offer(), "id": f"card-{n}"} for n in range(3)])
    await until(lambda: all(leaf.node.book.on_sale == 60 for leaf in leaves))
    assert not any(leaf.counts["gossip_unsent"] for leaf in leaves)


async def test_twenty_buyers_racing_for_one_card_make_one_lease(nursery):
    seller, buyers = await star(nursery, 20)
    seller.sell(offer())
    await until(lambda: all(buyer.node.book.on_sale for buyer in buyers))
    won, lost = [], []

    async def race(buyer):
        try:
            won.append(await buyer.node.buyer.rent(Request(), Limits()))
        except CannotDo as error:
            lost.append(error.code)

    async with trio.open_nursery() as racers:
        for buyer in buyers:
            racers.start_soon(race, buyer)
    assert [lease.state for lease in won] == ["running"]
    assert len(lost) == 19 and "refused" in lost
    assert [lease.id for page in seller.node.history.leases() for lease in page] == [won[0].id]


async def test_a_late_joiner_syncs_a_book_of_several_pages(nursery):
    seller = await start_host(nursery, with_node=True)
    seller.sell([{**offer(), "id": f"card-{n}", "notes": "x" * 2000} for n in range(250)])
    await seller.node.feed.flush(seller.node.light_mode.publish)
    seller.network.gossip.router.mcache.msgs.clear()
    late = await start_host(nursery, seller, with_node=True)
    await late.node.sync.caught_up.wait()
    assert late.node.book.on_sale == 250
    assert late.node.book.digest() == seller.node.book.digest()
