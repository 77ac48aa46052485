"""What bids have learnt lately about sellers, so that they do not run at the same one again and again."""

from gpumarket.market.ask import Ask, AskKey
from gpumarket.ports.clock import Clock

FIRST_PAUSE_MS = 1000
LONGEST_PAUSE_MS = 300_000

_MOST = 4096  # Of each kind. The oldest are forgotten.


class Setbacks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pauses: dict[str, tuple[int, int]] = {}  # By seller: until when, and how long it was.
        self._spent: dict[AskKey, str] = {}

    def note(self, seller: str) -> None:
        """Each pause is twice the last, unless that is long ago."""
        now_ms = self._clock.steady_ms()
        until_ms, pause_ms = self._pauses.pop(seller, (0, 0))
        is_recent = pause_ms and now_ms - until_ms < LONGEST_PAUSE_MS
        pause_ms = min(2 * pause_ms, LONGEST_PAUSE_MS) if is_recent else FIRST_PAUSE_MS
        self._pauses[seller] = (now_ms + pause_ms, pause_ms)
        if len(self._pauses) > _MOST:
            del self._pauses[next(iter(self._pauses))]

    def until_ms(self, seller: str) -> int:
        """On the steady clock, or 0 if it may be tried now."""
        until_ms, _ = self._pauses.get(seller, (0, 0))
        return until_ms if until_ms and until_ms > self._clock.steady_ms() else 0

    def spend(self, ask: Ask) -> None:
        """It is known to be out of date, though its successor has not arrived."""
        self._spent.pop(ask.key, None)
        self._spent[ask.key] = ask.id
        if len(self._spent) > _MOST:
            del self._spent[next(iter(self._spent))]

    def is_spent(self, ask: Ask) -> bool:
        return self._spent.get(ask.key) == ask.id
