"""The JSON of the ledger, the wallet and a hub."""

from typing_extensions import TypedDict

from gpumarket.schema.fields import Instant, Json, Usd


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


class HubJson(TypedDict):
    url: str
    key: str
    pid: int
    tasks: int
    name: str
    kind: str
    fee_bps: int
    hold_ms: int
    vault: VaultJson | None
    frozen: str | None
    chain_error: str | None
    disk_error: str | None
    events_waiting: int
    webhook_error: str | None


class GrantJson(TypedDict):
    key: str
    usd: Usd
    balance_usd: Usd
    record: Json
