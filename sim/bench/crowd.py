"""Many sellers that are only keys in a benchmark's process."""

import os
import time
from functools import cache
from random import Random
from typing import NamedTuple

import trio

from gpumarket.client.client import Client
from gpumarket.market.ask import ASK_TYPE, tag_of
from gpumarket.market.interest import EVERYTHING
from gpumarket.market.listing import Choices, offers_to_sell, with_jobs, with_reclaim_terms
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.terms import JobTerms
from gpumarket.market.plain_ask import plain_ask
from gpumarket.market.refresh import Refresh
from gpumarket.net.addresses import Endpoint, Route
from gpumarket.node.gossip.fanout import MAX_REFRESHES_PER_MESSAGE
from gpumarket.node.owner.detected import written_offer
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Network, Verdict
from gpumarket.ports.rig import Card, Host
from gpumarket.records.keys import Identity, is_signed
from gpumarket.records.money import format_usd
from gpumarket.records.packing import join_list, pack
from gpumarket.records.record import signed_bytes_of
from gpumarket.records.units import format_instant
from sim.bench.hosts import joined
from sim.bench.nodes import MARKET
from sim.evidence import Json

_MODELS = (("RTX 3060", 12), ("RTX 3090", 24), ("RTX 4070", 12), ("RTX 4090", 24), ("RTX 5090", 32))


# The numbers of an offer that each seller replaces with its own.
_RAM_MB, _PRICE, _UPDATED_MS = 61_234, 123_457, 10**12
_RELAY, _PLACE = Identity(bytes(32)).key, Endpoint("ip4", "192.0.2.1", 4001)
_LIFE_MS = 180_000


@cache
def _offer_text(model: str, size_gb: int) -> str:
    versions: Json = {"driver": "580.65.06", "runtime": "CUDA 13.0"}
    card = Card("", "NVIDIA", f"NVIDIA GeForce {model}", (), size_gb * 1024, **versions)
    host = Host("linux", "x86_64", "AMD Ryzen 7 7800X3D 8-Core Processor", 16, _RAM_MB)
    written = written_offer("card", [card], host, (8, _RAM_MB // 2), _PRICE)
    (offer,) = offers_to_sell(written, Choices(source="detected"), _UPDATED_MS)
    return with_reclaim_terms(with_jobs(offer, JobTerms()), None).text


class Said(NamedTuple):
    """One ask in both of its forms."""

    whole: bytes
    short: bytes


class Gamer:
    """A gamer behind a router, with a detected card at a price of its own. It writes its asks without reading
    them, so that one process can play 100,000."""

    def __init__(self, number: int, random: Random) -> None:
        self._identity, ram_mb = Identity(number.to_bytes(32)), random.randint(15_000, 64_000)
        self._unpriced = (
            _offer_text(*random.choice(_MODELS))
            .replace(f":{_RAM_MB // 2}}}", f":{ram_mb // 2}}}")
            .replace(f":{_RAM_MB}}}", f":{ram_mb}}}")
            .replace(format_instant(_UPDATED_MS), format_instant(_now_ms() - random.randrange(10**8)))
        )
        self.reprice(random)
        self._free = Size(1, 8, ram_mb // 2)
        self._addrs = [str(Route(_PLACE, self._identity.key, through)) for through in (None, _RELAY)]
        self._tag = tag_of((self._identity.key, "card"))
        self._seq = 0

    def reprice(self, random: Random) -> None:
        self._usd = format_usd(random.randint(50_000, 600_000))

    def refresh(self) -> bytes:
        return self.say().whole

    def say(self, life_ms: int = _LIFE_MS) -> Said:
        now_ms, key, free = _now_ms(), self._identity.key, self._free
        self._seq = seq = max(self._seq + 1, now_ms)
        text = self._unpriced.replace(format_usd(_PRICE), self._usd)
        plain = plain_ask(MARKET, key, seq, now_ms, now_ms + life_ms, self._addrs, (), text, free, None)
        signature = self._identity.sign(signed_bytes_of(ASK_TYPE, plain.canonical()))
        short = Refresh(self._tag, seq, now_ms, life_ms, *free, signature).packed()
        return Said(plain.packed(signature), short)


def take_short(network: Network) -> None:
    """From now on it is a neighbour of today's kind, which drops what it is sent."""
    network.subscribe_short(lambda *_: Verdict.IGNORE, EVERYTHING)


async def tell(network: Network, refreshes: list[bytes]) -> None:
    """Send short forms to its one peer."""
    with trio.fail_after(60):
        while not network.subscribers():
            await trio.sleep(0.01)
    (peer,) = network.subscribers()
    for at in range(0, len(refreshes), MAX_REFRESHES_PER_MESSAGE):
        network.tell(peer, pack([b"".join(refreshes[at : at + MAX_REFRESHES_PER_MESSAGE])]))
        await network.make_room()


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


def accepted(node: Client) -> int:
    return node.status()["counts"].get("asks_accepted", 0)


def fill_book(node: Client, asks: list[bytes], *, is_short: bool = False) -> float:
    """Send them from a peer, and return the seconds until the node has accepted all."""

    async def send() -> float:
        async with joined(Identity(os.urandom(32)), node.status()["addrs"]) as carrier:
            if is_short:
                take_short(carrier)
            await carrier.follow(False)
            await trio.sleep(0.2)
            before, began = accepted(node), time.perf_counter()
            await (tell if is_short else publish)(carrier, asks)
            with trio.fail_after(120):
                while (done := await trio.to_thread.run_sync(accepted, node) - before) < len(asks):
                    # Seldom while much is left, since each look takes the node's time too.
                    left_s = (time.perf_counter() - began) * (len(asks) - done) / max(1, done)
                    await trio.sleep(min(0.2, max(0.005, left_s / 2)))
            return time.perf_counter() - began

    return trio.run(send)
