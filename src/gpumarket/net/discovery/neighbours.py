"""Finding peers: nodes tell each other where they are and whom they know, and each keeps enough connections."""

import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import trio
from attrs import define

from gpumarket.net.addresses import Endpoint, read_listen
from gpumarket.net.discovery.address_book import AddressBook, Entry, read_entry
from gpumarket.net.libp2p_patches.connection import Connection
from gpumarket.net.libp2p_patches.swarm import QuietSwarm
from gpumarket.net.transport.dialer import DIAL_WITHIN_S, Dialer
from gpumarket.net.transport.member_check import MemberCheck
from gpumarket.net.transport.requests import Requests
from gpumarket.net.zones import Zone, scope_of
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.packing import pack, unpack

PEERS_PROTOCOL = "/gpumarket/peers/1.0.0"
WANTED_PEERS = 4  # That it has dialled itself, since whoever dials in may be one stranger with many keys.
WANTED_RELAYS = 2
MAX_TOLD = 16
LONGEST_BETWEEN_ASKING_S = 300.0

_ANSWER_WITHIN_MS = 5000
_REFUSALS = {
    "private": "its market is private, and this node is no member",
    "market": "it is in another market",
}


@dataclass
class Neighbour:
    """What a connected peer has said."""

    entry: Entry | None = None
    seen_as: Endpoint | None = None  # This node, from there.
    refusal: str | None = None
    has_spoken: bool = False
    told: object = None  # What it last heard of this node.


