"""What an owner has said about an offer. It stays on this machine: an ask shows only what follows from it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from gpumarket.market.offers.hours import Hours
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.money import maybe_usd
from gpumarket.schema.fields import Json

STEAM_GAME = "steamlaunch"  # Steam for Linux starts every game under a process with this word.

# What each key of an order sets. Without that key, these stay as they were in the offer that is replaced.
_KEPT = {
    "hours": ("hours",),
    "playing": ("programs", "minds_steam"),
    "quiet_ms": ("quiet_ms",),
    "max_temp_c": ("max_temperature_c",),
    "max_power_w": ("max_power_w",),
    "only": ("only",),
}


@dataclass(frozen=True)
class OwnerRules:
    """When the owner wants an offer's cards back, who may have them, and how low its price may go."""

    cards: Mapping[str, str] = field(default_factory=dict)  # The id of the card behind each watched device.
    hours: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    minds_steam: bool = True  # Whether watched cards get STEAM_GAME among their programs.
    quiet_ms: int = 300_000
    max_temperature_c: int | None = None
    max_power_w: int | None = None  # Of each card, while it is leased.
    only: tuple[str, ...] = ()  # The buyers that it leases to, unless it is all.
    electricity: int | None = None  # For a kWh.
    own_floor: int | None = None  # What was typed as one, which electricity may raise.
    floor: int | None = None  # Only an automatic price has one.
    is_floor_typed: bool = True
    given: tuple[str, ...] = ()  # Of an order, the keys of `_KEPT` that it has.

    @classmethod
    def of(cls, order: Json) -> Self:
        """The part that is typed."""
        hours, usual = tuple(order.get("hours") or ()), cls()
        with within("hours"):
            is_always = Hours(hours).is_always
        programs = {
            _program(name) for text in order.get("playing") or () for name in text.strip(", ").split(",")
        }
        return cls(
            hours=() if is_always else hours,
            programs=tuple(sorted(programs - {"none"})),
            minds_steam="none" not in programs,
            quiet_ms=order.get("quiet_ms") or usual.quiet_ms,
            max_temperature_c=order.get("max_temp_c"),
            max_power_w=order.get("max_power_w") or None,
            only=tuple(sorted(set(order.get("only") or ()))),
            electricity=maybe_usd(order.get("electricity")),
            own_floor=maybe_usd(order.get("floor")),
            given=tuple(key for key in _KEPT if order.get(key) is not None),
        )

    def keeping(self, old: "OwnerRules") -> Self:
        """With the owner's earlier rules, where this order gives none."""
        old = replace(old, programs=tuple(each for each in old.programs if each != STEAM_GAME))
        kept = [name for key, names in _KEPT.items() if key not in self.given for name in names]
        return replace(self, **{name: getattr(old, name) for name in kept})

    def watching(self, cards: Mapping[str, str]) -> Self:
        steam = [STEAM_GAME] if cards and self.minds_steam else []
        return replace(self, cards=cards, programs=tuple(sorted({*self.programs, *steam})))

    @classmethod
    def from_text(cls, text: str) -> Self:
        stored = json.loads(text)
        return cls(
            **{
                **stored,
                **{key: tuple(stored.get(key, ())) for key in ("hours", "programs", "only", "given")},
            }
        )

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def can_reclaim(self) -> bool:
        return bool(self.cards or self.hours or self.programs)


def _program(typed: str) -> str:
    name = typed.strip().replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")
    if not name.strip("*?") or len(name) > 64 or not name.isprintable():
        raise BadInput(f"playing: {quoted(typed)} is not a program's name, such as cs2 or 'elden*'.")
    return name
