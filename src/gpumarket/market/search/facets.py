"""Sets of asks by one attribute each, as compressed bitmaps of their slots in the index."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any

from pyroaring import BitMap

from gpumarket.market.search.affinity import ORDERS

STEPS_PER_DOUBLING = 8
_MAX_UNIONS = 256

Number = int | Decimal


def step_of(number: Number) -> int:
    """A coarse rank that never falls as the number rises, so that a range of numbers is a range of steps.

    An even step is one round number, such as 8 or 24,576. An odd one is all that lies between two of those."""
    if number <= 0:
        return -step_of(-number) if number else 0
    near = max(1e-9, min(float(number), 1e300))
    fraction, exponent = math.frexp(near)
    place = fraction * 2 * STEPS_PER_DOUBLING
    below = 2 * ((exponent + 32) * STEPS_PER_DOUBLING + int(place))
    return below + (number > near) - (number < near) if place.is_integer() else below + 1


class Facet:
    """For each value of one attribute, the slots that have it.

    The union that answers a rule is kept, and kept up to date, since buyers ask for the same few things.
    """

    __slots__ = ("_sets_of", "_unions")

    def __init__(self) -> None:
        self._sets_of: dict[Any, list[BitMap]] = {}  # The value's own set, and then each union that it is in.
        self._unions: dict[Hashable, tuple[Callable[[Any], bool], BitMap]] = {}

    def __bool__(self) -> bool:
        return bool(self._sets_of)

    def add(self, value: Hashable, slot: int) -> None:
        if value not in self._sets_of:
            self._sets_of[value] = [
                BitMap(),
                *(union for holds, union in self._unions.values() if holds(value)),
            ]
        for slots in self._sets_of[value]:
            slots.add(slot)

    def remove(self, value: Hashable, slot: int) -> None:
        """A slot that has several values must lose them all together."""
        for slots in self._sets_of[value]:
            slots.discard(slot)
        if not self._sets_of[value][0]:
            del self._sets_of[value]

    def where(self, rule: Hashable, make_test: Callable[[], Callable[[Any], bool]]) -> BitMap:
        """The slots whose value passes. The caller must not change the set."""
        if rule not in self._unions:
            if len(self._unions) >= _MAX_UNIONS:
                self._unions.clear()
                self._sets_of = {value: sets[:1] for value, sets in self._sets_of.items()}
            holds = make_test()
            passing = [sets for value, sets in self._sets_of.items() if holds(value)]
            union = BitMap.union(BitMap(), *(sets[0] for sets in passing))
            for sets in passing:
                sets.append(union)
            self._unions[rule] = (holds, union)
        return self._unions[rule][1]


class NumberFacet:
    """Slots by a number. Whole steps come from a `Facet`, and the one step that a bound cuts from a sorted list."""

    __slots__ = ("_sorted", "_steps")

    def __init__(self) -> None:
        self._steps = Facet()
        self._sorted: dict[int, tuple[list[Number], array[int]]] = {}

    def __bool__(self) -> bool:
        return bool(self._steps)

    def add(self, number: Number, slot: int) -> None:
        self._steps.add(step := step_of(number), slot)
        if step % 2:
            numbers, slots = self._sorted.get(step) or self._sorted.setdefault(step, ([], array("I")))
            at = bisect_left(slots, slot, bisect_left(numbers, number), bisect_right(numbers, number))
            numbers.insert(at, number)
            slots.insert(at, slot)

    def remove(self, number: Number, slot: int) -> None:
        self._steps.remove(step := step_of(number), slot)
        if step % 2:
            numbers, slots = self._sorted[step]
            at = bisect_left(slots, slot, bisect_left(numbers, number), bisect_right(numbers, number))
            del numbers[at], slots[at]
            if not numbers:
                del self._sorted[step]

    def all(self) -> BitMap:
        return self._steps.where(None, lambda: lambda _: True)

    def where(self, op: str, bound: Number) -> BitMap:
        """The slots whose number is <, <=, =, >= or > the bound. The caller must not change the set."""
        step = step_of(bound)
        if step not in self._sorted:
            return self._whole_steps(op, step)
        numbers, slots = self._sorted[step]
        start = 0 if op[0] == "<" else (bisect_right if op == ">" else bisect_left)(numbers, bound)
        stop = len(numbers) if op[0] == ">" else (bisect_left if op == "<" else bisect_right)(numbers, bound)
        found = BitMap() if op == "=" else self._whole_steps(op[0], step).copy()
        found.update(slots[start:stop])
        return found

    def _whole_steps(self, op: str, step: int) -> BitMap:
        return self._steps.where(
            (op, step), lambda: (lambda own: ORDERS[op](own, step)) if op in ORDERS else step.__eq__
        )
