"""Where others can dial this node: its own addresses, or those of the relays at which it has reserved."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import trio
from attrs import define

from gpumarket.net.addresses import Endpoint, Route, endpoint_at, reachable_at
from gpumarket.net.discovery.address_book import Entry
from gpumarket.net.discovery.neighbours import WANTED_RELAYS, Neighbours
from gpumarket.net.libp2p_patches.connection import Connection
from gpumarket.net.libp2p_patches.swarm import QuietSwarm
from gpumarket.net.nat.reach import Reach
from gpumarket.net.transport.circuits import Circuits
from gpumarket.net.zones import scope_of, widest
from gpumarket.ports.network import NoAnswer
from gpumarket.records.keys import short_id

log = logging.getLogger(__name__)

RENEW_EVERY_S = 1800.0
RETRY_S = 15.0

_MOST_OWN = 8
_MOST_FOR_A_RELAY = 3


@dataclass
class _RelayState:
    """With one relay, for as long as that connection lasts."""

    due_at: float = 0.0
    is_busy: bool = False
    is_reserved: bool = False
    reached_at: Endpoint | None = None  # Where it has dialled this node back.


@define(eq=False, slots=False)
class Presence:
    _swarm: QuietSwarm
    _neighbours: Neighbours
    _circuits: Circuits
    _reach: Reach
    _announced: Sequence[Endpoint]

    def __attrs_post_init__(self) -> None:
        self._relay_states: WeakKeyDictionary[Connection, _RelayState] = WeakKeyDictionary()
        self._interfaces: list[Endpoint] = []
        self._is_hidden = False  # By the last relay that tried to dial it.
        self.listening: Endpoint | None = None
        self.watchers: list[Callable[[], None]] = []

    def listen_at(self, endpoint: Endpoint | None) -> None:
        """Again whenever this machine's addresses have changed."""
        self.listening, self._interfaces = endpoint, reachable_at(endpoint) if endpoint else []

    def own(self) -> list[Route]:
        # Port 0 in an announced address stands for the one that it listens on.
        port = self.listening.port if self.listening else 0
        announced = [each._replace(port=each.port or port) for each in self._announced]
        reached = [each.reached_at for each in self._live().values() if each.reached_at]
        endpoints = [*dict.fromkeys([*announced, *reached, *self._interfaces])][:_MOST_OWN]
        return [Route(endpoint, self._swarm.key) for endpoint in endpoints]

    def relays(self) -> list[str]:
        return [key for key, relay_state in self._live().items() if relay_state.is_reserved]

    def route(self) -> str:
        """How others reach it, as far as it knows."""
        return "relay" if self.relays() else "direct" if self.own() and not self._is_hidden else "outbound"

    def routes(self) -> list[Route]:
        known = self._neighbours.relays()
        through = [
            Route(route.endpoint, self._swarm.key, relay)
            for relay in self.relays()
            for route in (known[relay].routes if relay in known else [])[:_MOST_FOR_A_RELAY]
        ]
        return [*self.own(), *through]

    def is_settled(self) -> bool:
        return not any(relay_state.is_busy for relay_state in self._live().values())

    def tend(self, nursery: trio.Nursery) -> None:
        for key, entry in {} if self._announced else self._neighbours.relays().items():
            conn, live = self._swarm.direct(key), self._live()
            at_work = sum(each.is_busy or each.is_reserved or bool(each.reached_at) for each in live.values())
            if conn is None or (at_work >= WANTED_RELAYS and not (key in live and live[key].due_at)):
                continue
            relay_state = self._relay_states.setdefault(conn, _RelayState())
            if not relay_state.is_busy and relay_state.due_at <= trio.current_time():
                relay_state.is_busy = True
                nursery.start_soon(self._settle_with, key, entry, relay_state)

    def _live(self) -> dict[str, _RelayState]:
        return {
            conn.key: relay_state for conn, relay_state in self._relay_states.items() if not conn.is_closed
        }

    async def _settle_with(self, key: str, relay: Entry, relay_state: _RelayState) -> None:
        """Being reached by a relay on the same LAN says nothing about those who reach that relay from outside."""
        reached = await self._reach.ask(key, self.listening.port) if self.listening else None
        is_direct = reached and reached.is_reachable
        is_direct = (
            is_direct and reached and scope_of(reached.seen_as) >= widest(r.endpoint for r in relay.routes)
        )
        relay_state.reached_at = (
            endpoint_at((reached.seen_as, reached.port)) if reached and is_direct else None
        )
        self._is_hidden = not reached.is_reachable if reached else self._is_hidden
        was_reserved, pause_s = relay_state.is_reserved, RETRY_S
        relay_state.is_reserved &= not is_direct
        with suppress(NoAnswer):
            lasts_s = float("inf")
            if not is_direct:
                lasts_s = await self._circuits.reserve(key)
                relay_state.is_reserved = True
            # A relay that was too busy to dial back is asked again soon.
            pause_s = RENEW_EVERY_S if reached or not self.listening else 4 * RETRY_S
            pause_s = min(pause_s, max(RETRY_S, lasts_s / 2))
        if relay_state.is_reserved and not was_reserved:
            log.info("others reach this node through the relay %s", short_id(key))
        relay_state.is_busy, relay_state.due_at = False, trio.current_time() + pause_s
        for watcher in self.watchers:
            watcher()
