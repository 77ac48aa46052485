"""A seller's terms of payment, which sit in its offer under the key `gpumarket`."""

from dataclasses import dataclass
from typing import Self

from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.units import HOUR_MS, format_duration

TERMS_KEY = "gpumarket"


@dataclass(frozen=True, slots=True)
class PaymentTerms:
    voucher_every_ms: int = 10_000
    credit_window_ms: int = 120_000

    def __post_init__(self) -> None:
        every, window = format_duration(self.voucher_every_ms), format_duration(self.credit_window_ms)
        if not 100 <= self.voucher_every_ms <= HOUR_MS:
            raise BadInput(f"the voucher interval is {every}, but must be from 100ms to 1h.")
        if not max(1000, 2 * self.voucher_every_ms) <= self.credit_window_ms <= 24 * HOUR_MS:
            raise BadInput(
                f"the credit window is {window}, but must be from 1s to 1d, and at least twice the "
                f"voucher interval of {every}. Otherwise one late voucher would end a lease."
            )

    @classmethod
    def read(cls, fields: Fields) -> Self:
        keys = {"voucher_every_ms": "voucherEveryMs", "credit_window_ms": "creditWindowMs"}
        return cls(**{name: fields.integer(key) for name, key in keys.items() if key in fields})

    def to_json(self) -> dict[str, int]:
        return {"voucherEveryMs": self.voucher_every_ms, "creditWindowMs": self.credit_window_ms}
