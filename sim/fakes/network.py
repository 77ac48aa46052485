"""The network port in memory. tests/net/test_contract.py holds it and the libp2p adapter to one behaviour."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol, TypeVar, cast

import trio

from gpumarket.market.interest import Interest
from gpumarket.ports.network import (
    MAX_FRAME_BYTES,
    MAX_GOSSIP_BYTES,
    Gate,
    Handler,
    Judge,
    Link,
    NoAnswer,
    Stream,
    StreamHandler,
    Subscriber,
    Verdict,
)
from sim.fakes.clock import SimClock, true_ms
from sim.fakes.fabric import GOSSIP_GRAIN_MS, Fabric
from sim.fakes.streams import MemoryStream

T = TypeVar("T")

_STRIKES = 3


class Tap(Protocol):
    """Sees, and for a dishonest node may change, what its node sends. It also hears of its node's bugs."""

    def gossip(self, data: bytes) -> bytes: ...
    def heard(self, data: bytes) -> None: ...
    def heard_short(self, data: bytes) -> None: ...
    def request(self, peer: str, protocol: str, data: bytes) -> bytes: ...
    def answer(self, protocol: str, request: bytes, data: bytes) -> bytes: ...
    def failed(self, error: Exception) -> None: ...


class _Message:
    """Gossip spreads hop by hop, and each node judges it once."""

    __slots__ = ("data", "reached")

    def __init__(self, data: bytes, origin: str) -> None:
        self.data = data
        self.reached = {origin}


def _keep(table: dict[str, T], key: str, value: T, is_kept: bool) -> None:
    if is_kept:
        table[key] = value
    else:
        table.pop(key, None)


