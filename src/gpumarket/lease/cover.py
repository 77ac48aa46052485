"""What one party has from the hub about a lease."""

from dataclasses import dataclass, replace
from typing import Self

from gpumarket.lease.hold import Hold
from gpumarket.lease.meter import Stopwatch
from gpumarket.lease.receipt import Receipt, Status


@dataclass(frozen=True, slots=True)
class Cover:
    hold: Hold | None = None
    asked: Stopwatch = Stopwatch()  # Runs from when that hold was asked for.  # noqa: RUF009
    receipt: Receipt | None = None
    cleared_ms: int = 0  # Billed time that the hub has paid, or has found no money for.
    due: bool = False  # Whether the hub had yet to hear something when this was read from the store.

    @property
    def closed(self) -> bool:
        return self.hold is not None and self.hold.closed

    def with_hold(self, hold: Hold, asked: Stopwatch) -> Self:
        return replace(self, hold=hold, asked=asked) if hold.supersedes(self.hold) else self

    def with_receipt(self, receipt: Receipt, claimed_ms: int) -> Self:
        if self.receipt and receipt.total_ms < self.receipt.total_ms:
            return self
        cleared_ms = claimed_ms if receipt.status == Status.CAP_EXCEEDED else receipt.total_ms
        return replace(self, receipt=receipt, cleared_ms=max(self.cleared_ms, cleared_ms))
