"""The parts of seller/, owner/ and seller_jobs/."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from gpumarket.jobs.packets import window
from gpumarket.lease.jobs.group import PACKET_PROTOCOL
from gpumarket.lease.jobs.job import JOB_PROTOCOL, STREAM_PROTOCOL
from gpumarket.lease.links import LINK_PROTOCOL
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.lease.proof_result import PROOF_PROTOCOL
from gpumarket.market.offers.gpu import Gpu
from gpumarket.node.context import Context
from gpumarket.node.owner.amending import Amending
from gpumarket.node.owner.availability import Availability
from gpumarket.node.owner.job_offers import JobOffers
from gpumarket.node.owner.power_cap import PowerCap
from gpumarket.node.owner.preemption import Preemption
from gpumarket.node.owner.pricer import Pricer
from gpumarket.node.owner.proof_offers import ProofOffers
from gpumarket.node.owner.sell_plan import SellPlanner
from gpumarket.node.seller.admission import Admission
from gpumarket.node.seller.card_work import CardWork
from gpumarket.node.seller.hold_check import HoldCheck
from gpumarket.node.seller.link_server import LinkServer
from gpumarket.node.seller.listings import Listings
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.node.seller.proof_server import ProofServer
from gpumarket.node.seller.share_check import ShareCheck
from gpumarket.node.seller.unpaid_limit import UnpaidLimit
from gpumarket.node.seller_jobs.job_server import JobServer
from gpumarket.node.wiring.core import Core
from gpumarket.node.wiring.gossip import Gossip
from gpumarket.node.wiring.membership import Membership
from gpumarket.node.wiring.tasks import start_all


class Selling:
    """This node's offers, the leases and jobs on its cards, and its owner's claim to them."""

    def __init__(
        self,
        context: Context,
        membership: Membership,
        core: Core,
        gossip: Gossip,
        inquire: Callable[[Gpu], Awaitable[None]],
        nursery: trio.Nursery,
    ) -> None:
        identity, market, clock, random = context.identity, context.market, context.clock, context.random
        network, store, hub, counts = context.network, context.store, context.hub, context.counts
        sandbox, rig, is_private, faults = context.sandbox, context.rig, context.is_private, context.faults
        journal, known, redeemer, book = core.journal, core.known, core.redeemer, gossip.book
        self._context, self._core, self._book = context, core, book

        self.availability = availability = Availability(clock, store, rig)
        new_listings = partial(
            Listings, identity, market, clock, random, network, store, context.ask_ttl_ms, hub, sandbox,
            gossip.feed, known, availability.opening,
        )  # fmt: skip
        self.live_leases = sold = LiveLeases(
            identity, clock, store, faults, context.max_idle_leases, journal, redeemer, new_listings
        )
        self.listings = listings = sold.listings
        self._card_work = card_work = CardWork(clock, store, context.prover, journal, listings, nursery)

        self._proof_offers = ProofOffers(clock, context.prover, listings)
        self.preemption = preemption = Preemption(
            clock, store, context.job_folder.parent, rig, journal, sold, availability, card_work
        )
        self.job_offers = JobOffers(clock, store, sandbox, listings)
        self.pricer = pricer = Pricer(
            identity, clock, random, store, hub, book, core.standings, listings, inquire
        )
        self.power_cap = power_cap = PowerCap(clock, store, context.power, journal, sold)
        self.sell_planner = SellPlanner(
            clock, store, rig, listings, self.job_offers, self._proof_offers, pricer, power_cap, preemption
        )
        self.amending = Amending(clock, store, rig, listings, pricer, power_cap, preemption)

        unpaid_limit = UnpaidLimit(clock, journal, sold, known.knows)
        self._share_check: ShareCheck | None = None
        if gate := membership.gate:
            locally = membership.operator.answer if membership.operator else None
            self._share_check = ShareCheck(identity, clock, network, gate, journal, sold, locally)
        self._admission = Admission(
            identity, market, clock, context.hooks, hub, counts, is_private, sold, journal, redeemer,
            core.standings, preemption.gauges_of, unpaid_limit, self._share_check,
        )  # fmt: skip
        self.job_server: JobServer | None = None
        if sandbox:
            self.job_server = JobServer(
                clock, network, store, faults, is_private, sandbox, journal, sold, unpaid_limit, card_work,
                book.addrs_of, nursery,
            )  # fmt: skip

    def start(self, nursery: trio.Nursery) -> None:
        context, core, sold = self._context, self._core, self.live_leases
        clock, network, deals_with = context.clock, context.network, core.known.deals_with
        network.watch_addrs(self.listings.touch_all)
        network.serve(LEASE_PROTOCOL, self._admission.answer)
        link_server = LinkServer(clock, network, sold, self._book.addrs_of, deals_with)
        network.serve_streams(LINK_PROTOCOL, link_server.serve, window.MOST_BYTES)
        start_all(
            nursery, self._share_check, sold, self.listings, self.job_offers, self.preemption, self.pricer
        )
        if self.job_server:
            network.serve(JOB_PROTOCOL, self.job_server.answer)
            network.serve_streams(STREAM_PROTOCOL, self.job_server.serve_stream)
            network.serve_streams(PACKET_PROTOCOL, self.job_server.serve_packets, window.MOST_BYTES)
        if context.prover:
            proof_server = ProofServer(clock, context.prover, sold, self._card_work, deals_with)
            network.serve_streams(PROOF_PROTOCOL, proof_server.serve)
            start_all(nursery, self._proof_offers)
        if context.power:
            start_all(nursery, self.power_cap)
        if context.hub:
            start_all(nursery, HoldCheck(clock, core.journal, sold, core.redeemer))
