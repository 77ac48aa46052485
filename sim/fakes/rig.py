"""The rig port in memory: cards on a desktop that is never quite still, with an owner and ailments."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from random import Random

import trio

from gpumarket.lease.gauges import Gauges
from gpumarket.ports.card_use import is_calm
from gpumarket.ports.rig import Card, Host, Look, Patience, Reading, Survey, User
from sim.evidence import Evidence, Spell
from sim.fakes.clock import SimClock, true_ms

AILMENTS = ("hot", "errors", "vanished", "silent")


class SimRig:
    def __init__(self, node: str, clock: SimClock, random: Random, evidence: Evidence) -> None:
        self._node = node
        self._clock = clock
        self._random = random
        self._evidence = evidence
        self._spells: list[Spell] = []
        self._spiked_ms = -10_000
        self._hurried = trio.Event()
        self.cards: list[Card] = []
        self.is_kept_awake = False

    def install(self, name: str = "RTX 4090", vram_gb: int = 24, count: int = 1) -> None:
        for number in range(len(self.cards), len(self.cards) + count):
            self.cards.append(
                Card(
                    f"GPU-{number}", "NVIDIA", name, (f"sim/gpu={number}",), vram_gb * 1024, power_limit_w=300
                )
            )

    @contextmanager
    def spell(self, kind: str, card: int | None = None) -> Iterator[None]:
        """The kind is "owner", "program" or an ailment. With no card, it is all of them."""
        devices = [each.devices[0] for each in (self.cards if card is None else [self.cards[card]])]
        self._spells.append(spell := Spell(self._node, kind, devices, true_ms()))
        self._evidence.spells.append(spell)
        self._evidence.tell(self._node, f"has {', '.join(devices)} in the state: {kind}")
        try:
            yield
        finally:
            self._spells.remove(spell)
            spell.end_ms = true_ms()
            self._evidence.tell(self._node, f"is out of the state: {kind}")

    async def survey(self) -> Survey:
        return Survey(Host("linux", "x86_64", None, 16, 32_768), tuple(self.cards))

    async def look(
        self, cards: Mapping[str, str], programs: Collection[str], patience: Patience | None = None
    ) -> Look:
        self._hurried = hurried = trio.Event()
        await self._clock.awake()
        until_ms = true_ms() + (patience.within_ms if patience else 0)
        while True:
            look, left_ms = self._look(cards, programs), until_ms - true_ms()
            if not patience or left_ms <= 0 or hurried.is_set() or look.programs:
                return look
            if not all(
                is_calm(look.readings.get(each), limit_c) for each, limit_c in patience.limits_c.items()
            ):
                return look
            await self._clock.sleep(min(left_ms, patience.every_ms), hurried)

    def hurry(self) -> None:
        self._hurried.set()

    def _look(self, cards: Mapping[str, str], programs: Collection[str]) -> Look:
        # Now and then something that is no game spikes, for as long as a driver's sample lasts.
        if true_ms() - self._spiked_ms > 4000 and self._random.random() < 0.05:
            self._spiked_ms = true_ms()
        readings = {device: reading for device in cards if (reading := self._read(device))}
        return Look(readings, frozenset(programs if any(s.kind == "program" for s in self._spells) else ()))

    def lock_cards(self, card_ids: Collection[str], home: str) -> Mapping[str, str]:
        return {}

    def other_home(self, card_id: str) -> str | None:
        return None

    def rest(self) -> None:
        pass

    def keep_awake(self, is_wanted: bool) -> str | None:
        self.is_kept_awake = is_wanted
        return None

    async def why_it_may_sleep(self) -> str | None:
        return None

    def utc_offset_s(self, unix_ms: int) -> int:
        return 0

    def _read(self, device: str) -> Reading | None:
        kinds = {spell.kind for spell in self._spells if device in spell.devices}
        if "silent" in kinds:
            return None
        if "vanished" in kinds:
            return Reading(error="it is not there", is_gone=True)
        users = [
            User("gnome-shell", self._random.randrange(60), 0, 300),
            User("firefox", self._random.randrange(40), 0, 900),
            User("thumbnailer", 90 * (true_ms() - self._spiked_ms <= 1100), 0, 100),
            *([User("game", 60, 0, 1500)] if "owner" in kinds else []),
        ]
        gauges = Gauges(100, 1300, 24_576, 99 if "hot" in kinds else 60, 200)
        return Reading(gauges, tuple(users), 95, "it had an error" if "errors" in kinds else None)
