"""Many sellers that are only keys in a benchmark's process."""

import os
import time
from random import Random

import trio

from gpumarket.client.client import Client
from gpumarket.market.ask import write_ask
from gpumarket.market.listing import Choices, offers_to_sell, with_jobs, with_reclaim_terms
from gpumarket.market.offers.terms import JobTerms
from gpumarket.net.addresses import Endpoint, Route
from gpumarket.node.owner.detected import written_offer
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Network
from gpumarket.ports.rig import Card, Host
from gpumarket.records.keys import Identity, is_signed
from gpumarket.records.packing import join_list
from sim.bench.hosts import joined
from sim.bench.nodes import MARKET, until
from sim.evidence import Json

_MODELS = (("RTX 3060", 12), ("RTX 3090", 24), ("RTX 4070", 12), ("RTX 4090", 24), ("RTX 5090", 32))


class Gamer:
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
        self._free = offer.pricing.capacity
        relay, place = Identity(bytes(32)).key, Endpoint("ip4", "192.0.2.1", 4001)
        self._addrs = [str(Route(place, self._identity.key, through)) for through in (None, relay)]

    def refresh(self) -> bytes:
        now_ms = _now_ms()
        said: Json = {"market": MARKET, "offer_text": self._text, "free": self._free, "addrs": self._addrs}
        return write_ask(
            self._identity, **said, seq=now_ms, now_ms=now_ms, expires_ms=now_ms + 180_000
        ).packed


async def publish(network: Network, asks: list[bytes]) -> None:
    most = MAX_GOSSIP_BYTES // (max(map(len, asks), default=0) + 64)
    for at in range(0, len(asks), most):
        await network.publish(join_list(asks[at : at + most]))


def verify_s(message: bytes) -> float:
    signature, began = (signer := Identity(bytes(32))).sign(message), time.thread_time()
    assert all(is_signed(signer.key, message, signature) for _ in range(2000))
    return (time.thread_time() - began) / 2000


def _now_ms() -> int:
    return time.time_ns() // 10**6


def fill_book(node: Client, asks: list[bytes]) -> float:
    """Publish them from a peer, and return the seconds until the node has accepted all."""

    async def send() -> float:
        async with joined(Identity(os.urandom(32)), node.status()["addrs"]) as carrier:
            await carrier.follow(False)
            await trio.sleep(0.2)
            wanted, began = accepted() + len(asks), time.perf_counter()
            await publish(carrier, asks)
            await trio.to_thread.run_sync(until, lambda: accepted() >= wanted)
            return time.perf_counter() - began

    def accepted() -> int:
        return node.status()["counts"].get("asks_accepted", 0)

    return trio.run(send)
