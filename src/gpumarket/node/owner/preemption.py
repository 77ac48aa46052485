"""The owner comes first: this takes cards off sale and out of leases when they are wanted or unwell."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import trio

from gpumarket.lease.end import Reason
from gpumarket.lease.gauges import Gauges
from gpumarket.lease.lease import Lease
from gpumarket.lease.why import Why
from gpumarket.market.offers.hours import Hours
from gpumarket.market.offers.offer import Offer
from gpumarket.node.context import Context
from gpumarket.node.owner.card_watch import CardState, CardWatch, Hindrance
from gpumarket.node.seller.listings import Opening
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.node.seller.owner_rules import STEAM_GAME
from gpumarket.ports.clock import Alarm
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id
from gpumarket.store.database import StoreError

log = logging.getLogger(__name__)

LEASED_LOOK_MS = 250
IDLE_LOOK_MS = 1000

_FIRST_LOOK_WITHIN_MS = 4000
_NOTE_AHEAD_MS = 60_000


class CardView(NamedTuple):
    offer: Offer
    position: int
    device: str | None
    state: CardState
    hindrance: Hindrance | None
    lease: str | None
    watch: CardWatch | None  # None for a card that no driver here shows.


class _Span(NamedTuple):
    """A stretch of time in which some hours are open, or are not."""

    from_ms: int
    utc_offset_s: int
    is_open: bool
    until_ms: int | None


class Preemption:
    def __init__(self, world: Context, live_leases: LiveLeases) -> None:
        self._world = world
        self._live_leases = live_leases
        self._listings = live_leases.listings
        self._alarm = Alarm(world.clock)
        self._turn = trio.Lock()
        self._watches: dict[str, CardWatch] = {}
        # For each offer, the program and when it was last seen.
        self._played: dict[str, tuple[str, int]] = {}
        # For each card or offer in a quiet spell, its user and a Unix time by which that was last seen.
        self._noted: dict[str, tuple[str, int]] = world.store.notes.get("quiet") or {}
        self._take_up_quiet_spells()
        self._spans: dict[tuple[str, ...], _Span] = {}
        self._logged: dict[str, Why | None] = {}
        self.is_paused = bool(world.store.notes.get("paused"))
        self.may_sleep: str | None = None  # Why the machine cannot be kept awake for its leases.
        self._listings.opening_of = self._opening
        self._listings.review()

    def notice(self, old: Lease | None, new: Lease) -> None:
        if old is None or new.ended:
            self._alarm.ring()

    def set_paused(self, is_paused: bool) -> None:
        """Resuming also ends every quiet spell. Pausing works even on a full disk, but only until a restart."""
        self.is_paused = is_paused
        if not is_paused:
            self.end_quiet_spells()
        self._act()
        try:
            self._world.store.notes.put("paused", is_paused)
        except StoreError as error:
            raise CannotDo(
                error.code, "that is done, but a restart would forget it. Is the disk full?"
            ) from None

    def end_quiet_spells(self) -> None:
        steady_ms = self._world.clock.steady_ms()
        self._played = {
            key: last for key, last in self._played.items() if steady_ms - last[1] < 1.5 * IDLE_LOOK_MS
        }
        for watch in self._watches.values():
            watch.end_quiet_spell()

    def gauges_of(self, lease: Lease) -> list[Gauges]:
        devices = self._world.store.leases.devices_of(lease.id) if self._watches else ()
        found = [self._watches.get(device) for device in devices]
        return [watch.gauges if watch else Gauges() for watch in found] if any(found) else []

    def cards(self) -> Iterator[CardView]:
        """Those on sale, and those that are still leased."""
        places = self._world.store.leases.places()
        for offer in self._listings.in_use():
            held = {device or position: lease for key, position, device, lease in places if key == offer.id}
            backing = self._listings.devices(offer.id) or range(offer.pricing.capacity.cards)
            for position, place in enumerate({**dict.fromkeys(backing), **held}):
                device, lease = place if isinstance(place, str) else None, held.get(place)
                if lease or self._listings.on_sale(offer.id):
                    hindrance = self._hindrance(offer.id, device)
                    state = hindrance.state if hindrance else CardState.ALLOCATED if lease else CardState.IDLE
                    yield CardView(
                        offer, position, device, state, hindrance, lease, self._watches.get(device or "")
                    )

    def hours_change_ms(self, offer_id: str) -> int | None:
        hours = self._listings.rules(offer_id).hours
        return self._span(hours).until_ms if hours else None

    async def settle(self) -> None:
        """After offers have changed: returns when their cards have been looked at."""
        clock = self._world.clock
        until_ms = clock.steady_ms() + _FIRST_LOOK_WITHIN_MS
        self._alarm.ring()
        await self._look()
        while clock.steady_ms() < until_ms and not all(
            w.is_known or w.hindrance for w in self._watches.values()
        ):
            await clock.sleep(LEASED_LOOK_MS)
            await self._look()

    async def run(self) -> None:
        while True:
            await self._look()
            if not any(self._listings.rules(offer.id).can_reclaim for offer in self._listings.in_use()):
                await self._alarm.sleep()
            else:
                await self._alarm.sleep(LEASED_LOOK_MS if self._live_leases.live() else IDLE_LOOK_MS)
            await self._listings.after_start()

    async def _look(self) -> None:
        async with self._turn:
            try:
                await self._read_rig()
                self._act()
            except StoreError as error:
                log.warning("the cards cannot be watched: %s", error)

    async def _read_rig(self) -> None:
        rig, leases = self._world.rig, self._world.store.leases
        rules = {offer.id: self._listings.rules(offer.id) for offer in self._listings.in_use()}
        cards = {device: card for each in rules.values() for device, card in each.cards.items()}
        programs = {program for each in rules.values() for program in each.programs}
        self._watches = {device: self._watches.get(device) or CardWatch() for device in cards}
        home = self._world.job_folder.parent
        others = rig.lock_cards(cards.values(), str(home)) if rig else {}
        for device, watch in self._watches.items():
            watch.other_home = others.get(cards[device])
        if not (rig and (cards or programs)):
            self._played.clear()
            return rig.rest() if rig else None
        look, steady_ms = await rig.look(cards, programs), self._world.clock.steady_ms()
        with_jobs = [
            lease.id for lease in self._live_leases.holders() if self._live_leases.has_container(lease.id)
        ]
        in_jobs = {device for lease_id in with_jobs for device in leases.devices_of(lease_id)}
        for device, each in {key: own for own in rules.values() for key in own.cards}.items():
            self._watches[device].take(look.readings.get(device), steady_ms, each, device in in_jobs)
        self._played = {
            key: last
            for key, last in self._played.items()
            if key in rules
            and last[0] in rules[key].programs
            and steady_ms - last[1] < rules[key].quiet_ms + IDLE_LOOK_MS
        }
        for key, each in rules.items():
            if running := sorted(look.programs.intersection(each.programs)):
                self._played[key] = (running[0], steady_ms)
        return None

    def _act(self) -> None:
        self._listings.review()
        for lease in self._live_leases.live():
            offer_id = lease.agreement.offer_id
            devices = self._world.store.leases.devices_of(lease.id) if self._watches else ()
            shown = [self._hindrance(offer_id, device) for device in (None, *devices)]
            for hindrance in (*shown, *(self._watches[d].use for d in devices if d in self._watches)):
                if (
                    hindrance
                    and hindrance.ends_leases
                    and self._live_leases.finish(lease.id, Reason.RECLAIMED, hindrance.why)
                ):
                    log.info("the lease %s is preempted: %s", short_id(lease.id), hindrance.detail)
        logged, self._logged = self._logged, {}
        for device, watch in self._watches.items():
            hindrance = watch.hindrance
            self._logged[device] = why = hindrance.why if hindrance else None
            if why is not logged.get(device):
                now = f"{hindrance.state}: {hindrance.detail}" if hindrance else "free again"
                log.info("%s is %s", device, now)
        if rig := self._world.rig:
            before, self.may_sleep = self.may_sleep, rig.keep_awake(bool(self._live_leases.live()))
            if self.may_sleep and not before:
                log.warning("the machine may suspend during this lease: %s", self.may_sleep)
        self._note_quiet_spells()

    def _note_quiet_spells(self) -> None:
        """A time is noted ahead, so that a game costs one write a minute."""
        now_ms, steady_ms = self._world.clock.now_ms(), self._world.clock.steady_ms()
        uses = {f"card {device}": use for device, watch in self._watches.items() if (use := watch.last_use)}
        uses |= {f"offer {key}": (name, steady_ms - at_ms) for key, (name, at_ms) in self._played.items()}
        spells = {}
        for key, (name, ago_ms) in uses.items():
            noted, used_ms = self._noted.get(key), now_ms - ago_ms
            is_covered = noted and used_ms <= noted[1] + 2 * IDLE_LOOK_MS
            spells[key] = noted if noted and is_covered else (name, used_ms + _NOTE_AHEAD_MS)
        if spells != self._noted:
            with suppress(StoreError):  # The next look tries again.
                self._world.store.notes.put("quiet", spells)
                self._noted = spells

    def _take_up_quiet_spells(self) -> None:
        """A lease that is still live began after its card's spell, however the clock has been set since."""
        clock, live = self._world.clock, self._live_leases.live()
        devices = {device for lease in live for device in self._world.store.leases.devices_of(lease.id)}
        for key, (name, used_ms) in self._noted.items():
            kind, _, place = key.partition(" ")
            ago_ms = max(2 * IDLE_LOOK_MS, clock.now_ms() - used_ms)
            if kind == "card" and place not in devices:
                self._watches[place] = CardWatch(name, ago_ms)
            elif kind == "offer" and not any(lease.agreement.offer_id == place for lease in live):
                self._played[place] = (name, clock.steady_ms() - ago_ms)

    def _opening(self, offer_id: str) -> Opening:
        rules = self._listings.rules(offer_id)
        watches = {device: self._watches.get(device) for device in rules.cards}
        withheld = frozenset(
            d for d, watch in watches.items() if not (watch and watch.is_known) or watch.hindrance
        )
        span = self._span(rules.hours) if rules.hours else None
        closes_ms = span.until_ms if span and span.is_open else None
        return Opening(self._hindrance(offer_id, None) is not None, withheld, closes_ms)

    def _hindrance(self, offer_id: str, device: str | None) -> Hindrance | None:
        """An illness says more than that the owner has the card, but it may not be what ends a lease."""
        watch, hours = self._watches.get(device or ""), self._listings.rules(offer_id).hours
        if (own := watch.hindrance if watch else None) and own.why is not Why.OWNER:
            return own
        if self.is_paused:
            return Hindrance(Why.PAUSED, "selling is paused")
        if hours and not self._span(hours).is_open:
            return Hindrance(Why.CLOSED, "it is outside its hours")
        if played := self._played.get(offer_id):
            is_running = self._world.clock.steady_ms() - played[1] < 1.5 * IDLE_LOOK_MS
            program = "a Steam game" if played[0] == STEAM_GAME else played[0]
            return Hindrance(Why.OWNER, f"{program} {'is' if is_running else 'has been'} running")
        return own

    def _span(self, hours: tuple[str, ...]) -> _Span:
        rig, now_ms = self._world.rig, self._world.clock.now_ms()
        offset_of = rig.utc_offset_s if rig else lambda _: 0
        span = self._spans.get(hours)
        is_current = span and span.from_ms <= now_ms < (span.until_ms or now_ms + 1)
        if not (span and is_current and span.utc_offset_s == offset_of(now_ms)):
            if len(self._spans) > 256:
                self._spans.clear()
            span = self._spans[hours] = _Span(now_ms, offset_of(now_ms), *Hours(hours).at(now_ms, offset_of))
        return span
