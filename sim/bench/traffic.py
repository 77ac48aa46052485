"""The bytes that a buyer receives to follow a market: today's daemons beside those of release 0.1.0, at one time.

Each version has its own followers, which all know each other, and a buyer that has them all as neighbours. The sellers
are keys in this process, and hand the same asks to two followers of each version, as sellers in light mode do. Buyers
connect through a forwarder that counts all that TCP brings them.
"""

import os
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from random import Random

import trio

from gpumarket.client.client import Client
from gpumarket.net.addresses import read_peer
from gpumarket.net.network import Libp2pNetwork
from gpumarket.node.gossip.ask_forwarder import CARRY_PROTOCOL
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity
from gpumarket.records.packing import join_list, pack, split_list, unpack
from sim.bench.baselines import CHECKOUT
from sim.bench.crowd import Gamer, accepted
from sim.bench.hosts import joined
from sim.bench.nodes import MARKET, new_folder, start_node, until
from sim.evidence import Json

_WHEEL = CHECKOUT / "tests/releases/wheels/gpumarket-0.1.0-py3-none-any.whl"
_OLD, _NEW = "release_0_1_0", "today"
# Each with its version and its settings.
_BUYERS: Mapping[str, tuple[str, Json]] = {
    _OLD: (_OLD, {}),
    _NEW: (_NEW, {}),
    "following_one_card_of_five": (_NEW, {"follow": ["4090"]}),
    "following_none": (_NEW, {"follow": ["none"]}),
}
_REFRESH_EVERY_S = 54  # The mean of a real seller's.
_CHANGES = 0.02  # The share of asks that have a new price, and so travel whole.
_TICKS_A_SECOND = 4
_AT_ONCE = 64  # Asks in one hand-over.

_Carriers = list[tuple[Libp2pNetwork, str]]


def measure_traffic(sellers: int, seconds: int, neighbours: int) -> Json:
    with ExitStack() as stack:
        folder = new_folder(stack)
        with zipfile.ZipFile(_WHEEL) as wheel:
            wheel.extractall(folder / "wheel")
        variables = {_OLD: {**os.environ, "PYTHONPATH": str(folder / "wheel")}, _NEW: None}
        followers: dict[str, list[Client]] = {_OLD: [], _NEW: []}
        for version, own in followers.items():
            for number in range(neighbours):
                peers = [each.status()["addrs"][0] for each in own]
                own.append(start_node(stack, folder / f"{version}-{number}", peers, variables[version]))
        assert followers[_OLD][0].status()["version"] == "0.1.0"

        def start_buyer(name: str, peers: list[str]) -> Client:
            version, settings = _BUYERS[name]
            return start_node(stack, folder / name, peers, variables[version], listen="none", **settings)

        return trio.run(_Run(sellers, followers).measure, start_buyer, seconds)


class _Run:
    def __init__(self, sellers: int, followers: Mapping[str, list[Client]]) -> None:
        self._random = Random(0)
        self._crowd = [Gamer(number, self._random) for number in range(sellers)]
        self._followers = followers
        self._carriers: dict[str, _Carriers] = {version: [] for version in followers}
        self._received = Counter[str]()

    async def measure(self, start_buyer: Callable[[str, list[str]], Client], seconds: int) -> Json:
        crowd, in_thread = self._crowd, trio.to_thread.run_sync
        async with AsyncExitStack() as stack:
            for version, own in self._followers.items():
                for status in (follower.status() for follower in own):
                    host = await stack.enter_async_context(joined(Identity(os.urandom(32)), status["addrs"]))
                    await host.follow(False)
                    self._carriers[version].append((host, status["key"]))
            nursery, buyers = await stack.enter_async_context(trio.open_nursery()), dict[str, Client]()
            for name, (version, _) in _BUYERS.items():
                peers = [await self._forward(nursery, name, each) for each in self._followers[version]]
                buyers[name] = await in_thread(start_buyer, name, peers)
            for at in range(0, len(crowd), 200):
                await self._hand_over([seller.refresh() for seller in crowd[at : at + 200]])
                await in_thread(partial(self._wait_for, buyers, max(0, at - 400)))
            await in_thread(self._wait_for, buyers, len(crowd))

            before, began_s, sent = Counter(self._received), trio.current_time(), 0
            for tick in range(1, seconds * _TICKS_A_SECOND + 1):
                due = max(tick, tick * len(crowd) // (_REFRESH_EVERY_S * _TICKS_A_SECOND))
                await self._hand_over([self._next(crowd[n % len(crowd)]) for n in range(sent, due)])
                sent = due
                await trio.sleep_until(began_s + tick / _TICKS_A_SECOND)
            await in_thread(self._wait_for, buyers, len(crowd) + sent)
            # By the asks that were sent, so that a slow machine does not stretch the day.
            days, received = sent * _REFRESH_EVERY_S / len(crowd) / 86_400, self._received - before
            nursery.cancel_scope.cancel()
        return {"sellers": len(crowd), "asks": sent} | {
            name: {
                "mb_a_day": round(received[name] / days / 1e6),
                "bytes_an_ask": round(received[name] / sent, 1),
                "ratio": round(received[name] / received[_OLD], 4),
                "book": buyer.status()["asks"],
            }
            for name, buyer in buyers.items()
        }

    def _wait_for(self, buyers: Mapping[str, Client], asks: int) -> None:
        until(lambda: min(accepted(buyers[_OLD]), accepted(buyers[_NEW])) >= asks)

    def _next(self, seller: Gamer) -> bytes:
        if self._random.random() < _CHANGES:
            seller.reprice(self._random)
        return seller.refresh()

    async def _hand_over(self, asks: list[bytes]) -> None:
        shares: list[list[bytes]] = [[] for _ in self._carriers[_NEW]]
        for ask in asks:
            for share in self._random.sample(shares, min(2, len(shares))):
                share.append(ask)
        async with trio.open_nursery() as nursery:
            for carriers in self._carriers.values():
                for (host, key), share in zip(carriers, shares, strict=True):
                    nursery.start_soon(_carry, host, key, share)

    async def _forward(self, nursery: trio.Nursery, name: str, follower: Client) -> str:
        """The address at which this buyer is to dial that follower."""
        addr = follower.status()["addrs"][0]
        endpoint, _ = read_peer(addr)

        async def copy(source: trio.SocketStream, sink: trio.SocketStream, counted_as: str) -> None:
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                async with sink:
                    async for data in source:
                        self._received[counted_as] += len(data)
                        await sink.send_all(data)

        async def serve(buyer: trio.SocketStream) -> None:
            far = await trio.open_tcp_stream(endpoint.host, endpoint.port)
            async with trio.open_nursery() as both:
                both.start_soon(copy, far, buyer, name)
                both.start_soon(copy, buyer, far, "")

        (listener,) = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
        return addr.replace(f"/tcp/{endpoint.port}/", f"/tcp/{listener.socket.getsockname()[1]}/")


async def _carry(host: Libp2pNetwork, key: str, asks: list[bytes]) -> None:
    for at in range(0, len(asks), _AT_ONCE):
        request = join_list([pack({"market": MARKET}), *asks[at : at + _AT_ONCE]])
        answer = await host.request(key, CARRY_PROTOCOL, request, timeout_ms=30_000)
        assert "refused" not in Fields(unpack(split_list(answer, 1)[0]))
