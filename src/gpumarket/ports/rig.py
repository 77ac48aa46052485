"""The seller's hardware: which cards it has, and what they and their owner are doing."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

from gpumarket.lease.gauges import Gauges


class Card(NamedTuple):
    """A whole card, or a MIG slice of one. What its driver does not say is None."""

    id: str  # It stays the same across reboots.
    vendor: str
    name: str
    devices: tuple[str, ...]  # The CDI names that it may go by, the one to use first.
    vram_mb: int | None = None
    profile: str | None = None
    power_limit_w: int | None = None  # Of a slice, its part of the card's.
    bus: str | None = None
    links: tuple[str, ...] = ()  # Where its NVLinks lead: to a bus, or to "switch".
    driver: str | None = None
    runtime: str | None = None
    shows_users: bool = True
    meters_users: bool = True  # Whether it gives the load of each.


class Host(NamedTuple):
    os: str
    arch: str
    cpu: str | None
    vcpu: int
    ram_mb: int
    is_wsl: bool = False


class Survey(NamedTuple):
    host: Host
    cards: tuple[Card, ...] = ()
    problems: tuple[str, ...] = ()  # Why a card or a driver was passed over.


class User(NamedTuple):
    """A process on a card that is not part of a job."""

    name: str | None  # None if it cannot be looked up, and so may be part of one after all.
    load_percent: int | None = None
    encoder_percent: int | None = None
    memory_mb: int | None = None
    is_browser: bool = False  # By its options, whatever its name.


class Reading(NamedTuple):
    gauges: Gauges = Gauges()
    users: tuple[User, ...] | None = None  # None where the driver does not list them.
    slowdown_c: int | None = None  # Where the card begins to protect itself.
    error: str | None = None
    is_gone: bool = False


class Look(NamedTuple):
    readings: Mapping[str, Reading]  # By device. A card that has not answered since the last look has none.
    programs: frozenset[str] = frozenset()  # The patterns that a running program matches, jobs aside.


class Patience(NamedTuple):
    """How long a look may wait for a card or a program to stir."""

    within_ms: int
    every_ms: int
    limits_c: Mapping[str, int]  # By device: how hot it may be.


class Rig(Protocol):
    async def survey(self) -> Survey: ...

    async def look(
        self, cards: Mapping[str, str], programs: Collection[str], patience: Patience | None = None
    ) -> Look:
        """`cards` are ids by device. It returns within a second, whatever a driver does.

        With `patience` it may look again and again, without waking the node, while every card `is_calm` and none
        of the programs runs. It returns the last look, within a second of the time being up."""

    def hurry(self) -> None:
        """Ends the patience of a look that is under way."""

    def lock_cards(self, card_ids: Collection[str], home: str) -> Mapping[str, str]:
        """Keep just these from this user's other homes. For each that one of them has already, it names that."""

    def other_home(self, card_id: str) -> str | None:
        """The same answer, without claiming it."""

    def rest(self) -> None:
        """Nothing will be looked at for now, so let go of the drivers."""

    def keep_awake(self, is_wanted: bool) -> str | None:
        """Keep the machine from suspending, or stop doing so. Returns why it cannot, if it cannot."""

    async def why_it_may_sleep(self) -> str | None:
        """The same answer, ahead of any lease."""

    def utc_offset_s(self, unix_ms: int) -> int:
        """Of local time, at that moment."""
