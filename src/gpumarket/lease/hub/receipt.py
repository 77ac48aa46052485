"""The `gpumarket.receipt` record: what a hub paid on a voucher. The latest states the lease's totals."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.hub.hold import hubs_record
from gpumarket.lease.hub.hub_record import WHOLE_BPS
from gpumarket.records.errors import BadInput, within
from gpumarket.records.money import read_usd
from gpumarket.records.record import Record

RECEIPT_TYPE = "gpumarket.receipt"


class Status(StrEnum):
    ACCEPTED = "accepted"  # The whole voucher is paid.
    PARTIAL = "partial"  # The rest is for time that has not passed, or was not served.
    CAP_EXCEEDED = "cap-exceeded"  # The rest is not funded.


@dataclass(frozen=True, slots=True)
class Receipt:
    record: Record = field(repr=False)
    status: str
    total_ms: int
    total: int  # Micro-dollars that the buyer has paid on this lease,
    fee: int  # and the hub's part of them.

    @classmethod
    def read(cls, record: Record) -> Self:
        total = record.fields.block("total")
        amounts = (total.parsed(key, read_usd) for key in ("usd", "hubUsd"))
        return cls(record, record.fields.text("status", 32), total.integer("ms"), *amounts)

    @classmethod
    def verified(cls, value: object, agreement: Agreement) -> Self:
        with within("receipt"):
            receipt = cls.read(hubs_record(value, RECEIPT_TYPE, agreement))
            if not receipt.fee <= receipt.total == agreement.value(receipt.total_ms):
                raise BadInput("its total is not what that time costs.")
        return receipt


def fee_on(total: int, fee_bps: int) -> int:
    """It is applied to a lease's total, so how often a seller redeems makes no difference."""
    return total * fee_bps // WHOLE_BPS
