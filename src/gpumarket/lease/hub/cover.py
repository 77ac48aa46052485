"""What one party has from the hub about a lease."""

from dataclasses import dataclass, replace
from typing import Self

from gpumarket.lease.hub.hold import Hold
from gpumarket.lease.hub.receipt import Receipt
from gpumarket.lease.meter import Stopwatch


@dataclass(frozen=True, slots=True)
class Cover:
    hold: Hold | None = None
    asked: Stopwatch = Stopwatch()  # Runs from when that hold was asked for.  # noqa: RUF009
    receipt: Receipt | None = None
    cleared_ms: int = 0  # Billed time that needs no more claims.
    due: bool = False  # Whether the hub had yet to hear something when this was read from the store.

    @property
    def closed(self) -> bool:
        return self.hold is not None and self.hold.closed

    @property
    def was_opened(self) -> bool:
        """Whether the hub has signed that it took the lease. A hold that it never opened has the `seq` 0."""
        return self.receipt is not None or (self.hold is not None and self.hold.seq > 0)

    def with_hold(self, hold: Hold, asked: Stopwatch) -> Self:
        return replace(self, hold=hold, asked=asked) if hold.supersedes(self.hold) else self

    def with_receipt(self, receipt: Receipt) -> Self:
        is_lower = self.receipt is not None and receipt.total_ms < self.receipt.total_ms
        return (self if is_lower else replace(self, receipt=receipt)).cleared(receipt.total_ms)

    def cleared(self, total_ms: int) -> Self:
        return replace(self, cleared_ms=max(self.cleared_ms, total_ms))
