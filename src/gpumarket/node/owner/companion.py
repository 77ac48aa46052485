"""What the companion on Windows says to a node under WSL2, which sees nothing of Windows by itself."""

from collections import deque
from enum import StrEnum
from typing import NamedTuple

from gpumarket.lease.why import Why
from gpumarket.node.owner.card_watch import LONGEST_GAP_MS, Hindrance
from gpumarket.ports.card_use import user_of
from gpumarket.ports.clock import Clock
from gpumarket.ports.rig import Reading, User
from gpumarket.store.store import Store

# It reports once a second.
OFF_SALE_AFTER_MS = 5000
LEASES_END_AFTER_MS = 10_000

_REPORTS_JUDGED = 3
_SILENT = (
    "the companion on Windows is silent, so a game would not be noticed. "
    "Open gpumarket from the Start menu, or sell without it after `gpumarket companion remove`"
)


class Presence(StrEnum):
    AWAKE = "awake"
    SLEEP = "sleep"
    SHUTDOWN = "shutdown"
    QUIT = "quit"


_LEAVING = {
    Presence.SLEEP: "Windows is going to sleep",
    Presence.SHUTDOWN: "Windows is shutting down",
    Presence.QUIT: "the companion on Windows was closed. Open gpumarket from the Start menu",
}


class Report(NamedTuple):
    presence: Presence = Presence.AWAKE
    programs: frozenset[str] = frozenset()  # The owner's patterns that a running program matches.
    users: tuple[User, ...] | None = None  # Of any card. None where Windows gives no counters.


class Companion:
    """Owns whether this home has a companion, and its latest reports. A home that has one sells only while it
    reports, also after a restart."""

    def __init__(self, clock: Clock, store: Store) -> None:
        self._clock = clock
        self._store = store
        self.pairing: str | None = store.notes.get("companion")  # Its token is derived from this.
        self._uses = deque[str | None](maxlen=_REPORTS_JUDGED)  # Since it was last away.
        self._heard_ms: int | None = None
        self._latest, self._unheard_ms, self._counted_ms = Report(), 0, clock.steady_ms()

    @property
    def is_heard(self) -> bool:
        return self._heard_ms is not None and self._clock.steady_ms() - self._heard_ms < OFF_SALE_AFTER_MS

    @property
    def is_watching(self) -> bool:
        return self.pairing is not None and self.hindrance is None

    @property
    def sees_users(self) -> bool:
        return self.is_watching and self._latest.users is not None

    @property
    def programs(self) -> frozenset[str]:
        return self._latest.programs if self.is_heard else frozenset()

    @property
    def user(self) -> str | None:
        """The program that uses a card in the latest report, if another recent one shows use too."""
        is_sustained = self.is_heard and sum(name is not None for name in self._uses) >= 2
        return self._uses[-1] if is_sustained else None

    @property
    def hindrance(self) -> Hindrance | None:
        """Its words on the wire are those that every release knows."""
        if self.pairing is None:
            return None
        if leaving := _LEAVING.get(self._latest.presence):
            return Hindrance(Why.PAUSED, leaving)
        if not self.is_heard:
            return Hindrance(Why.SILENT, _SILENT, self._unheard_ms >= LEASES_END_AFTER_MS)
        if len(self._uses) < _REPORTS_JUDGED:
            return Hindrance(Why.OWNER, "the companion on Windows is looking for games", ends_leases=False)
        return None

    def set_pairing(self, pairing: str | None) -> None:
        self._store.notes.put("companion", pairing)
        self.pairing, self._heard_ms = pairing, None
        self._latest, self._unheard_ms, self._counted_ms = Report(), 0, self._clock.steady_ms()

    def take(self, report: Report, has_job: bool, was_used: bool) -> None:
        if not self.is_heard or report.presence is not Presence.AWAKE:
            self._uses.clear()
        if report.presence is Presence.AWAKE:
            self._uses.append(user_of(Reading(users=report.users), has_job, was_used))
        self._latest, self._unheard_ms = report, 0
        self._heard_ms = self._counted_ms = self._clock.steady_ms()

    def count_silence(self) -> None:
        """At each look. Time in which the node itself stood still says nothing about the companion."""
        steady_ms = self._clock.steady_ms()
        self._unheard_ms += min(LONGEST_GAP_MS, steady_ms - self._counted_ms)
        self._counted_ms = steady_ms
