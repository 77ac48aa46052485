"""The baselines of the network: a plain py-libp2p host with Noise and yamux, driven over its standard streams.

It prints its address. Then each line of input is a command and its argument, and is answered with the seconds it took.
"""

import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from libp2p import new_host
from libp2p.crypto import ed25519, x25519
from libp2p.custom_types import TProtocol
from libp2p.network import swarm
from libp2p.peer.peerinfo import info_from_p2p_addr
from libp2p.pubsub.gossipsub import PROTOCOL_ID_V11, GossipSub
from libp2p.pubsub.pubsub import Pubsub
from libp2p.security.noise import transport as noise
from libp2p.tools.anyio_service import background_trio_service
from multiaddr import Multiaddr

LOOPBACK = Multiaddr("/ip4/127.0.0.1/tcp/0")

_ECHO, _ZEROS = TProtocol("/bench/echo/1"), TProtocol("/bench/zeros/1")
_CHUNK = bytes(2**18)
_TOPIC = "bench"


class Peer:
    def __init__(self, host: Any, pubsub: Any) -> None:
        self._host = host
        self._pubsub = pubsub
        self._other: Any = None
        self._stream: Any = None

    async def dial(self, address: str) -> None:
        await self._host.connect(info := info_from_p2p_addr(Multiaddr(address)))
        self._other = info.peer_id

    async def echo(self, _: str) -> None:
        self._stream = await self._host.new_stream(self._other, [_ECHO])
        await self._stream.write(b"ping")
        assert await self._stream.read(4) == b"ping"

    async def echo_again(self, _: str) -> None:
        await self._stream.write(b"ping")
        assert await self._stream.read(4) == b"ping"

    async def dial_and_echo(self, address: str) -> None:
        await self.dial(address)
        await self.echo("")

    async def hang_up(self, _: str) -> None:
        await self._stream.reset()

    async def zeros(self, size: str) -> None:
        stream, left = await self._host.new_stream(self._other, [_ZEROS]), int(size)
        await stream.write(size.encode())
        while left:
            left -= len(await stream.read(2**20))

    async def publish(self, size: str) -> None:
        await self._pubsub.publish(_TOPIC, bytes(int(size)))


async def _echo(stream: Any) -> None:
    with suppress(Exception):  # Until it is reset.
        while True:
            await stream.write(await stream.read(4))


async def _zeros(stream: Any) -> None:
    for _ in range(int(await stream.read(32)) // len(_CHUNK)):
        await stream.write(_CHUNK)


@asynccontextmanager
async def _gossip(host: Any, nursery: trio.Nursery) -> AsyncIterator[Pubsub]:
    """It says "heard" for each message of another."""

    async def listen() -> None:
        while message := await subscription.get():
            if message.from_id != host.get_id().to_bytes():
                print("heard", flush=True)

    # Without these it drops messages, or prunes the leaves of a star.
    lossless: Any = dict.fromkeys(
        ("adaptive_gossip_enabled", "eclipse_protection_enabled", "spam_protection_enabled"), False
    )
    router = GossipSub([PROTOCOL_ID_V11], 64, 64, 64, heartbeat_interval=1, **lossless)
    async with background_trio_service(pubsub := Pubsub(host, router)), background_trio_service(router):
        await pubsub.wait_until_ready()
        subscription = await pubsub.subscribe(_TOPIC)
        nursery.start_soon(listen)
        yield pubsub


@asynccontextmanager
async def _no_gossip(*_: object) -> AsyncIterator[None]:
    yield


def bare_host() -> Any:
    vars(swarm)["_HAPPY_EYEBALLS_DELAY"] = 0  # Or every dial would wait 250 ms, which flatters any rival.
    keys = ed25519.create_new_key_pair()
    security = noise.Transport(keys, noise_privkey=x25519.create_new_key_pair().private_key)
    host: Any = new_host(keys, sec_opt={noise.PROTOCOL_ID: security})
    host.get_network().auto_connector.maybe_connect = trio.lowlevel.checkpoint  # It would change the graph.
    return host


async def main(mode: str = "") -> None:
    host = bare_host()
    host.set_stream_handler(_ECHO, _echo)
    host.set_stream_handler(_ZEROS, _zeros)
    async with (
        host.run([LOOPBACK]),
        trio.open_nursery() as nursery,
        (_gossip if mode == "gossip" else _no_gossip)(host, nursery) as pubsub,
    ):
        peer = Peer(host, pubsub)
        print(host.get_addrs()[0], flush=True)
        async for line in trio.lowlevel.FdStream(0):
            command, _, argument = line.decode().strip().partition(" ")
            began = time.perf_counter()
            await getattr(peer, command)(argument)
            print(time.perf_counter() - began, flush=True)
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
