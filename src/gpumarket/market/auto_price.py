"""The automatic price: it matches what people ask for the same card, and never undercuts anyone.

Automatic asks say that they are, and never pull each other anywhere. So there is no race to the floor.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple, Self

from gpumarket.market.ask import Ask
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.prices import card_title, rate_per_card
from gpumarket.market.seniority import QUORUM, ByRank, Rank, count, leading_rank, medians
from gpumarket.market.steps import Steps, for_each, in_order
from gpumarket.records.units import DAY_MS

_STEP_PERCENT = 10  # At a time, so that an ask that is there for a moment cannot drag a price far.
_LEAST_MOVE_PERCENT = 1
_DAY_PERCENT = 25  # Up, or as much as undoes that, in a day of following strangers,
_EVER_TIMES = 2  # and in any number of days.


class Vote(NamedTuple):
    is_automatic: bool
    rate: int
    ask: Ask


def votes(alike: Iterable[Ask]) -> Steps[list[Vote]]:
    """Of asks for one card, the one that counts for each seller: its cheapest, and a fixed price if it has one."""
    found: dict[str, Vote] = {}

    def count_in(ask: Ask) -> None:
        if ask.offer and (rate := rate_per_card(ask.offer, ask.free)):
            vote = Vote(ask.offer.has_auto_price, rate, ask)
            if vote[:2] < found.setdefault(ask.seller, vote)[:2]:
                found[ask.seller] = vote

    yield from for_each(alike, count_in)
    return [*found.values()]


class Going(NamedTuple):
    """What other sellers ask for one card for an hour, each of them counting once."""

    fixed: ByRank
    automatic: ByRank

    @classmethod
    def of(
        cls, gpu: Gpu, asks: Iterable[Ask], rank_of: Callable[[str], Rank], counts: Callable[[Ask], bool]
    ) -> Steps[Self]:
        title, going, alike = card_title(gpu), cls([[] for _ in Rank], [[] for _ in Rank]), list[Ask]()

        def pick(ask: Ask) -> None:
            if ask.offer and card_title(ask.offer.gpu) == title and counts(ask):
                alike.append(ask)

        def place(vote: Vote) -> None:
            (going.automatic if vote.is_automatic else going.fixed)[rank_of(vote.ask.seller)].append(
                vote.rate
            )

        yield from for_each(asks, pick)
        yield from for_each((yield from in_order((yield from votes(alike)), attrgetter("rate"))), place)
        return going

    @property
    def anchor(self) -> int | None:
        """The middle of the fixed prices, unless they are so few that one stranger would lead a crowd."""
        fixed, automatic = self._voices(self.fixed), self._voices(self.automatic)
        return medians(self.fixed)[1] if fixed and (fixed >= QUORUM or 3 * fixed >= automatic) else None

    @property
    def usual(self) -> int | None:
        """Where a newcomer starts."""
        return self.anchor or (medians(self._all)[1] if count(self.automatic) else None)

    @property
    def is_led_by_known(self) -> bool:
        return leading_rank(self.fixed) is Rank.KNOWN

    @property
    def _all(self) -> ByRank:
        return [sorted(fixed + automatic) for fixed, automatic in zip(*self, strict=True)]

    def _voices(self, rates: ByRank) -> int:
        """Beside a quorum of sellers with a history, all fresh keys count as one."""
        with_history = count(self.fixed[Rank.SETTLED :]) + count(self.automatic[Rank.SETTLED :])
        fresh = len(rates[Rank.FRESH])
        return count(rates[Rank.SETTLED :]) + (min(fresh, 1) if with_history >= QUORUM else fresh)


class Tether(NamedTuple):
    """How far strangers may take a price. Any number of them may be one person, however long they have been here."""

    start: int  # Where its owner or known sellers last put it.
    day_rate: int  # Where it was when this day of 24 hours began.
    day_ms: int

    def at(self, rate: int, now_ms: int) -> Self:
        is_same_day = 0 <= now_ms - self.day_ms < DAY_MS
        return self if is_same_day else self._replace(day_rate=rate, day_ms=now_ms)

    def hold(self, rate: int) -> int:
        """The way back to its start is always open."""
        low = min(self.start, max(self.start // _EVER_TIMES, self.day_rate * 100 // (100 + _DAY_PERCENT)))
        high = max(self.start, min(self.start * _EVER_TIMES, self.day_rate * (100 + _DAY_PERCENT) // 100))
        return min(high, max(low, rate))


def next_rate(rate: int, floor: int, going: Going) -> int:
    target = max(floor, going.anchor or rate)
    step = max(1, rate * _STEP_PERCENT // 100)
    if abs(target - rate) * 100 < rate * _LEAST_MOVE_PERCENT:
        return max(floor, rate)
    return max(floor, min(rate + step, max(rate - step, target)))


def yielding_floor(rate: int, floor: int, going: Going) -> int:
    """A floor that nobody typed may be half of one stranger's slip. It gives way to three known sellers under it,
    and does not push the price back up when they leave."""
    if bisect_left(going.fixed[Rank.KNOWN], floor) >= QUORUM:
        floor = min(floor, (going.anchor or 0) // 2)
    return max(1, min(floor, rate))


def electricity_rate(micro_usd_per_kwh: int, power_w: int) -> int:
    """For an hour at the card's limit, rounded up."""
    return -(-micro_usd_per_kwh * power_w // 1000)
