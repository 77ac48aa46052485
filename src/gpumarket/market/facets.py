"""Sets of asks by one attribute each, as compressed bitmaps of their slots in the index."""

import math
from collections.abc import Callable, Hashable
from typing import Any

from pyroaring import BitMap

_STEPS_PER_DOUBLING = 8
_MAX_REMEMBERED = 256


def step_of(number: float) -> int:
    """A coarse rank that never falls as the number rises, so that a range of numbers is a range of steps."""
    if number < 0:
        return -step_of(-number)
    fraction, exponent = math.frexp(min(number, 1e300))
    return (
        max(1, (exponent + 64) * _STEPS_PER_DOUBLING + int(fraction * 2 * _STEPS_PER_DOUBLING))
        if number
        else 0
    )


class Facet:
    """For each value of one attribute, the slots that have it."""

    __slots__ = ("_chosen", "_ordered", "slots")

    def __init__(self) -> None:
        self.slots: dict[Any, BitMap] = {}
        self._chosen: dict[Hashable, list[BitMap]] = {}
        self._ordered: list[tuple[Any, BitMap]] | None = None

    def add(self, value: Hashable, slot: int) -> None:
        if value not in self.slots:
            self.slots[value] = BitMap()
            self._values_changed()
        self.slots[value].add(slot)

    def remove(self, value: Hashable, slot: int) -> None:
        self.slots[value].remove(slot)
        if not self.slots[value]:
            del self.slots[value]
            self._values_changed()

    def where(self, rule: Hashable, holds: Callable[[Any], bool]) -> list[BitMap]:
        """The sets whose value passes. Which values do is remembered under `rule`, until one comes or goes."""
        chosen = self._chosen.get(rule)
        if chosen is None:
            if len(self._chosen) >= _MAX_REMEMBERED:
                del self._chosen[next(iter(self._chosen))]
            chosen = self._chosen[rule] = [slots for value, slots in self.slots.items() if holds(value)]
        return chosen

    def in_order(self) -> list[tuple[Any, BitMap]]:
        if self._ordered is None:
            self._ordered = sorted(self.slots.items())
        return self._ordered

    def _values_changed(self) -> None:
        self._chosen.clear()
        self._ordered = None
