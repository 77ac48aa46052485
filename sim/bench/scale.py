"""A real daemon that follows the refreshes of many sellers, and a newcomer that syncs its book.

The sellers are keys in this process, and it plays their carriers too: each ask is published by two of them.
"""

import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from random import Random

import trio

from gpumarket.client.client import Client
from gpumarket.records.keys import Identity
from gpumarket.schema.orders import SearchJson
from sim.bench.crowd import Gamer, publish, verify_s
from sim.bench.hosts import joined
from sim.bench.nodes import new_folder, process_of, processor_s, start_node, until
from sim.evidence import Json

_CARRIERS = 8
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
        carriers = [
            await stack.enter_async_context(joined(Identity(random.randbytes(32)), addrs))
            for _ in range(_CARRIERS)
        ]
        for carrier in carriers:
            await carrier.follow(False)  # Or this process would spend its time on hearing itself.
        await publish(carriers[0], first := [seller.refresh() for seller in crowd])
        await trio.to_thread.run_sync(until, lambda: follower.status()["asks"] == len(crowd))
        follower.search(_CHEAPEST)  # From now on it keeps an index too, as a buyer does.
        began_s, before_s, sent = trio.current_time(), processor_s(daemon), 0
        for tick in range(1, seconds + 1):
            due = max(tick, tick * len(crowd) // _REFRESH_EVERY_S)
            batches: list[list[bytes]] = [[] for _ in carriers]
            for number in range(sent, sent := due):
                packed = crowd[number % len(crowd)].refresh()
                for batch in random.sample(batches, 2):
                    batch.append(packed)
            for carrier, batch in zip(carriers, batches, strict=True):
                await publish(carrier, batch)
            await trio.sleep_until(began_s + tick)
        share = 100 * (processor_s(daemon) - before_s) / (trio.current_time() - began_s)
        with trio.move_on_after(10):
            while (missed := len(crowd) + sent - follower.status()["counts"]["asks_accepted"]) > 0:
                await trio.sleep(0.1)
    return {
        "bytes_an_ask": len(first[0]),
        "refreshes": sent,
        "missed": missed,
        "percent_of_a_core": round(share, 1),
        "bare_verifying_percent_of_a_core": round(100 * sent / seconds * verify_s(first[0]), 1),
        "mb": round(daemon.memory_info().rss / 1e6),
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
