"""A node: the feed, the seller and the buyer under one nursery."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain

import trio

from gpumarket.lease.end import Reason
from gpumarket.lease.job import JOB_PROTOCOL, STREAM_PROTOCOL
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.lease.token import Token
from gpumarket.market.membership import MEMBERS_PROTOCOL
from gpumarket.node.acquaintances import Acquaintances
from gpumarket.node.bids import Bids
from gpumarket.node.buyer import Buyer
from gpumarket.node.carrier import CARRY_PROTOCOL, Carrier
from gpumarket.node.crew import Crew
from gpumarket.node.feed import Feed
from gpumarket.node.following import Following
from gpumarket.node.hoarding import Hoarding
from gpumarket.node.hosting import Hosting
from gpumarket.node.job_offers import JobOffers
from gpumarket.node.journal import Journal
from gpumarket.node.live_bids import LiveBids
from gpumarket.node.matcher import Matcher
from gpumarket.node.membership import Belonging
from gpumarket.node.operator import Operator
from gpumarket.node.payer import RELEASE_WAIT_MS
from gpumarket.node.prefixes import digits_of, only
from gpumarket.node.price_history import record_prices
from gpumarket.node.pricer import Pricer
from gpumarket.node.redeemer import Redeemer
from gpumarket.node.runs import Runs
from gpumarket.node.seller import Seller
from gpumarket.node.selling import Selling
from gpumarket.node.serving import Serving
from gpumarket.node.shares import Shares
from gpumarket.node.shortlist import Shortlist
from gpumarket.node.speed import SPEED_PROTOCOL, SpeedServer
from gpumarket.node.standings import Standings
from gpumarket.node.steward import Steward
from gpumarket.node.sync import SYNC_PROTOCOL, Sync
from gpumarket.node.tending import Tending
from gpumarket.node.tokens import Tokens
from gpumarket.node.wallet import Wallet
from gpumarket.node.world import World
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.keys import KEY_PREFIX

log = logging.getLogger(__name__)


class Node:
    def __init__(self, world: World, nursery: trio.Nursery) -> None:
        self.world = world
        self.feed = Feed(world)
        self.book = self.feed.book
        known = Acquaintances(world)
        self.sync = Sync(world, self.feed, known.knows)
        self.wallet = Wallet(world)
        self.standings = Standings(world)
        self.shortlist = Shortlist(world, self.book, self.standings)
        self.redeemer = Redeemer(world)
        self.journal = Journal(world)
        self.serving = Serving(world, self.feed, self.journal)
        self.redeemer.on_cover = self.serving.cover
        self.listings = self.serving.listings
        self.buyer = Buyer(world, self.feed, self.journal, self.shortlist, nursery)
        bids = LiveBids(world.store)
        self.steward = Steward(world, self.serving)
        self.belonging: Belonging | None = None
        self.operator: Operator | None = None
        shares = self._keep_private(world.operator, nursery) if world.operator else None
        hoarding = Hoarding(world, self.serving, known.knows)
        seller = Seller(
            world,
            self.serving,
            self.journal,
            self.redeemer,
            self.standings,
            self.steward.gauges_of,
            hoarding,
            shares,
        )
        self.following = Following(
            world, self.feed, self.sync, self.listings, lambda: bool(bids or self.buyer.live())
        )
        self.shortlist.wake = self.following.wake
        known.is_vouched_for = self._is_vouched_for
        self.book.is_known = self.buyer.is_known = known.knows
        self.journal.watchers += [known.notice, hoarding.notice]
        world.network.favour(known.deals_with)
        world.network.watch_addrs(self.listings.touch_all)
        world.network.serve(CARRY_PROTOCOL, Carrier(world, self.feed, self.following.stays).answer)
        self.runs = Runs(world, self.feed, self.buyer, Crew(world, self.feed, self.buyer, bids), nursery)
        self.bids = Bids(world, bids, self.runs)
        self.matcher = Matcher(world, self.book, self.shortlist, self.journal, self.buyer, bids)
        self.buyer.on_review = self.matcher.review
        self.tokens = Tokens(world, self.buyer, self.bids, self.runs, nursery)
        self.journal.watchers.append(self.tokens.notice)
        self.job_offers = JobOffers(world, self.listings)
        pricer = Pricer(world, self.book, self.listings)
        self.selling = Selling(world, self.listings, self.job_offers, pricer, self.steward)
        self.journal.watchers += [self.redeemer.notice, self.runs.notice, self.steward.notice]
        self.hosting = (
            Hosting(world, world.sandbox, self.serving, hoarding, self.book.addrs_of, nursery)
            if world.sandbox
            else None
        )
        if self.hosting:
            self.journal.watchers.append(self.hosting.notice)
            world.network.serve(JOB_PROTOCOL, self.hosting.answer)
            world.network.serve_streams(STREAM_PROTOCOL, self.hosting.serve_stream)
        world.network.receive(self.feed.judge, self.sync.on_join)
        world.network.serve(SYNC_PROTOCOL, self.sync.answer)
        world.network.serve_streams(SPEED_PROTOCOL, SpeedServer(world).serve)
        world.network.serve(LEASE_PROTOCOL, seller.answer)
        outboxes = [outbox.run for outbox in self.journal.outboxes]
        for run in (
            self.feed.run,
            self.sync.run,
            self.following.run,
            self.serving.run,
            self.listings.run,
            self.buyer.run,
            self.matcher.run,
            Tending(world, self.journal, self.buyer, bids).run,
            self.redeemer.run,
            self.runs.prune,
            self.job_offers.run,
            self.steward.run,
            pricer.run,
            *outboxes,
        ):
            nursery.start_soon(run)
        nursery.start_soon(record_prices, world, self.feed)

    def _keep_private(self, operator: str, nursery: trio.Nursery) -> Shares:
        world = self.world
        self.belonging = belonging = Belonging(world, operator)
        # A lease that is under way is served to its end by its buyer's key alone, so that it can be settled.
        world.network.guard(belonging, (MEMBERS_PROTOCOL, LEASE_PROTOCOL, JOB_PROTOCOL, STREAM_PROTOCOL))
        self.shortlist.is_revoked = belonging.is_revoked
        if operator == world.identity.key:
            self.operator = Operator(world, belonging)
            world.network.serve(MEMBERS_PROTOCOL, self.operator.answer)
        shares = Shares(world, belonging, self.serving, self.operator.answer if self.operator else None)
        self.journal.watchers.append(shares.notice)
        nursery.start_soon((self.operator or belonging).run)
        nursery.start_soon(shares.run)
        return shares

    def _is_vouched_for(self, key: str) -> bool:
        is_member = self.belonging is not None and self.belonging.admits(key)
        return is_member or any(key in offer.allowed for offer in self.listings.listed())

    def lease(self, prefix: str, token: Token | None = None) -> Lease:
        """The lease whose id starts with this, with or without "sha256:"."""
        start = f"sha256:{digits_of(prefix, 'lease')}"
        return only(self.world.store.leases.starting_with(start, token), prefix, "lease")

    async def release(self, lease: Lease) -> Lease:
        """End a lease from this side: a buyer lets go, and a seller takes its cards back."""
        if lease.role is Role.BUYER:
            lease = await self.buyer.release(lease)
        else:
            lease = self.serving.end(self.serving.find(lease.id) or lease, Reason.RECLAIMED)
        if lease.agreement.hub:
            await self.redeemer.catch_up(lease, RELEASE_WAIT_MS)
            self.standings.forget(lease.agreement.seller)
        return lease

    def party(self, prefix: str) -> str:
        """The whole key that starts with this, among sellers in the book, other parties to leases and blocks."""
        digits = prefix.strip().lower().removeprefix(KEY_PREFIX)
        if not re.fullmatch("[0-9a-f]{1,64}", digits):
            raise BadInput(f"{quoted(prefix)} is not a key, or the start of one.")
        start = KEY_PREFIX + digits
        known = chain(self.standings.blocked, (ask.seller for ask in self.book))
        found = {key for key in known if key.startswith(start)}.union(
            self.world.store.parties.starting_with(start)
        )
        if len(found) > 1:
            raise BadInput(f"several keys start with {quoted(prefix)}. Give more of it.", "ambiguous_id")
        if not found and len(digits) < 64:
            raise CannotDo(
                "not_found", f"no key that this node knows starts with {quoted(prefix)}. Give all of it."
            )
        return found.pop() if found else start

    async def wind_down(self) -> None:
        """Withdraw the asks and save the meters. Leases stay open, to go on when the node is back."""
        self.serving.tick()
        self.listings.close()
        await self.feed.flush()


async def _sweep(world: World) -> bool:
    """Before anything is listed, so that no card is sold from under a container that nobody remembers."""
    try:
        if world.sandbox:
            await world.sandbox.sweep([job.lease_id for job in world.store.hosted.all()])
    except CannotDo as error:
        log.warning("containers cannot be looked for, so no jobs are offered yet: %s", error)
        return False
    return True


@asynccontextmanager
async def open_node(world: World) -> AsyncIterator[Node]:
    is_swept = await _sweep(world)
    async with trio.open_nursery() as nursery:
        node = Node(world, nursery)
        if is_swept:
            await node.job_offers.try_sandbox()
        yield node
        nursery.cancel_scope.cancel()
