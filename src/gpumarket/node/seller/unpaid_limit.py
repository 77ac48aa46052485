"""Keeps buyers from holding cards without paying: by reserving and never starting, or starting and never signing."""

from collections.abc import Callable

from attrs import define

from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.table import State
from gpumarket.node.core.journal import Journal
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.ports.clock import Clock
from gpumarket.rate_limits import RateLimit, RateLimiter

# Seconds in which all of an offer's cards were held unpaid. In the long run that is a fifth of the time.
UNPAID = RateLimit(at_once=300, per_second=0.2)


@define(eq=False, slots=False)
class UnpaidLimit:
    """Owns each buyer's allowance of unpaid time. One that has used it up is refused until it grows back."""

    _clock: Clock
    _journal: Journal
    _live_leases: LiveLeases
    _is_known: Callable[[str], bool]

    def __attrs_post_init__(self) -> None:
        self._limiter = RateLimiter(self._clock, self._is_known, UNPAID, UNPAID)
        self._held_from_ms: dict[str, int] = {}
        self._waited_ms: dict[str, int] = {}
        self._journal.watchers.append(self._notice)

    def wait_ms(self, buyer: str) -> float:
        return self._limiter.wait_ms(buyer)

    def _notice(self, old: Lease | None, new: Lease) -> None:
        if new.role is not Role.SELLER:
            return
        steady_ms = self._clock.steady_ms()
        if old is None:
            self._held_from_ms[new.id] = steady_ms
        if new.state in (State.RUNNING, State.ENDED) and new.id in self._held_from_ms:
            # From here its meter counts, which leaves out this machine's own sleep.
            held_ms = steady_ms - self._held_from_ms.pop(new.id)
            self._waited_ms[new.id] = max(0, held_ms - self._live_leases.excused_ms(new.id))
        if new.ended and (waited_ms := self._waited_ms.pop(new.id, None)) is not None:
            # Each paid moment excuses an unpaid one.
            wasted_ms = waited_ms + new.served_ms - 2 * new.billed_ms
            self._charge(new, 0 if new.reason == Reason.RECLAIMED else wasted_ms)

    def note_notice(self, released: Lease, used_ms: int) -> None:
        """A job that its buyer stops has its notice for nothing."""
        self._charge(released, used_ms - released.billed_ms)

    def _charge(self, lease: Lease, wasted_ms: int) -> None:
        if wasted_ms > 0 and (offer := self._live_leases.listings.on_sale(lease.agreement.offer_id)):
            part = min(1, lease.agreement.size.cards / offer.pricing.capacity.cards)
            self._limiter.charge(lease.agreement.buyer, part * wasted_ms / 1000)