@define(eq=False, slots=False)
class Neighbours:
    _market: str
    _swarm: QuietSwarm
    _dialer: Dialer
    _requests: Requests
    _member_check: MemberCheck
    address_book: AddressBook
    _own: Callable[[], Entry]
    _follows: Callable[[Connection], bool]
    _is_relay: Callable[[str], Awaitable[bool]]

    def __attrs_post_init__(self) -> None:
        self.watchers: list[Callable[[], None]] = []
        self._neighbours: WeakKeyDictionary[Connection, Neighbour] = WeakKeyDictionary()
        self._dialling: set[str] = set()
        self._asking: set[Connection] = set()
        self._ask_at = 0.0
        self._pause_s = 1.0
        self._had = 0
        self._requests.serve(PEERS_PROTOCOL, self._answer)

    def of(self, key: str) -> Neighbour | None:
        return self._neighbours.get(conn) if (conn := self._swarm.direct(key)) else None

    def entries(self) -> dict[str, Entry]:
        """Of the connected peers that can be dialled."""
        return {c.key: each.entry for c, each in self._neighbours.items() if each.entry and not c.is_closed}

    def relays(self) -> dict[str, Entry]:
        """The market's own come first, since a stock one cuts each circuit after a few kilobytes."""
        found = [(key, entry) for key, entry in self.entries().items() if entry.is_relay]
        return dict(sorted(found, key=lambda each: not self._has_spoken(each[0])))

    def _has_spoken(self, key: str) -> bool:
        return bool((neighbour := self.of(key)) and neighbour.has_spoken)

    def wanted(self) -> set[str]:
        """The connections that are worth keeping while they are idle."""
        dialled = sorted(self._dialled(), key=lambda conn: conn.opened_at)
        return {
            *[conn.key for conn in dialled][:WANTED_PEERS],
            *[*self.relays()][:WANTED_RELAYS],
            *self._dialer.named,
        }

    def quiet(self) -> list[str]:
        spoken = (conn for conn, each in self._neighbours.items() if each.has_spoken and conn.is_initiator)
        return [conn.key for conn in spoken if not (conn.is_closed or self._follows(conn))]

    def is_settled(self) -> bool:
        return not self._asking

    def tend(self, nursery: trio.Nursery, *, discovers: bool) -> None:
        own, now_s = self._own().to_json(), trio.current_time()
        for conn in self._swarm.everyone():
            neighbour = None if conn.way.relay else self._neighbours.setdefault(conn, Neighbour())
            told = (own, self._member_check.gate_state(conn.key))
            if neighbour and conn.is_initiator and neighbour.told != told:
                self._start_asking(nursery, conn)
        if not discovers:
            return
        dialled = self._dialled()
        pending = len(self._dialling) + len(self._asking)
        room, relay_room = WANTED_PEERS - len(dialled) - pending, WANTED_RELAYS - len(self.relays()) - pending
        # A node that is itself offline must not forget everyone, neither then nor as it comes back.
        if dialled and not self._had:
            self.address_book.retry_all()
        self.address_book.drop_dead(self._dialling if dialled else self.address_book.entries)
        for key in self.address_book.due() if room > 0 or relay_room > 0 else ():
            is_wanted = room > 0 or (relay_room > 0 and self.address_book.entries[key].is_relay)
            if is_wanted and not (
                self._swarm.direct(key) or key in self._dialling or key in self._dialer.named
            ):
                room, relay_room = room - 1, relay_room - self.address_book.entries[key].is_relay
                self._dialling.add(key)
                self.address_book.note_attempt(key)
                nursery.start_soon(self._dial, key, self.address_book.entries[key])
        if len(dialled) < self._had:  # Having lost a peer, it looks for others soon.
            self._ask_at, self._pause_s = min(self._ask_at, now_s + 1), 1.0
        self._had = len(dialled)
        if dialled and now_s >= self._ask_at:
            self._pause_s = min(2 * self._pause_s, LONGEST_BETWEEN_ASKING_S)
            if self._ask_at:
                self._start_asking(nursery, random.choice(dialled))
            self._ask_at = now_s + self._pause_s * random.uniform(0.5, 1)

    def _tell_watchers(self) -> None:
        for watcher in self.watchers:
            watcher()

    def _dialled(self) -> list[Connection]:
        """Those that carry gossip, or are too new to tell."""
        spoken = (
            c
            for c, each in self._neighbours.items()
            if each.has_spoken and c.is_initiator and not c.is_closed
        )
        return [conn for conn in spoken if self._follows(conn) or trio.current_time() - conn.opened_at < 2]

    async def _dial(self, key: str, entry: Entry) -> None:
        with suppress(NoAnswer), trio.move_on_after(DIAL_WITHIN_S):
            await self._dialer.connect(key, entry.routes, directly=True)
        self._dialling.remove(key)
        self._tell_watchers()

    def _start_asking(self, nursery: trio.Nursery, conn: Connection) -> None:
        async def ask() -> None:
            await self._ask(conn)
            await self._try_as_relay(conn)
            self._asking.remove(conn)
            self._tell_watchers()

        if conn not in self._asking:
            self._asking.add(conn)
            nursery.start_soon(ask)

    async def _ask(self, conn: Connection) -> None:
        neighbour = self._neighbours[conn]
        with suppress(NoAnswer, BadInput):
            await self._member_check.introduce(conn.key)
            neighbour.told = (own := self._own().to_json(), self._member_check.gate_state(conn.key))
            request = pack({"market": self._market, **own})
            answer = Fields(
                unpack(await self._requests.request(conn.key, PEERS_PROTOCOL, request, (), _ANSWER_WITHIN_MS))
            )
            if "refused" in answer or not self._member_check.admits(conn.key):
                code = answer.maybe("refused", answer.text)
                neighbour.refusal = _REFUSALS.get(code or "", "it is no member of this market")
                return
            neighbour.seen_as = answer.parsed("seenAs", read_listen) if "seenAs" in answer else None
            self._note(conn, answer)
            self.address_book.note_success(conn.key)
            for entry in filter(None, map(read_entry, map(Fields, answer.items("peers", MAX_TOLD)))):
                if entry.routes[0].key != self._swarm.key:
                    self.address_book.hear_of(entry)

    async def _try_as_relay(self, conn: Connection) -> None:
        """A stock libp2p relay knows nothing of markets. It is used only if the user has named it."""
        neighbour, named = self._neighbours[conn], self._dialer.named.get(conn.key)
        if named and not (neighbour.has_spoken or neighbour.refusal) and await self._is_relay(conn.key):
            neighbour.entry = Entry(named, is_relay=True)

    async def _answer(self, key: str, data: bytes) -> bytes:
        request, conn = Fields(unpack(data)), self._swarm.direct(key)
        if not self._member_check.admits(key):
            return pack({"refused": "private"})
        if request.raw.get("market") != self._market or conn is None or conn.way.remote is None:
            return pack({"refused": "market"})
        self._note(conn, request)
        self._tell_watchers()
        others = [
            entry for other, entry in self.entries().items() if other != key and self._has_spoken(other)
        ]
        chosen = sorted(others, key=lambda entry: random.random() - entry.is_relay / 2)[:MAX_TOLD]
        # Where the peers of a LAN are is nothing to a stranger.
        least = scope_of(conn.way.remote.host)
        own, *told = (_within(entry, least) for entry in (self._own(), *chosen))
        peers = [entry.to_json() for entry in told if entry.routes]
        return pack({**own.to_json(), "seenAs": str(conn.way.remote), "peers": peers})

    def _note(self, conn: Connection, said: Fields) -> None:
        neighbour, entry = self._neighbours.setdefault(conn, Neighbour()), read_entry(said)
        # A relay behind a forwarded port may not know the address at which it was just dialled.
        named = self._dialer.named.get(conn.key, [])
        if said.flag("relay") and named:
            entry = Entry([*dict.fromkeys([*named, *(entry.routes if entry else ())])][:8], is_relay=True)
        neighbour.entry = entry if entry and entry.routes[0].key == conn.key else None
        neighbour.has_spoken, neighbour.refusal = True, None
        if neighbour.entry:
            self.address_book.hear_of(
                Entry(neighbour.entry.routes, neighbour.entry.is_relay), from_itself=True
            )


def _within(entry: Entry, least: Zone) -> Entry:
    return Entry([route for route in entry.routes if scope_of(route.endpoint.host) >= least], entry.is_relay)
