"""Measuring the network to a peer, and serving as that peer within limits."""

from statistics import median

import trio
from attrs import define

from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Network, NoAnswer, Stream
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id

SPEED_PROTOCOL = "/gpumarket/speed/1.0.0"
MAX_BYTES = 64 * 2**20  # In one measurement, both ways together.
SERVE_WITHIN_S = 20
REST_MS = 60_000  # After a whole `MAX_BYTES`, so that strangers can use only a little of a home's line.

_ECHO, _FETCH, _SINK = b"e", b"f", b"s"
_BLOCK = bytes(2**17)
_EACH_WAY_S = 3.0
_AHEAD = 16  # Blocks that may be on their way.


@define(eq=False, slots=False)
class SpeedServer:
    """Serves one peer's speed test at a time, and then rests in proportion to the bytes that it moved."""

    _clock: Clock

    def __attrs_post_init__(self) -> None:
        self._free_at_ms = 0.0

    async def serve(self, _peer: str, stream: Stream) -> None:
        """One at a time. It answers a fetch with a block, and anything else with its first byte."""
        if self._clock.steady_ms() < self._free_at_ms:
            return
        self._free_at_ms, moved = float("inf"), 0
        try:
            with trio.move_on_after(SERVE_WITHIN_S):
                while moved < MAX_BYTES:
                    frame = await stream.receive()
                    reply = _BLOCK if frame == _FETCH else frame[:1]
                    moved += max(1024, len(frame) + len(reply))
                    await stream.send(reply)
        finally:
            self._free_at_ms = self._clock.steady_ms() + REST_MS * moved // MAX_BYTES


async def measure_network(network: Network) -> tuple[str, dict[str, int]]:
    """The peer and the labels. Only a peer on the internet says anything about upload and download."""
    causes = []
    for peer in sorted(network.peers(), key=lambda key: not network.is_remote(key))[:3]:
        try:
            with trio.fail_after(SERVE_WITHIN_S):
                async with network.open_stream(peer, SPEED_PROTOCOL) as stream:
                    latency_us = round(1e6 * median([await _round_trip_s(stream) for _ in range(11)]))
                    down, up = await _mbps(stream, _FETCH), await _mbps(stream, _SINK + _BLOCK)
        except (NoAnswer, trio.TooSlowError):
            causes.append(short_id(peer))
            continue
        labels = {"network.p2p.latency.us": latency_us, "network.p2p.bw.mbps": min(down, up)}
        ways = {"network.download.bw.mbps": down, "network.upload.bw.mbps": up}
        return peer, labels | (ways if network.is_remote(peer) else {})
    tried = f"{', '.join(causes)} did not take part. A peer rests for up to a minute after each measurement"
    raise CannotDo("no_peer", f"{tried if causes else 'no peer is connected'}.")


async def _round_trip_s(stream: Stream) -> float:
    began_s = trio.current_time()
    await stream.send(_ECHO)
    await stream.receive()
    return trio.current_time() - began_s


async def _mbps(stream: Stream, frame: bytes) -> int:
    """The window starts at one block and grows, so that a slow line is not left with a long queue."""
    began_s, sent, answered = trio.current_time(), 0, 0
    while True:
        has_time = trio.current_time() - began_s < _EACH_WAY_S and sent * len(_BLOCK) < MAX_BYTES * 0.45
        if has_time and sent - answered <= min(answered // 2, _AHEAD):
            await stream.send(frame)
            sent += 1
        elif answered < sent:
            await stream.receive()
            answered += 1
        else:
            return int(8 * answered * len(_BLOCK) / max(trio.current_time() - began_s, 1e-6) / 1e6)
