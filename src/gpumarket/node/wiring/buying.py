"""The parts of buyer/."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from gpumarket.node.buyer.budgets import Budgets
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.card_proofs import CardProofs
from gpumarket.node.buyer.chooser import Chooser
from gpumarket.node.buyer.lease_client import LeaseClient
from gpumarket.node.buyer.payer_pool import PayerPool
from gpumarket.node.buyer.proof_client import ProofClient
from gpumarket.node.buyer.race import Race
from gpumarket.node.buyer.reservations import Reservations
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.node.buyer.start_watch import StartWatch
from gpumarket.node.buyer.unused_holds import UnusedHolds
from gpumarket.node.context import Context
from gpumarket.node.wiring.core import Core
from gpumarket.node.wiring.gossip import Gossip
from gpumarket.node.wiring.membership import Membership
from gpumarket.node.wiring.tasks import start_all


class Buying:
    """Choosing a seller, reserving its cards and paying for them."""

    def __init__(
        self,
        context: Context,
        membership: Membership,
        core: Core,
        gossip: Gossip,
        follow_market: Callable[[], Awaitable[None]],
        nursery: trio.Nursery,
    ) -> None:
        identity, clock, random, store = context.identity, context.clock, context.random, context.store
        network, is_private, faults = context.network, context.is_private, context.faults
        journal, records, standings, feed = core.journal, core.track_records, core.standings, gossip.feed
        self._has_hub = context.hub is not None

        self.budgets = budgets = Budgets(clock, store)
        lease_client = LeaseClient(network, context.counts, feed)
        proof_client = ProofClient(clock, random, network, feed, context.proof_scale, context.in_thread)
        self.card_proofs = proofs = CardProofs(clock, store, proof_client)
        self.payers = payers = PayerPool(
            identity, clock, store, faults, journal, lease_client, budgets, nursery
        )
        self.shortlist = shortlist = Shortlist(
            identity,
            clock,
            context.hub,
            is_private,
            gossip.book,
            standings,
            follow_market,
            membership.is_revoked,
        )
        self.chooser = chooser = Chooser(
            clock, random, identity.key, shortlist, standings, proofs, core.known.knows
        )
        self._unused_holds = UnusedHolds(identity, clock, store, journal, core.wallet)
        self.reservations = reservations = Reservations(
            identity, clock, random, store, context.max_idle_leases, journal, core.wallet, self._unused_holds,
            shortlist, lease_client, budgets, payers,
        )  # fmt: skip
        self.new_race = partial(
            Race, clock, faults, reservations, proofs, records, membership.has_share, nursery
        )
        self.start_watch = StartWatch(clock, faults, payers, chooser, records, nursery)
        self.buyer = Buyer(
            identity, clock, random, store, is_private, shortlist, chooser, reservations, self.new_race,
            self.start_watch, records, budgets, payers,
        )  # fmt: skip

    def start(self, nursery: trio.Nursery) -> None:
        start_all(nursery, self._unused_holds if self._has_hub else None, self.reservations, self.payers)
