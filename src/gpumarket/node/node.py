"""A node: the feed, the seller and the buyer under one nursery."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.node.buyer import Buyer
from gpumarket.node.feed import Feed
from gpumarket.node.journal import Journal
from gpumarket.node.price_history import record_prices
from gpumarket.node.seller import Seller
from gpumarket.node.serving import Serving
from gpumarket.node.sync import SYNC_PROTOCOL, Sync
from gpumarket.node.world import World
from gpumarket.records.errors import BadInput, CannotDo, quoted


class Node:
    def __init__(self, world: World, nursery: trio.Nursery) -> None:
        self.world = world
        self.feed = Feed(world)
        self.book = self.feed.book
        self.sync = Sync(world, self.feed)
        self.journal = Journal(world)
        self.serving = Serving(world, self.feed, self.journal)
        self.listings = self.serving.listings
        self.buyer = Buyer(world, self.feed, self.journal, nursery)
        world.network.receive(self.feed.judge, self.sync.on_join)
        world.network.serve(SYNC_PROTOCOL, self.sync.answer)
        world.network.serve(LEASE_PROTOCOL, Seller(world, self.serving, self.journal).answer)
        outboxes = [outbox.run for outbox in self.journal.outboxes]
        for run in (
            self.feed.run,
            self.sync.run,
            self.serving.run,
            self.listings.run,
            self.buyer.run,
            *outboxes,
        ):
            nursery.start_soon(run)
        nursery.start_soon(record_prices, world, self.book)

    def lease(self, prefix: str) -> Lease:
        """The lease whose id starts with this, with or without "sha256:"."""
        digits = prefix.strip().lower().removeprefix("sha256:")
        if not re.fullmatch("[0-9a-f]{1,64}", digits):
            raise BadInput(f"{quoted(prefix)} is not a lease's id. `gpumarket leases` lists them.")
        found = self.world.store.leases.starting_with(f"sha256:{digits}")
        if not found:
            raise CannotDo(
                "not_found", f"no lease starts with {quoted(prefix)}. `gpumarket leases` lists them."
            )
        if len(found) > 1:
            raise BadInput(
                f"several leases start with {quoted(prefix)}. Give more of the id.", "ambiguous_id"
            )
        return found[0]

    async def release(self, lease: Lease) -> Lease:
        """End a lease from this side: a buyer lets go, and a seller takes its cards back."""
        if lease.role is Role.BUYER:
            return await self.buyer.release(lease)
        return self.serving.end(self.serving.find(lease.id) or lease, Reason.RECLAIMED)

    async def wind_down(self) -> None:
        """Withdraw the asks and save the meters. Leases stay open, to go on when the node is back."""
        self.serving.tick()
        self.listings.close()
        await self.feed.flush()


@asynccontextmanager
async def open_node(world: World) -> AsyncIterator[Node]:
    async with trio.open_nursery() as nursery:
        yield Node(world, nursery)
        nursery.cancel_scope.cancel()
