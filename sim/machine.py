"""One simulated computer: a real node on a fallible clock, disk and hook, with a user's controls."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

import trio

from gpumarket.lease.agreement import Limits
from gpumarket.lease.events import Event
from gpumarket.lease.lease import Lease
from gpumarket.market.book import is_on_sale
from gpumarket.market.index import Match
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.market.request import Request
from gpumarket.node.node import Node, open_node
from gpumarket.node.world import World
from gpumarket.ports.settlement import Hook
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import dump_json, load_json
from gpumarket.records.keys import Identity
from gpumarket.records.money import typed_usd
from sim.clock import SimClock, true_ms
from sim.conduct import Honest
from sim.disk import Moment, SimStore
from sim.evidence import Evidence, Json, Listed, Look, Rent, Trouble
from sim.fabric import Fabric
from sim.network import MemoryNetwork

T = TypeVar("T")

MARKET = "sim"


class SimHook(Hook):
    def __init__(self, machine: "Machine") -> None:
        self._machine = machine
        self.failure_rate = 0.0
        self.events: list[Json] = []

    async def handle(self, event: Event) -> None:
        machine = self._machine
        await machine.clock.sleep(machine.random.randrange(50))
        fails = machine.random.random() < self.failure_rate
        if not fails or (
            self.failure_rate < 1 and machine.random.random() < 0.3
        ):  # It may act, and then fail.
            self.events.append(json.loads(event.text))
            machine.evidence.deliveries.append((machine.key, self.events[-1]))
            machine.evidence.absorb(machine.key, event.id.encode())
        if fails:
            raise CannotDo("hook_failed", "the simulated hook is failing")


@dataclass
class _Life:
    """One run of the node's process."""

    node: Node
    network: MemoryNetwork
    nursery: trio.Nursery
    on_death: list[trio.Event] = field(default_factory=list)


