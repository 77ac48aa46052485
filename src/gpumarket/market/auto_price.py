"""The automatic price: it matches what people ask for the same card, and never undercuts anyone.

Automatic asks say that they are, and never pull each other anywhere. So there is no race to the floor.
"""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median_high
from typing import NamedTuple, Self

from gpumarket.market.ask import Ask
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.prices import card_title, rate_per_card

_STEP_PERCENT = 10  # At a time, so that an ask that is there for a moment cannot drag a price far.
_LEAST_MOVE_PERCENT = 1


class Going(NamedTuple):
    """What other sellers ask for one card for an hour, each of them counting once."""

    fixed: list[int]
    automatic: list[int]

    @classmethod
    def of(cls, gpu: Gpu, asks: Iterable[Ask]) -> Self:
        title, rates = card_title(gpu), defaultdict[tuple[bool, str], list[int]](list)
        for ask in asks:
            if (
                ask.offer
                and card_title(ask.offer.gpu) == title
                and (rate := rate_per_card(ask.offer, ask.free))
            ):
                rates[ask.offer.has_auto_price, ask.seller].append(rate)
        return cls(*([min(own) for key, own in rates.items() if key[0] is auto] for auto in (False, True)))

    @property
    def anchor(self) -> int | None:
        """The middle of the fixed prices, unless they are so few that one stranger would lead a crowd."""
        is_enough = len(self.fixed) >= 3 or 3 * len(self.fixed) >= len(self.automatic)
        return median_high(self.fixed) if self.fixed and is_enough else None

    @property
    def usual(self) -> int | None:
        """Where a newcomer starts."""
        return self.anchor or (median_high(self.fixed + self.automatic) if self.automatic else None)


def next_rate(rate: int, floor: int, going: Going) -> int:
    target = max(floor, going.anchor or rate)
    step = max(1, rate * _STEP_PERCENT // 100)
    if abs(target - rate) * 100 < rate * _LEAST_MOVE_PERCENT:
        return max(floor, rate)
    return max(floor, min(rate + step, max(rate - step, target)))


def yielding_floor(rate: int, floor: int, going: Going) -> int:
    """A floor that nobody typed may be half of one stranger's slip. It gives way to three people under it, and
    does not push the price back up when they leave."""
    if sum(each < floor for each in going.fixed) >= 3:
        floor = min(floor, (going.anchor or 0) // 2)
    return max(1, min(floor, rate))


def electricity_rate(micro_usd_per_kwh: int, power_w: int) -> int:
    """For an hour at the card's limit, rounded up."""
    return -(-micro_usd_per_kwh * power_w // 1000)
