"""Range pricing: which sizes of an offer are on sale, and exactly what each costs."""

from fractions import Fraction
from math import lcm
from typing import NamedTuple, Self

from msgspec import Struct

from gpumarket.records.fields import Fields

NO_STEPS = (range(0), range(0), range(0))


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


class Axis(NamedTuple):
    """Cards, processors or memory. The stated amount is on sale, and so is everything in `steps`."""

    stated: int
    steps: range = range(0)
    micro_usd_per_unit_hour: Fraction = Fraction(0)


class Pricing(Struct, frozen=True, gc=False):
    """The price line of an offer. One common divisor keeps every price in integers, so it is rounded only once."""

    cards: int
    vcpu: int
    ram_mb: int
    base: int | None  # For that stated size. None when the offer has no hourly price in USD.
    divisor: int
    steps: tuple[range, ...] = NO_STEPS  # The other amounts of each that are on sale,
    slopes: tuple[int, ...] = (0, 0, 0)  # and what each unit adds.

    @classmethod
    def of_axes(cls, base: tuple[int, int] | None, cards: Axis, vcpu: Axis, ram: Axis) -> Self:
        """`base` is micro-dollars an hour, as a ratio."""
        stated, steps = (cards.stated, vcpu.stated, ram.stated), (cards.steps, vcpu.steps, ram.steps)
        if base is None:
            return cls(*stated, None, 1, steps)
        ratios = [base, *(axis.micro_usd_per_unit_hour.as_integer_ratio() for axis in (cards, vcpu, ram))]
        divisor = lcm(*[under for _, under in ratios])
        total, *slopes = [over * (divisor // under) for over, under in ratios]
        return cls(*stated, total, divisor, steps, tuple(slopes))

    @property
    def stated(self) -> Size:
        return Size(self.cards, self.vcpu, self.ram_mb)

    @property
    def capacity(self) -> Size:
        if self.steps is NO_STEPS:
            return self.stated
        return Size(*(max(n, *steps[-1:], 0) for n, steps in zip(self.stated, self.steps, strict=True)))

    def size_for(self, cards: int, vcpu: int | None = None, ram_mb: int | None = None) -> Size | None:
        """The smallest size on sale that is at least this. What is not asked for comes as stated."""
        if self.steps is NO_STEPS:
            is_enough = cards <= self.cards and (vcpu or 0) <= self.vcpu and (ram_mb or 0) <= self.ram_mb
            return self.stated if is_enough else None
        total, amounts = self.base or 0, []
        axes = zip(self.stated, self.steps, self.slopes, (cards, vcpu, ram_mb), strict=True)
        for stated, steps, slope, wanted in axes:
            amount: int | None = stated
            if wanted is not None:
                lowest_paid = stated - (total - self._least) // slope if slope else 0
                amount = _at_least(stated, steps, max(wanted, lowest_paid))
            if amount is None:
                return None
            total += (amount - stated) * slope
            amounts.append(amount)
        return Size(*amounts)

    def sells(self, size: Size) -> bool:
        axes = zip(size, self.stated, self.steps, strict=True)
        return (
            all(n == stated or n in steps for n, stated, steps in axes) and self._total(size) >= self._least
        )

    def rate(self, size: Size) -> int | None:
        """Micro-dollars an hour for the whole size."""
        if self.base is None or (self.steps is NO_STEPS and self.divisor == 1):
            return self.base
        return self._total(size) // self.divisor

    def floor(self, cards: int) -> int:
        """A rate that this many cards never go under, whatever the processors and memory."""
        _, vcpu, ram = self.steps
        return max(0, self.rate(Size(cards, min((self.vcpu, *vcpu[:1])), min((self.ram_mb, *ram[:1])))) or 0)

    def free_after(self, leased: list[Size]) -> Size:
        """What is left to sell. Processors and memory without a range are shared by all leases."""
        used, capacity = Size(*map(sum, zip(Size(0), *leased, strict=True))), self.capacity
        _, vcpu, ram = self.steps
        return Size(
            max(0, capacity.cards - used.cards),
            max(0, capacity.vcpu - used.vcpu) if vcpu else self.vcpu,
            max(0, capacity.ram_mb - used.ram_mb) if ram else self.ram_mb,
        )

    @property
    def _least(self) -> int:
        return 1 if self.base else 0  # Only a free offer may cost nothing.

    def _total(self, size: Size) -> int:
        cards, vcpu, ram_mb = self.slopes
        extra = (size.cards - self.cards) * cards + (size.vcpu - self.vcpu) * vcpu
        return (self.base or 0) + extra + (size.ram_mb - self.ram_mb) * ram_mb


def _at_least(stated: int, steps: range, wanted: int) -> int | None:
    index = max(0, -((steps.start - wanted) // steps.step))
    step = steps[index] if index < len(steps) else None
    return stated if stated >= wanted and (step is None or stated < step) else step
