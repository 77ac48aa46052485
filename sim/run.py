"""One simulated run: a population, its faults, and then calm, in which everything must settle."""

import gc
import json
import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from random import Random

import trio

from gpumarket.lease.bid import CANCELLED
from gpumarket.lease.hub.pace import PACES_BETWEEN_CHECKS, PAUSES_IN_A_HOLD
from gpumarket.market.interest import Interest
from gpumarket.market.offers.offer import parse_offer
from gpumarket.records.errors import CannotDo
from gpumarket.schema.views import lease_json
from sim.actors.agents import Agent
from sim.actors.cash_outs import Cashier
from sim.actors.cheats import AS_BUYERS, AS_SELLERS, Cheat
from sim.actors.faults import FaultInjector
from sim.actors.liars import LIARS
from sim.actors.members import Club
from sim.actors.people import Owner, Purse, Renter
from sim.actors.pools import PoolUser
from sim.checks import books
from sim.evidence import AutoPrice, Evidence, Listed, Look
from sim.fakes.clock import true_ms
from sim.fakes.fabric import Line
from sim.fakes.prover import SimProver
from sim.hosts.machine import MARKET, Machine
from sim.market import Market, open_market
from sim.scenario import Faults, Scenario

CALM_WITHIN_S = 600
# Peers. In a larger market, and with every fourth seed, sellers stop following however few the asks are.
ALL_FOLLOW_UP_TO = 200
_LARGE_GRAIN_MS = 10  # In a larger market, what happens within this time happens at once.
_LINKS = 3  # That each node makes.
_WATCHED = 12  # Books that are looked at all through the run. All of them are at the end.
_SMALL_BOOK = 4
_MOST_CHEATS = 16
_LEAST_BUYERS = 8


@dataclass(frozen=True)
class Plan:
    seed: int = 0
    peers: int = 30
    minutes: float = 5
    faults: bool = True
    scenario: Scenario = field(default_factory=Scenario.load)
    all_follow: bool = False

    @property
    def rates(self) -> Faults:
        return self.scenario.faults.drawn(Random(f"{self.seed} rates")) if self.faults else Faults()


def simulate(plan: Plan) -> Evidence:
    logging.disable(logging.CRITICAL)  # A thousand nodes' warnings help nobody. The story has what matters.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 20, 100)  # Or the collector walks millions of book entries again and again.
    try:
        return trio.run(_simulate, plan)
    finally:
        gc.set_threshold(*thresholds)
        logging.disable(logging.NOTSET)


