"""A node: the feed, the seller and the buyer under one nursery."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain

import trio

from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import JOB_PROTOCOL, STREAM_PROTOCOL
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.lease.token import Token
from gpumarket.market.membership import MEMBERS_PROTOCOL
from gpumarket.node.bidding.bid_lifecycle import BidLifecycle
from gpumarket.node.bidding.bids import Bids
from gpumarket.node.bidding.live_bids import LiveBids
from gpumarket.node.bidding.matcher import Matcher
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.payer import RELEASE_WAIT_MS
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.node.buyer_jobs.bid_link import BidLink
from gpumarket.node.buyer_jobs.registry import JobRegistry
from gpumarket.node.context import Context
from gpumarket.node.core.ids import digits_of, only
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.known_peers import KnownPeers
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.core.speed_test import SPEED_PROTOCOL, SpeedServer
from gpumarket.node.core.standings import Standings
from gpumarket.node.core.wallet import Wallet
from gpumarket.node.gossip.ask_forwarder import CARRY_PROTOCOL, AskForwarder
from gpumarket.node.gossip.feed import Feed
from gpumarket.node.gossip.price_history import record_prices
from gpumarket.node.gossip.sync import SYNC_PROTOCOL, Sync
from gpumarket.node.owner.job_offers import JobOffers
from gpumarket.node.owner.preemption import Preemption
from gpumarket.node.owner.pricer import Pricer
from gpumarket.node.owner.sell_plan import SellPlanner
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.node.private.operator import Operator
from gpumarket.node.seller.admission import Admission
from gpumarket.node.seller.light_mode import LightMode
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.node.seller.share_check import ShareCheck
from gpumarket.node.seller.unpaid_limit import UnpaidLimit
from gpumarket.node.seller_jobs.job_server import JobServer
from gpumarket.node.tokens import Tokens
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.keys import KEY_PREFIX

log = logging.getLogger(__name__)


class Node:
    def __init__(self, world: Context, nursery: trio.Nursery) -> None:
        self.world = world
        self.feed = Feed(world)
        self.book = self.feed.book
        known = KnownPeers(world)
        self.sync = Sync(world, self.feed, known.knows)
        self.wallet = Wallet(world)
        self.standings = Standings(world)
        self.shortlist = Shortlist(world, self.book, self.standings)
        self.redeemer = Redeemer(world)
        self.journal = Journal(world)
        self.live_leases = LiveLeases(world, self.feed, self.journal)
        self.redeemer.on_cover = self.live_leases.cover
        self.listings = self.live_leases.listings
        self.buyer = Buyer(world, self.feed, self.journal, self.shortlist, nursery)
        bids = LiveBids(world.store)
        self.preemption = Preemption(world, self.live_leases)
        self.gate: MemberGate | None = None
        self.operator: Operator | None = None
        share_check = self._keep_private(world.operator, nursery) if world.operator else None
        unpaid_limit = UnpaidLimit(world, self.live_leases, known.knows)
        seller = Admission(
            world,
            self.live_leases,
            self.journal,
            self.redeemer,
            self.standings,
            self.preemption.gauges_of,
            unpaid_limit,
            share_check,
        )
        self.light_mode = LightMode(
            world, self.feed, self.sync, self.listings, lambda: bool(bids or self.buyer.live())
        )
        self.shortlist.wake = self.light_mode.wake
        known.is_vouched_for = self._is_vouched_for
        self.book.is_known = self.buyer.is_known = known.knows
        self.journal.watchers += [known.notice, unpaid_limit.notice]
        world.network.favour(known.deals_with)
        world.network.watch_addrs(self.listings.touch_all)
        world.network.serve(CARRY_PROTOCOL, AskForwarder(world, self.feed, self.light_mode.stays).answer)
        self.jobs = JobRegistry(
            world, self.feed, self.buyer, BidLink(world, self.feed, self.buyer, bids), nursery
        )
        self.bids = Bids(world, bids, self.jobs)
        self.matcher = Matcher(world, self.book, self.shortlist, self.journal, self.buyer, bids)
        self.buyer.on_review = self.matcher.review
        self.tokens = Tokens(world, self.buyer, self.bids, self.jobs, nursery)
        self.journal.watchers.append(self.tokens.notice)
        self.job_offers = JobOffers(world, self.listings)
        pricer = Pricer(world, self.book, self.listings)
        self.sell_planner = SellPlanner(world, self.listings, self.job_offers, pricer, self.preemption)
        self.journal.watchers += [self.redeemer.notice, self.jobs.notice, self.preemption.notice]
        self.job_server = (
            JobServer(world, world.sandbox, self.live_leases, unpaid_limit, self.book.addrs_of, nursery)
            if world.sandbox
            else None
        )
        if self.job_server:
            self.journal.watchers.append(self.job_server.notice)
            world.network.serve(JOB_PROTOCOL, self.job_server.answer)
            world.network.serve_streams(STREAM_PROTOCOL, self.job_server.serve_stream)
        world.network.receive(self.feed.judge, self.sync.on_join)
        world.network.serve(SYNC_PROTOCOL, self.sync.answer)
        world.network.serve_streams(SPEED_PROTOCOL, SpeedServer(world).serve)
        world.network.serve(LEASE_PROTOCOL, seller.answer)
        outboxes = [outbox.run for outbox in self.journal.outboxes]
        for run in (
            self.feed.run,
            self.sync.run,
            self.light_mode.run,
            self.live_leases.run,
            self.listings.run,
            self.buyer.run,
            self.matcher.run,
            BidLifecycle(world, self.journal, self.buyer, bids).run,
            self.redeemer.run,
            self.jobs.prune,
            self.job_offers.run,
            self.preemption.run,
            pricer.run,
            *outboxes,
        ):
            nursery.start_soon(run)
        nursery.start_soon(record_prices, world, self.feed)

    def _keep_private(self, operator: str, nursery: trio.Nursery) -> ShareCheck:
        world = self.world
        self.gate = gate = MemberGate(world, operator)
        # A lease that is under way is served to its end by its buyer's key alone, so that it can be settled.
        world.network.guard(gate, (MEMBERS_PROTOCOL, LEASE_PROTOCOL, JOB_PROTOCOL, STREAM_PROTOCOL))
        self.shortlist.is_revoked = gate.is_revoked
        if operator == world.identity.key:
            self.operator = Operator(world, gate)
            world.network.serve(MEMBERS_PROTOCOL, self.operator.answer)
        share_check = ShareCheck(
            world, gate, self.live_leases, self.operator.answer if self.operator else None
        )
        self.journal.watchers.append(share_check.notice)
        nursery.start_soon((self.operator or gate).run)
        nursery.start_soon(share_check.run)
        return share_check

    def _is_vouched_for(self, key: str) -> bool:
        is_member = self.gate is not None and self.gate.admits(key)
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
            lease = self.live_leases.end(self.live_leases.find(lease.id) or lease, Reason.RECLAIMED)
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
        self.live_leases.tick()
        self.listings.close()
        await self.feed.flush()


async def _sweep(world: Context) -> bool:
    """Before anything is listed, so that no card is sold from under a container that nobody remembers."""
    try:
        if world.sandbox:
            await world.sandbox.sweep([job.lease_id for job in world.store.hosted.all()])
    except CannotDo as error:
        log.warning("containers cannot be looked for, so no jobs are offered yet: %s", error)
        return False
    return True


@asynccontextmanager
async def open_node(world: Context) -> AsyncIterator[Node]:
    is_swept = await _sweep(world)
    async with trio.open_nursery() as nursery:
        node = Node(world, nursery)
        if is_swept:
            await node.job_offers.try_sandbox()
        yield node
        nursery.cancel_scope.cancel()
