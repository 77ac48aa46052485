"""A real daemon that follows the refreshes of many sellers, and a newcomer that syncs its book.

The sellers are keys in this process, and it plays their carriers too: each ask is published by two of them.
"""

import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from random import Random

import trio

from gpumarket.client.client import Client
from gpumarket.client.shapes import SearchJson
from gpumarket.market.ask import write_ask
from gpumarket.market.listing import Choices, offers_to_sell, with_jobs, with_reclaim_terms
from gpumarket.market.pricing import Size
from gpumarket.market.terms import JobTerms
from gpumarket.net.addresses import Endpoint, Route
from gpumarket.node.detected import written_offer
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Network
from gpumarket.ports.rig import Card, Host
from gpumarket.records.keys import Identity, is_signed
from gpumarket.records.packing import join_list
from sim.bench.hosts import joined
from sim.bench.nodes import MARKET, new_folder, process_of, processor_s, start_node, until
from sim.evidence import Json

_CARRIERS = 8
_CHEAPEST: SearchJson = {"limit": 10}
_REFRESH_EVERY_S = 54  # The mean of a real seller's.
_MODELS = (("RTX 3060", 12), ("RTX 3090", 24), ("RTX 4070", 12), ("RTX 4090", 24), ("RTX 5090", 32))


class _Seller:
    """A gamer behind a router, with a detected card at a price of its own."""

    def __init__(self, number: int, random: Random) -> None:
        self._identity, (model, size_gb) = Identity(number.to_bytes(32)), random.choice(_MODELS)
        card = Card(
            "",
            "NVIDIA",
            f"NVIDIA GeForce {model}",
            (),
            size_gb * 1024,
            driver="580.65.06",
            runtime="CUDA 13.0",
        )
        host = Host(
            "linux", "x86_64", "AMD Ryzen 7 7800X3D 8-Core Processor", 16, random.randint(15_000, 64_000)
        )
        written = written_offer("card", [card], host, (8, host.ram_mb // 2), random.randint(50_000, 600_000))
        (offer,) = offers_to_sell(written, Choices(source="detected"), _now_ms() - random.randrange(10**8))
        self._text = with_reclaim_terms(with_jobs(offer, JobTerms()), None).text
        relay, place = Identity(bytes(32)).key, Endpoint("ip4", "192.0.2.1", 4001)
        self._addrs = [str(Route(place, self._identity.key, through)) for through in (None, relay)]

    def refresh(self) -> bytes:
        now_ms = _now_ms()
        said: Json = {"market": MARKET, "offer_text": self._text, "free": Size(1), "addrs": self._addrs}
        return write_ask(
            self._identity, **said, seq=now_ms, now_ms=now_ms, expires_ms=now_ms + 180_000
        ).packed


def measure_scale(sellers: int, seconds: int) -> Json:
    random = Random(0)
    crowd = [_Seller(number, random) for number in range(sellers)]
    with ExitStack() as stack:
        folder = new_folder(stack)
        follower = start_node(stack, folder / "follower", [])
        found = trio.run(_follow, follower, crowd, seconds, random)
        return {"sellers": sellers, **found, **_newcomer(stack, folder, follower, sellers)}


async def _follow(follower: Client, crowd: list[_Seller], seconds: int, random: Random) -> Json:
    daemon, addrs = process_of(follower), follower.status()["addrs"]
    async with AsyncExitStack() as stack:
        carriers = [
            await stack.enter_async_context(joined(Identity(random.randbytes(32)), addrs))
            for _ in range(_CARRIERS)
        ]
        for carrier in carriers:
            await carrier.follow(False)  # Or this process would spend its time on hearing itself.
        await _publish(carriers[0], first := [seller.refresh() for seller in crowd])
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
                await _publish(carrier, batch)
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
        "bare_verifying_percent_of_a_core": round(100 * sent / seconds * _verify_s(first[0]), 1),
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


async def _publish(network: Network, asks: list[bytes]) -> None:
    most = MAX_GOSSIP_BYTES // (max(map(len, asks), default=0) + 64)
    for at in range(0, len(asks), most):
        await network.publish(join_list(asks[at : at + most]))


def _verify_s(message: bytes) -> float:
    signature, began = (signer := Identity(bytes(32))).sign(message), time.thread_time()
    assert all(is_signed(signer.key, message, signature) for _ in range(2000))
    return (time.thread_time() - began) / 2000


def _now_ms() -> int:
    return time.time_ns() // 10**6
