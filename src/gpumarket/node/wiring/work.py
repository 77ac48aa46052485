"""The parts of buyer_jobs/, bidding/ and pools/."""

from functools import partial

import trio

from gpumarket.jobs.trees.store import TreeStore
from gpumarket.node.bidding.bid_lifecycle import BidLifecycle
from gpumarket.node.bidding.bids import Bids
from gpumarket.node.bidding.fill_attempt import FillAttempt
from gpumarket.node.bidding.link_client import LinkClient
from gpumarket.node.bidding.live_bids import LiveBids
from gpumarket.node.bidding.matcher import Matcher
from gpumarket.node.bidding.placer import Placer
from gpumarket.node.buyer_jobs.bid_link import BidLink
from gpumarket.node.buyer_jobs.job_client import JobClient
from gpumarket.node.buyer_jobs.registry import JobRegistry
from gpumarket.node.buyer_jobs.snapshots import Snapshots
from gpumarket.node.context import Context
from gpumarket.node.pools.registry import Pools
from gpumarket.node.pools.workers import Workers
from gpumarket.node.wiring.buying import Buying
from gpumarket.node.wiring.core import Core
from gpumarket.node.wiring.gossip import Gossip
from gpumarket.node.wiring.tasks import start_all


class Work:
    """What a buyer orders beyond one lease: jobs, standing bids, groups, endpoints and batches."""

    def __init__(
        self, context: Context, core: Core, gossip: Gossip, buying: Buying, nursery: trio.Nursery
    ) -> None:
        identity, clock, random, store = context.identity, context.clock, context.random, context.store
        network, faults, folder = context.network, context.faults, context.job_folder
        journal, feed, buyer, shortlist = core.journal, gossip.feed, buying.buyer, buying.shortlist
        self.live_bids = live_bids = LiveBids(store, faults)

        self.trees = trees = context.trees or TreeStore(folder.with_name("trees"))
        salt = identity.sign(b"gpumarket slots")
        snapshots = Snapshots(clock, trees, folder, context.staged_folder, context.export_image, salt)
        self.jobs = jobs = JobRegistry(
            clock, random, store, faults, folder, context.is_private, journal, partial(JobClient, network, feed),
            buyer, BidLink(clock, store, feed, buyer, live_bids), trees, snapshots, nursery,
        )  # fmt: skip

        self.bids = Bids(clock, random, store, live_bids, buying.budgets, jobs)
        link_client = LinkClient(clock, network, feed)
        placer = Placer(identity.key, clock, shortlist, link_client, buying.chooser.is_last, nursery)
        new_attempt = partial(
            FillAttempt, identity, clock, store, buying.reservations, buying.new_race, buying.payers,
            buying.start_watch, live_bids, placer,
        )  # fmt: skip
        self.matcher = Matcher(
            identity, clock, random, faults, gossip.book, shortlist, journal, buyer, live_bids, placer,
            new_attempt, jobs,
        )  # fmt: skip
        self._lifecycle = BidLifecycle(clock, store, faults, journal, buyer, live_bids)

        new_workers = partial(Workers, clock, self.bids, jobs, buyer, self.matcher.waiting)
        self.pools = Pools(
            identity, clock, random, store, faults, folder.with_name("batches"), context.listen,
            context.in_thread, buying.budgets, new_workers, nursery,
        )  # fmt: skip
        jobs.tree_users.append(self.pools.trees_in_use)

    def start(self, nursery: trio.Nursery) -> None:
        start_all(nursery, self.matcher, self._lifecycle, self.jobs, self.pools)
