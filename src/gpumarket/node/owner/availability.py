"""Whether each card and offer may be sold now: its owner's use, games, hours and pause, and its health."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from attrs import define

from gpumarket.lease.lease import Role
from gpumarket.lease.why import Why
from gpumarket.market.offers.hours import Hours
from gpumarket.node.owner.card_watch import CardWatch, Hindrance
from gpumarket.node.owner.companion import Companion
from gpumarket.node.seller.listings import Opening
from gpumarket.node.seller.owner_rules import STEAM_GAME, OwnerRules
from gpumarket.ports.clock import Clock
from gpumarket.ports.devices import is_one_of_all
from gpumarket.ports.rig import Patience, Rig
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

IDLE_LOOK_MS = 1000
CALM_FOR_MS = 10_000
_NOTE_AHEAD_MS = 60_000


class _Span(NamedTuple):
    """A stretch of time in which some hours are open, or are not."""

    from_ms: int
    utc_offset_s: int
    is_open: bool
    until_ms: int | None


@define(eq=False, slots=False)
class Availability:
    """Owns the pause switch, each card's watch and the quiet spells, which outlast a restart. An unseen card is
    not sold."""

    _clock: Clock
    _store: Store
    _rig: Rig | None

    def __attrs_post_init__(self) -> None:
        self.watches: dict[str, CardWatch] = {}  # By device.
        # For each offer, the program and when it was last seen.
        self._played: dict[str, tuple[str, int]] = {}
        # For each card or offer in a quiet spell, its user and a Unix time by which that was last seen.
        self._noted: dict[str, tuple[str, int]] = self._store.notes.get("quiet") or {}
        self._take_up_quiet_spells()
        self._spans: dict[tuple[str, ...], _Span] = {}
        self.is_paused = bool(self._store.notes.get("paused"))
        self.companion = Companion(self._clock, self._store)

    def watch(self, devices: Collection[str]) -> None:
        """These, and no others."""
        kept = {device: self.watches.get(device) or CardWatch() for device in devices}
        self.watches.clear()
        self.watches.update(kept)

    def note_programs(self, seen: Collection[str], rules: Mapping[str, OwnerRules]) -> None:
        """Those that are running now, and each offer's rules."""
        steady_ms = self._clock.steady_ms()
        self._played = {
            key: last
            for key, last in self._played.items()
            if key in rules
            and last[0] in rules[key].programs
            and steady_ms - last[1] < rules[key].quiet_ms + IDLE_LOOK_MS
        }
        for key, each in rules.items():
            if running := sorted(set(seen).intersection(each.programs)):
                self._played[key] = (running[0], steady_ms)

    def patience(self, rules: Iterable[OwnerRules]) -> Patience | None:
        """None unless only a card, a program or the end of some hours could change what is on sale."""
        watches = self.watches
        if (
            self._played
            or self.companion.pairing
            or not (watches and all(w.is_calm for w in watches.values()))
        ):
            return None
        now_ms, ends = self._clock.now_ms(), (self._span(each.hours).until_ms for each in rules if each.hours)
        within_ms = min([CALM_FOR_MS, *(end_ms - now_ms for end_ms in ends if end_ms is not None)])
        return Patience(within_ms, IDLE_LOOK_MS, {device: watch.limit_c for device, watch in watches.items()})

    def end_quiet_spells(self) -> None:
        self._played = {key: last for key, last in self._played.items() if self._is_running(last)}
        for watch in self.watches.values():
            watch.end_quiet_spell()

    def opens_ms(self, offer_id: str, rules: OwnerRules, device: str | None) -> int | None:
        """The Unix time at which a card that is off sale goes on sale, if only time stands in the way."""
        hindrance = self.hindrance(offer_id, rules, device)
        if hindrance is None or self.is_paused:
            return None
        now_ms, steady_ms = self._clock.now_ms(), self._clock.steady_ms()
        ends: list[int | None] = [steady_ms]
        ends += [None] if self.companion.hindrance else []
        watches = [self.watches.get(device or ""), *self._sold_together(rules)]
        ends += [watch.free_at_ms(rules) for watch in watches if watch]
        if played := self._played.get(offer_id):
            ends.append(None if self._is_running(played) else played[1] + rules.quiet_ms + IDLE_LOOK_MS)
        # A game that is played outside the hours says nothing of the time when they begin.
        if None in ends and hindrance.why is not Why.CLOSED:
            return None
        free_ms = now_ms + max(end for end in ends if end is not None) - steady_ms
        if not rules.hours:
            return free_ms
        is_open, until_ms = Hours(rules.hours).at(free_ms, self._utc_offset_s)
        return free_ms if is_open else until_ms

    def save_quiet_spells(self) -> None:
        """A time is noted ahead, so that a game costs one write a minute."""
        now_ms, steady_ms = self._clock.now_ms(), self._clock.steady_ms()
        uses = {f"card {device}": use for device, watch in self.watches.items() if (use := watch.last_use)}
        uses |= {f"offer {key}": (name, steady_ms - at_ms) for key, (name, at_ms) in self._played.items()}
        spells = {}
        for key, (name, ago_ms) in uses.items():
            noted, used_ms = self._noted.get(key), now_ms - ago_ms
            is_covered = noted and used_ms <= noted[1] + 2 * IDLE_LOOK_MS
            spells[key] = noted if noted and is_covered else (name, used_ms + _NOTE_AHEAD_MS)
        if spells != self._noted:
            with suppress(StoreError):  # The next look tries again.
                self._store.notes.put("quiet", spells)
                self._noted = spells

    def _take_up_quiet_spells(self) -> None:
        """A lease that is still live began after its card's spell, however the clock has been set since."""
        clock, live = self._clock, self._store.leases.open(Role.SELLER)
        devices = {device for lease in live for device in self._store.leases.devices_of(lease.id)}
        for key, (name, used_ms) in self._noted.items():
            kind, _, place = key.partition(" ")
            ago_ms = max(2 * IDLE_LOOK_MS, clock.now_ms() - used_ms)
            if kind == "card" and place not in devices:
                self.watches[place] = CardWatch(name, ago_ms)
            elif kind == "offer" and not any(lease.agreement.offer_id == place for lease in live):
                self._played[place] = (name, clock.steady_ms() - ago_ms)

    def opening(self, offer_id: str, rules: OwnerRules) -> Opening:
        watches = {device: self.watches.get(device) for device in rules.cards}
        withheld = frozenset(
            d for d, watch in watches.items() if not (watch and watch.is_known) or watch.hindrance
        )
        span = self._span(rules.hours) if rules.hours else None
        closes_ms = span.until_ms if span and span.is_open else None
        return Opening(self.hindrance(offer_id, rules, None) is not None, withheld, closes_ms)

    def hindrance(self, offer_id: str, rules: OwnerRules, device: str | None) -> Hindrance | None:
        """An illness says more than that the owner has the card, but it may not be what ends a lease."""
        watch, hours = self.watches.get(device or ""), rules.hours
        if (own := watch.hindrance if watch else None) and own.why is not Why.OWNER:
            return own
        if self.is_paused:
            return Hindrance(Why.PAUSED, "selling is paused")
        if hours and not self._span(hours).is_open:
            return Hindrance(Why.CLOSED, "it is outside its hours")
        away, played = self.companion.hindrance, self._played.get(offer_id)
        if away and (away.ends_leases or not (played or own)):
            return away
        if played:
            program = "a Steam game" if played[0] == STEAM_GAME else played[0]
            return Hindrance(
                Why.OWNER, f"{program} {'is' if self._is_running(played) else 'has been'} running"
            )
        return own or self._of_the_others(rules)

    def _of_the_others(self, rules: OwnerRules) -> Hindrance | None:
        """What hinders one of the cards that go only together hinders all."""
        found = [
            each for watch in self._sold_together(rules) for each in (watch.hindrance, watch.use) if each
        ]
        if not (worst := max(found, key=lambda each: each.ends_leases, default=None)):
            return None
        return worst._replace(detail=f"it goes only with another card, and of that one: {worst.detail}")

    def _sold_together(self, rules: OwnerRules) -> list[CardWatch]:
        return [self.watches[each] for each in rules.cards if is_one_of_all(each) and each in self.watches]

    def _is_running(self, played: tuple[str, int]) -> bool:
        return self._clock.steady_ms() - played[1] < 1.5 * IDLE_LOOK_MS

    def _utc_offset_s(self, unix_ms: int) -> int:
        return self._rig.utc_offset_s(unix_ms) if self._rig else 0

    def _span(self, hours: tuple[str, ...]) -> _Span:
        now_ms, offset_of = self._clock.now_ms(), self._utc_offset_s
        span = self._spans.get(hours)
        is_current = span and span.from_ms <= now_ms < (span.until_ms or now_ms + 1)
        if not (span and is_current and span.utc_offset_s == offset_of(now_ms)):
            if len(self._spans) > 256:
                self._spans.clear()
            span = self._spans[hours] = _Span(now_ms, offset_of(now_ms), *Hours(hours).at(now_ms, offset_of))
        return span
