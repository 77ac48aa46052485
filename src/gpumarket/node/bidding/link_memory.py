"""What a buyer has lately learnt of the links between sellers: to prefer close ones, and not to try a miss again."""

from collections import Counter
from dataclasses import dataclass, field

from gpumarket.lease.links import Figures, LinkLimits, Pair, pair_of
from gpumarket.lease.placement import SLOW_BPS
from gpumarket.market.search.index import Match
from gpumarket.node.bidding import bounded
from gpumarket.ports.clock import Clock
from gpumarket.records.units import HOUR_MS

REMEMBER_MS = HOUR_MS
MISS_MS = 300_000  # For so long, a bid does not try two sellers together again.
TROUBLE_MS = 30_000  # The same for a test that gave no figures, which may have had a passing cause.

# A distance is the share by which a group counts as dearer than it is.
_SAME_COUNTRY, _UNKNOWN, _OTHER_COUNTRY, _UNREACHABLE, _MISSED = 0.15, 0.25, 0.4, 1.0, 4.0


class LinkMemory:
    """Owns the latest figures of each link, for an hour."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._links: dict[Pair, tuple[int, Figures]] = {}

    def note(self, pair: Pair, figures: Figures) -> None:
        """Round trips alone leave what is known of its bandwidth."""
        steady_ms = self._clock.steady_ms()
        until_ms, old = self._links.get(pair, (0, figures))
        if until_ms > steady_ms and figures.bandwidth_bps is None and old.bandwidth_bps is not None:
            bounded.put(
                self._links, pair, (until_ms, figures._replace(out_bps=old.out_bps, back_bps=old.back_bps))
            )
        else:
            bounded.put(self._links, pair, (steady_ms + REMEMBER_MS, figures))

    def distance(self, one: Match, other: Match, limits: LinkLimits, *, by_price: bool) -> float:
        """By price, only a link that would miss the limits counts."""
        until_ms, link = self._links.get(pair_of(one.ask.seller, other.ask.seller), (0, None))
        link = link if link and until_ms > self._clock.steady_ms() else None
        if link and limits.shortfall(link):
            return _MISSED
        if by_price:
            return 0
        if link is None:
            ours, theirs = (each.offer.labels.get("country", ()) for each in (one, other))
            if len(ours) != 1 or len(theirs) != 1:  # An offer that names several may be in any of them.
                return _UNKNOWN
            return _SAME_COUNTRY if ours == theirs else _OTHER_COUNTRY
        if link.latency_us is None:
            return _UNREACHABLE
        slowness = 0.5 if link.bandwidth_bps is None else max(0, 1 - link.bandwidth_bps / SLOW_BPS)
        return min(0.4, link.latency_us / 400_000) + 0.15 * slowness + 0.1 * link.is_relayed


@dataclass
class Misses:
    """What has stood in the way of one bid's limits. Times are on the steady clock."""

    links: dict[Pair, tuple[int, Figures]] = field(default_factory=dict)  # With until when it is avoided.
    sellers: dict[str, tuple[int, str]] = field(default_factory=dict)  # Those that took no part, and how.
    tries: int = 0  # That found no group within the limits.
    rests_until_ms: int = 0

    def note_link(self, pair: Pair, figures: Figures, steady_ms: int) -> None:
        bounded.put(
            self.links, pair, (steady_ms + (TROUBLE_MS if figures.latency_us is None else MISS_MS), figures)
        )

    def note_seller(self, seller: str, why: str, steady_ms: int) -> None:
        bounded.put(self.sellers, seller, (steady_ms + TROUBLE_MS, why))

    def counts(self) -> Counter[str]:
        """By seller, how many of its links have missed. One does not count if its other end has missed more."""
        every = Counter(seller for pair in self.links for seller in pair)
        ways = (way for pair in self.links for way in (pair, pair[::-1]))
        return Counter(seller for seller, other in ways if every[seller] >= every[other])
