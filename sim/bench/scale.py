"""A real daemon that follows the refreshes of many sellers, and a newcomer that syncs its book.

The sellers are keys in this process, and it plays the daemon's eight neighbours too. Four of them send each refresh,
and the daemon passes it on to those from which it has not come yet.
"""

import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from random import Random

import trio

from gpumarket.client.client import Client
from gpumarket.records.keys import Identity
from gpumarket.schema.orders import SearchJson
from sim.bench.crowd import Gamer, accepted, publish, take_short, tell, verify_s
from sim.bench.hosts import joined
from sim.bench.nodes import new_folder, process_of, start_node, until, with_children
from sim.evidence import Json

_NEIGHBOURS, _COPIES = 8, 4
_TICKS_A_SECOND = 4
_CHEAPEST: SearchJson = {"limit": 10}
_REFRESH_EVERY_S = 54  # The mean of a real seller's.


def measure_scale(sellers: int, seconds: int) -> Json:
    random = Random(0)
    crowd = [Gamer(number, random) for number in range(sellers)]
    with ExitStack() as stack:
        folder = new_folder(stack)
        follower = start_node(stack, folder / "follower", [])
        found = trio.run(_follow, follower, crowd, seconds, random)
        return {"sellers": sellers, **found, **_newcomer(stack, folder, follower, sellers)}


async def _follow(follower: Client, crowd: list[Gamer], seconds: int, random: Random) -> Json:
    daemon, addrs = process_of(follower), follower.status()["addrs"]
    async with AsyncExitStack() as stack:
        async with joined(Identity(random.randbytes(32)), addrs) as first:
            await first.follow(False)
            for at in range(0, len(crowd), 1000):
                await publish(first, [seller.refresh() for seller in crowd[at : at + 1000]])
            await trio.to_thread.run_sync(until, lambda: follower.status()["asks"] == len(crowd))
        neighbours = [
            await stack.enter_async_context(joined(Identity(random.randbytes(32)), addrs))
            for _ in range(_NEIGHBOURS)
        ]
        for neighbour in neighbours:
            take_short(neighbour)
        # From now on it keeps an index and the prices too, as a buyer does.
        await trio.to_thread.run_sync(lambda: (follower.search(_CHEAPEST), follower.prices((), None)))
        began_s, before_s, sent = trio.current_time(), with_children(daemon)[0], 0
        for tick in range(1, seconds * _TICKS_A_SECOND + 1):
            due = max(tick, tick * len(crowd) // (_REFRESH_EVERY_S * _TICKS_A_SECOND))
            batches: list[list[bytes]] = [[] for _ in neighbours]
            for number in range(sent, sent := due):
                said = crowd[number % len(crowd)].say()
                for batch in random.sample(batches, _COPIES):
                    batch.append(said.short)
            for neighbour, batch in zip(neighbours, batches, strict=True):
                await tell(neighbour, batch)
            await trio.sleep_until(began_s + tick / _TICKS_A_SECOND)
        with trio.move_on_after(10):
            while (missed := len(crowd) + sent - accepted(follower)) > 0:
                await trio.sleep(0.1)
        (after_s, size), took_s = with_children(daemon), trio.current_time() - began_s
    return {
        "bytes_an_ask": len(said.whole),
        "refreshes": sent,
        "seconds": round(took_s, 1),
        "missed": missed,
        "percent_of_a_core": round(100 * (after_s - before_s) / took_s, 1),
        "bare_verifying_percent_of_a_core": round(100 * sent / took_s * verify_s(said.whole), 1),
        "mb": round(size / 1e6),
    }


def _newcomer(stack: ExitStack, folder: Path, follower: Client, sellers: int) -> Json:
    """An `up` that has a book to fetch, less one that has none."""
    times_s = []
    for name, peers, asks in (("alone", [], 0), ("newcomer", follower.status()["addrs"], sellers)):
        began = time.perf_counter()
        node = start_node(stack, folder / name, peers)
        until(lambda: node.status()["asks"] == asks)  # noqa: B023
        times_s.append(time.perf_counter() - began)
    node.search(_CHEAPEST)
    return {
        "up_with_no_book_s": round(times_s[0], 1),
        "up_until_the_whole_book_s": round(times_s[1], 1),
        "first_search_s": round(time.perf_counter() - began - times_s[1], 1),
    }
