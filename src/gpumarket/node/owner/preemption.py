"""The owner comes first: this takes cards off sale and out of leases when they are wanted or unwell."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import define

from gpumarket.lease.end import Reason
from gpumarket.lease.gauges import Gauges
from gpumarket.lease.lease import Lease
from gpumarket.lease.why import Why
from gpumarket.market.offers.offer import Offer
from gpumarket.node.core.journal import Journal
from gpumarket.node.owner.availability import IDLE_LOOK_MS, Availability
from gpumarket.node.owner.card_watch import CardState, CardWatch, Hindrance
from gpumarket.node.owner.companion import Presence, Report
from gpumarket.node.seller.card_work import CardWork
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.rig import Rig
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

LEASED_LOOK_MS = 250

_FIRST_LOOK_WITHIN_MS = 4000


class CardView(NamedTuple):
    offer: Offer
    position: int
    device: str | None
    state: CardState
    hindrance: Hindrance | None
    lease: str | None
    watch: CardWatch | None  # None for a card that no driver here shows.


@define(eq=False, slots=False)
class Preemption:
    """Polls the cards, and ends a lease as soon as its card is wanted by the owner or unwell.

    While all is calm the rig does the polling, since waking the node costs more than a look."""

    _clock: Clock
    _store: Store
    _home: Path
    _rig: Rig | None
    _journal: Journal
    _live_leases: LiveLeases
    _availability: Availability
    _card_work: CardWork

    def __attrs_post_init__(self) -> None:
        self._listings = self._live_leases.listings
        self._alarm = Alarm(self._clock)
        self._turn = trio.Lock()
        self._is_woken = True
        self._watches = self._availability.watches
        self.companion = self._availability.companion
        self._logged: dict[str, Why | None] = {}
        self.may_sleep: str | None = None  # Why the machine cannot be kept awake for its leases.
        self._journal.watchers.append(self._notice)

    def _notice(self, old: Lease | None, new: Lease) -> None:
        if old is None or new.ended:
            self._wake()

    def _wake(self) -> None:
        self._is_woken = True
        self._alarm.ring()
        if self._rig:
            self._rig.hurry()

    def set_paused(self, is_paused: bool) -> None:
        """Resuming also ends every quiet spell. Pausing works even on a full disk, but only until a restart."""
        self._availability.is_paused = is_paused
        if not is_paused:
            self._availability.end_quiet_spells()
        self._act()
        self._wake()
        try:
            self._store.notes.put("paused", is_paused)
        except StoreError as error:
            raise CannotDo(
                error.code, "that is done, but a restart would forget it. Is the disk full?"
            ) from None

    def set_companion(self, pairing: str | None) -> None:
        self.companion.set_pairing(pairing)
        self._act()
        self._wake()

    def hear(self, report: Report) -> None:
        """From the companion. Windows sleeps within two seconds of saying so, which leaves no time for a look."""
        leases, before = self._live_leases, self.companion.hindrance
        has_job = any(leases.has_container(lease.id) for lease in leases.holders())
        has_job = has_job or bool(self._card_work.busy_devices())
        self.companion.take(report, has_job, any(watch.last_use for watch in self._watches.values()))
        if report.presence is not Presence.AWAKE:
            self._act()
        elif before:
            self._wake()

    def gauges_of(self, lease: Lease) -> list[Gauges]:
        devices = self._store.leases.devices_of(lease.id) if self._watches else ()
        found = [self._watches.get(device) for device in devices]
        return [watch.gauges if watch else Gauges() for watch in found] if any(found) else []

    def cards(self) -> Iterator[CardView]:
        """Those on sale, and those that are still leased."""
        places = self._store.leases.places()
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

    async def refresh(self) -> None:
        """Returns when the gauges are at most a look old."""
        if self._rig:
            self._rig.hurry()
        async with self._turn:
            pass

    async def settle(self) -> None:
        """After offers have changed, or on resuming: returns when their cards have been looked at."""
        clock = self._clock
        until_ms = clock.steady_ms() + _FIRST_LOOK_WITHIN_MS
        self._wake()
        await self._look()
        while (
            clock.steady_ms() < until_ms
            and not self._is_resting()
            and not all(w.is_known or w.hindrance for w in self._watches.values())
        ):
            await clock.sleep(LEASED_LOOK_MS)
            await self._look()

    async def run(self) -> None:
        while True:
            is_patient, self._is_woken = not self._is_woken, False
            await self._look(is_patient=is_patient)
            rules = (self._listings.rules(offer.id) for offer in self._listings.in_use())
            if not (self.companion.pairing or self._watches or any(each.can_reclaim for each in rules)):
                await self._alarm.sleep()
            else:
                await self._alarm.sleep(LEASED_LOOK_MS if self._live_leases.live() else IDLE_LOOK_MS)
            await self._listings.after_start()

    async def _look(self, *, is_patient: bool = False) -> None:
        if self._rig and not is_patient:
            self._rig.hurry()
        async with self._turn:
            self.companion.count_silence()
            try:
                await self._read_rig(is_patient and self._may_wait())
                self._act()
            except StoreError as error:
                log.warning("the cards cannot be watched: %s", error)

    def _is_resting(self) -> bool:
        return self._availability.is_paused and not any(self._live_leases.holders())

    def _may_wait(self) -> bool:
        is_awaited = self._is_woken or self._turn.statistics().tasks_waiting
        return not (is_awaited or any(self._live_leases.holders()) or self._live_leases.live())

    async def _read_rig(self, may_wait: bool) -> None:
        rig, leases = self._rig, self._store.leases
        rules = {offer.id: self._listings.rules(offer.id) for offer in self._listings.in_use()}
        cards = {device: card for each in rules.values() for device, card in each.cards.items()}
        programs = {program for each in rules.values() for program in each.programs}
        # Reading a card keeps it awake, which drains a laptop. What was last seen of it goes stale, so it is forgotten.
        is_resting = bool(cards) and self._is_resting()
        if is_resting:
            self._availability.watch(())
        self._availability.watch(cards)
        others = rig.lock_cards(cards.values(), str(self._home)) if rig else {}
        for device, watch in self._watches.items():
            watch.other_home = others.get(cards[device])
        if is_resting or not (rig and (cards or programs)):
            self._availability.note_programs((), {})
            return rig.rest() if rig else None
        patience = self._availability.patience(rules.values()) if may_wait else None
        look, steady_ms = await rig.look(cards, programs, patience), self._clock.steady_ms()
        with_jobs = [
            lease.id for lease in self._live_leases.holders() if self._live_leases.has_container(lease.id)
        ]
        in_jobs = {device for lease_id in with_jobs for device in leases.devices_of(lease_id)}
        in_jobs |= self._card_work.busy_devices()  # A proof or a wipe loads a card as a job does.
        for device, each in {key: own for own in rules.values() for key in own.cards}.items():
            self._watches[device].take(look.readings.get(device), steady_ms, each, device in in_jobs)
            if user := self.companion.user:  # Windows does not say on which card.
                self._watches[device].note_user(user)
        self._availability.note_programs(look.programs | self.companion.programs, rules)
        return None

    def _act(self) -> None:
        self._listings.review()
        for lease in self._live_leases.live():
            offer_id = lease.agreement.offer_id
            devices = self._store.leases.devices_of(lease.id) if self._watches else ()
            shown = [self._hindrance(offer_id, device) for device in (None, *devices)]
            for hindrance in (*shown, *(self._watches[d].use for d in devices if d in self._watches)):
                if (
                    hindrance
                    and hindrance.ends_leases
                    and self._live_leases.finish(lease.id, Reason.RECLAIMED, hindrance.why)
                ):
                    log.info("the lease %s is preempted: %s", short_id(lease.id), hindrance.detail)
        logged, self._logged = self._logged, {}
        away = self.companion.hindrance
        self._logged["companion"] = why = away.why if away else None
        if why is not logged.get("companion"):
            log.info(
                "%s", f"nothing is on sale: {away.detail}" if away else "the companion is no longer awaited"
            )
        for device, watch in self._watches.items():
            hindrance = watch.hindrance
            self._logged[device] = why = hindrance.why if hindrance else None
            if why is not logged.get(device):
                now = f"{hindrance.state}: {hindrance.detail}" if hindrance else "free again"
                log.info("%s is %s", device, now)
        if rig := self._rig:
            is_wanted = bool(self._live_leases.live()) and not self.companion.pairing  # That does it itself.
            before, self.may_sleep = self.may_sleep, rig.keep_awake(is_wanted)
            if self.may_sleep and not before:
                log.warning("the machine may suspend during this lease: %s", self.may_sleep)
        self._availability.save_quiet_spells()

    def _hindrance(self, offer_id: str, device: str | None) -> Hindrance | None:
        return self._availability.hindrance(offer_id, self._listings.rules(offer_id), device)
