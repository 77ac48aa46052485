"""A simulated computer with a real node on a fallible clock, disk and hook, with a user's controls."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import trio

from gpumarket.lease.agreement import Limits
from gpumarket.lease.bid import Bid, queued
from gpumarket.lease.events import Event
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.jobs.trees import NOTHING, Attachments
from gpumarket.lease.lease import Lease
from gpumarket.lease.pool import Pool
from gpumarket.lease.token import Scope
from gpumarket.market.book import MAX_ASKS, is_on_sale
from gpumarket.market.interest import EVERYTHING
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.market.search.index import Match
from gpumarket.market.search.request import Request
from gpumarket.market.steps import finish
from gpumarket.node.context import Context
from gpumarket.node.core.faults import Faults
from gpumarket.node.node import Node, open_node
from gpumarket.node.owner.pricer import PriceOrder
from gpumarket.node.owner.sell_plan import SellOrder
from gpumarket.node.seller.owner_rules import OwnerRules
from gpumarket.ports.hub import HubConnection
from gpumarket.ports.settlement import Hook
from gpumarket.proof.plan import miniature
from gpumarket.records.errors import CannotDo
from gpumarket.records.jsontext import dump_json, load_json
from gpumarket.records.money import typed_usd
from gpumarket.schema.checks import check
from gpumarket.schema.orders import BidChangeJson, BidOrderJson, RunJson
from gpumarket.schema.pools import MapJson, ServeJson
from sim.evidence import Evidence, Json, Listed, Look, Rent
from sim.fakes.checkpoints import inline, inline_store
from sim.fakes.clock import true_ms
from sim.fakes.disk import SimStore
from sim.fakes.fabric import Fabric
from sim.fakes.network import MemoryNetwork
from sim.fakes.power import SimPower
from sim.fakes.prover import SimProver
from sim.fakes.rig import SimRig
from sim.fakes.sandbox import SimSandbox
from sim.fakes.workloads import listen_nowhere
from sim.hosts.conduct import Honest
from sim.hosts.host import Host

MARKET = "sim"


def _checked(shape: Any, order: Json) -> Json:
    """As the API would take it. None is the same as leaving a keyword out."""
    return {**check(shape, {name: value for name, value in order.items() if value is not None})}


class SimHook(Hook):
    def __init__(self, machine: "Machine") -> None:
        self._machine = machine
        self.failure_rate = 0.0
        self.events: list[Json] = []

    async def handle(self, event: Event) -> None:
        machine = self._machine
        await machine.clock.sleep(machine.random.randrange(50))
        fails = machine.random.random() < self.failure_rate
        # It may act, and then fail.
        if not fails or (self.failure_rate < 1 and machine.random.random() < 0.3):
            self.events.append(json.loads(event.text))
            machine.evidence.deliveries.append((machine.key, self.events[-1]))
            machine.evidence.absorb(machine.key, event.id.encode())
        if fails:
            raise CannotDo("hook_failed", "the simulated hook is failing")


class Machine(Host):
    store: SimStore

    def __init__(
        self, name: str, fabric: Fabric, evidence: Evidence, nursery: trio.Nursery, seed: int
    ) -> None:
        super().__init__(name, fabric, evidence, nursery, seed)
        self.faults = Faults()
        self.store = SimStore(self.key, evidence, self.faults.contain)
        self.hook = SimHook(self)
        self.hooks: dict[str, Hook] = {"sim": self.hook}
        self.hub: HubConnection | None = None
        self.sandbox = SimSandbox(self.key, self.clock, self.random, evidence)
        self.sandbox.is_dead = lambda: self.is_dead
        self.rig = SimRig(self.key, self.clock, self.random, evidence)
        self.power = SimPower()
        self.prover: SimProver | None = None  # It takes effect at the next start.
        self.large_market = float("inf")
        self.interest, self.takes_short = EVERYTHING, True
        self.operator: str | None = None
        self.invite_code: str | None = None
        self.grant: Callable[[str, int, str], Awaitable[None]] | None = None
        self.ask_ttl_ms = 180_000
        self.max_asks = MAX_ASKS
        self.max_idle_leases = 10  # A real node's bound is past what any run reaches.
        self.most_cards = 0  # That the observer has seen it sell at one time.
        self.conduct = Honest(self)
        evidence.hooked.add(self.key)

    @property
    def is_leasing(self) -> bool:
        return self._life is not None and bool(self.node.live_leases.live() or self.node.buyer.live())

    @property
    def node(self) -> Node:
        self._alive()
        return self._node

    @property
    def network(self) -> MemoryNetwork:
        self._alive()
        return self._network

    async def stop(self) -> None:
        """As `gpumarket down` does."""
        if self.is_up:
            life = self._alive()
            try:
                with suppress(CannotDo):
                    await self.call(self.node.wind_down)
                await trio.sleep(0.1)  # A real node drains its queues.
            finally:
                if life is self._life:
                    self.crash("stops")

    def reboot(self) -> None:
        super().reboot()
        self.sandbox.lose_power()

    # What its user can do. Each raises `CannotDo`, as the commands do, while the node is down.

    def sell(self, offers: object, **terms: int) -> None:
        document = load_json(dump_json(offers))
        self.node.listings.sell(offers_to_sell(document, Choices(terms), self.clock.now_ms()))

    async def sell_jobs(self, offer: object, allowed: Sequence[str] = (), **terms: int) -> None:
        """One offer, with a device for each card."""
        document, choices = load_json(dump_json(offer)), Choices(terms, allowed=allowed)
        (made,) = offers_to_sell(document, choices, self.clock.now_ms())
        devices = [f"sim/{made.id}={n}" for n in range(made.pricing.capacity.cards)]
        await self.call(lambda: self.node.sell_planner.sell(SellOrder(document, devices, choices=choices)))

    async def sell_cards(
        self, allowed: Sequence[str] = (), terms: Mapping[str, int] | None = None, **order: Any
    ) -> None:
        """What `rig.install` has put in. It takes the price and the owner's rules as the API does."""
        choices = Choices(terms or {}, allowed=allowed)
        wish = SellOrder(price=PriceOrder.of(order), choices=choices, rules=OwnerRules.of(order))
        await self.call(lambda: self.node.sell_planner.sell(wish))

    def run_job(self, work_ms: int, pull_ms: int | str = 0, key: str | None = None, **order: Any) -> Run:
        given = _checked(RunJson, {"image": f"job:{pull_ms}", "command": [str(work_ms)], **order})
        if "wait_ms" in given:
            bid = self.node.bids.place(queued(given), key)
            self.evidence.bids.setdefault((self.key, bid.id), queued(given))
            self._note_budget(bid.id, given.get("budget"))
            return self.node.jobs.find(bid.jobs[0])
        run = self.node.jobs.submit(given, key=key)
        if given.get("verified"):
            self.evidence.verified_jobs.add((self.key, f"job:{run.id}"))
        if run.order.limits.budget:
            self.evidence.job_budgets[self.key, run.id] = typed_usd(order["budget"])
        return run

    async def serve(self, token: str | None = None, **order: Any) -> Pool:
        given = _checked(ServeJson, {"name": "api", "image": "job:0", "port": 80, **order})
        attached = Attachments(secrets=given.get("secrets", {}))
        given |= {"secrets": dict.fromkeys(attached.secrets, "")} if attached.secrets else {}
        return await self._pool(lambda: self.node.pools.serve(given, token, attached, None), given)

    async def map(
        self, items: Sequence[str], out: str = "out", token: str | None = None, **order: Any
    ) -> Pool:
        """`out` is within its own home."""
        outputs = str(self.sandbox.home / out)
        given = _checked(MapJson, {"image": "job:0", "items": [*items], "outputs": outputs, **order})
        return await self._pool(lambda: self.node.pools.map(given, token, NOTHING), given)

    def pool(self, pool: Pool) -> Pool:
        return self.store.pools.get(pool.id) or pool

    async def _pool(self, make: Callable[[], Awaitable[Pool]], order: Json) -> Pool:
        async def note() -> Pool:
            pool = await make()
            if "budget" in order or (self.key, pool.id) not in self.evidence.budgets:
                self._note_budget(pool.id, order.get("budget"))
            return pool

        return await self.call(note)

    def _note_worker(self, bid: Bid) -> None:
        if bid.order.pool:
            self.evidence.bids.setdefault((self.key, bid.id), {**bid.order.raw})
            self.evidence.pools[self.key, bid.id] = bid.order.pool

    def job(self, run: Run) -> Run:
        return self.store.runs.starting_with(run.id)[0]

    def unsell(self) -> None:
        self.node.listings.unsell([offer.id for offer in self.node.listings.listed()])

    def search(self, **request: Any) -> list[Match]:
        return finish(self.node.book.search(Request.of(request), self.clock.now_ms()))

    async def rent(
        self,
        *,
        key: str | None = None,
        term_ms: int | None = None,
        budget: str | None = None,
        leave_after_ms: float | None = None,
        **request: Any,
    ) -> Lease:
        rent = Rent(
            self.key,
            key or self.random.randbytes(8).hex(),
            {**request, "term_ms": term_ms, "budget": budget},
            true_ms(),
        )
        wish = Request.of(request), Limits(term_ms, None if budget is None else typed_usd(budget))
        rent.is_attended = leave_after_ms is not None
        self.evidence.rents.append(rent)

        async def wait() -> Lease:
            async def leave() -> None:
                await self.clock.sleep(float("inf") if leave_after_ms is None else leave_after_ms)
                scope.cancel()

            with trio.CancelScope() as scope:
                if rent.is_attended:
                    self._alive().nursery.start_soon(leave)
                return await self.node.buyer.rent(*wish, rent.key, is_attended=rent.is_attended)
            raise CannotDo("left", "its caller hung up.")

        try:
            lease = await self.call(wait)
        except CannotDo as error:
            rent.answered_ms, rent.error = true_ms(), error.code
            raise
        rent.answered_ms, rent.lease = true_ms(), lease.id
        return self._told(lease, "is rented")

    async def bid(self, *, key: str | None = None, token: str | None = None, **order: Any) -> Bid:
        async def place() -> Bid:
            bids = self.node.bids
            bid = bids.place(_checked(BidOrderJson, order), key, token)
            # Noted in the same step, since it may be filled, or the node may die, before the answer.
            self.evidence.bids.setdefault((self.key, bid.id), order)
            self._note_budget(bid.id, order.get("budget"))
            return await bids.outcome(bid) if bid.order.now else bid

        return await self.call(place)

    def change_bid(self, bid: Bid, **changes: Any) -> Bid:
        order = self.evidence.bids[self.key, bid.id]
        prices: list[Any] = [order.get("max_price"), changes.get("max_price", order.get("max_price"))]
        highest = {"max_price": max(prices, key=typed_usd)} if all(prices) else {"max_price": 10**9}
        self.evidence.bids[self.key, bid.id] = (
            order | {"keep": order.get("keep") or changes.get("keep")} | highest
        )
        if "budget" in changes:
            self._note_budget(bid.id, changes["budget"])
        return self.node.bids.change(bid, {**check(BidChangeJson, changes)})

    async def cancel(self, bid: Bid, leave: bool = False) -> Bid:
        return await self.call(lambda: self.node.bids.cancel(bid, leave))

    def latest(self, bid: Bid) -> Bid:
        return self.store.bids.get(bid.id) or bid

    def set_daily(self, usd: str | None) -> None:
        """The checkers know of one that is set before anything is spent."""
        if usd is None or not self.leases() or (self.key, "daily") in self.evidence.budgets:
            self._note_budget("daily", usd)
        self.node.buyer.budgets.set_daily(None if usd is None else typed_usd(usd))

    def add_token(self, name: str, usd: str | None = None, max_cards: int | None = None) -> None:
        self.node.tokens.create(
            name, frozenset([Scope.BUY]), None if usd is None else typed_usd(usd), max_cards
        )
        self._note_budget(name, usd)
        self.evidence.quotas |= {(self.key, name): max_cards} if max_cards else {}

    async def revoke_token(self, name: str) -> None:
        await self.call(lambda: self.node.tokens.revoke(self.node.tokens.find(name)))

    def _note_budget(self, name: str, usd: str | None) -> None:
        budgets, budget = self.evidence.budgets, float("inf") if usd is None else typed_usd(usd)
        budgets[self.key, name] = max(budget, budgets.get((self.key, name), 0))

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
        return [*chain(*self.store.leases.pages())]

    def jobs(self) -> list[Run]:
        return [*chain(*self.store.runs.pages())]

    def look(self) -> Look:
        """It only reads, so that a book that fails to expire its asks is seen as it is."""
        on_sale, now_ms = filter(is_on_sale, self.node.book), self.clock.now_ms()
        expired = frozenset((ask.key, ask.seq) for ask in self.node.book if ask.expires_ms <= now_ms)
        asks = {
            ask.key: Listed(ask.seq, ask.expires_ms, ask.free.cards, ask.offer.text)
            for ask in on_sale
            if ask.offer and (ask.key, ask.seq) not in expired
        }
        return Look(true_ms(), self.key, self.lives, now_ms, asks, expired)

    def _told(self, lease: Lease, text: str) -> Lease:
        self.evidence.claim(self.key, lease.id, 0, lease.signed_ms, lease.ended)
        self.evidence.tell(self.key, f"tells its user that the lease {text}", lease.id)
        return lease

    async def _run(self, nursery: trio.Nursery, on_ready: Callable[[], None]) -> None:
        self._network = MemoryNetwork(self._fabric, self.key, self.clock, nursery, self.conduct)
        parts = (self.identity, MARKET, self.clock, self.random, self._network, self.store)
        ports = (self.hooks, self.ask_ttl_ms, self.hub, self.sandbox, self.sandbox.home / "jobs", self.rig)
        if self.prover:
            self.prover.proved = self.evidence.proved
        self._trees = inline_store(self.sandbox.home / "trees")
        async with open_node(
            Context(
                *parts,
                *ports,
                self.operator,
                self.invite_code,
                self.grant,
                self.large_market,
                power=self.power,
                max_asks=self.max_asks,
                max_idle_leases=self.max_idle_leases,
                faults=self.faults,
                trees=self._trees,
                interest=self.interest,
                takes_short=self.takes_short,
                listen=listen_nowhere,
                in_thread=inline,
                prover=self.prover,
                proof_scale=miniature,
            )
        ) as self._node:
            self._node.bids.watchers.append(self._note_worker)
            for bid in self._node.bids.live():  # Its last life may have ended as it placed one.
                self._note_worker(bid)
            await self._network.follow(self._node.feed.is_following)
            self._network.plug_in()
            on_ready()
            try:
                await self.conduct.misbehave()
            except CannotDo:
                if self.is_up:  # Otherwise it woke in the very turn in which its machine crashed.
                    raise
            await trio.sleep_forever()

    def _unplug(self) -> None:
        self._network.close()
        self._trees.close()
        self.power.lose_daemon()
