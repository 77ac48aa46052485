"""What a run of readings says about one card: whether its owner wants it, and whether it is well."""

from enum import StrEnum
from typing import NamedTuple

from gpumarket.lease.gauges import Gauges
from gpumarket.lease.why import WHY_IN_WORDS, Why
from gpumarket.node.seller.owner_rules import OwnerRules
from gpumarket.ports.card_use import user_of
from gpumarket.ports.rig import Reading

SUSTAINED_MS = 1250
USE_WINDOW_MS = 3200  # Four looks at a card with no lease.
SILENT_MS = 5000
LONGEST_GAP_MS = 2000  # Any more was a suspend, and says nothing about the card.
WELL_FOR_MS = 60_000  # Or the quiet spell, if that is shorter.
USUAL_LIMIT_C = 90
MARGIN_C = 5  # A card is too hot this far below where it slows down, and well again this far below that.

# The start and the end of a lease each bring an extra look, which must not make a spike count twice.
_SAME_LOOK_MS = 200
# A card goes off sale at once. Its lease is ended once the trouble has lasted this long.
_GRACE_MS = {Why.ERRORS: 0, Why.VANISHED: 1000, Why.SILENT: 15_000, Why.HOT: 20_000}


class CardState(StrEnum):
    IDLE = "idle"
    ALLOCATED = "allocated"
    BUSY = "busy"  # Its owner has it.
    DEGRADED = "degraded"
    FAILED = "failed"


class Hindrance(NamedTuple):
    """Why a card is off sale."""

    why: Why
    detail: str  # For its owner alone.
    ends_leases: bool = True

    @property
    def state(self) -> CardState:
        if self.why in (Why.VANISHED, Why.SILENT):
            return CardState.FAILED
        return CardState.DEGRADED if self.why in (Why.HOT, Why.ERRORS) else CardState.BUSY


