"""The parts of core/."""

import trio

from gpumarket.node.context import Context
from gpumarket.node.core.history import History
from gpumarket.node.core.hub_check import HubCheck
from gpumarket.node.core.hub_watch import HubWatch
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.known_peers import KnownPeers
from gpumarket.node.core.notices import Notices
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.core.speed_test import SPEED_PROTOCOL, SpeedServer
from gpumarket.node.core.standings import Standings
from gpumarket.node.core.track_records import TrackRecords
from gpumarket.node.core.wallet import Wallet
from gpumarket.node.wiring.membership import Membership
from gpumarket.node.wiring.tasks import start_all


class Core:
    """The journal of leases, what is known of other keys, and the account at the hub."""

    def __init__(self, context: Context, membership: Membership, nursery: trio.Nursery) -> None:
        identity, clock, random = context.identity, context.clock, context.random
        store, hub, faults = context.store, context.hub, context.faults
        self._context = context
        self.journal = journal = Journal(clock, store, faults, context.hooks)
        self.known = KnownPeers(identity, store, journal, membership.admits)
        self.notices = Notices(clock, store)
        self.history = History(store)
        self.wallet = wallet = Wallet(identity, clock, random, store, hub)
        self.track_records = TrackRecords(clock, store, journal, wallet, nursery)
        self.standings = Standings(clock, store, hub, self.track_records)
        self.redeemer = redeemer = Redeemer(clock, random, store, faults, hub, journal)
        self.hub_watch = HubWatch(clock, wallet) if hub else None
        self._hub_check = HubCheck(identity, clock, random, store, hub, wallet, redeemer) if hub else None

    def start(self, nursery: trio.Nursery) -> None:
        context = self._context
        context.network.favour(self.known.deals_with)
        context.network.serve_streams(SPEED_PROTOCOL, SpeedServer(context.clock).serve)
        start_all(
            nursery,
            context.faults,
            self.redeemer,
            self._hub_check,
            self.track_records,
            *self.journal.outboxes,
        )
