"""Samples the book's prices into the store."""

from contextlib import suppress

from gpumarket.node.core.pacing import paced
from gpumarket.node.gossip.feed import Feed
from gpumarket.ports.clock import Clock
from gpumarket.store.database import StoreError
from gpumarket.store.prices import SAMPLE_EVERY_MS
from gpumarket.store.store import Store

_FIRST_AFTER_MS = 15_000  # By then the book has been synced.


async def record_prices(clock: Clock, store: Store, feed: Feed) -> None:
    await clock.sleep(_FIRST_AFTER_MS)
    while True:
        now_ms = clock.now_ms()
        if feed.is_following and (rows := (await paced(feed.book.depth(now_ms))).prices()):
            with suppress(StoreError), store.atomic():  # A gap in a chart is no harm.
                store.prices.add(now_ms, rows)
        await clock.sleep(SAMPLE_EVERY_MS)
