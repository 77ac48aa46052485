"""What bids have learnt lately about sellers, so that they do not run at the same one again and again."""

from typing import TypeVar

from gpumarket.market.ask import Ask, AskKey
from gpumarket.ports.clock import Clock

K = TypeVar("K")
V = TypeVar("V")

FIRST_PAUSE_MS = 1000
LONGEST_PAUSE_MS = 300_000

_MOST = 4096  # Of each kind. The oldest are forgotten.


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
        _put(self._pauses, seller, (self._clock.steady_ms() + pause_ms, pause_ms))

    def doubt(self, seller: str) -> None:
        """With no pause."""
        if not self.is_recent(seller):
            _put(self._pauses, seller, (self._clock.steady_ms(), 0))

    def is_recent(self, seller: str) -> bool:
        """Then any other seller that will do comes first."""
        return seller in self._pauses and self._clock.steady_ms() - self._pauses[seller][0] < LONGEST_PAUSE_MS

    def until_ms(self, seller: str) -> int:
        """On the steady clock, or 0 if it may be tried now."""
        until_ms, _ = self._pauses.get(seller, (0, 0))
        return until_ms if until_ms and until_ms > self._clock.steady_ms() else 0

    def spend(self, ask: Ask) -> None:
        """It is known to be out of date, though its successor has not arrived."""
        _put(self._spent, ask.key, ask.id)

    def is_spent(self, ask: Ask) -> bool:
        return self._spent.get(ask.key) == ask.id


def _put(table: dict[K, V], key: K, value: V) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > _MOST:
        del table[next(iter(table))]