async def _simulate(plan: Plan) -> Evidence:
    async with open_market(plan.seed, _LARGE_GRAIN_MS if plan.peers > ALL_FOLLOW_UP_TO else 1) as market:
        kind, random = plan.scenario.hub, Random(f"{plan.seed} hub terms")
        if kind.share:
            hold_ms, fee_bps = int(60_000 * random.choice(kind.hold_minutes)), random.randint(0, kind.fee_bps)
            await market.add_hub(
                usdc=random.random() < kind.usdc,
                hold_ms=hold_ms,
                fee_bps=fee_bps,
                least_transfer=100,
                redeem_every_ms=random.choice([0, 0, min(30_000, hold_ms // PAUSES_IN_A_HOLD)]),
            )
        people = populate(market, plan)
        is_private = plan.rates.revocation and plan.seed % 3 == 1 and plan.peers <= ALL_FOLLOW_UP_TO
        club = Club(market) if is_private else None
        if club:
            await club.machine.start()
            for machine in market.machines[:-1]:
                club.invite(machine, random.choice([None, None, 1, 2]))
        for machine in market.machines:
            await machine.start()
        market.nursery.start_soon(_watch, market)
        with trio.move_on_after(plan.minutes * 60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(FaultInjector(market, plan.rates, Random(f"{plan.seed} faults")).run)
                for person in people:
                    nursery.start_soon(person.run)
                if market.hub and not market.hub.terms.vault:
                    members = [machine for machine in market.machines if machine.hub]
                    nursery.start_soon(Cashier(market.hub, members, Random(f"{plan.seed} cash-outs")).run)
                if club:
                    nursery.start_soon(club.run, plan.rates.revocation, Random(f"{plan.seed} revocations"))
        market.evidence.calm_from_ms = market.evidence.now_ms()
        if club:
            await club.relent()
        await calm_down(market)
        for person in people:
            if isinstance(person, PoolUser):
                person.look_at_batches()
        market.evidence.stop_the_clock()
    return market.evidence


def populate(market: Market, plan: Plan) -> list[Owner | Renter | Agent | PoolUser | Purse]:
    random, scenario = Random(f"{plan.seed} people"), plan.scenario
    # A small market gets more than its share of buyers, or too little would happen in it.
    buyers = min(
        plan.peers - 1, max(round(plan.peers * scenario.buyer_share), min(_LEAST_BUYERS, plan.peers // 2))
    )
    buying = set(random.sample(range(plan.peers), buyers))
    cheating = set(
        random.sample(range(plan.peers), min(_MOST_CHEATS, round(plan.peers * plan.rates.dishonest)))
    )
    people: list[Owner | Renter | Agent | PoolUser | Purse] = []
    following: list[Machine] = []
    honest: list[Machine] = []
    everyone_follows = plan.all_follow or (plan.peers <= ALL_FOLLOW_UP_TO and plan.seed % 4 != 3)
    for number in sorted(range(plan.peers), key=lambda number: not (everyone_follows or number in buying)):
        # Each knows a few others, among them an honest one, so that no cheat alone decides what it hears.
        known = random.sample(honest, min(1, len(honest))) + random.sample(
            following, min(_LINKS - 1, len(following))
        )
        machine = market.machine(f"{'buyer' if number in buying else 'seller'}-{number}", known)
        follows = everyone_follows or number in buying
        machine.large_market = float("inf") if follows else 0
        if not follows and plan.peers > ALL_FOLLOW_UP_TO:  # The market was large before the run began.
            machine.store.notes.put("not_following", MARKET)
        following += [machine] * follows
        wire = Random(f"{plan.seed} wire {number}")
        machine.takes_short = plan.seed % 3 != 1 or wire.random() < 0.5  # A third of the markets are mixed.
        if machine.takes_short and not follows and plan.peers <= ALL_FOLLOW_UP_TO and wire.random() < 0.4:
            machine.interest = Interest.of([wire.choice(["none", *(kind.gpu for kind in scenario.sellers)])])
            machine.large_market = float("inf")
        own = Random(f"{plan.seed} person {number}")
        purse = None
        if market.hub and own.random() < scenario.hub.share:
            people.append(purse := Purse(machine, market.hub, scenario.hub.top_up_usd, own))
        else:
            machine.hub = None
        if number in buying:
            wants = random.choices(scenario.buyers, [kind.weight for kind in scenario.buyers])[0]
            people.append(Renter(machine, wants, own, purse))
            if own.random() < scenario.agent_share:
                people.append(Agent(machine, Random(f"{plan.seed} agent {number}"), purse))
            if purse and (chance := Random(f"{plan.seed} pools {number}")).random() < scenario.agent_share:
                people.append(PoolUser(machine, chance, purse))
        else:
            has = random.choices(scenario.sellers, [kind.weight for kind in scenario.sellers])[0]
            people.append(Owner(machine, has, own))
            machine.sandbox.slowness = own.uniform(0.5, 1.5)
            machine.sandbox.start_ms = own.choice([0, 0, 0, 40_000])
            market.fabric.lines[machine.key] = _line(Random(f"{plan.seed} line {number}"))
            if number % 3:  # Fast and large enough for any card of a scenario.
                machine.prover = SimProver(machine.clock, 100_000, 2000, 1024 * has.vram_gb)
        if number in cheating and honest:
            machine.conduct = random.choice(AS_BUYERS if number in buying else AS_SELLERS + LIARS)(machine)
            market.evidence.names[machine.key] += f" ({type(machine.conduct).__name__.lower()})"
        elif follows:
            honest.append(machine)
    # No other node learns the book from the last one, so that one's book can be small enough to fill up.
    if number not in buying:
        machine.max_asks = _SMALL_BOOK
    return people


def _line(random: Random) -> Line:
    up_bps = random.choice([5, 20, 20, 100]) * 10**6
    return Line(random.choice([2, 5, 10, 40]), up_bps, 5 * up_bps, is_relayed=random.random() < 0.4)


async def _watch(market: Market) -> None:
    evidence = market.evidence
    watched = [machine for machine in market.machines if machine.key not in evidence.dishonest][:_WATCHED]
    while True:
        await trio.sleep(4)
        for machine in watched:
            if machine.is_up:
                evidence.looks.append(machine.look())
                measure(machine)
        for machine in market.machines:
            if machine.rig.cards and machine.is_up and machine.key not in evidence.dishonest:
                note_prices(machine)


def note_prices(machine: Machine) -> None:
    listings = machine.node.listings
    for offer in listings.listed():
        if (floor := listings.rules(offer.id).floor) is not None:
            rate = int(json.loads(offer.text, parse_float=Decimal)["price"]["amount"] * 10**6)
            machine.evidence.auto_prices.append(
                AutoPrice(true_ms(), machine.key, offer.gpu.model, rate, floor)
            )


def measure(machine: Machine) -> None:
    """Against the bounds of protocol/05-transport.md, as this machine has them."""
    book, note = machine.node.book, partial(machine.evidence.measure, machine.key)
    sellers = Counter(ask.seller for ask in book)
    # Its own asks always get in. After a jump of its clock, a withdrawal can outlast its offer's row.
    own = max(len(machine.store.offers.all()), sellers[machine.key])
    note("keys in its book", len(book), machine.max_asks * 12 // 10 + own)
    note("offers of one seller in its book", max(sellers.values(), default=0), 256)
    # It prunes as it takes a lease, so those that were live or had a job then come on top.
    idle = machine.store.value(
        """SELECT count(*) FROM leases WHERE role = 'seller' AND state = 'ended' AND paid = 0
        AND id NOT IN (SELECT lease_id FROM hosted)"""
    )
    cards = sum(offer.pricing.capacity.cards for offer in machine.node.listings.in_use())
    machine.most_cards = max(cards, machine.most_cards)
    note("unpaid ended leases", idle, 2 * machine.max_idle_leases + machine.most_cards)
    note("false alarms of a twin", machine.node.listings.twins.has_twin, 0)
    orphans = "SELECT count(*) FROM intents WHERE id NOT IN (SELECT intent FROM leases WHERE role = 'buyer')"
    note("intents with no lease", machine.store.value(orphans), 0)


async def calm_down(market: Market) -> None:
    """Start every node, release every lease, and wait until nothing is left to do or the time is up."""
    evidence = market.evidence
    if market.hub:
        market.hub.store.at_commit = lambda _: None
        await market.hub.start()
    for machine in market.machines:
        machine.store.at_commit = lambda _: None
        if isinstance(machine.conduct, Cheat):
            machine.conduct.cheating = False
        await machine.start()
        if machine.node.availability.is_paused:
            machine.node.preemption.set_paused(False)
    if market.hub and market.hub.seen.lost:
        # In which its sellers notice that it was restored.
        await trio.sleep(60 + PACES_BETWEEN_CHECKS * market.hub.terms.redeem_every_ms / 1000)
    for _ in range(CALM_WITHIN_S // 10):
        for machine in market.machines:
            market.nursery.start_soon(_release_all, machine)
        await trio.sleep(10)
        honest = [
            machine for machine in market.machines if machine.key not in evidence.dishonest and machine.is_up
        ]
        if (
            evidence.is_settled()
            and not any(m.store.outbox.counts() or m.store.covers.due_counts() for m in honest)
            and not _open_jobs(evidence, honest)
            and not _open_bids(honest)
            and not _still_capped(honest)
            and not any(machine.store.pools.unfinished() for machine in honest)
            and not (market.hub and market.hub.is_busy)
            and _books_agree(evidence, honest)
        ):
            break
    else:
        _books_agree(evidence, honest)
    evidence.open_jobs, evidence.open_bids = _open_jobs(evidence, honest), _open_bids(honest)
    evidence.open_pools = [(m.key, pool.id) for m in honest for pool in m.store.pools.unfinished()]
    evidence.still_capped = _still_capped(honest)
    evidence.unsettled = [
        (machine.key, lease.id)
        for machine in honest
        for lease in machine.leases()
        if not lease_json(lease, machine.store.covers.get(lease.id))["settled"]
    ]
    if market.hub:
        market.hub.close_the_books()


def _still_capped(honest: list[Machine]) -> list[tuple[str, str]]:
    return [(m.key, card) for m in honest for card in m.power.capped() if not m.node.live_leases.holders()]


def _open_jobs(evidence: Evidence, honest: list[Machine]) -> list[tuple[str, str]]:
    """Jobs that still run, and those whose results an honest seller has not handed over."""
    found = [(m.key, job.lease_id) for m in honest for job in m.store.hosted.all() if job.occupying]
    for machine in honest:
        for run in machine.store.runs.unfinished():
            if not (run.state.is_final and evidence.records[run.leases[-1]]["seller"] in evidence.dishonest):
                found.append((machine.key, run.id))
    return found


def _open_bids(honest: list[Machine]) -> list[tuple[str, str]]:
    return [(machine.key, bid.id) for machine in honest for bid in machine.store.bids.unfinished()]


async def _release_all(machine: Machine) -> None:
    """A pool's bids are left to it, and a bid's leases and jobs to that."""
    with suppress(CannotDo):
        machine.node.pools.end_all(CANCELLED)
        for bid in machine.node.bids.live():
            if not bid.order.pool:
                machine.node.bids.withdraw(bid)
        for runner in machine.node.jobs.runners.values():
            if not (runner.run.state.is_final or runner.run.bid):
                runner.cancel()
        for lease in machine.node.buyer.live():
            if not lease.sponsor.bid:
                await machine.release(lease)


def _made_whole(look: Look, interest: Interest, whole: Look) -> Look:
    """A book is judged by the part that its node follows, so the rest is taken from another."""

    def part(of: Look, *, is_followed: bool) -> dict[tuple[str, str], Listed]:
        return {k: a for k, a in of.asks.items() if interest.covers(parse_offer(a.offer).gpu) == is_followed}

    return look._replace(asks=part(whole, is_followed=False) | part(look, is_followed=True))


def _books_agree(evidence: Evidence, honest: list[Machine]) -> bool:
    leased: Counter[tuple[str, str]] = Counter()
    for last in evidence.finals():
        if last.role == "seller" and last.open:
            leased[last.node, evidence.records[last.lease]["offerId"]] += len(last.cards)
    cards = {
        (m.key, offer.id): offer.pricing.capacity.cards for m in honest for offer in m.node.listings.listed()
    }
    evidence.final_stock = {key: count - leased[key] for key, count in cards.items() if count > leased[key]}
    looks: list[Look] = []
    evidence.final_looks = looks
    for machine in honest:
        measure(machine)
        if machine.large_market == 0 or machine.max_asks == _SMALL_BOOK:
            continue
        look = machine.look()
        if machine.interest.is_narrow:
            if not looks:
                continue
            look = _made_whole(look, machine.interest, looks[0])
        # Only the first book and those that differ are kept, since a thousand of them take much memory.
        if not looks or any(books.disagreements(evidence, [looks[0], look])):
            looks.append(look)
        if len(looks) > 5:
            break
    return not any(books.disagreements(evidence, looks))
