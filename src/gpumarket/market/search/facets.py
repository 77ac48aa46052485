"""Sets of asks by one attribute each, as compressed bitmaps of their slots in the index."""

import math
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from operator import eq, ge, le
from typing import Any, TypeVar

from pyroaring import BitMap

from gpumarket.market.search.affinity import ORDERS

STEPS_PER_DOUBLING = 8  # So a round number has four bits.
_MAX_UNIONS = 256

T = TypeVar("T")
Number = int | Decimal
# Slots' numbers, a test and its bound.
Cut = tuple[dict[int, Number], Callable[[Number, Number], bool], Number]


def step_of(number: Number) -> int:
    """A coarse rank that never falls as the number rises, so that a range of numbers is a range of steps.

    An even step is one round number, such as 8 or 24,576. An odd one is all that lies between two of those."""
    if number <= 0:
        return -step_of(-number) if number else 0
    if type(number) is int and 16 <= number < 2**53:  # The same, sooner.
        shift = number.bit_length() - 4
        return 2 * ((shift + 36) * STEPS_PER_DOUBLING + (top := number >> shift)) + (top << shift != number)
    near = max(1e-9, min(float(number), 1e300))
    fraction, exponent = math.frexp(near)
    place = fraction * 2 * STEPS_PER_DOUBLING
    below = 2 * ((exponent + 32) * STEPS_PER_DOUBLING + int(place))
    return below + (number > near) - (number < near) if place.is_integer() else below + 1


class Facet:
    """For each value of one attribute, the slots that have it.

    The union that answers a rule is kept, and kept up to date, since buyers ask for the same few things.
    """

    __slots__ = ("_on_drop", "_sets_of", "_unions")

    def __init__(self, on_drop: Callable[[], None]) -> None:
        self._on_drop = on_drop  # Told when the unions that it gave out are no longer kept.
        self._sets_of: dict[Any, list[BitMap]] = {}  # The value's own set, and then each union that it is in.
        self._unions: dict[Hashable, tuple[Callable[[Any], bool], BitMap]] = {}

    def __len__(self) -> int:
        return len(self._sets_of)

    def __contains__(self, value: Hashable) -> bool:
        return value in self._sets_of

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sets_of)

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

    def where(self, rule: Hashable, make_test: Callable[[T], Callable[[Any], bool]], of: T) -> BitMap:
        """The slots whose value passes. The caller must not change the set."""
        if (kept := self._unions.get(rule)) is None:
            if len(self._unions) >= _MAX_UNIONS:
                self._on_drop()
                self._unions.clear()
                self._sets_of = {value: sets[:1] for value, sets in self._sets_of.items()}
            holds = make_test(of)
            passing = [sets for value, sets in self._sets_of.items() if holds(value)]
            union = BitMap.union(BitMap(), *(sets[0] for sets in passing))
            for sets in passing:
                sets.append(union)
            kept = self._unions[rule] = (holds, union)
        return kept[1]


class NumberFacet:
    """Slots by a number. Whole steps come from a `Facet`. A search checks those of the step that its bound cuts."""

    __slots__ = ("_numbers", "_steps")

    def __init__(self, on_drop: Callable[[], None]) -> None:
        self._steps = Facet(on_drop)
        self._numbers: dict[int, Number] = {}  # By slot, of those in odd steps.

    def __bool__(self) -> bool:
        return bool(self._steps)

    def add(self, number: Number, slot: int) -> None:
        self._steps.add(step := step_of(number), slot)
        if step % 2:
            self._numbers[slot] = number

    def remove(self, number: Number, slot: int) -> None:
        self._steps.remove(step := step_of(number), slot)
        if step % 2:
            del self._numbers[slot]

    def all(self) -> BitMap:
        return self._steps.where(None, _step_test, (ge, -math.inf))

    def where(self, op: str, bound: Number) -> tuple[BitMap, Cut | None]:
        """The slots whose number may be <, <=, =, >= or > the bound, and which of them are still to be checked."""
        step, holds = step_of(bound), ORDERS.get(op, eq)
        rule = (_WIDER[op[0]] if step % 2 else holds, step)
        cut = (self._numbers, holds, bound) if step % 2 else None
        return self._steps.where(rule, _step_test, rule), cut


_WIDER = {"<": le, "=": eq, ">": ge}


def _step_test(rule: tuple[Callable[[Any, Any], bool], float]) -> Callable[[int], bool]:
    return lambda step: rule[0](step, rule[1])
