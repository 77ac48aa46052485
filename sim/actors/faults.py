"""What goes wrong in a run. Each fault undoes itself, also when the run cancels it."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from random import Random

import trio

from gpumarket.records.units import DAY_MS
from sim.fakes.fabric import Weather
from sim.fakes.rig import AILMENTS
from sim.hosts.host import Host
from sim.hosts.hub import HubHost
from sim.hosts.machine import Machine
from sim.market import Market
from sim.scenario import Faults

_MOST_CUT_OFF = 25  # Machines on the small side of a partition.


class FaultInjector:
    def __init__(self, market: Market, rates: Faults, random: Random) -> None:
        self._market = market
        self._rates = rates
        self._random = random
        self._skews_ms = {
            m.key: int(1000 * rates.clock_skew_s * random.uniform(-1, 1)) for m in market.machines
        }
        self._busy: set[tuple[str, str]] = set()

    async def run(self) -> None:
        """Until it is cancelled. Then the weather clears and every clock is right."""
        rates, market = self._rates, self._market
        strikes: dict[str, Callable[[Machine], Awaitable[None]]] = {
            "crash": self._crash,
            "sleep": self._sleep,
            "clock_jump": self._clock_jump,
            "full_disk": self._full_disk,
            "failing_hook": self._failing_hook,
            "sick_card": self._sick_card,
            "partition": self._partition,
            "one_way_partition": partial(self._partition, one_way=True),
        }
        market.fabric.weather = Weather(
            5, 40 + int(rates.delay_ms), rates.loss, rates.duplication, rates.straggling
        )
        for machine in market.machines:
            machine.set_clock_error(self._skews_ms[machine.key])
        try:
            async with trio.open_nursery() as nursery:
                for name, strike in strikes.items():
                    nursery.start_soon(self._keep_striking, nursery, name, strike)
                if market.hub:
                    nursery.start_soon(self._keep_striking_hub, market.hub, rates.hub_crash, [self._crash])
                    others = (
                        self._sleep,
                        self._clock_jump,
                        self._full_disk,
                        self._cut_off_hub,
                        self._chain_trouble,
                        self._database_outage,
                        self._lost_commit_answers,
                    )
                    nursery.start_soon(self._keep_striking_hub, market.hub, rates.hub_trouble, others)
                    if not market.hub.terms.vault:  # No record brings back a deposit.
                        nursery.start_soon(
                            self._keep_striking_hub, market.hub, rates.hub_restore, [self._restore]
                        )
                await trio.sleep_forever()
        finally:
            market.fabric.weather = Weather()
            for host in filter(None, [*market.machines, market.hub]):
                host.set_clock_error(0)

    async def _keep_striking(
        self, nursery: trio.Nursery, name: str, strike: Callable[[Machine], Awaitable[None]]
    ) -> None:
        async def once(machine: Machine) -> None:
            await strike(machine)
            self._busy.remove((name, machine.key))

        machines = self._market.machines
        per_s = getattr(self._rates, name) * len(machines) / 3600
        if "partition" in name:
            per_s /= min(_MOST_CUT_OFF, len(machines) / 2) / 2  # Each one strikes this many, on average.
        while per_s:
            await trio.sleep(self._random.expovariate(per_s))
            # The better of two draws, so that faults lean towards machines with something to lose.
            machine = max(self._random.sample(machines, 2), key=lambda m: m.is_leasing)
            if (name, machine.key) not in self._busy:
                self._busy.add((name, machine.key))
                nursery.start_soon(once, machine)

    async def _keep_striking_hub(
        self, hub: HubHost, per_hour: float, strikes: Sequence[Callable[[HubHost], Awaitable[None]]]
    ) -> None:
        while per_hour:
            await trio.sleep(self._random.expovariate(per_hour / 3600))
            await self._random.choice(strikes)(hub)

    async def _cut_off_hub(self, hub: HubHost) -> None:
        machines = self._market.machines
        sides: list[Sequence[Host]] = [[hub], self._random.sample(machines, len(machines) // 2)]
        self._random.shuffle(sides)
        with self._market.partition(sides[0], sides[1], one_way=self._random.random() < 0.5):
            await self._a_while()

    async def _restore(self, hub: HubHost) -> None:
        backup = hub.back_up()
        await self._a_while()
        if hub.is_up and not hub.store.is_full:
            with trio.CancelScope(shield=True):
                await hub.restore(backup)

    async def _chain_trouble(self, hub: HubHost) -> None:
        hub.chain.is_down, hub.chain.loss = self._random.random() < 0.5, 0.7
        try:
            await self._a_while()
        finally:
            hub.chain.is_down, hub.chain.loss = False, 0

    async def _database_outage(self, hub: HubHost) -> None:
        hub.set_database_trouble(is_away=True)
        try:
            await self._a_while()
        finally:
            hub.set_database_trouble()

    async def _lost_commit_answers(self, hub: HubHost) -> None:
        hub.set_database_trouble(lost_answers=self._random.choice([0.3, 1]))
        try:
            await self._a_while()
        finally:
            hub.set_database_trouble()

    async def _a_while(self) -> None:
        """Often short, often near a credit window, and sometimes past it."""
        await trio.sleep(self._random.uniform(0, self._random.choice([2, 10, 40, 130, 200])))

    async def _crash(self, machine: Host) -> None:
        random, life = self._random, machine.lives
        if not machine.is_up:
            return
        if random.random() < 0.8:
            machine.crash_at_commit(random.choice(("before", "after")), skip=random.randrange(4))
            for _ in range(60):
                await trio.sleep(0.5)
                if not machine.is_up:
                    break
        if machine.lives == life:
            machine.crash()
            if random.random() < 0.3:
                machine.reboot()
            await self._a_while()
            await machine.start()

    async def _sleep(self, machine: Host) -> None:
        machine.sleep()
        try:
            await self._a_while()
        finally:
            machine.wake()

    async def _clock_jump(self, machine: Host) -> None:
        most_ms = self._random.choice(
            [10_000, 120_000, 7_200_000, *[30 * DAY_MS] * (machine is self._market.hub)]
        )
        machine.set_clock_error(self._random.randint(-most_ms, most_ms))
        await self._a_while()
        machine.set_clock_error(self._skews_ms.get(machine.key, 0))

    async def _full_disk(self, machine: Host) -> None:
        machine.set_disk_full(True)
        try:
            await self._a_while()
        finally:
            machine.set_disk_full(False)

    async def _failing_hook(self, machine: Machine) -> None:
        machine.hook.failure_rate = self._random.choice([0.5, 1])
        try:
            await self._a_while()
        finally:
            machine.hook.failure_rate = 0

    async def _sick_card(self, machine: Machine) -> None:
        if cards := machine.rig.cards:
            with machine.rig.spell(self._random.choice(AILMENTS), self._random.randrange(len(cards))):
                await self._a_while()

    async def _partition(self, machine: Machine, one_way: bool = False) -> None:
        machines, random = self._market.machines, self._random
        company = random.sample(machines, random.randrange(min(_MOST_CUT_OFF, len(machines) // 2)))
        few = [each for each in machines if each is machine or each in company]
        sides = [few, [each for each in machines if each not in few]]
        random.shuffle(sides)
        with self._market.partition(sides[0], sides[1], one_way):
            await self._a_while()
