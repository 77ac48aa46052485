"""The seller's side of measuring a group's links. It tests only with a seller that the same buyer has asked too."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import trio
from attrs import define

from gpumarket.jobs.packets import window
from gpumarket.jobs.wire import Wire
from gpumarket.lease.jobs.group import MAX_ADDRS
from gpumarket.lease.lease import Lease
from gpumarket.lease.links import (
    LINK_PROTOCOL,
    MAX_FIGURE_BPS,
    MAX_PUNCH_MS,
    MAX_TRANSFER_BYTES,
    MAX_TRANSFER_MS,
    UNREACHABLE,
    Probe,
)
from gpumarket.lease.messages import NO_SUCH_LEASE, RESERVATION_MS, Code
from gpumarket.lease.serving import LONGEST_RESERVATION_MS
from gpumarket.node.seller.conversation import MESSAGE_WITHIN_S, converse
from gpumarket.node.seller.link_timing import Transfer, round_trip_us
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Network, NoAnswer, Stream
from gpumarket.rate_limits import RateLimit, RateLimiter
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.keys import read_key
from gpumarket.records.record import read_id

WINDOW_BYTES = window.MOST_BYTES  # As the group's network has, or a long link would seem slower than it is.
MAX_TESTS = 16  # Of one lease at a time.
# Seconds of transfers. Any test counts for some, since it may cost a dial.
EACH_KEY = RateLimit(at_once=180, per_second=0.1)
STRANGERS = RateLimit(at_once=360, per_second=0.1)
_LEAST_CHARGE_S = 0.5
_LOOK_EVERY_MS = 50

_Answer = dict[str, object]


@dataclass(eq=False)
class _Test:
    lease: Lease
    peer: str
    probe: Probe
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    has_begun: bool = False
    answer: _Answer | None = None
    done: trio.Event = field(default_factory=trio.Event)

    @property
    def cap_bps(self) -> int:
        terms = offer.jobs if (offer := self.lease.agreement.claimed) else None
        return 10**6 * terms.bandwidth_mbps if terms and terms.bandwidth_mbps else MAX_FIGURE_BPS


@define(eq=False, slots=False)
class LinkServer:
    """Owns the tests that buyers have asked for. Each lasts only while its buyer waits, and a lease has one transfer
    at a time."""

    _clock: Clock
    _network: Network
    _live_leases: LiveLeases
    _addrs_of: Callable[[str], Sequence[str]]
    _is_known: Callable[[str], bool]

    def __attrs_post_init__(self) -> None:
        self._limiter = RateLimiter(self._clock, self._is_known, EACH_KEY, STRANGERS)
        self._tests: list[_Test] = []
        self._asked = trio.Event()

    async def serve(self, caller: str, stream: Stream) -> None:
        await converse(stream, partial(self._serve, caller))

    async def _serve(self, caller: str, wire: Wire, first: Fields) -> None:
        op = first.choice("op", ("hold", "measure", "knock", "probe"))
        buyer = caller if op in ("hold", "measure") else first.parsed("buyer", read_key)
        lease = self._live_leases.granted_to(buyer, first.parsed("lease", read_id))
        if lease is None or lease.ended:
            raise CannotDo(Code.UNKNOWN_LEASE, NO_SUCH_LEASE)
        if op == "hold":
            await self._hold(wire, lease)
        elif op == "measure":
            await self._measure(wire, lease, first)
        else:
            await self._meet(wire, await self._expecting(lease, caller), first)

    async def _hold(self, wire: Wire, lease: Lease) -> None:
        with trio.move_on_after(LONGEST_RESERVATION_MS / 1000):
            while (latest := self._live_leases.find(lease.id)) and not latest.ended:
                self._live_leases.keep_reserved(lease.id, RESERVATION_MS)
                with trio.fail_after(RESERVATION_MS / 1000):
                    await wire.tell(held=True)
                    await wire.hear()
                await self._clock.sleep(_LOOK_EVERY_MS)

    async def _measure(self, wire: Wire, lease: Lease, order: Fields) -> None:
        test = _Test(lease, order.parsed("peer", read_key), _read_probe(order))
        far = order.maybe("peerLease", lambda name: order.parsed(name, read_id))
        addrs = order.texts("addrs", MAX_ADDRS, 512)
        self._admit(test)
        try:
            with trio.move_on_after(test.probe.within_ms / 1000), test.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_cancel_on_hang_up, wire, test.scope)
                    await (self._dial(test, far, addrs) if far else test.done.wait())
                    nursery.cancel_scope.cancel()
        finally:
            self._tests.remove(test)
            test.done.set()
        if test.answer is None:
            raise CannotDo(UNREACHABLE, "the other seller could not be reached, or did not finish the test.")
        with trio.fail_after(MESSAGE_WITHIN_S):
            await wire.tell(**test.answer)

    def _admit(self, test: _Test) -> None:
        own = [each for each in self._tests if each.lease.id == test.lease.id]
        if len(own) >= MAX_TESTS:
            raise CannotDo(Code.BUSY, f"a lease may have {MAX_TESTS} tests at a time.")
        self._limiter.take(test.lease.agreement.buyer, _LEAST_CHARGE_S, "this buyer")
        for each in own:  # Its buyer has given up on these, though that may not have been heard yet.
            if each.peer == test.peer or (each.probe.transfer_ms and test.probe.transfer_ms):
                each.has_begun = True
                each.scope.cancel()
        self._tests.append(test)
        self._asked.set()
        self._asked = trio.Event()

    async def _dial(self, test: _Test, far_lease: str, given: Sequence[str]) -> None:
        """Nothing but a handshake and a greeting is sent until the other seller has said that it expects this one."""
        network, addrs = self._network, self._addrs_of(test.peer) or given
        greeting = {"lease": far_lease, "buyer": test.lease.agreement.buyer, "capBps": test.cap_bps}
        test.has_begun = True
        with suppress(NoAnswer, BadInput, CannotDo):
            if not self._is_direct(test.peer):  # A stream stays on the connection on which it was opened.
                async with network.open_stream(test.peer, LINK_PROTOCOL, addrs=addrs) as stream:
                    await Wire(stream).tell(op="knock", **greeting)
                    await Wire(stream).hear()
                until_ms = self._clock.steady_ms() + test.probe.punch_ms
                while not self._is_direct(test.peer) and self._clock.steady_ms() < until_ms:
                    await self._clock.sleep(_LOOK_EVERY_MS)
            is_direct = self._is_direct(test.peer)
            async with network.open_stream(
                test.peer, LINK_PROTOCOL, addrs=addrs, window_bytes=WINDOW_BYTES
            ) as stream:
                await (wire := Wire(stream)).tell(op="probe", **greeting)
                test.answer = await self._run(wire, test, await wire.hear(), is_direct, begins=True)

    async def _expecting(self, lease: Lease, peer: str) -> _Test:
        """The buyer's word may reach the other seller first."""
        with trio.move_on_after(MESSAGE_WITHIN_S):
            while True:
                for test in self._tests:
                    if (test.lease.id, test.peer) == (lease.id, peer) and not test.has_begun:
                        return test
                await self._asked.wait()
        raise CannotDo("unexpected", "this lease's buyer has asked for no test with you.")

    async def _meet(self, wire: Wire, test: _Test, greeting: Fields) -> None:
        async def end_with_test() -> None:
            await test.done.wait()
            nursery.cancel_scope.cancel()

        if greeting.raw["op"] == "knock":
            return await wire.tell(capBps=test.cap_bps)
        test.has_begun = True
        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_with_test)
            with suppress(NoAnswer, BadInput, CannotDo):
                await wire.tell(capBps=test.cap_bps)
                test.answer = await self._run(wire, test, greeting, self._is_direct(test.peer), begins=False)
            test.done.set()
        return None

    async def _run(
        self, wire: Wire, test: _Test, theirs: Fields, is_direct: bool, *, begins: bool
    ) -> _Answer:
        answer: _Answer = {"relayed": not is_direct}
        if not test.probe.transfer_ms:
            return answer | {"latencyUs": await round_trip_us(wire, begins=begins)}
        cap_bps, began_ms = min(test.cap_bps, theirs.integer("capBps", 1000)), self._clock.steady_ms()
        try:
            for sends in (begins, not begins):
                way = Transfer(self._clock, wire, test.probe, cap_bps)
                answer["sentBps" if sends else "receivedBps"] = await (way.send() if sends else way.receive())
        finally:
            self._limiter.charge(test.lease.agreement.buyer, (self._clock.steady_ms() - began_ms) / 1000)
        return answer

    def _is_direct(self, peer: str) -> bool:
        link = self._network.link(peer)
        return link is not None and link.relay is None


def _read_probe(order: Fields) -> Probe:
    return Probe(
        order.integer("punchMs", 0, MAX_PUNCH_MS),
        order.integer("transferMs", 0, MAX_TRANSFER_MS),
        order.integer("transferBytes", 0, MAX_TRANSFER_BYTES),
    )


async def _cancel_on_hang_up(wire: Wire, scope: trio.CancelScope) -> None:
    with suppress(NoAnswer):
        await wire.stream.receive()
    scope.cancel()
