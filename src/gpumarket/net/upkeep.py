"""The one loop that looks after connections: after each new one, and otherwise every two seconds."""

from collections.abc import Callable
from contextlib import closing
from weakref import WeakKeyDictionary

import trio
from attrs import define

from gpumarket.net.addresses import Route
from gpumarket.net.discovery.neighbours import Neighbours
from gpumarket.net.libp2p_patches.connection import Connection
from gpumarket.net.libp2p_patches.gossip import HEAD_START_S
from gpumarket.net.libp2p_patches.swarm import QuietSwarm
from gpumarket.net.nat.presence import Presence
from gpumarket.net.nat.punch import Puncher
from gpumarket.net.transport.dialer import Dialer
from gpumarket.net.transport.member_check import MemberCheck
from gpumarket.net.transport.requests import Requests
from gpumarket.net.zones import AddressNews, interfaces

EVERY_S = 2.0
SPARE_FOR_S = 300.0  # A connection that it made for a lease is closed when it has been unused this long.
PUNCH_EVERY_S = 600.0

_ROUNDS_BETWEEN_TIDYING = 5
_LEAST_BETWEEN_S = 0.02


@define(eq=False, slots=False)
class Upkeep:
    _swarm: QuietSwarm
    _dialer: Dialer
    _requests: Requests
    _member_check: MemberCheck
    _neighbours: Neighbours
    _presence: Presence
    _puncher: Puncher

    def __attrs_post_init__(self) -> None:
        self.addr_watchers: list[Callable[[], None]] = []
        self._routes: list[Route] = []
        self._punch_at: WeakKeyDictionary[Connection, float] = WeakKeyDictionary()
        self._woken, self._done = trio.Event(), trio.Event()
        self._news = AddressNews()
        self._look_at = self._tidy_at = 0.0
        self._connected_at = -HEAD_START_S
        self._swarm.connection_watchers.append(self._note_connection)
        self._neighbours.watchers.append(self.wake)
        self._presence.watchers.append(self.wake)

    def wake(self) -> None:
        self._woken.set()

    def _note_connection(self) -> None:
        self._connected_at = trio.current_time()
        self.wake()

    def look_at_addrs(self) -> None:
        if (routes := self._presence.routes()) != self._routes:
            self._routes = routes
            for watcher in self.addr_watchers:
                watcher()

    async def settled(self) -> None:
        while True:
            self.wake()
            await self._done.wait()
            if self._neighbours.is_settled() and self._presence.is_settled():
                return

    async def run(self, discovers: bool) -> None:
        with closing(self._news):
            await self._run(discovers)

    async def _run(self, discovers: bool) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                self._woken, now_s = trio.Event(), trio.current_time()
                if now_s >= self._look_at:
                    self._look_at = now_s + EVERY_S
                    self._notice_moves(nursery)
                    self._requests.forget_closed()
                self._member_check.review()
                self._neighbours.tend(nursery, discovers=discovers)
                self._presence.tend(nursery)
                for conn in self._swarm.everyone():
                    if self._member_check.owes(conn):
                        nursery.start_soon(self._member_check.introduce, conn.key)
                    if conn.way.relay and conn.is_initiator and now_s >= self._punch_at.get(conn, 0):
                        self._punch_at[conn] = now_s + PUNCH_EVERY_S
                        nursery.start_soon(self._puncher.go_direct, conn.key)
                self.look_at_addrs()
                if now_s >= self._tidy_at:
                    self._tidy_at = now_s + _ROUNDS_BETWEEN_TIDYING * EVERY_S
                    self._close_spares(nursery)
                    self._neighbours.address_book.save()
                self._done.set()
                self._done = trio.Event()
                # With thousands of connections a round takes a while, and must stay a small part of the work.
                rested_at = now_s + max(_LEAST_BETWEEN_S, 21 * (trio.current_time() - now_s))
                with trio.move_on_at(rested_at + EVERY_S):
                    await self._woken.wait()
                    await trio.sleep_until(rested_at)
                if self._connected_at + HEAD_START_S > trio.current_time():
                    await trio.sleep_until(self._connected_at + HEAD_START_S)

    def _notice_moves(self, nursery: trio.Nursery) -> None:
        """A connection from an address that this machine no longer has would take half a minute to time out."""
        zones = self._dialer.zones
        try:
            own = interfaces() if self._news.has_any() else zones.own
        except OSError:  # Such as having no descriptor to spare.
            self._news.close()  # So that the next round looks again.
            return
        if own != zones.own:
            gone, zones.own = {str(each.ip) for each in zones.own} - {str(each.ip) for each in own}, own
            self._presence.listen_at(self._presence.listening)
            self._neighbours.address_book.retry_all()
            for conn in self._swarm.everyone():
                if conn.way.local and conn.way.local.host in gone:
                    nursery.start_soon(conn.cut)

    def _close_spares(self, nursery: trio.Nursery) -> None:
        wanted, now_s = self._neighbours.wanted() | {*self._presence.relays()}, trio.current_time()
        for conn in self._swarm.everyone():
            is_spare = conn.way.relay or (conn.is_initiator and conn.key not in wanted)
            if is_spare and not (conn.circuits or conn.long_streams) and now_s - conn.used_at > SPARE_FOR_S:
                nursery.start_soon(conn.cut)