class MemoryNetwork:
    def __init__(self, fabric: Fabric, key: str, clock: SimClock, nursery: trio.Nursery, tap: Tap) -> None:
        self.follows = True
        self.key = key
        self.clock = clock
        self._fabric = fabric
        self._networks = cast("dict[str, MemoryNetwork]", fabric.networks)
        self._nursery = nursery
        self._tap = tap
        self._links: dict[str, None] = {}
        self._peers: dict[str, None] = {}
        self._subscribers: dict[str, Subscriber] = {}
        self._whole_peers: dict[str, None] = {}  # Who are sent gossip messages.
        self._interest: Interest | None = None  # If it takes short lists.
        self._judge_short: Judge = lambda _peer, _data: Verdict.IGNORE
        self._falls_back = False
        self._handlers: dict[str, Handler] = {}
        self._stream_handlers: dict[str, StreamHandler] = {}
        self._judge: Judge = lambda _peer, _data: Verdict.IGNORE
        self._on_join: Callable[[str], None] = lambda _: None
        self._strikes: Counter[str] = Counter()
        self._closed = False
        self._gate: Gate | None = None
        self._open: Collection[str] = ()
        self._shown: dict[str, bytes] = {}
        self._networks[key] = self

    def plug_in(self) -> None:
        self._fabric.refresh(self.key)

    def close(self) -> None:
        """From now on nothing leaves it and nothing arrives."""
        if not self._closed:
            self._closed = True
            self._links.clear()
            for table in (self._peers, self._subscribers, self._whole_peers):
                table.clear()
            del self._networks[self.key]
            self._fabric.refresh(self.key)

    def set_link(self, peer: str, is_up: bool) -> None:
        if is_up and peer in self._networks:
            self._meet(self._networks[peer])  # Either may crash as it saves what it is shown.
        other = self._networks.get(peer)
        if not (is_up and other) or self._closed or self._strikes[peer] >= _STRIKES:
            self._links.pop(peer, None)
            self._shown.pop(peer, None)
            self._note_peer(peer, None)
            return
        self._links[peer] = None
        hears = other.follows and self._admits(peer) and other._admits(self.key)
        self._note_peer(peer, other if hears else None)

    def _note_peer(self, peer: str, other: "MemoryNetwork | None") -> None:
        was_there = peer in self._peers or peer in self._subscribers
        interest = other._interest if other and self._interest else None
        is_narrow = bool(other and other._interest and other._interest.is_narrow)
        follows = other is not None and (not is_narrow or (other._falls_back and not interest))
        _keep(self._peers, peer, None, follows)
        _keep(self._whole_peers, peer, None, follows and not interest)
        _keep(self._subscribers, peer, Subscriber(interest or Interest(), True), bool(interest))
        if self._interest and self._interest.models:
            falls_back = bool(self._peers) and self._subscribers.keys().isdisjoint(self._peers)
            if falls_back != self._falls_back:
                self._falls_back = falls_back
                self._fabric.at(true_ms(), self._fabric.refresh, self.key)
        if (follows or interest) and not was_there:
            self._on_join(peer)

    def watch_addrs(self, on_change: Callable[[], None]) -> None:
        """They never change."""

    def guard(self, gate: Gate, open_protocols: Collection[str]) -> None:
        self._gate, self._open = gate, open_protocols
        self._nursery.start_soon(self._keep_door, gate)

    def favour(self, is_known: Callable[[str], bool]) -> None:
        """Connections never run short."""

    def strike(self, peer: str) -> None:
        self._strikes[peer] += 1
        self.set_link(peer, peer in self._links)

    async def follow(self, is_wanted: bool) -> None:
        if is_wanted != self.follows and not self._closed:
            self.follows = is_wanted
            self._fabric.refresh(self.key)

    def addrs(self) -> Sequence[str]:
        return [f"/memory/{self.key}"]

    def peers(self) -> Sequence[str]:
        return list(self._peers)

    def quiet_peers(self) -> Sequence[str]:
        return ()

    def is_remote(self, peer: str) -> bool:
        return False

    def link(self, peer: str) -> Link | None:
        relay = "a relay" if self._fabric.is_relayed(self.key, peer) else None
        return Link(peer, relay, is_punched=False) if peer in self._networks else None

    def receive(self, judge: Judge, on_join: Callable[[str], None]) -> None:
        self._judge, self._on_join = judge, on_join
        for peer in self._peers:
            on_join(peer)

    async def publish(self, data: bytes) -> None:
        if not self._closed:
            self.whisper(self._tap.gossip(data), self._whole_peers)
        await self.clock.sleep(0)

    def subscribe_short(self, judge: Judge, interest: Interest) -> None:
        self._judge_short, self._interest = judge, interest
        if self._links:
            self._fabric.refresh(self.key)

    def subscribers(self) -> Mapping[str, Subscriber]:
        return self._subscribers

    def tell(self, peer: str, data: bytes) -> None:
        if peer in self._subscribers and (other := self._networks.get(peer)):
            for delay_ms in self._fabric.delays_ms(self.key, peer):
                when_ms = ((true_ms() + delay_ms) // GOSSIP_GRAIN_MS + 1) * GOSSIP_GRAIN_MS
                self._fabric.at(when_ms, other._hear_short, self.key, data)

    async def make_room(self) -> None:
        """Queues never fill."""

    def whisper(self, data: bytes, peers: "Sequence[str] | dict[str, None]") -> None:
        """Gossip through only some peers, which no honest node does."""
        self._spread(_Message(data, self.key), peers, true_ms())

    def serve(self, protocol: str, handler: Handler) -> None:
        self._handlers[protocol] = handler

    def handler_of(self, protocol: str) -> Handler:
        return self._handlers[protocol]

    async def request(
        self, peer: str, protocol: str, data: bytes, *, addrs: Sequence[str] = (), timeout_ms: int
    ) -> bytes:
        answers: list[bytes | None] = []
        arrived = trio.Event()

        def on_answer(answer: bytes | None) -> None:
            answers.append(answer)
            arrived.set()

        if self._closed or (peer not in self._links and f"/memory/{peer}" not in addrs):
            on_answer(None)
        else:
            data = self._tap.request(peer, protocol, data)
            if other := self._networks.get(peer):
                self._meet(other)
            self._fabric.send(
                self.key, peer, timeout_ms, self._arrive, peer, protocol, data, on_answer, timeout_ms
            )
        await self.clock.sleep(timeout_ms, arrived)
        if not answers or answers[0] is None:
            raise NoAnswer("it hung up" if answers else f"nothing came within {timeout_ms / 1000:g} s")
        return answers[0]

    def serve_streams(self, protocol: str, handler: StreamHandler, window_bytes: int | None = None) -> None:
        self._stream_handlers[protocol] = handler

    @asynccontextmanager
    async def open_stream(
        self, peer: str, protocol: str, *, addrs: Sequence[str] = (), window_bytes: int | None = None
    ) -> AsyncIterator[Stream]:
        def is_connected() -> bool:
            is_up = all(end and not (end._closed or end.clock.frozen) for end in (self, server))
            return is_up and not self._fabric.is_cut(self.key, peer)

        await self.clock.sleep(self._fabric.weather.most_delay_ms)
        server = self._networks.get(peer) if peer in self._links or f"/memory/{peer}" in addrs else None
        if server:
            self._meet(server)
        is_served = (
            server
            and protocol in server._stream_handlers
            and (protocol in server._open or server._admits(self.key))
        )
        if not (server and is_connected() and is_served):
            raise NoAnswer("it hung up")
        ours = MemoryStream(self.clock, is_connected, partial(self._fabric.arrival_ms, self.key, peer))
        theirs = MemoryStream(server.clock, is_connected, partial(self._fabric.arrival_ms, peer, self.key))
        ours.other, theirs.other = theirs, ours
        server._nursery.start_soon(server._serve_stream, self.key, protocol, theirs)
        try:
            yield ours
        finally:
            ours.end()

    def _admits(self, peer: str) -> bool:
        return self._gate is None or self._gate.admits(peer)

    def _meet(self, other: "MemoryNetwork") -> None:
        if self._gate and other._gate and not self._fabric.is_cut(self.key, other.key):
            for one, two in ((self, other), (other, self)):
                assert one._gate
                assert two._gate
                if one._shown.get(two.key) != (shown := one._gate.credentials()) and not two.clock.frozen:
                    one._shown[two.key] = shown
                    two._gate.examine(one.key, shown)

    async def _keep_door(self, gate: Gate) -> None:
        while True:
            await self.clock.sleep(1000)
            own = gate.credentials()
            for peer in [*self._links]:
                if self._shown.get(peer) != own or gate.admits(peer) != (
                    peer in self._peers or peer in self._subscribers
                ):
                    self._fabric.mend(self.key, peer)

    async def _serve_stream(self, peer: str, protocol: str, stream: MemoryStream) -> None:
        try:
            with suppress(NoAnswer):
                await self._stream_handlers[protocol](peer, stream)
        except Exception as error:
            self._tap.failed(error)
        finally:
            stream.end()

    def _arrive(
        self,
        peer: str,
        protocol: str,
        data: bytes,
        on_answer: Callable[[bytes | None], None],
        timeout_ms: int,
    ) -> None:
        server = self._networks.get(peer)
        if server is None:
            if self._fabric.random.random() < 0.5:  # A dead process refuses, and a dead machine is silent.
                on_answer(None)
        elif (
            protocol not in server._handlers
            or not (protocol in server._open or server._admits(self.key))
            or len(data) > MAX_FRAME_BYTES
            or server._strikes[self.key] >= _STRIKES
        ):
            on_answer(None)
        else:
            server._nursery.start_soon(server._answer, self.key, protocol, data, on_answer, timeout_ms)

    async def _answer(
        self,
        peer: str,
        protocol: str,
        data: bytes,
        on_answer: Callable[[bytes | None], None],
        timeout_ms: int,
    ) -> None:
        await self.clock.awake()
        answer = None
        try:
            if not self._closed:
                answer = await self._handlers[protocol](peer, data)
        except Exception as error:
            self._tap.failed(error)
        if not self._closed:
            fits = answer is not None and len(answer) <= MAX_FRAME_BYTES
            self._fabric.send(
                self.key,
                peer,
                timeout_ms,
                on_answer,
                self._tap.answer(protocol, data, answer or b"") if fits else None,
            )

    def _spread(self, message: _Message, peers: "Sequence[str] | dict[str, None]", now_ms: int) -> None:
        fabric, reached = self._fabric, message.reached
        for peer in peers:
            # Gossipsub drops a second copy unseen, so one that is on its way is all that counts.
            if peer not in reached and (delays_ms := fabric.delays_ms(self.key, peer)):
                reached.add(peer)
                when_ms = ((now_ms + delays_ms[0]) // GOSSIP_GRAIN_MS + 1) * GOSSIP_GRAIN_MS
                fabric.at(when_ms, self._networks[peer]._hear, self.key, message, when_ms)

    def _hear_short(self, sender: str, data: bytes) -> None:
        if sender not in self._links or not (self.follows and self._admits(sender)):
            return
        try:
            is_bad = len(data) > MAX_GOSSIP_BYTES or self._judge_short(sender, data) is Verdict.REJECT
            self._tap.heard_short(data)
        except Exception as error:
            self._tap.failed(error)
            return
        if is_bad:
            self.strike(sender)

    def _hear(self, sender: str, message: _Message, now_ms: int) -> None:
        if sender not in self._links or not (self.follows and self._admits(sender)):
            message.reached.discard(self.key)
            return
        verdict = Verdict.REJECT
        try:
            if len(message.data) <= MAX_GOSSIP_BYTES:
                verdict = self._judge(sender, message.data)
                self._tap.heard(message.data)
        except Exception as error:
            self._tap.failed(error)
            return
        if verdict is Verdict.ACCEPT:
            self._spread(message, self._whole_peers, now_ms)
        elif verdict is Verdict.REJECT:
            self.strike(sender)
