"""The `gpumarket.hold` record: a hub's promise that a lease's vouchers will be paid, how far and until when."""

from dataclasses import dataclass, field
from typing import Self

from gpumarket.lease.agreement import Agreement, small_record
from gpumarket.lease.hub.pace import PAUSES_IN_A_HOLD, read_pace
from gpumarket.records.errors import within
from gpumarket.records.money import read_usd
from gpumarket.records.record import Record
from gpumarket.records.units import read_instant

HOLD_TYPE = "gpumarket.hold"


@dataclass(frozen=True, slots=True)
class Hold:
    record: Record = field(repr=False)
    seq: int  # It rises with each change at the hub.
    covers: int  # Micro-dollars since the lease began, redeemed ones too.
    redeem_by_ms: int
    closed: bool  # It will never be extended again.
    redeem_every_ms: int = 0

    @classmethod
    def read(cls, record: Record) -> Self:
        fields = record.fields
        covers, redeem_by_ms = fields.parsed("coversUsd", read_usd), fields.parsed("redeemBy", read_instant)
        return cls(
            record, fields.integer("seq"), covers, redeem_by_ms, fields.flag("closed"), read_pace(fields)
        )

    @classmethod
    def verified(cls, value: object, agreement: Agreement) -> Self:
        with within("hold"):
            return cls.read(hubs_record(value, HOLD_TYPE, agreement))

    @property
    def serve_for_ms(self) -> int:
        """How long after asking for it a seller may serve. The last third is left for redeeming.

        It is a difference of the hub's own times, so the two clocks need not agree."""
        return (self.redeem_by_ms - self.record.created_ms) * 2 // 3

    def pause_ms(self, agreement: Agreement, billed_ms: int) -> int:
        """How long a seller lets vouchers wait after it has redeemed. The hold never comes near its end meanwhile."""
        covered_ms = agreement.time_for(self.covers)
        left_ms = self.serve_for_ms if covered_ms >= agreement.cap_ms else covered_ms - billed_ms
        return min(self.redeem_every_ms, min(self.serve_for_ms, left_ms) // PAUSES_IN_A_HOLD)

    def supersedes(self, other: "Hold | None") -> bool:
        if other is None or self.closed != other.closed:
            return other is None or self.closed
        # Either will do, since a hub's `seq` goes back with a restored backup, and its time with a wrong clock.
        return self.seq > other.seq or self.record.created_ms > other.record.created_ms


def hubs_record(value: object, of_type: str, agreement: Agreement) -> Record:
    """A record that the lease's own hub signed about it."""
    record = small_record(value, of_type)
    for key, expected in (("hub", agreement.hub), ("lease", agreement.id), ("payee", agreement.seller)):
        record.fields.choice(key, (expected or "",))
    record.require_signers(agreement.hub or "")
    return record


def reach_ms(agreement: Agreement, hold_ms: int) -> int:
    """How far ahead a hub holds rent: never so little that a hold would run out within a credit window."""
    return max(hold_ms, 2 * agreement.terms.credit_window_ms)


def first_hold(agreement: Agreement, hold_ms: int) -> int:
    """The micro-dollars that a buyer must have free for a lease to begin."""
    return agreement.value(min(reach_ms(agreement, hold_ms), agreement.cap_ms))
