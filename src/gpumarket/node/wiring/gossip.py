"""The parts of gossip/."""

from collections.abc import Callable

import trio

from gpumarket.market.book import Book
from gpumarket.market.seniority import Seniority
from gpumarket.node.context import Context
from gpumarket.node.gossip.ask_forwarder import CARRY_PROTOCOL, AskForwarder
from gpumarket.node.gossip.feed import Feed
from gpumarket.node.gossip.fetcher import FETCH_PROTOCOL, Fetcher
from gpumarket.node.gossip.indexer import keep_indexed
from gpumarket.node.gossip.price_history import record_prices
from gpumarket.node.gossip.sync import SYNC_PROTOCOL, Sync
from gpumarket.node.seller.light_mode import LightMode
from gpumarket.node.seller.listings import Listings
from gpumarket.node.wiring.core import Core
from gpumarket.node.wiring.tasks import start_all


class Gossip:
    """The book, and what keeps it current."""

    def __init__(self, context: Context, core: Core, nursery: trio.Nursery) -> None:
        market, clock, network, counts = context.market, context.clock, context.network, context.counts
        key, known, standings = context.identity.key, core.known, core.standings
        self._context = context
        seniority = Seniority(lambda: known.sellers() - standings.blocked, is_private=context.is_private)
        self.book = book = Book(context.max_asks, is_known=known.knows, seniority=seniority)
        self.feed = feed = Feed(key, market, clock, network, counts, book, context.interest, context.check)
        self._fetcher = fetcher = Fetcher(market, clock, network, counts, feed, known.knows, nursery)
        self.sync = Sync(key, market, clock, context.random, network, counts, feed, fetcher, known.knows)

    def light_mode(self, listings: Listings, is_buying: Callable[[], bool]) -> LightMode:
        """Built last, since it asks at once whether this node only sells."""
        context = self._context
        return LightMode(
            context.market, context.clock, context.random, context.network, context.store,
            context.large_market, context.counts, self.feed, self.sync, listings, is_buying,
        )  # fmt: skip

    def start(self, nursery: trio.Nursery, light_mode: LightMode) -> None:
        context, feed = self._context, self.feed
        forwarder = AskForwarder(
            context.market, context.clock, context.random, context.counts, feed, light_mode.stays
        )
        context.network.receive(feed.judge, self.sync.on_join)
        if context.takes_short:
            context.network.subscribe_short(feed.judge_short, context.interest)
        context.network.serve(FETCH_PROTOCOL, self._fetcher.answer)
        context.network.serve(SYNC_PROTOCOL, self.sync.answer)
        context.network.serve(CARRY_PROTOCOL, forwarder.answer)
        nursery.start_soon(feed.run, light_mode.publish)
        nursery.start_soon(keep_indexed, context.clock, self.book)
        nursery.start_soon(record_prices, context.clock, context.store, feed)
        start_all(nursery, self.sync, light_mode)
