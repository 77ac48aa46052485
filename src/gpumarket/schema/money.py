"""The JSON of the ledger, the wallet and a hub."""

from collections.abc import Mapping
from typing import Annotated, Literal, NotRequired

from typing_extensions import TypedDict

from gpumarket.records.bounds import MAX_NOTE
from gpumarket.schema.fields import Amount, Body, Field, Instant, Json, Usd, text

_Note = Annotated[str, text(MAX_NOTE)]


class DayJson(TypedDict):
    at: Instant
    earned_usd: Usd


class EntryJson(TypedDict):
    lease: str
    role: str
    counterparty: str
    gpu: str
    count: int
    started_at: Instant
    state: str
    billed_ms: int
    paid_usd: Usd
    unpaid_usd: Usd
    hub: str | None
    redeemed_usd: Usd
    fee_usd: Usd
    counterparty_name: str | None  # These two are as a seller's in a match.
    counterparty_member: str | None


class LedgerJson(TypedDict):
    settlement: str
    notice: str
    earned_usd: Usd
    spent_usd: Usd
    unpaid_usd: Usd
    # Of what was earned: what no hub stands behind, what a hub has paid, and the part of that which it kept.
    iou_usd: Usd
    redeemed_usd: Usd
    fees_usd: Usd
    paid_out_usd: Usd | None  # None for a period, and while the hub does not answer.
    entries: list[EntryJson]


class HeldJson(TypedDict):
    lease: str
    held_usd: Usd
    redeem_by: str


class WithdrawalJson(TypedDict):
    ref: str
    usd: Usd
    state: str
    address: str | None
    transaction: str | None
    note: str | None  # To the operator of a credit hub.
    reply: str | None  # From that operator.


class WithdrawalOrderJson(Body, total=False):
    usd: Annotated[Amount | None, Field("Without it, all that can be withdrawn.")]
    note: Annotated[_Note | None, Field("At a credit hub: how its operator is to pay you.")]


class WalletJson(TypedDict):
    key: str
    hub: str
    hub_url: str
    kind: str
    balance_usd: Usd
    held_usd: Usd
    arriving_usd: Usd
    leaving_usd: Usd
    frozen: bool
    paid_out_usd: Usd
    address: str | None
    address_usable_at: Instant | None
    holds: list[HeldJson]
    withdrawals: list[WithdrawalJson]
    withdrawable_usd: Usd
    cash_out: str | None  # What a credit hub pays out: earned, all or none.


class VaultJson(TypedDict):
    network: str
    token: str
    address: str


class PassOrderJson(TypedDict):
    url: str
    signature: str
    payer: str
    hub: str
    vault: VaultJson
    ca_file: str | None


class DatabaseJson(TypedDict):
    url: str  # With no password.
    processes: int | None
    leads: bool  # Whether this process does the background work.
    error: str | None


class HubJson(TypedDict):
    url: str
    key: str
    pid: int
    tasks: int
    name: str
    kind: str
    fee_bps: int
    hold_ms: int
    redeem_every_ms: int | None
    vault: VaultJson | None
    frozen: str | None
    cash_out: str | None
    cash_outs_waiting: int
    chain_error: str | None
    disk_error: str | None
    database: DatabaseJson | None
    events_waiting: int
    webhook_error: str | None


class GrantJson(TypedDict):
    key: str
    usd: Usd
    balance_usd: Usd
    record: Json


class PayerJson(TypedDict):
    key: str
    name: str | None
    usd: Usd


class CashOutJson(TypedDict):
    id: str
    key: str
    name: str | None
    usd: Usd
    note: str | None
    state: str  # waiting, paid or refused.
    asked_at: Instant
    decided_at: Instant | None
    reply: str | None
    recalled: bool  # It is from before a restore, so it may have been paid already.
    # Of its key, as they are now.
    balance_usd: Usd
    earned_usd: Usd
    granted_usd: Usd
    cashed_out_usd: Usd
    buyers: list[PayerJson]  # While it waits: those who have paid that key the most.


class DecisionJson(Body):
    state: Annotated[Literal["paid", "refused"], Field("Whether you have paid it.")]
    reply: NotRequired[Annotated[_Note | None, Field("Only the member who asked can read it.")]]


def with_names(cash_out: CashOutJson, names: Mapping[str, str]) -> CashOutJson:
    """A hub knows only keys."""
    buyers: list[PayerJson] = [{**each, "name": names.get(each["key"])} for each in cash_out["buyers"]]
    return {**cash_out, "name": names.get(cash_out["key"]), "buyers": buyers}
