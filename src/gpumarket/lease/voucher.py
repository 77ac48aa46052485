"""The `gpumarket.voucher` record: the buyer's cumulative payment. The latest one alone settles a lease."""

from dataclasses import dataclass, field
from typing import Self

from gpumarket.lease.agreement import Agreement, small_record
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.keys import Identity
from gpumarket.records.money import format_usd
from gpumarket.records.record import Record

VOUCHER_TYPE = "gpumarket.voucher"


@dataclass(frozen=True, slots=True)
class Voucher:
    record: Record = field(repr=False)
    ms: int

    @classmethod
    def write(cls, buyer: Identity, agreement: Agreement, total_ms: int, now_ms: int) -> Self:
        return cls(Record.write(VOUCHER_TYPE, now_ms, _fields(agreement, total_ms), buyer), total_ms)

    @classmethod
    def read(cls, record: Record) -> Self:
        return cls(record, record.fields.integer("ms"))

    @classmethod
    def verified(cls, value: object, agreement: Agreement) -> Self:
        """A voucher from outside. Its value is recomputed, never believed."""
        with within("voucher"):
            voucher = cls.read(small_record(value, VOUCHER_TYPE))
            voucher.record.require_signers(agreement.buyer)
            if voucher.ms > agreement.cap_ms:
                raise BadInput("it pays for more than the lease's term or budget.", "overstated")
            for key, expected in _fields(agreement, voucher.ms).items():
                if (stated := voucher.record.body.get(key)) != expected:
                    code = "overstated" if key == "usd" else "forged"
                    raise BadInput(f"{key} is {quoted(stated)}, but must be {expected}.", code)
        return voucher


def _fields(agreement: Agreement, total_ms: int) -> dict[str, object]:
    return {
        "lease": agreement.id,
        "payer": agreement.buyer,
        "payee": agreement.seller,
        "ms": total_ms,
        "usd": format_usd(agreement.value(total_ms)),
    }
