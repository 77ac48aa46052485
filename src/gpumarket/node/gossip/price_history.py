"""Samples the book's prices into the store."""

from contextlib import suppress

from gpumarket.node.context import Context
from gpumarket.node.gossip.feed import Feed
from gpumarket.store.database import StoreError
from gpumarket.store.prices import SAMPLE_EVERY_MS

_FIRST_AFTER_MS = 15_000  # By then the book has been synced.


async def record_prices(world: Context, feed: Feed) -> None:
    await world.clock.sleep(_FIRST_AFTER_MS)
    while True:
        now_ms = world.clock.now_ms()
        if feed.is_following and (rows := feed.book.depth(now_ms).prices()):
            with suppress(StoreError), world.store.atomic():  # A gap in a chart is no harm.
                world.store.prices.add(now_ms, rows)
        await world.clock.sleep(SAMPLE_EVERY_MS)
