"""One party's view of a lease. It is immutable, so a change exists only once it has been committed."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, Self

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.end import End
from gpumarket.lease.meter import Stopwatch
from gpumarket.lease.table import State, Step, after
from gpumarket.lease.voucher import Voucher
from gpumarket.records.record import Record


class Role(StrEnum):
    BUYER = "buyer"
    SELLER = "seller"


class Sponsor(NamedTuple):
    """For whom a lease was taken. Their budgets bind it."""

    token: str | None = None  # Its name.
    bid: str | None = None


@dataclass(frozen=True, slots=True)
class Lease:
    role: Role
    agreement: Agreement
    gpu: str  # The card's name, for people.
    state: State = State.PROPOSED
    granted: bool = False
    started_ms: int | None = None
    served_ms: int = 0  # What the seller has metered, or last reported.
    voucher: Voucher | None = None
    buyer_end: End | None = None
    seller_end: End | None = None
    updated_ms: int = 0
    # The rest is the buyer's alone.
    intent: str | None = None
    stopwatch: Stopwatch = Stopwatch()  # noqa: RUF009
    settled: bool = False  # It has nothing more to tell the seller or to learn from it.
    sponsor: Sponsor = Sponsor()  # noqa: RUF009
    allowed_ms: int | None = None  # How far the budgets that it shares let it sign. None if there are none.
    gated: bool = False  # It is part of a group that has not all started, so nothing is signed for it.

    @property
    def id(self) -> str:
        return self.agreement.id

    @property
    def counterparty(self) -> str:
        return self.agreement.seller if self.role is Role.BUYER else self.agreement.buyer

    @property
    def ended(self) -> bool:
        return self.state is State.ENDED

    @property
    def reason(self) -> str | None:
        end = self.seller_end or self.buyer_end  # The seller's reason wins.
        return end.reason if end else None

    @property
    def why(self) -> str | None:
        return self.seller_end.why if self.seller_end else None

    @property
    def signed_ms(self) -> int:
        return self.voucher.ms if self.voucher else 0

    @property
    def billed_ms(self) -> int:
        """Time that was both served and signed for."""
        return min(self.signed_ms, self.served_ms)

    @property
    def paid(self) -> int:
        return self.agreement.value(self.billed_ms)

    @property
    def unpaid(self) -> int:
        return self.agreement.value(self.served_ms) - self.paid

    @property
    def is_final(self) -> bool:
        """Whether the two sides are done with it. What is unpaid then stays so."""
        if self.role is Role.BUYER:
            return self.settled
        has_paid_all_it_will = self.buyer_end is not None and self.signed_ms >= self.buyer_end.ms
        return self.ended and (not self.unpaid or has_paid_all_it_will)

    @property
    def most_ms(self) -> int:
        """The most that a buyer's ended lease can still come to."""
        if self.seller_end:
            return self.served_ms if self.started_ms is not None else 0
        return max(self.signed_ms, self.buyer_end.ms if self.buyer_end else 0)

    @property
    def budget_use(self) -> int:
        """What a buyer's lease takes of a budget: what it has cost, and what is set aside for it."""
        if self.gated and self.buyer_end:
            return 0
        most_ms = max(self.signed_ms, self.allowed_ms or 0)
        if self.settled:
            most_ms = self.signed_ms
        return self.agreement.value(min(most_ms, self.most_ms) if self.ended else most_ms)

    def payable_ms(self, elapsed_ms: int) -> int:
        """The most that a buyer may sign for: served, really passed, within its limits and before its end.

        While the lease runs, what the buyer chose to prepay comes on top."""
        if self.started_ms is None or self.gated:
            return 0
        ahead_ms = 0 if self.ended else self.agreement.limits.prepay_ms
        payable_ms = min(min(self.served_ms, elapsed_ms) + ahead_ms, self.agreement.cap_ms)
        return min(payable_ms, self.buyer_end.ms) if self.buyer_end else payable_ms

    def grant(self, countersigned: Record) -> Self:
        agreement = replace(self.agreement, record=countersigned)
        return replace(self, state=after(self.state, Step.GRANT), agreement=agreement, granted=True)

    def start(self) -> Self:
        return replace(self, state=after(self.state, Step.START))

    def run(self, now_ms: int) -> Self:
        return replace(self, state=after(self.state, Step.RUN), started_ms=now_ms)

    def serve(self, total_ms: int) -> Self:
        return replace(self, served_ms=total_ms) if total_ms > self.served_ms else self

    def pay(self, voucher: Voucher) -> Self:
        if voucher.ms <= self.signed_ms:
            return self
        return replace(self, state=after(self.state, Step.PAY), voucher=voucher)

    def end(self, by: Role, end: End) -> Self:
        """Each side's first end is its only one."""
        state = after(self.state, Step.END)
        if by is Role.BUYER:
            return self if self.buyer_end else replace(self, state=state, buyer_end=end)
        if self.seller_end:
            return self
        return replace(self, state=state, seller_end=end, served_ms=max(end.ms, self.billed_ms))
