"""What bids have learnt lately about sellers, so that they do not retry the same one again and again."""

from gpumarket.market.ask import Ask, AskKey
from gpumarket.node.bidding import bounded
from gpumarket.ports.clock import Clock

FIRST_PAUSE_MS = 1000
LONGEST_PAUSE_MS = 300_000


class SellerBackoff:
    """Owns a growing pause for each seller that failed a bid, and the asks that are known to be stale."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pauses: dict[str, tuple[int, int]] = {}  # By seller: until when, and how long it was.
        self._spent: dict[AskKey, str] = {}

    def note(self, seller: str) -> None:
        """Each pause is twice the last, unless that is long ago."""
        last_ms = self._pauses[seller][1] if self.is_recent(seller) else 0
        pause_ms = min(max(FIRST_PAUSE_MS, 2 * last_ms), LONGEST_PAUSE_MS)
        bounded.put(self._pauses, seller, (self._clock.steady_ms() + pause_ms, pause_ms))

    def doubt(self, seller: str) -> None:
        """Puts the seller behind the others, but does not pause it."""
        if not self.is_recent(seller):
            bounded.put(self._pauses, seller, (self._clock.steady_ms(), 0))

    def is_recent(self, seller: str) -> bool:
        """Whether it has failed lately. Then any other seller that matches comes first."""
        return seller in self._pauses and self._clock.steady_ms() - self._pauses[seller][0] < LONGEST_PAUSE_MS

    def until_ms(self, seller: str) -> int:
        """On the steady clock, or 0 if it may be tried now."""
        until_ms, _ = self._pauses.get(seller, (0, 0))
        return until_ms if until_ms and until_ms > self._clock.steady_ms() else 0

    def spend(self, ask: Ask) -> None:
        """It is known to be out of date, though its successor has not arrived."""
        bounded.put(self._spent, ask.key, ask.id)

    def is_spent(self, ask: Ask) -> bool:
        return self._spent.get(ask.key) == ask.id
