"""Makes a real daemon damage some of what it says in the middle of its leases and jobs.

It does so while its home has the file SWITCH, and writes a line to TALLY for each frame.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any

import msgpack

from gpumarket.lease.jobs.job import JOB_PROTOCOL
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.net.network import Libp2pNetwork
from gpumarket.ports.network import Handler, Stream, StreamHandler
from sim.damage import Damage

SWITCH, TALLY = "garble", "garbled.txt"

# Of frames. They are low enough that most exchanges get some way before they are spoiled.
_SHARE_IN_STREAMS = 0.12
_SHARE_IN_RARE_STREAMS = dict.fromkeys(
    ("proof", "job-stream tasks", "job-stream give", "job-stream take"), 0.3
)
_SHARE_OF_CALLS = {JOB_PROTOCOL: 0.1, LEASE_PROTOCOL: 0.03}

_random = Random(0)
_damage = Damage(_random)


def _is_due(share: float, what: str) -> bool:
    if _random.random() >= share or not Path(SWITCH).exists():
        return False
    with Path(TALLY).open("a") as tally:
        print(what, file=tally)
    return True


def _spoiled(data: bytes) -> bytes:
    with suppress(ValueError):
        return _damage.packed(msgpack.unpackb(data), near=True)
    return _damage.garbled(data)


def _call(protocol: str, data: bytes) -> bytes:
    return _spoiled(data) if _is_due(_SHARE_OF_CALLS.get(protocol, 0), protocol.split("/")[2]) else data


class _GarblingStream:
    def __init__(self, stream: Stream, protocol: str) -> None:
        self._stream, self._name = stream, protocol.split("/")[2]

    async def send(self, data: bytes) -> None:
        frames = [self._noted(data)]
        if _is_due(_SHARE_IN_RARE_STREAMS.get(self._name, _SHARE_IN_STREAMS), self._name):
            spoiled = [data[:1] + _spoiled(data[1:])]
            frames = _random.choices([spoiled, [], [data, data], [_damage.garbled(data)]], [12, 1, 2, 1])[0]
        for frame in frames:
            await self._stream.send(frame)

    async def receive(self) -> bytes:
        return self._noted(await self._stream.receive())

    def _noted(self, data: bytes) -> bytes:
        """A job's stream is named for the op of its first message."""
        if self._name == "job-stream":
            self._name = "job-stream unknown"
            with suppress(ValueError, KeyError, TypeError):
                self._name = f"job-stream {msgpack.unpackb(data[1:])['op']}"
        return data


def garble() -> None:
    request, serve = Libp2pNetwork.request, Libp2pNetwork.serve
    open_stream, serve_streams = Libp2pNetwork.open_stream, Libp2pNetwork.serve_streams

    async def garbled_request(network: Any, peer: str, protocol: str, data: bytes, **how: Any) -> bytes:
        return await request(network, peer, protocol, _call(protocol, data), **how)

    def garbled_serve(network: Any, protocol: str, handler: Handler) -> None:
        async def answer(peer: str, data: bytes) -> bytes:
            return _call(protocol, await handler(peer, data))

        serve(network, protocol, answer)

    @asynccontextmanager
    async def garbled_open_stream(
        network: Any, peer: str, protocol: str, **how: Any
    ) -> AsyncIterator[Stream]:
        async with open_stream(network, peer, protocol, **how) as stream:
            yield _GarblingStream(stream, protocol)

    def garbled_serve_streams(network: Any, protocol: str, handler: StreamHandler, *more: Any) -> None:
        async def handle(peer: str, stream: Stream) -> None:
            await handler(peer, _GarblingStream(stream, protocol))

        serve_streams(network, protocol, handle, *more)

    for method in (garbled_request, garbled_serve, garbled_open_stream, garbled_serve_streams):
        setattr(Libp2pNetwork, method.__name__.removeprefix("garbled_"), method)
