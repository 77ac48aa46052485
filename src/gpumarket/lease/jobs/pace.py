"""Tells a job whose image or inputs are on their way from one that stalls."""

from gpumarket.records.units import HOUR_MS

MIN_BYTES_A_MS = 100
MAX_MOVING_MS = 2 * HOUR_MS

_PAUSE_MS = 10_000  # That fast bytes make up for. More, and a quick download would excuse a stall after it.


class Pace:
    """Counts the time in which bytes moved. Below the least rate, it counts what they would have taken at that."""

    def __init__(self) -> None:
        self._moving_ms = self._until_ms = 0.0
        self._counts: dict[str, int] = {}

    @property
    def moving_ms(self) -> int:
        return int(min(self._moving_ms, MAX_MOVING_MS))

    def note(self, what: str, count: int, steady_ms: int) -> None:
        """`count` is the bytes of one kind so far."""
        if (more := count - self._counts.get(what, 0)) > 0:
            self._counts[what] = count
            from_ms = max(self._until_ms, steady_ms)
            self._until_ms = min(from_ms + more / MIN_BYTES_A_MS, steady_ms + _PAUSE_MS)
            self._moving_ms += self._until_ms - from_ms