class Machine:
    def __init__(
        self, name: str, fabric: Fabric, evidence: Evidence, nursery: trio.Nursery, seed: int
    ) -> None:
        self.name = name
        self.random = Random(f"{seed} {name}")
        self.identity = Identity(self.random.randbytes(32))
        self.key = self.identity.key
        self.evidence = evidence
        self.clock = SimClock()
        self.store = SimStore(self.key, evidence)
        self.hook = SimHook(self)
        self.hooks: dict[str, Hook] = {"sim": self.hook}
        self.follows = True
        self.ask_ttl_ms = 180_000
        self.conduct = Honest(self)
        self.lives = 0
        self._fabric = fabric
        self._nursery = nursery
        self._life: _Life | None = None
        self._running = trio.Lock()
        self._troubles: dict[str, Trouble] = {}
        evidence.names[self.key] = name
        evidence.hooked.add(self.key)

    @property
    def is_up(self) -> bool:
        return self._life is not None and not self.clock.frozen

    @property
    def is_leasing(self) -> bool:
        return self._life is not None and bool(self.node.serving.live() or self.node.buyer.live())

    @property
    def node(self) -> Node:
        return self._alive().node

    @property
    def network(self) -> MemoryNetwork:
        return self._alive().network

    # What can happen to it.

    async def start(self) -> None:
        if self._life is None:
            await self._nursery.start(self._live)

    async def stop(self) -> None:
        """As `gpumarket down` does."""
        if self.is_up:
            life = self._alive()
            try:
                with suppress(CannotDo):
                    await self.call(life.node.wind_down)
                await trio.sleep(0.1)  # A real node drains its queues.
            finally:
                if life is self._life:
                    self.crash("stops")

    def crash(self, how: str = "crashes") -> None:
        """As kill -9 does. What the dead process still attempts reaches neither disk nor network."""
        life, self._life = self._life, None
        if life:
            self._set_trouble("down", True, how)
            self.store.dead, self.store.at_commit = True, lambda _: None
            life.network.close()
            life.nursery.cancel_scope.cancel()
            self.wake()
            for event in life.on_death:
                event.set()

    def reboot(self) -> None:
        """A crash that the steady clock does not survive."""
        self.crash("loses power")
        self.clock.reboot()
        self.evidence.trouble(self.key, "reboot").end_ms = true_ms()

    def crash_at_commit(self, moment: Moment, skip: int = 0) -> None:
        """Crash just before or after a coming commit, and so ahead of whatever would announce it."""
        countdown = iter(range(skip))

        def at_commit(now: Moment) -> None:
            if now == moment and next(countdown, None) is None:
                self.crash(f"crashes {moment} a commit")

        self.store.at_commit = at_commit

    def sleep(self) -> None:
        if self.is_up:
            self.clock.freeze()
            self._set_trouble("asleep", True, "falls asleep")
            self._fabric.refresh(self.key)

    def wake(self) -> None:
        if self.clock.frozen:
            self.clock.thaw()
            self._set_trouble("asleep", False, "wakes")
            self._fabric.refresh(self.key)

    def set_disk_full(self, is_full: bool) -> None:
        self.store.set_full(is_full)
        self._set_trouble("disk", is_full, "has a full disk" if is_full else "has room on its disk")

    def set_clock_error(self, error_ms: int) -> None:
        if error_ms != self.clock.error_ms:
            self.clock.error_ms = error_ms
            self.evidence.trouble(self.key, "clock").end_ms = true_ms()
            self.evidence.tell(self.key, f"has a clock that is {error_ms:+} ms off")

    # What its user can do. Each raises `CannotDo`, as the commands do, while the node is down.

    def sell(self, offers: object, **terms: int) -> None:
        document = load_json(dump_json(offers))
        self.node.listings.sell(offers_to_sell(document, Choices(terms), self.clock.now_ms()))

    def unsell(self) -> None:
        self.node.listings.unsell([offer.id for offer in self.node.listings.listed()])

    def search(self, **request: Any) -> list[Match]:
        return self.node.book.best(Request.read(Fields(request)), self.clock.now_ms())

    async def rent(
        self, *, key: str | None = None, term_ms: int | None = None, budget: str | None = None, **request: Any
    ) -> Lease:
        rent = Rent(
            self.key,
            key or self.random.randbytes(8).hex(),
            {**request, "term_ms": term_ms, "budget": budget},
            true_ms(),
        )
        wish = Request.read(Fields(request)), Limits(term_ms, None if budget is None else typed_usd(budget))
        self.evidence.rents.append(rent)
        try:
            lease = await self.call(lambda: self.node.buyer.rent(*wish, rent.key))
        except CannotDo as error:
            rent.answered_ms, rent.error = true_ms(), error.code
            raise
        rent.answered_ms, rent.lease = true_ms(), lease.id
        return self._told(lease, "is rented")

    async def release(self, lease: Lease) -> Lease:
        return self._told(
            await self.call(lambda: self.node.release(self.node.lease(lease.id))), "is released"
        )

    def lease(self, lease: Lease) -> Lease:
        """This machine's stored view of a lease, whether or not its node is running."""
        found = self.store.leases.get(lease.id)
        assert found, f"{self.name} does not know the lease"
        return found

    def leases(self) -> list[Lease]:
        return self.store.leases.newest()[::-1]

    def look(self) -> Look:
        self.node.book.expire(self.clock.now_ms())
        on_sale = filter(is_on_sale, self.node.book)
        asks = {
            ask.key: Listed(ask.seq, ask.expires_ms, ask.free.cards, ask.offer.text)
            for ask in on_sale
            if ask.offer
        }
        return Look(true_ms(), self.key, self.lives, self.clock.now_ms(), asks)

    async def call(self, act: Callable[[], Awaitable[T]]) -> T:
        """Run something inside the node's process, so that it dies with it."""
        await self.clock.awake()
        life, done = self._alive(), trio.Event()
        results: list[T | CannotDo | BadInput] = []

        async def inside() -> None:
            try:
                results.append(await act())
            except (CannotDo, BadInput) as error:
                results.append(error)
            done.set()

        life.on_death.append(done)
        life.nursery.start_soon(inside)
        await done.wait()
        life.on_death.remove(done)
        if life is not self._life:
            raise CannotDo("no_node", f"{self.name} went down before it answered.")
        if isinstance(results[0], CannotDo | BadInput):
            raise results[0]
        return results[0]

    def _alive(self) -> _Life:
        if self._life is None:
            raise CannotDo("no_node", f"{self.name} is down.")
        return self._life

    def _told(self, lease: Lease, text: str) -> Lease:
        self.evidence.claim(self.key, lease.id, 0, lease.signed_ms, lease.ended)
        self.evidence.tell(self.key, f"tells its user that the lease {text}", lease.id)
        return lease

    def _set_trouble(self, kind: str, has_it: bool, text: str) -> None:
        if has_it == (kind in self._troubles):
            return
        self.evidence.tell(self.key, text)
        if has_it:
            self._troubles[kind] = self.evidence.trouble(self.key, kind)
        else:
            self._troubles.pop(kind).end_ms = true_ms()

    async def _live(self, task_status: Any) -> None:
        if self._life is not None or self._running.statistics().tasks_waiting:
            task_status.started()
            return
        async with self._running:  # The process before this one is gone entirely.
            try:
                async with trio.open_nursery() as nursery:
                    self.store.dead = False
                    self.lives += 1
                    network = MemoryNetwork(
                        self._fabric, self.key, self.clock, nursery, self.conduct, self.follows
                    )
                    parts = (self.identity, MARKET, self.clock, self.random, network, self.store)
                    async with open_node(World(*parts, self.hooks, self.ask_ttl_ms)) as node:
                        self._life = _Life(node, network, nursery)
                        self._set_trouble("down", False, "starts")
                        task_status.started()
                        await self.conduct.misbehave()
                        await trio.sleep_forever()
            except Exception as error:
                self.conduct.failed(error)
                self.crash("dies of a bug")
