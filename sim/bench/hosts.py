"""Real libp2p hosts inside a benchmark's own process."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio

from gpumarket.net.network import Libp2pNetwork, Options, open_network
from gpumarket.records.keys import Identity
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
