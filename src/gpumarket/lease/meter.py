"""How each side counts a lease's time."""

from typing import NamedTuple

STALL_MS = 5000  # A longer gap between readings means that the machine was asleep or frozen.


class Meter:
    """The seller's count, which leaves out time in which it could not serve.

    After a stall or a restart the buyer may have given up, so time is then only
    provisional until the buyer shows that it still holds the lease."""

    def __init__(self, served_ms: int, steady_ms: int, *, in_doubt: bool = False) -> None:
        self.served_ms = served_ms
        self.provisional_ms = 0
        self.in_doubt = in_doubt
        self.is_paused = False
        self._read_ms = steady_ms

    @property
    def total_ms(self) -> int:
        return self.served_ms + self.provisional_ms

    def advance(self, steady_ms: int, limit_ms: int) -> None:
        gap_ms, self._read_ms = steady_ms - self._read_ms, steady_ms
        if gap_ms > STALL_MS:
            self.in_doubt = True
            return
        gap_ms = 0 if self.is_paused else max(0, min(gap_ms, limit_ms - self.total_ms))
        if self.in_doubt:
            self.provisional_ms += gap_ms
        else:
            self.served_ms += gap_ms

    def confirm(self) -> None:
        self.served_ms, self.provisional_ms, self.in_doubt = self.total_ms, 0, False


class Stopwatch(NamedTuple):
    """The buyer's count of time since it first said "start". It outlives the process, and a clock being set."""

    boot: str = ""  # Which run of the steady clock `origin_ms` was read from.
    origin_ms: int = 0
    elapsed_ms: int = 0  # As of the last commit.

    def resumed(self, boot: str, steady_ms: int, down_ms: int) -> "Stopwatch":
        """After a reboot, `down_ms` is all there is to go by."""
        if boot == self.boot:
            return self
        return Stopwatch(boot, steady_ms - self.elapsed_ms - down_ms, self.elapsed_ms + down_ms)

    def at(self, steady_ms: int) -> "Stopwatch":
        return self._replace(elapsed_ms=steady_ms - self.origin_ms)
