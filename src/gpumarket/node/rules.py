"""What an owner has said about an offer. It stays on this machine: an ask shows only what follows from it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

from gpumarket.market.hours import Hours
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.units import HOUR_MS

STEAM_GAME = "steamlaunch"  # Steam for Linux starts every game under a process with this word.


@dataclass(frozen=True)
class Rules:
    cards: Mapping[str, str] = field(default_factory=dict)  # The id of the card behind each watched device.
    hours: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    quiet_ms: int = 300_000
    max_temperature_c: int | None = None
    floor: int | None = None  # Only an automatic price has one.
    is_floor_typed: bool = True

    @classmethod
    def read(cls, order: Fields) -> Self:
        """The part that is typed."""
        hours, usual = order.texts("hours", 32), cls()
        with within("hours"):
            Hours(hours)
        return cls(
            hours=hours,
            programs=tuple(sorted(set(map(_program, order.texts("playing", 64))))),
            quiet_ms=order.integer("quiet_ms", 1000, 24 * HOUR_MS) if "quiet_ms" in order else usual.quiet_ms,
            max_temperature_c=order.integer("max_temp_c", 40, 110) if "max_temp_c" in order else None,
        )

    @classmethod
    def from_text(cls, text: str) -> Self:
        stored = json.loads(text)
        return cls(**{**stored, **{key: tuple(stored.get(key, ())) for key in ("hours", "programs")}})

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
