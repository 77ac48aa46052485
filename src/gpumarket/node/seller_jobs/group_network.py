"""One job's end of its group's private network."""

import logging
from collections import defaultdict
from contextlib import closing, suppress
from functools import partial
from ipaddress import IPv4Address

import trio
from attrs import define

from gpumarket.jobs.packets.checks import addresses_of, may_pass
from gpumarket.jobs.packets.link import PacketSender, receive_packets
from gpumarket.jobs.relay import together
from gpumarket.jobs.throttle import Throttle
from gpumarket.jobs.wire import Wire
from gpumarket.lease.jobs.group import PACKET_PROTOCOL, Group, Member, address_of
from gpumarket.node.seller_jobs.rank_links import AddrsOf
from gpumarket.ports.clock import Clock
from gpumarket.ports.machine import Interface, Sandbox
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.records.errors import BadInput, CannotDo

log = logging.getLogger(__name__)

LINGER_MS = 60_000  # After a job has exited, its kernel still sends what it wrote last.
MAX_STREAMS_PER_RANK = 2  # One, and the one that it replaces.

_FIRST_RETRY_MS, _LAST_RETRY_MS = 100, 2000
_LOOK_EVERY_MS = 500
_ATTACH_AGAIN_MS = 10_000


@define(eq=False, slots=False)
class GroupNetwork:
    """Owns a job's interface and its links. A packet passes only between the job's own address and that of the
    member whose seller is at the link's other end."""

    _clock: Clock
    _network: Network
    _sandbox: Sandbox
    _addrs_of: AddrsOf
    _throttle: Throttle
    _group: Group

    def __attrs_post_init__(self) -> None:
        self.has_talked = self._has_begun = False
        self._own = _packed(self._group.rank)
        self._senders: dict[bytes, PacketSender] = {}  # By the addresses of their packets.
        self._sending: dict[int, trio.CancelScope] = {}
        self._receivers: defaultdict[int, list[trio.CancelScope]] = defaultdict(list)
        self._nursery: trio.Nursery | None = None
        self._interface: Interface | None = None
        self._is_up = trio.Event()
        self._running = trio.CancelScope()

    async def run(self, lease_id: str) -> None:
        """From when the container runs, until `close`. A second call does nothing."""
        if self._has_begun:
            return
        self._has_begun = True
        with self._running, closing(await self._attach(lease_id)) as interface:
            try:
                async with trio.open_nursery() as self._nursery:
                    self._interface = interface
                    self._is_up.set()
                    for rank in range(len(self._group.members)):
                        self._link(rank)
                    await self._route(interface)
                    self.close()
            finally:
                self._nursery = self._interface = None

    async def close_after(self, linger_ms: int) -> None:
        await self._clock.sleep(linger_ms)
        self.close()

    def close(self) -> None:
        self._running.cancel()
        for rank in range(len(self._group.members)):
            self._cut_off(rank)

    def regroup(self, group: Group) -> None:
        old, self._group = self._group, group
        for rank, (was, now) in enumerate(zip(old.members, group.members, strict=True)):
            if not now.is_same(was):
                self._cut_off(rank)
                self._link(rank)

    async def receive(self, wire: Wire, rank: int) -> None:
        """From the seller of that rank. Until the job runs, what it sends waits with it."""
        if self._running.cancel_called:
            raise CannotDo("not_running", "the job is over.")
        wire, scopes = Wire(self._throttle.wrap(wire.stream)), self._receivers[rank]
        for oldest in scopes[: 1 - MAX_STREAMS_PER_RANK]:
            oldest.cancel()
        scopes.append(scope := trio.CancelScope())
        try:
            with scope:
                await self._is_up.wait()
                await wire.tell()
                addresses = _packed(rank) + self._own
                await receive_packets(wire, addresses, self._deliver, self._clock)
        finally:
            scopes.remove(scope)

    async def _attach(self, lease_id: str) -> Interface:
        while True:
            try:
                return await self._sandbox.interface(lease_id)
            except CannotDo as error:
                log.warning("a job cannot reach its group: %s", error)
            await self._clock.sleep(_ATTACH_AGAIN_MS)

    async def _route(self, interface: Interface) -> None:
        """It never waits for a link, so a slow rank holds up no other."""
        while packets := await interface.receive():
            for packet in packets:
                addresses = addresses_of(packet)
                if (sender := self._senders.get(addresses)) and may_pass(packet, addresses):
                    self.has_talked = True
                    sender.put(packet)

    def _deliver(self, packet: bytes) -> None:
        if self._interface:
            self.has_talked = True
            self._interface.send(packet)

    def _cut_off(self, rank: int) -> None:
        for scope in (*self._receivers[rank], self._sending.pop(rank, trio.CancelScope())):
            scope.cancel()

    def _link(self, rank: int) -> None:
        if self._nursery and rank != self._group.rank:
            sender = self._senders[self._own + _packed(rank)] = PacketSender(self._clock)
            scope = self._sending[rank] = trio.CancelScope()
            self._nursery.start_soon(self._keep_sending, rank, sender, scope)

    async def _keep_sending(self, rank: int, sender: PacketSender, scope: trio.CancelScope) -> None:
        with scope:
            down_since_ms = self._clock.steady_ms()
            while True:
                began_ms = self._clock.steady_ms()
                with suppress(NoAnswer, CannotDo, BadInput):
                    await self._send(self._group.members[rank], sender)
                    continue
                if (now_ms := self._clock.steady_ms()) - began_ms > _LAST_RETRY_MS:
                    down_since_ms = now_ms
                await self._clock.sleep(
                    min(max(_FIRST_RETRY_MS, (now_ms - down_since_ms) // 4), _LAST_RETRY_MS)
                )

    async def _send(self, member: Member, sender: PacketSender) -> None:
        """Returns once there is a better way, since a stream stays on the connection that it began on."""

        async def watch_for_a_better_way() -> None:
            while not was_direct:
                await self._clock.sleep(_LOOK_EVERY_MS)
                if self._is_direct(member.seller):
                    scope.cancel()

        own, addrs = self._group.members[self._group.rank], self._addrs_of(member.seller) or member.addrs
        was_direct = self._is_direct(member.seller)
        async with self._network.open_stream(member.seller, PACKET_PROTOCOL, addrs=addrs) as stream:
            wire = Wire(self._throttle.wrap(stream))
            await wire.tell(lease=member.lease, job=member.job, rank=self._group.rank, ownLease=own.lease)
            await wire.hear()
            with trio.CancelScope() as scope:
                await together(partial(sender.send_on, wire), watch_for_a_better_way)

    def _is_direct(self, seller: str) -> bool:
        return bool((link := self._network.link(seller)) and not link.relay)


def _packed(rank: int) -> bytes:
    return IPv4Address(address_of(rank)).packed
