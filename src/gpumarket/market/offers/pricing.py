"""Range pricing: which sizes of an offer are on sale, and exactly what each costs."""

from dataclasses import dataclass
from fractions import Fraction
from math import lcm
from typing import NamedTuple, Self

from gpumarket.records.fields import Fields

_FLAT = [0, 0, 0]


class Size(NamedTuple):
    """An amount of a machine. Processors and memory are 0 where the offer does not state them."""

    cards: int
    vcpu: int = 0
    ram_mb: int = 0

    @classmethod
    def read(cls, fields: Fields) -> Self:
        return cls(fields.integer("cards"), fields.integer("vcpu"), fields.integer("ramMb"))

    def to_json(self) -> dict[str, int]:
        return {"cards": self.cards, "vcpu": self.vcpu, "ramMb": self.ram_mb}

    def fits_in(self, other: "Size") -> bool:
        return self.cards <= other.cards and self.vcpu <= other.vcpu and self.ram_mb <= other.ram_mb


@dataclass(frozen=True, slots=True)
class Axis:
    """Cards, processors or memory. The stated amount is on sale, and so is everything in `steps`."""

    stated: int
    steps: range = range(0)
    micro_usd_per_unit_hour: Fraction = Fraction(0)

    @property
    def capacity(self) -> int:
        return max(self.stated, self.steps[-1]) if self.steps else self.stated

    def at_least(self, wanted: int) -> int | None:
        steps = self.steps
        index = max(0, -((steps.start - wanted) // steps.step))
        step = steps[index] if index < len(steps) else None
        if self.stated >= wanted and (step is None or self.stated < step):
            return self.stated
        return step


class Pricing:
    """The price line of an offer. `base` is None when the offer has no hourly price in USD."""

    __slots__ = ("_base", "_divisor", "_least", "_slopes", "axes", "capacity", "priced", "stated")

    def __init__(self, base: Fraction | None, cards: Axis, vcpu: Axis, ram: Axis) -> None:
        self.axes = (cards, vcpu, ram)
        self.stated = Size(cards.stated, vcpu.stated, ram.stated)
        self.capacity = self.stated
        if has_ranges := cards.steps or vcpu.steps or ram.steps:
            self.capacity = Size(cards.capacity, vcpu.capacity, ram.capacity)
        self.priced = base is not None
        # One common divisor keeps every price in integers, so that the total is rounded only once.
        self._base, self._divisor = (base or 0).as_integer_ratio()
        self._slopes = _FLAT
        if base is not None and has_ranges:
            ratios = [axis.micro_usd_per_unit_hour.as_integer_ratio() for axis in self.axes]
            self._divisor = lcm(self._divisor, *[under for _, under in ratios])
            self._base = int(base * self._divisor)
            self._slopes = [over * (self._divisor // under) for over, under in ratios]
        self._least = 1 if self._base else 0  # Only a free offer may cost nothing.

    def size_for(self, cards: int, vcpu: int | None = None, ram_mb: int | None = None) -> Size | None:
        """The smallest size on sale that is at least this. What is not asked for comes as stated."""
        total = self._base
        amounts = []
        for axis, slope, wanted in zip(self.axes, self._slopes, (cards, vcpu, ram_mb), strict=True):
            amount: int | None = axis.stated
            if wanted is not None:
                lowest_paid = axis.stated - (total - self._least) // slope if slope else 0
                amount = axis.at_least(max(wanted, lowest_paid))
            if amount is None:
                return None
            total += (amount - axis.stated) * slope
            amounts.append(amount)
        return Size(*amounts)

    def sells(self, size: Size) -> bool:
        on_steps = all(n == axis.stated or n in axis.steps for n, axis in zip(size, self.axes, strict=True))
        return on_steps and self._total(size) >= self._least

    def rate(self, size: Size) -> int | None:
        """Micro-dollars an hour for the whole size."""
        return self._total(size) // self._divisor if self.priced else None

    def floor(self, cards: int) -> int:
        """A rate that this many cards never go under, whatever the processors and memory."""
        return max(0, self.rate(Size(cards, *(axis.at_least(0) or 0 for axis in self.axes[1:]))) or 0)

    def free_after(self, leased: list[Size]) -> Size:
        """What is left to sell. Processors and memory without a range are shared by all leases."""
        used = Size(*map(sum, zip(Size(0), *leased, strict=True)))
        _, vcpu, ram = self.axes
        return Size(
            max(0, self.capacity.cards - used.cards),
            max(0, vcpu.capacity - used.vcpu) if vcpu.steps else vcpu.stated,
            max(0, ram.capacity - used.ram_mb) if ram.steps else ram.stated,
        )

    def _total(self, size: Size) -> int:
        (cards, vcpu, ram_mb), stated = self._slopes, self.stated
        extra = (size.cards - stated.cards) * cards + (size.vcpu - stated.vcpu) * vcpu
        return self._base + extra + (size.ram_mb - stated.ram_mb) * ram_mb
