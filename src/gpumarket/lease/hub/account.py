"""A key's account, as its hub states it."""

from typing import NamedTuple, Self

from gpumarket.lease.hub.payout import read_address
from gpumarket.records.fields import Fields
from gpumarket.records.keys import read_key
from gpumarket.records.money import read_usd
from gpumarket.records.record import read_id
from gpumarket.records.units import read_instant

MAX_LISTED = 100  # Of its holds, and of its withdrawals: the newest.


class OpenHold(NamedTuple):
    lease: str
    amount: int
    redeem_by_ms: int

    @classmethod
    def read(cls, value: object) -> Self:
        parsed = Fields(value).parsed
        return cls(parsed("lease", read_id), parsed("heldUsd", read_usd), parsed("redeemBy", read_instant))


class Withdrawal(NamedTuple):
    nonce: str
    amount: int
    state: str  # waiting, sending, sent or returned.
    address: str | None
    transaction: str | None

    @classmethod
    def read(cls, value: object) -> Self:
        fields = Fields(value)
        sent = (fields.maybe(key, fields.text) for key in ("payTo", "transaction"))
        return cls(fields.text("nonce"), fields.parsed("usd", read_usd), fields.text("state", 32), *sent)


class Statement(NamedTuple):
    hub: str
    free: int
    held: int
    leaving: int
    arriving: int  # Deposits that the chain has not confirmed yet.
    paid_out: int
    frozen: bool  # The hub pays nothing out for now.
    address: str | None
    usable_ms: int | None  # From when payouts go to that address.
    hold_ms: int
    holds: list[OpenHold]
    withdrawals: list[Withdrawal]

    @classmethod
    def read(cls, value: object) -> Self:
        fields = Fields(value)
        return cls(
            hub=fields.parsed("hub", read_key),
            free=fields.parsed("balanceUsd", read_usd),
            held=fields.parsed("heldUsd", read_usd),
            leaving=fields.parsed("leavingUsd", read_usd),
            arriving=fields.parsed("arrivingUsd", read_usd),
            frozen=fields.flag("frozen"),
            paid_out=fields.parsed("paidOutUsd", read_usd),
            address=fields.parsed("payTo", read_address) if "payTo" in fields else None,
            usable_ms=fields.parsed("payToFrom", read_instant) if "payToFrom" in fields else None,
            hold_ms=fields.integer("holdMs", 1),
            holds=[OpenHold.read(item) for item in fields.items("holds", MAX_LISTED)],
            withdrawals=[Withdrawal.read(item) for item in fields.items("withdrawals", MAX_LISTED)],
        )
