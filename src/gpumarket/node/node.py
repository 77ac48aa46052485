"""A node: every role under one nursery."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain

import trio

from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.token import Token
from gpumarket.market.offers.gpu import Gpu
from gpumarket.node.alerts import Alerts
from gpumarket.node.buyer.payer import RELEASE_WAIT_MS
from gpumarket.node.context import Context
from gpumarket.node.core.ids import digits_of, only
from gpumarket.node.tokens import Tokens
from gpumarket.node.wiring.buying import Buying
from gpumarket.node.wiring.core import Core
from gpumarket.node.wiring.gossip import Gossip
from gpumarket.node.wiring.membership import Membership
from gpumarket.node.wiring.selling import Selling
from gpumarket.node.wiring.work import Work
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.keys import KEY_PREFIX

log = logging.getLogger(__name__)

_REDEEM_WITHIN_MS = 2000  # As it stops.


class Node:
    """Builds each role after those that it uses, starts their tasks, and names the parts that the API calls."""

    def __init__(self, context: Context, nursery: trio.Nursery) -> None:
        self.context = context
        membership = Membership(context)
        core = Core(context, membership, nursery)
        gossip = Gossip(context, core, nursery)
        selling = Selling(context, membership, core, gossip, self._inquire, nursery)
        buying = Buying(context, membership, core, gossip, self._follow_market, nursery)
        work = Work(context, core, gossip, buying, nursery)
        self.light_mode = gossip.light_mode(
            selling.listings, lambda: bool(work.live_bids or buying.payers.live())
        )

        self.gate, self.operator = membership.gate, membership.operator
        self.journal, self.notices, self.history = core.journal, core.notices, core.history
        self.wallet, self.redeemer, self.hub_watch = core.wallet, core.redeemer, core.hub_watch
        self.track_records, self.standings = core.track_records, core.standings
        self.book, self.feed, self.sync = gossip.book, gossip.feed, gossip.sync
        self.listings, self.live_leases = selling.listings, selling.live_leases
        self.sell_planner, self.amending, self.pricer = selling.sell_planner, selling.amending, selling.pricer
        self.availability, self.preemption = selling.availability, selling.preemption
        self.power_cap = selling.power_cap
        self.job_offers, self.job_server = selling.job_offers, selling.job_server
        self.buyer, self.shortlist = buying.buyer, buying.shortlist
        self.reservations, self.card_proofs = buying.reservations, buying.card_proofs
        self.jobs, self.trees, self.pools = work.jobs, work.trees, work.pools
        self.bids, self.matcher = work.bids, work.matcher

        clock, store = context.clock, context.store
        self.tokens = Tokens(
            clock, context.random, store, self.journal, self.buyer, self.bids, self.jobs, self.pools, nursery
        )
        self.alerts = Alerts(
            context.identity, clock, store, self.notices, self.journal, self.hub_watch, self.gate,
            self.power_cap, self.pricer, self.jobs, self.pools,
        )  # fmt: skip

        gossip.start(nursery, self.light_mode)
        for role in (core, selling, buying, work, membership):
            role.start(nursery)

    async def _follow_market(self) -> None:
        await self.light_mode.wake()

    async def _inquire(self, gpu: Gpu) -> None:
        await self.light_mode.inquire(gpu)

    async def watch_for_owner(self) -> None:
        """Only where somebody is there to be told."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.alerts.run)
            if self.hub_watch:
                nursery.start_soon(self.hub_watch.run)

    def lease(self, prefix: str, token: Token | None = None) -> Lease:
        """The lease whose id starts with this, with or without "sha256:"."""
        start = f"sha256:{digits_of(prefix, 'lease')}"
        return only(self.context.store.leases.starting_with(start, token), prefix, "lease")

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
        """The key of the member of this name. Or else the key that starts with this, among members, sellers in the
        book, other parties to leases and blocks."""
        if self.gate and (key := self.gate.names.key_of(prefix)):
            return key
        digits = prefix.strip().lower().removeprefix(KEY_PREFIX)
        if not re.fullmatch("[0-9a-f]{1,64}", digits):
            raise BadInput(
                f"{quoted(prefix)} is not a key, the start of one, or a member that this node has met."
            )
        start = KEY_PREFIX + digits
        members = self.gate.names.by_key if self.gate else ()
        known = chain(members, self.standings.blocked, (ask.seller for ask in self.book))
        found = {key for key in known if key.startswith(start)}.union(
            self.context.store.parties.starting_with(start)
        )
        if len(found) > 1:
            raise BadInput(f"several keys start with {quoted(prefix)}. Give more of it.", "ambiguous_id")
        if not found and len(digits) < 64:
            raise CannotDo(
                "not_found", f"no key that this node knows starts with {quoted(prefix)}. Give all of it."
            )
        return found.pop() if found else start

    async def wind_down(self) -> None:
        """Withdraw the asks, save the meters and redeem. Leases stay open, to go on when the node is back."""
        self.live_leases.tick()
        self.track_records.save()
        self.listings.close()
        await self.redeemer.flush(_REDEEM_WITHIN_MS)
        await self.feed.flush(self.light_mode.publish)


async def _sweep(context: Context) -> bool:
    """Before anything is listed, so that no card is sold from under a container that nobody remembers."""
    try:
        if context.sandbox:
            await context.sandbox.sweep([job.lease_id for job in context.store.hosted.all()])
    except CannotDo as error:
        log.warning("containers cannot be looked for, so no jobs are offered yet: %s", error)
        return False
    return True


@asynccontextmanager
async def open_node(context: Context) -> AsyncIterator[Node]:
    is_swept = await _sweep(context)
    async with trio.open_nursery() as nursery:
        node = Node(context, nursery)
        if is_swept:
            await node.job_offers.try_sandbox()
        yield node
        nursery.cancel_scope.cancel()