class CardWatch:
    """Owns one card's recent readings, and turns them into a verdict. Its time passes only while the card is
    watched."""

    def __init__(self, user: str | None = None, unused_ms: int = 0) -> None:
        self.gauges = Gauges()
        self.is_known = False  # Until then, it is not sold.
        self.shows_users = True
        self.limit_c = USUAL_LIMIT_C
        self.other_home: str | None = None  # Whose node has claimed it.
        self._steady_ms: int | None = None
        self._now_ms = self._heard_ms = 0
        self._has_gauges = False
        self._looks: list[tuple[int, bool]] = []  # When each recent one was, and whether it showed use.
        self._user = user
        self._used_ms = -unused_ms
        self._illness: Hindrance | None = None
        self._ill_since_ms: int | None = None
        self._hot_since_ms: int | None = None
        self._unwell_ms = 0
        self._peak_c = 0  # Since it was last well.

    @property
    def hindrance(self) -> Hindrance | None:
        """The one to show. An illness may still spare a lease that `use` ends."""
        return self._illness or self.use

    @property
    def use(self) -> Hindrance | None:
        if self.other_home:
            return Hindrance(Why.OWNER, f"the node of {self.other_home} sells it")
        verb = "is using" if self._used_ms == self._now_ms else "has been using"
        return None if self._user is None else Hindrance(Why.OWNER, f"{self._user} {verb} it")

    @property
    def is_calm(self) -> bool:
        """Whether only a reading that is not calm could change its verdict."""
        is_heard = self.is_known and self._heard_ms == self._now_ms
        return is_heard and not self.hindrance and not any(is_used for _, is_used in self._looks)

    @property
    def last_use(self) -> tuple[str, int] | None:
        """Until the quiet spell is over: by whom, and how many milliseconds ago."""
        return None if self._user is None else (self._user, self._now_ms - self._used_ms)

    def free_at_ms(self, rules: OwnerRules) -> int | None:
        """On the steady clock: when nothing will hinder it, if it stays unused and well. None until it is both."""
        is_used = self._user is not None and self._used_ms == self._now_ms
        is_ill = self._illness and (self._ill_since_ms is not None or self._hot_since_ms is not None)
        if self._steady_ms is None or self.other_home or is_used or is_ill:
            return None
        quiet_ms = self._now_ms if self._user is None else self._used_ms + rules.quiet_ms
        well_ms = self._unwell_ms + min(WELL_FOR_MS, rules.quiet_ms) if self._illness else self._now_ms
        return self._steady_ms + max(quiet_ms, well_ms) - self._now_ms

    def take(self, reading: Reading | None, steady_ms: int, rules: OwnerRules, has_job: bool) -> None:
        gap_ms = 0 if self._steady_ms is None else steady_ms - self._steady_ms
        if gap_ms > LONGEST_GAP_MS:  # A spike on either side of a suspend is not one long use.
            self._looks.clear()
        self._now_ms += min(LONGEST_GAP_MS, gap_ms)
        self._steady_ms = steady_ms
        if reading:
            # A driver may fail in words that cannot be told from "unsupported", except by what it said before.
            if reading.gauges != Gauges():
                self._has_gauges = True
            elif self._has_gauges and not reading.is_gone:
                reading = Reading(error="its sensors have stopped answering", is_gone=True)
            self._heard_ms, self.gauges = self._now_ms, reading.gauges
            self._judge_health(reading, rules)
            if not reading.is_gone:
                self._judge_use(reading, rules, has_job)
        elif self._now_ms - self._heard_ms >= SILENT_MS:
            self.gauges = Gauges()
            self._fall_ill(Why.SILENT, WHY_IN_WORDS[Why.SILENT])

    def note_user(self, user: str) -> None:
        """One that no reading shows, and that is known to be more than a spike."""
        self._user, self._used_ms = user, self._now_ms

    def end_quiet_spell(self) -> None:
        if self._used_ms != self._now_ms:
            self._user = None

    def _judge_use(self, reading: Reading, rules: OwnerRules, has_job: bool) -> None:
        self.shows_users = reading.users is not None
        user = user_of(reading, has_job, self._user is not None)
        self._looks = [look for look in self._looks if self._now_ms - look[0] <= USE_WINDOW_MS]
        if not self._looks or self._now_ms - self._looks[-1][0] >= _SAME_LOOK_MS:
            self._looks.append((self._now_ms, user is not None))
        elif user is not None and not self._looks[-1][1]:
            self._looks[-1] = (
                self._now_ms,
                True,
            )  # Not the earlier time, which would make a spike look longer.
        if user is None:
            self.is_known = True
            if self._now_ms - self._used_ms >= rules.quiet_ms:
                self._user = None
        elif self._is_sustained():
            self._user, self._used_ms, self.is_known = user, self._now_ms, True

    def _is_sustained(self) -> bool:
        """Since some use that is longer ago than a spike lasts, two looks in three have shown use."""
        used = 0
        for count, (at_ms, is_used) in enumerate(reversed(self._looks), 1):
            used += is_used
            if is_used and self._now_ms - at_ms >= SUSTAINED_MS and used >= max(3, 2 * count / 3):
                return True
        return False

    def _judge_health(self, reading: Reading, rules: OwnerRules) -> None:
        heat_c = reading.gauges.temperature_c or 0
        limit_c = rules.max_temperature_c or (reading.slowdown_c or USUAL_LIMIT_C + MARGIN_C) - MARGIN_C
        self.limit_c = limit_c
        if reading.error:
            self._fall_ill(Why.VANISHED if reading.is_gone else Why.ERRORS, reading.error.rstrip("."))
        elif heat_c > limit_c:
            self._hot_since_ms = self._now_ms if self._hot_since_ms is None else self._hot_since_ms
            self._peak_c = max(self._peak_c, heat_c)
            self._fall_ill(Why.HOT, f"it is at {heat_c} °C, and its limit is {limit_c}")
        elif illness := self._illness:
            if heat_c <= limit_c - MARGIN_C:
                self._hot_since_ms = None
            if illness.why is Why.HOT:
                now = "has cooled down" if self._hot_since_ms is None else "is cooling down"
                self._illness = Hindrance(Why.HOT, f"it reached {self._peak_c} °C, and {now}", False)
            elif self._ill_since_ms is not None:
                self._illness = Hindrance(illness.why, f"it is recovering (earlier, {illness.detail})", False)
            self._ill_since_ms = None
            if self._hot_since_ms is not None:
                self._unwell_ms = self._now_ms
            elif self._now_ms - self._unwell_ms >= min(WELL_FOR_MS, rules.quiet_ms):
                self._illness, self._peak_c = None, 0

    def _fall_ill(self, why: Why, detail: str) -> None:
        if self._ill_since_ms is None:
            self._ill_since_ms = self._now_ms
        self._unwell_ms = self._now_ms
        since_ms = self._hot_since_ms if why is Why.HOT else self._ill_since_ms
        self._illness = Hindrance(why, detail, self._now_ms - (since_ms or 0) >= _GRACE_MS[why])
