"""Real libp2p hosts inside a benchmark's own process."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio

from gpumarket.client.client import Client
from gpumarket.market.book import BUCKETS
from gpumarket.net.network import Libp2pNetwork, Options, open_network
from gpumarket.node.gossip.sync import MAX_PAGE_ASKS, SYNC_PROTOCOL
from gpumarket.records.keys import Identity
from gpumarket.records.packing import join_list, pack, split_list
from sim.bench.nodes import MARKET


@asynccontextmanager
async def joined(identity: Identity, peers: Sequence[str]) -> AsyncIterator[Libp2pNetwork]:
    """One that listens nowhere, once it gossips with a peer."""
    async with open_network(identity, MARKET, Options(peers), Counter()) as network:
        await network.join(0)
        with trio.fail_after(60):
            while not network.peers():
                await trio.sleep(0.01)
        yield network


def hand_over(source: Client, target: Client) -> None:
    """Bring one node's asks to another, so that the two do not meet."""
    give_asks(target, asks_of(source))


def asks_of(node: Client) -> list[bytes]:
    async def fetch() -> bytes:
        async with joined(Identity(os.urandom(32)), node.status()["addrs"]) as network:
            request = pack({"market": MARKET, "digest": bytes(8 * BUCKETS)})
            return await network.request(network.peers()[0], SYNC_PROTOCOL, request, timeout_ms=10_000)

    return split_list(trio.run(fetch), MAX_PAGE_ASKS)[1:]


def give_asks(node: Client, asks: Sequence[bytes]) -> None:
    async def publish() -> None:
        async with joined(Identity(os.urandom(32)), node.status()["addrs"]) as network:
            await network.publish(join_list(asks))

    trio.run(publish)
