"""Both ends of a circuit, by libp2p's circuit relay v2: reserving, dialling and accepting.

Only its messages come from py-libp2p. Its own relay cuts every circuit to a seller when one buyer leaves, and
gives up on a reader that pauses.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from libp2p.abc import INetStream
from libp2p.custom_types import TProtocol
from libp2p.relay.circuit_v2.pb import circuit_pb2

from gpumarket.net.addresses import peer_id_of
from gpumarket.net.libp2p_patches.connection import CIRCUIT_WINDOW_BYTES, Connection, Way
from gpumarket.net.libp2p_patches.frames import Frames
from gpumarket.net.libp2p_patches.host import GuardedHost, connection_of
from gpumarket.net.libp2p_patches.pipe import Pipe
from gpumarket.ports.network import NoAnswer

pb: Any = circuit_pb2

HOP_PROTOCOL = TProtocol("/libp2p/circuit/relay/0.2.0/hop")
STOP_PROTOCOL = TProtocol("/libp2p/circuit/relay/0.2.0/stop")
MAX_MESSAGE_BYTES = 4096
MAX_CIRCUITS_PER_CONNECTION = 160
ANSWER_WITHIN_S = 10.0

_REFUSALS = {
    pb.NO_RESERVATION: "it is not connected to its relay",
    pb.RESOURCE_LIMIT_EXCEEDED: "the relay is full",
    pb.RESERVATION_REFUSED: "the relay is full",
}


@asynccontextmanager
async def circuit_on(stream: INetStream) -> AsyncIterator[Frames]:
    """The stream counts as a circuit until this ends, and then it is reset."""
    conn = connection_of(stream)
    conn.circuits += 1
    try:
        yield Frames(stream, MAX_MESSAGE_BYTES)
    finally:
        conn.circuits -= 1
        with trio.CancelScope(shield=True, deadline=trio.current_time() + 1):
            await Pipe(stream, CIRCUIT_WINDOW_BYTES).close()


def pipe_after(frames: Frames, window_bytes: int = CIRCUIT_WINDOW_BYTES) -> Pipe:
    return Pipe(frames.stream, window_bytes, frames.unread())


def is_overfull(stream: INetStream) -> bool:
    return connection_of(stream).circuits > MAX_CIRCUITS_PER_CONNECTION


class Circuits:
    def __init__(
        self, host: GuardedHost, nursery: trio.Nursery, is_reserved_at: Callable[[str], bool]
    ) -> None:
        self._host = host
        self._nursery = nursery
        self._is_reserved_at = is_reserved_at
        host.set_stream_handler(STOP_PROTOCOL, self._accept)

    async def are_offered_by(self, key: str) -> bool:
        with suppress(Exception), trio.move_on_after(ANSWER_WITHIN_S):
            async with circuit_on(await self._host.new_stream(peer_id_of(key), [HOP_PROTOCOL])):
                return True
        return False

    async def reserve(self, relay: str) -> float:
        """Returns for how many seconds it lasts."""
        async with self._hop(relay, pb.HopMessage(type=pb.HopMessage.RESERVE)) as (_, answer):
            return float(answer.reservation.expire - time.time() if answer.reservation.expire else "inf")

    async def dial(self, relay: str, key: str) -> None:
        outcome: list[NoAnswer] = []
        done, scope = trio.Event(), trio.CancelScope()
        request = pb.HopMessage(type=pb.HopMessage.CONNECT, peer=pb.PeerId(id=peer_id_of(key).to_bytes()))

        async def carry() -> None:
            try:
                with scope:
                    async with self._hop(relay, request) as (frames, _):
                        conn = await self._host.swarm.adopt(pipe_after(frames), Way(relay=relay), dialled=key)
                        done.set()
                        await conn.event_closed.wait()
            except NoAnswer as error:
                outcome.append(error)
            finally:
                done.set()

        self._nursery.start_soon(carry)
        try:
            await done.wait()
        finally:
            if not done.is_set():
                scope.cancel()
        if outcome:
            raise outcome[0]

    @asynccontextmanager
    async def _hop(self, relay: str, request: Any) -> AsyncIterator[tuple[Frames, Any]]:
        try:
            with trio.fail_after(ANSWER_WITHIN_S):
                stream = await self._host.new_stream(peer_id_of(relay), [HOP_PROTOCOL])
            async with circuit_on(stream) as frames:
                with trio.fail_after(ANSWER_WITHIN_S):
                    await frames.write(request.SerializeToString())
                    answer = pb.HopMessage.FromString(await frames.read())
                if answer.status != pb.OK:
                    raise NoAnswer(_REFUSALS.get(answer.status, "its relay could not reach it"))
                yield frames, answer
        except NoAnswer:
            raise
        except Exception as error:
            raise NoAnswer("the relay hung up, or is none") from error

    async def _accept(self, stream: INetStream) -> None:
        relay: Connection = connection_of(stream)
        async with circuit_on(stream) as frames:
            with trio.fail_after(ANSWER_WITHIN_S):
                request = pb.StopMessage.FromString(await frames.read())
            if (
                request.type != pb.StopMessage.CONNECT
                or is_overfull(stream)
                or not self._is_reserved_at(relay.key)
            ):
                return
            await frames.write(pb.StopMessage(type=pb.StopMessage.STATUS, status=pb.OK).SerializeToString())
            conn = await self._host.swarm.adopt(pipe_after(frames), Way(relay=relay.key))
            await conn.event_closed.wait()
